"""The graph: ops in the order in which they run, joined by values."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from autotape._core import Op, Spec
from autotape._core.execute import execute
from autotape._core.hooks import hooks
from autotape._core.op import outputs_of
from autotape._core.shapes import UnknownDimension
from autotape._core.types import Array, Arrays, Data, DType, Params, Result, Shape, is_a
from autotape._ops.parameters import of

_ATOMS = frozenset({int, bool, float, str, type(None)})


class Value:
    """An input, a constant (it has `data`) or an output of a node."""

    __slots__ = ("data", "dtype", "shape")

    def __init__(self, shape: Shape, dtype: DType, data: Data = None) -> None:
        self.shape, self.dtype, self.data = shape, dtype, data

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)


def constant(data: object) -> Value:
    """A value that takes over `data`."""
    data = np.asarray(data)
    return Value(data.shape, data.dtype, data if data.ndim else data[()])


@dataclass(eq=False, slots=True)
class Node:
    op: Op
    inputs: tuple[Value, ...]
    params: Params
    outputs: tuple[Value, ...]

    @staticmethod
    def inferred(op: Op, inputs: Sequence[Value], params: Params) -> Node:
        specs = outputs_of(op.infer(*[value.spec for value in inputs], **params))
        return Node(op, tuple(inputs), params, tuple([Value(*spec) for spec in specs]))

    def subgraphs(self) -> Iterator[tuple[str, Graph]]:
        return ((name, x) for name, x in self.params.items() if type(x) is Graph)

    def with_subgraphs(self, change: Callable[[Graph], Graph]) -> Node:
        changed = self.params and {name: change(graph) for name, graph in self.subgraphs()}
        if not changed:
            return self
        for name, graph in changed.items():
            succeed(self.params[name], graph)
        return Node(self.op, self.inputs, {**self.params, **changed}, self.outputs)

    @property
    def has_effect(self) -> bool:
        return self.op.effect or (bool(self.params) and any(x.op.effect for x in self.nested()))

    @property
    def communicates(self) -> bool:
        """Whether it does something that must not be done twice."""
        return any(x.op.effect and not x.op.checks for x in (self, *self.nested()))

    @property
    def is_pure(self) -> bool:
        """Whether it may run at any time, and any number of times."""
        nodes = (self, *self.nested()) if self.params else (self,)
        return not any(x.op.effect or x.op.volatile for x in nodes)

    def nested(self) -> list[Node]:
        """The nodes of the graphs that it calls, at any depth."""
        return [node for _, graph in self.subgraphs() for node in walk(graph)]


@dataclass(eq=False, repr=False)
class Graph:
    """A function of its inputs alone. Nothing changes a graph once it is built.

    `inputs` and `outputs` are lists of values, each with a `shape`, a `dtype` and, if it is a
    constant, `data`. `nodes` are in the order in which they run, and have `op.name`, `inputs`,
    `params` and `outputs`. `print` shows a graph as text, and a notebook as a picture.
    """

    inputs: list[Value]
    nodes: list[Node]
    outputs: list[Value]
    # A derivative of a body first does what the body does, and has its lineage and one more token.
    _lineage: tuple[object, ...] = field(init=False, default_factory=lambda: (object(),))

    def __repr__(self) -> str:
        return hooks.text(self)

    def _repr_svg_(self) -> str | None:
        return hooks.svg(self)

    def run(self, *arrays: object) -> tuple[Any, ...]:
        """Evaluate it on NumPy data, a kernel at a time."""
        return tuple(evaluate(self, arrays, lambda node, xs: node.op.kernel(*xs, **node.params)))

    def replay(self, *operands: Array) -> list[Array]:
        """Issue its ops again, for the active scopes to see."""
        return evaluate(self, operands, lambda node, xs: execute(node.op, xs, node.params))


def lineage_of(graph: Graph) -> tuple[object, ...]:
    return graph._lineage


def succeed(old: Graph, new: Graph, is_derived: bool = False) -> Graph:
    """`new`, which computes what `old` does. If it `is_derived`, it takes and gives more too."""
    new._lineage = (*old._lineage, object()) if is_derived else old._lineage
    return new


def evaluate(
    graph: Graph,
    operands: Arrays,
    apply: Callable[[Node, list[Array]], Result],
    lift: Callable[[Data], Array] = lambda data: data,
    known: dict[Value, Array] | None = None,
) -> list[Array]:
    """The outputs, in any domain: `apply` stands for each node and `lift` for each constant.

    `known` gathers all the values, for a caller that goes on with further nodes.
    """
    known = {} if known is None else known
    known.update(zip(graph.inputs, operands, strict=True))

    def read(value: Value) -> Array:
        if value not in known:
            known[value] = lift(value.data)
        return known[value]

    for node in graph.nodes:
        known.update(zip(node.outputs, outputs_of(apply(node, list(map(read, node.inputs))))))
    return list(map(read, graph.outputs))


def walk(graph: Graph) -> list[Node]:
    """Its nodes, each followed by those of the graphs that it calls."""
    found = []
    for node in graph.nodes:
        found.append(node)
        if node.params:
            found += node.nested()
    return found


def rewrite(graph: Graph, rule: Callable[[Node, Builder], Sequence[Value] | None]) -> Graph:
    """A graph in which each node is replaced by the values that `rule` returns for it, if any."""
    builder, replaced = Builder(), dict[Value, Value]()
    none_replaced = replaced.keys().isdisjoint
    for node in graph.nodes:
        if not none_replaced(node.inputs):
            node = substituted(node, replaced)
        values = rule(node, builder)
        if values is None:
            builder.append(node)
        else:
            replaced.update(zip(node.outputs, values))
    return Graph(graph.inputs, builder.nodes, [replaced.get(x, x) for x in graph.outputs])


def substituted(node: Node, values: Mapping[Value, Value]) -> Node:
    return Node(node.op, tuple([values.get(x, x) for x in node.inputs]), node.params, node.outputs)


class Builder:
    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.producer: dict[Value, Node] = {}

    def append(self, node: Node) -> tuple[Value, ...]:
        self.nodes.append(node)
        for value in node.outputs:
            self.producer[value] = node
        return node.outputs

    def add(self, op: Op, *inputs: Value, **params: object) -> Value:
        return self.append(Node.inferred(op, inputs, params))[0]

    def made_by(self, value: Value, op: Op) -> Node | None:
        node = self.producer.get(value)
        return node if node is not None and node.op is op else None


def frozen(params: object) -> Any:
    """Parameters as a hashable key, in which 1, 1.0 and True differ."""
    if type(params) in _ATOMS:
        return type(params), params
    if isinstance(params, tuple | list):
        return tuple(map(frozen, params))
    if isinstance(params, slice):
        return slice, frozen((params.start, params.stop, params.step))
    if type(params) is dict or isinstance(params, Mapping):
        return tuple([(name, frozen(x)) for name, x in params.items()])
    if isinstance(params, UnknownDimension):
        return UnknownDimension, id(params)
    if is_a(params, np.ndarray):
        return params.dtype, params.shape, params.tobytes()
    return type(params), params


GRAPH = of(Graph)  # the test of a parameter that is one


def maps(graph: Graph, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> bool:
    found = [[x.spec for x in values] for values in (graph.inputs, graph.outputs)]
    return found == [list(inputs), list(outputs)]
