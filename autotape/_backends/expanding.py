"""Ops that have no code in a backend, replaced by the ops that they say they can be made of."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from autotape._compiler.graph import Builder, Graph, Node, Value, constant, evaluate, rewrite, walk
from autotape._compiler.passes import Replacement, everywhere
from autotape._compiler.pipeline import optimise
from autotape._compiler.tracing import trace_flat
from autotape._core import Op, Spec
from autotape._core.context import no_scopes
from autotape._core.shapes import is_known
from autotape._core.types import Array, Arrays
from autotape._ops import primitives as ops


def traced(function: Callable[..., Arrays], specs: Sequence[Spec]) -> Graph:
    """Out of sight of the scopes that are open while a graph is compiled."""
    with no_scopes():
        return optimise(trace_flat(function, specs))


def splice(builder: Builder, graph: Graph, inputs: Sequence[Value]) -> list[Value]:
    """Add a copy of the graph's nodes, and give its outputs."""

    def add(node: Node, operands: list[Value]) -> tuple[Value, ...]:
        outputs = tuple([Value(x.shape, x.dtype) for x in node.outputs])
        return builder.append(Node(node.op, tuple(operands), node.params, outputs))

    return evaluate(graph, inputs, add, constant)


def _expansion(op: Op, like: Spec, *specs: Spec, **params: object) -> Graph:
    """A graph with no output if the op has none for these parameters."""

    def expanded(*operands: Array) -> Arrays:
        assert op.expansion
        result = op.expansion(*operands, **params)
        return [] if result is None else [ops.cast(result, like.dtype)]

    return traced(expanded, specs)


def _replaced(expansion: Any, node: Node, builder: Builder) -> Replacement:
    if not node.op.expansion:
        return None
    values = node.outputs + node.inputs
    if not all(x.dtype.char in "fd" or x.dtype.kind in "iub" for x in values):
        return None
    if not all(is_known(x.shape) and all(x.shape) for x in values):
        return None
    graph = expansion(node.op, *[x.spec for x in values], **node.params)
    return splice(builder, graph, node.inputs) or None


def expand(graph: Graph) -> Graph:
    if not any(node.op.expansion for node in walk(graph)):
        return graph
    rule = partial(_replaced, cache(_expansion))
    return everywhere(lambda graph: rewrite(graph, rule), graph)
