"""Python functions as graphs that an op can carry, with what they capture made explicit."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from autotape._compiler.graph import Graph, Value, substituted
from autotape._compiler.tracing import Symbol, Trace
from autotape._core import Tensor, Variable
from autotape._core.reading import refreshed, snapshot
from autotape._core.tensor import data_of, node_if_any
from autotape._core.types import Array, Arrays
from autotape._ops import primitives as ops

Flat = Callable[..., Arrays]


class Staged(NamedTuple):
    """Each graph maps `(*arguments, *state, *constants)` to `(*results, *state)`."""

    graphs: list[Graph]
    variables: list[Variable]  # those that any of the functions assigns
    state: list[Tensor]  # their values now
    constants: list[Tensor]  # the values of all else that was captured

    def commit(self, results: Arrays) -> list[Array]:
        """Assign the variables their new state, and return the rest."""
        count = len(results) - len(self.variables)
        for variable, value in zip(self.variables, results[count:]):
            variable.assign(ops.stop_gradient(value))
        return list(results[:count])


def _traced(function: Flat, specs: Arrays) -> tuple[Trace, list[Value]]:
    for _ in range(2):  # a variable that is made again, unlike an optimizer's slot, is local
        with (trace := Trace()).alone(), trace:
            outputs = function(*[trace.argument(spec) for spec in specs])
            values = [trace.value_of(x) for x in outputs]
        if not trace.made:
            break
    return trace, values


def stage(functions: Sequence[Flat], specs: Arrays) -> Staged:
    return assembled(*zip(*[_traced(function, specs) for function in functions]))


def _identity(x: Tensor) -> object:
    data = data_of(refreshed(x))
    return (data.value, id(node_if_any(x))) if type(x) is Tensor and type(data) is Symbol else id(x)


def assembled(traces: Sequence[Trace], results: Sequence[list[Value]]) -> Staged:
    variables = list({v: None for trace in traces for v in trace.assigned if v not in trace.made})
    captured = {key: handle for trace in traces for key, (handle, _) in trace.captures.items()}
    handles: dict[object, list[Tensor]] = {}  # one operand serves all those that have one value
    for x in captured.values():
        if not any(x is variable for variable in variables):
            handles.setdefault(_identity(x), []).append(x)
    others = [first for first, *_ in handles.values()]

    def graph(trace: Trace, outputs: list[Value]) -> Graph:
        old, constants = ([trace.captured(x) for x in group] for group in (variables, others))
        new = [trace.latest(v) if v in trace.assigned else x for v, x in zip(variables, old)]
        same = {trace.captured(y): trace.captured(x) for x, *rest in handles.values() for y in rest}
        nodes = (
            [substituted(node, same) for node in trace.builder.nodes]
            if same
            else trace.builder.nodes
        )
        return Graph(
            [*trace.arguments, *old, *constants], nodes, [same.get(y, y) for y in outputs + new]
        )

    graphs = list(map(graph, traces, results))
    return Staged(graphs, variables, list(map(snapshot, variables)), list(map(snapshot, others)))
