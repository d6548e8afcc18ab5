"""The warning of a NaN derivative, for compiled calls: they check only what they return."""

import numpy as np

from autotape._backends import Runner
from autotape._compiler.graph import Graph, Node, Value
from autotape._core.types import Data, is_a
from autotape._ops.audits import audit, may_hold_nan


def _suspects(graph: Graph) -> set[Value]:
    """The derivatives that the graph audits, and all that comes of them."""
    found: set[Value] = set()
    for node in graph.nodes:
        if node.op is audit:
            found.update(node.inputs[: node.params["count"]])
    for node in graph.nodes:
        if not found.isdisjoint(node.inputs) or (node.params and _audits(node)):
            found.update(node.outputs)
    return found


def _audits(node: Node) -> bool:
    return any(x.op is audit for x in (node, *node.nested()))


def _pure_audits(graph: Graph) -> Graph:
    """The part of the graph that leads to audits, and can be run again unnoticed."""
    lost: set[Value] = set()
    for node in graph.nodes:
        if node.has_effect or not lost.isdisjoint(node.inputs):
            lost.update(node.outputs)
    needed, kept = set[Value](), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs) or (_audits(node) and lost.isdisjoint(node.outputs)):
            needed.update(node.inputs)
            kept.append(node)
    return Graph(graph.inputs, kept[::-1], [])


def audited(run: Runner, graph: Graph, returned: int | None) -> Runner:
    """`run`, which stands for `graph`, checking its first `returned` results."""
    suspects = _suspects(graph)
    outputs = graph.outputs[:returned]
    places = [i for i, x in enumerate(outputs) if x in suspects and x.dtype.kind in "fc"]
    if not places:
        return run

    def checked(*arrays: Data) -> tuple[Data, ...]:
        results = run(*arrays)
        for i in places:
            # A result that stays on a device is not waited for.
            if is_a(x := results[i], np.ndarray | np.generic) and may_hold_nan(x):
                with np.errstate(all="ignore"):
                    _pure_audits(graph).run(*arrays)
                break
        return tuple(results)

    return checked
