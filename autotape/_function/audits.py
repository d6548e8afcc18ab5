"""The warning of a NaN derivative, for compiled calls: they check their results and assignments."""

from collections.abc import Callable

import numpy as np

from autotape._backends import Runner
from autotape._compiler.graph import Graph, Node, Value
from autotape._compiler.guards import guard
from autotape._compiler.probes import probed, without_safeguards
from autotape._core.execute import RAW_TYPES
from autotape._core.types import Data
from autotape._ops.audits import audit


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
        if node.communicates or node.op is guard or not lost.isdisjoint(node.inputs):
            lost.update(node.outputs)
    needed, kept = set[Value](), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs) or (_audits(node) and lost.isdisjoint(node.outputs)):
            needed.update(node.inputs)
            kept.append(node)
    return Graph(graph.inputs, kept[::-1], [])


class Watch:
    """Runs a graph so that its NaN derivatives are noticed, and most calls pay for no safeguard."""

    def __init__(self, traced: Graph, optimised: Graph, is_on_host: bool) -> None:
        suspects = _suspects(traced)
        self._traced, self._optimised = traced, optimised
        self._places = [
            i for i, x in enumerate(traced.outputs) if x in suspects and x.dtype.kind in "fc"
        ]
        self._hopeful = None  # until it has met a NaN
        if self._places and is_on_host and all(map(can_repeat, optimised.nodes)):
            self._hopeful = without_safeguards(optimised, self._places)
        self.graph = probed(self._hopeful or optimised, self._places) if self._places else optimised

    def around(self, compiled: Callable[[Graph], Runner]) -> Runner:
        """`compiled` remembers what it has made."""
        if not self._places:
            return compiled(self.graph)
        count = len(self._optimised.outputs)

        def run(*arrays: Data) -> tuple[Data, ...]:
            is_hopeful = self._hopeful is not None
            results = compiled(self.graph)(*arrays)
            for peak in results[count:]:
                # A result that stays on a device is not waited for.
                is_alarming = type(peak) in RAW_TYPES and not abs(peak) < np.inf
                if is_alarming and any(np.isnan(results[i]).any() for i in self._places):
                    if is_hopeful:
                        self.graph, self._hopeful = probed(self._optimised, self._places), None
                        return run(*arrays)
                    with np.errstate(all="ignore"):
                        _pure_audits(self._traced).run(*arrays)
                    break
            return tuple(results[:count])

        return run


def can_repeat(node: Node) -> bool:
    return not node.communicates and not any(x.op.volatile for x in (node, *node.nested()))
