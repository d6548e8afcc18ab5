"""Computing a huge activation again for the backward pass, when its operands are kept anyway.

The gradient of `tanh(x) @ w` reads both `x` and `tanh(x)` long after they were made. One more pass
over memory, beside the products in between, halves what a deep network holds.
"""

import itertools
from collections import defaultdict

from autotape._backends.native.functions import function_for
from autotape._compiler.graph import Graph, Node, Value
from autotape._core.shapes import size_in_bytes
from autotape._ops import primitives as ops

_HUGE = 1 << 22  # bytes
_LONG_WAIT = 2  # matrix products


def _is_huge(value: Value) -> bool:
    return size_in_bytes(value) >= _HUGE


def recompute_late(graph: Graph) -> tuple[Graph, set[Node]]:
    """The graph, and the nodes that were added to it, which must not be moved up."""
    if not any(node.op is ops.matmul and _is_huge(node.outputs[0]) for node in graph.nodes):
        return graph, set()
    clock = list(itertools.accumulate(node.op is ops.matmul for node in graph.nodes))
    uses: defaultdict[Value, list[int]] = defaultdict(list)
    for i, node in enumerate(graph.nodes):
        for value in node.inputs:
            uses[value].append(i)
    due: defaultdict[int, list[Node]] = defaultdict(list)
    dropped: set[Value] = set()
    for node in graph.nodes:
        if not function_for(node.op) or not _is_huge(value := node.outputs[0]):
            continue
        waits = itertools.pairwise(uses[value])
        late = next((j for i, j in waits if clock[j - 1] - clock[i] >= _LONG_WAIT), None)
        if late is None or value in graph.outputs or not dropped.isdisjoint(node.inputs):
            continue
        if all(uses[x][-1] >= late for x in node.inputs if _is_huge(x)):
            dropped.add(value)
            due[late].append(node)
    nodes, twins, added = [], dict[Value, Value](), set()
    for i, node in enumerate(graph.nodes):
        for early in due[i]:
            nodes.append(twin := Node.inferred(early.op, early.inputs, early.params))
            twins[early.outputs[0]] = twin.outputs[0]
            added.add(twin)
        inputs = tuple([twins.get(x, x) for x in node.inputs])
        nodes.append(Node(node.op, inputs, node.params, node.outputs))
    return Graph(graph.inputs, nodes, graph.outputs), added
