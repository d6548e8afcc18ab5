"""From a function and example arguments to a graph, and from one graph to another."""

from collections.abc import Callable
from typing import Any

from autotape._backends import module_of
from autotape._compiler import graph as graphs
from autotape._compiler import passes
from autotape._compiler.dimensions import specialise
from autotape._compiler.graph import Builder, Graph, Node, Value
from autotape._compiler.pipeline import run_passes
from autotape._compiler.tracing import trace_flat
from autotape._core import ArgumentError, StateError
from autotape._core.types import Array, Func
from autotape._function.function import Function
from autotape._function.variants import Variant
from autotape._ops.indexing import setitem
from autotape._rolling.reports import LoopReport
from autotape.numpy._conversion import array


class Traced:
    """A new trace of `f`, with the options of `f` if that is a compiled function or method."""

    def __init__(self, f: Func, args: tuple[Any, ...]) -> None:
        function, options = Function(f, "numpy", None), getattr(f, "__func__", f)
        if isinstance(options, Function):
            function._signature = options._signature
            function._options = options._options._replace(backend="numpy")
        call = function._parse(args, {})
        variant = function._trace(call, None)
        if variant is None:
            raise StateError(f"{function._name} can only run eagerly, so it has no graph")
        self.variant: Variant = variant
        self.arguments = call.structure.unflatten(call.leaves)[0]
        self.graph = _with_whole_updates(variant)

    def optimised(self) -> Graph:
        """For the example's sizes."""
        sizes = {id(dim): dim.example for _, _, dim in self.variant.dims}
        return run_passes(specialise(self.graph, sizes), self.variant.passes)


def _with_whole_updates(variant: Variant) -> Graph:
    """The graph, with the new value of each assigned variable as one output after the results."""
    graph, builder = variant.graph, Builder()
    old = dict(zip(map(id, variant.captured[::-1]), graph.inputs[::-1]))
    updates = [
        graph.outputs[place][0]
        if index is None
        else builder.add(setitem, old[id(variable)], *graph.outputs[place], index=index)
        for variable, place, index in variant.assignments
    ]
    results = graph.outputs[: len(variant.places)]
    return Graph(graph.inputs, graph.nodes + builder.nodes, results + updates)


def trace(f: Function, /, *args: object, optimise: bool = True) -> Graph:
    """The graph of `f(*args)`, after the passes unless `optimise` is false. Nothing is assigned.

    Its inputs are the arrays and floats in `args`, then the tensors and variables that `f` reads.
    Its outputs are the arrays in the result, then the new values of the variables that `f` assigns.

    >>> print(at.graph.trace(lambda x: np.sin(x) * 2, np.ones(3)))
    graph main(%0: float64[3]):
      %1: float64[3] = sin(%0)
      %2: float64[3] = multiply(%1, 2.0)
      return %2
    """
    traced = Traced(f, args)
    return traced.optimised() if optimise else traced.graph


def loops(f: Function, /, *args: object) -> list[LoopReport]:
    """The `file`, `line`, `rolled` and, if not, `reason` of each loop that `f(*args)` runs.

    A loop that is rolled is one op of the graph, however long it is. Nothing is assigned.
    """
    return sorted(Traced(f, args).variant.loops.values())


def to_stablehlo(f: Function, /, *args: object) -> str:
    """The StableHLO text of `f(*args)`, with the inputs and outputs of `trace(f, *args)`.

    If the function has guards, computed indices or other checks, there is one more output: an int32
    that is 0 if the others are valid. An op that only the host can run is an error.
    """
    graph = passes.everywhere(passes.remove_names, Traced(f, args).optimised())
    return module_of("xla").stablehlo(graph)


def named(x: Array, name: str) -> Array:
    """`x`, as a node that has this name in a graph and that no pass removes."""
    if not isinstance(name, str):
        raise ArgumentError(f"a node's name must be a string, not {name!r}")
    return passes.named(array(x), name=name)


def rewrite(graph: Graph, rule: Callable[[Node, Callable[[Value], Node | None]], Any]) -> Graph:
    """A graph in which `rule(node, producer)` has had the chance to replace each node.

    `producer(value)` is the node that computes a value, or `None` for an input or a constant. The
    rule returns `None` to keep the node, or `(function, *values)` to compute the node's outputs by
    that NumPy code on those values instead.

    >>> def cos_for_sin(node, producer):
    ...     return (np.cos, *node.inputs) if node.op.name == "sin" else None
    >>> graph = at.graph.rewrite(at.graph.trace(np.sin, 1.0), cos_for_sin)
    >>> [node.op.name for node in graph.nodes]
    ['cos']
    """

    def replaced(node: Node, builder: Builder) -> list[Value] | None:
        answer = rule(node, builder.producer.get)
        if answer is None:
            return None
        function, *values = answer

        def flat(*xs: Array) -> list[Array]:
            result = function(*xs)
            return list(result) if isinstance(result, tuple | list) else [result]

        piece = trace_flat(flat, values)
        if [x.spec for x in piece.outputs] != [x.spec for x in node.outputs]:
            raise ArgumentError(f"the replacement of {node.op.name} has other shapes or dtypes")
        given = dict(zip(piece.inputs, values))
        for new in piece.nodes:
            inputs = tuple([given.get(x, x) for x in new.inputs])
            builder.append(Node(new.op, inputs, new.params, new.outputs))
        return [given.get(x, x) for x in piece.outputs]

    return graphs.rewrite(graph, replaced)
