"""Finding a NaN in a graph's results cheaply, and leaving out the safeguards that it would show.

A `spared` op changes nothing but NaNs. If each of those would reach the results or be discarded,
a run without the op is exact whenever its results have no NaN.
"""

import math
from collections.abc import Iterable, Sequence

from autotape._compiler.graph import Builder, Graph, Node, Value, rewrite
from autotape._compiler.passes import prune
from autotape._core.types import DType
from autotape._ops import primitives as ops

_COST_OF_A_PROBE = 4096  # elements


def _moves_elements(node: Node) -> bool:
    return node.op.routes or node.op.rearranges or node.op is ops.broadcast_to


def _is_real(node: Node) -> bool:
    return all(x.dtype.kind == "f" for x in node.outputs)


def without_safeguards(graph: Graph, watched: Iterable[int]) -> Graph | None:
    """A graph with the same results, or a NaN in one of those at `watched`; if it is simpler."""
    # The values in which a NaN could change a result unnoticed.
    hiding = set(graph.outputs).difference(graph.outputs[i] for i in watched)
    needed, dropped = set(graph.outputs), set[Value]()
    for node in reversed(graph.nodes):
        if needed.isdisjoint(node.outputs) and not node.has_effect:
            continue
        is_shown = hiding.isdisjoint(node.outputs) and _is_real(node)
        if is_shown and node.op is ops.spared:
            dropped.update(node.outputs)
            needed.add(node.inputs[0])
            continue
        needed.update(node.inputs)
        if not (is_shown and (node.op.keeps_nan or _moves_elements(node))):
            hiding.update(node.inputs)
    if not dropped:
        return None
    return prune(
        rewrite(graph, lambda node, _: None if dropped.isdisjoint(node.outputs) else node.inputs)
    )


def _witnesses(graph: Graph, values: Sequence[Value]) -> list[Value]:
    """What `values` are put together from, where that is less, as for a sparse gradient."""
    costs: dict[Value, int] = {}
    parts: dict[Value, list[Value]] = {}

    def cost(x: Value) -> int:
        return costs.get(x) or math.prod(x.shape) + _COST_OF_A_PROBE

    for node in filter(_moves_elements, graph.nodes):
        (result,) = node.outputs
        operands = [x for x in node.inputs if x.dtype.kind in "fc"]
        if (total := sum(map(cost, operands))) < cost(result):
            costs[result], parts[result] = total, operands
    found, pending = [], list(values)
    while pending:
        if (x := pending.pop()) in parts:
            pending += parts[x]
        else:
            found.append(x)
    return list(dict.fromkeys(reversed(found)))


def probed(graph: Graph, watched: Iterable[int]) -> Graph:
    """`graph` with further scalar results, which are all below infinity unless there may be a NaN.

    They are maxima, which cannot overflow, and which a backend takes as it stores the elements.
    """
    builder, peaks = Builder(), dict[DType, Value]()
    pending = dict.fromkeys(_witnesses(graph, [graph.outputs[i] for i in watched]))
    maxima = []

    def probe(x: Value) -> None:
        del pending[x]
        if 0 not in x.shape:
            axis = tuple(range(len(x.shape)))
            maxima.append(builder.add(ops.reduce_max, x, axis=axis, keepdims=False) if axis else x)

    for node in graph.nodes:  # each right after its value, so that one loop makes both
        for x in builder.append(node):
            if x in pending:
                probe(x)
    for x in list(pending):
        probe(x)
    for x in maxima:
        peaks[x.dtype] = builder.add(ops.maximum, peaks[x.dtype], x) if x.dtype in peaks else x
    return Graph(graph.inputs, builder.nodes, [*graph.outputs, *peaks.values()])
