"""Branches and loops as ops that carry graphs.

Each rule is written as ordinary control flow around a replay of the carried graph, and is staged in
its turn, so any derivative or batch of a loop is again a loop. The functions here take and return
flat lists; `control` has the public forms.
"""

from collections.abc import Collection

from autotape._compiler.control_ops.branches import branch, cond
from autotape._compiler.control_ops.flags import Unsettled, settled
from autotape._compiler.control_ops.mapping import Mapping
from autotape._compiler.control_ops.scans import Body, loop, run_scan, scan
from autotape._compiler.control_ops.shared import check_alike, pick, spread
from autotape._compiler.control_ops.whiles import (
    Binding,
    repeat,
    run_while,
    while_loop,
    with_length,
)
from autotape._compiler.graph import Graph, Node, Value

__all__ = [
    "Binding",
    "Body",
    "Mapping",
    "Unsettled",
    "branch",
    "check_alike",
    "cond",
    "drop_unused_results",
    "loop",
    "repeat",
    "run_scan",
    "run_while",
    "scan",
    "settled",
    "spread",
    "while_loop",
    "with_length",
]


def drop_unused_results(node: Node, needed: Collection[Value]) -> Node:
    """A loop that stacks only what is read, or a branch that returns only that."""
    if node.op is not scan and node.op is not cond:
        return node
    kept = [i < node.params.get("carried", 0) or x in needed for i, x in enumerate(node.outputs)]
    node = node.with_subgraphs(lambda sub: Graph(sub.inputs, sub.nodes, pick(kept, sub.outputs)))
    return Node(node.op, node.inputs, node.params, tuple(pick(kept, node.outputs)))
