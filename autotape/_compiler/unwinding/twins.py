"""A derivative of a loop or a branch computes its results again, which need not be done twice."""

from autotape._compiler.graph import Graph, Node, Value, lineage_of
from autotape._compiler.unwinding.trimming import is_control


def _lineage(node: Node) -> tuple[object, ...]:
    return lineage_of(node.params.get("body") or node.params["true"])


def _is_same(x: Value, y: Value) -> bool:
    if x is y or x.data is None or y.data is None:
        return x is y
    return x.spec == y.spec and x.data.tobytes() == y.data.tobytes()


def find_twins(graph: Graph) -> dict[Value, Value]:
    """For each such result, at any depth, the earlier value that it equals."""
    twins: dict[Value, Value] = {}
    earlier: dict[tuple[object, ...], list[Node]] = {}
    for node in filter(is_control, graph.nodes):
        for _, called in node.subgraphs():
            twins |= find_twins(called)
        for parent in earlier.get(_lineage(node)[:-1], ()):
            if all(map(_is_same, parent.inputs, node.inputs)):
                twins.update(zip(node.outputs, parent.outputs))
        earlier.setdefault(_lineage(node), []).append(node)
    return twins
