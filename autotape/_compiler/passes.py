"""Rewrites that make a graph cheaper to run. Their results are no longer fit to differentiate."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from autotape._compiler.graph import Builder, Graph, Node, Value, constant, frozen, rewrite
from autotape._core.op import outputs_of
from autotape._core.shapes import is_known
from autotape._ops import primitives as ops
from autotape._ops.families import elementwise
from autotape._ops.parameters import TEXT, takes

Pass = Callable[[Graph], Graph]
Replacement = Sequence[Value] | None

_FOLDING_ALLOWANCE = 64  # elements by which a folded constant may outgrow its operands

# A value that every pass must keep, whether or not anything reads it.
named = elementwise("named", lambda x, name: x, takes(0, name=TEXT), x=lambda g, name: g)


def is_pinned(node: Node) -> bool:
    """Whether it has an effect or a name, or calls a graph in which something has."""
    return any(x.op.effect or x.op is named for x in (node, *node.nested()))


def remove_markers(graph: Graph) -> Graph:
    """Backends need this one; it is not optional."""
    return rewrite(graph, lambda x, builder: x.inputs[: len(x.outputs)] if x.op.marker else None)


def remove_names(graph: Graph) -> Graph:
    return rewrite(graph, lambda node, builder: node.inputs if node.op is named else None)


def prune(graph: Graph) -> Graph:
    """Drop what no output, effect or name needs."""
    needed, kept = set(graph.outputs), []
    for node in reversed(graph.nodes):
        if not needed.isdisjoint(node.outputs) or is_pinned(node):
            if node.params:
                node = node.with_subgraphs(prune)
            needed.update(node.inputs)
            kept.append(node)
    return Graph(graph.inputs, kept[::-1], graph.outputs)


def _size(values: Sequence[Value]) -> int:
    return sum(math.prod(value.shape) for value in values)


def _folded(node: Node, builder: Builder) -> Replacement:
    for value in node.inputs:
        if value.data is None:
            return None
    if not all(is_known(value.shape) for value in node.outputs):
        return None
    grows = _size(node.outputs) > _size(node.inputs) + _FOLDING_ALLOWANCE
    must_stay = (is_pinned(node) or not node.is_pure) and not node.op.checks
    is_long = node.params and any(node.subgraphs())  # Python would run each iteration of a loop
    if grows or node.op is ops.broadcast_to or must_stay or is_long:
        return None
    try:
        with warnings.catch_warnings(action="error"):
            results = node.op.kernel(*[x.data for x in node.inputs], **node.params)
    except Exception:  # an error or a warning belongs to the call that reaches this node
        return None
    return [constant(result) for result in outputs_of(results)]


def fold_constants(graph: Graph) -> Graph:
    """Compute what depends on no input, unless that takes more memory."""
    return rewrite(graph, _folded)


def _is_one(value: Value) -> bool:
    return value.data is not None and not value.shape and value.data == 1


def _unbroadcast(node: Node, builder: Builder) -> Replacement:
    """Elementwise ops broadcast by themselves, and are cheaper before a broadcast than after."""
    if not node.outputs[0].shape:
        return None
    sources = [builder.made_by(x, ops.broadcast_to) for x in node.inputs]
    if not any(sources):
        return None
    inputs = [source.inputs[0] if source else x for source, x in zip(sources, node.inputs)]
    if node.op is ops.broadcast_to:
        return [builder.add(ops.broadcast_to, *inputs, **node.params)]
    small = Node.inferred(node.op, inputs, node.params)
    (value,) = _folded(small, builder) or _simplified(small, builder) or builder.append(small)
    shape = node.outputs[0].shape
    return [value if value.shape == shape else builder.add(ops.broadcast_to, value, shape=shape)]


def _is_like(value: Value, other: Value) -> bool:
    return value.shape == other.shape and value.dtype == other.dtype


def _joined_rearrangement(node: Node, builder: Builder) -> Replacement:
    """Two reshapes or two transposes in a row are one, or none."""
    op, source = node.op, node.inputs[0]
    earlier = builder.made_by(source, op)
    if op is ops.reshape and earlier:
        source = earlier.inputs[0]
        is_undone = source.shape == node.outputs[0].shape
        return [source if is_undone else builder.add(op, source, **node.params)]
    if op is ops.transpose:
        axes = node.params["axes"]
        if earlier:
            axes, source = tuple(earlier.params["axes"][i] for i in axes), earlier.inputs[0]
        if list(axes) == sorted(axes):
            return [source]
        return [builder.add(op, source, axes=axes)] if earlier else None
    return None


def _real_identity(node: Node, builder: Builder) -> Replacement:
    """These hold exactly, for NaN, infinity and signed zero too."""
    op, first, last, out = node.op, node.inputs[0], node.inputs[-1], node.outputs[0]
    if op is ops.multiply or op is ops.divide:
        if _is_one(last) and _is_like(first, out):
            return [first]
        if op is ops.multiply and _is_one(first) and _is_like(last, out):
            return [last]
    elif op is ops.add or op is ops.subtract or op is ops.negative:
        negated = builder.made_by(last, ops.negative)
        if negated and last.dtype == out.dtype:
            if op is ops.negative:
                return negated.inputs
            return [builder.add(ops.subtract if op is ops.add else ops.add, first, *negated.inputs)]
    return None


def _simplified(node: Node, builder: Builder) -> Replacement:
    op = node.op
    if not (op.elementwise or op is ops.reshape or op is ops.transpose) or op is named:
        return None
    if op in (ops.reshape, ops.broadcast_to, ops.astype) and _is_like(
        node.inputs[0], node.outputs[0]
    ):
        return node.inputs
    if not op.elementwise:
        return _joined_rearrangement(node, builder)
    is_real = node.outputs[0].dtype.kind == "f"
    return (is_real and _real_identity(node, builder)) or _unbroadcast(node, builder)


def simplify(graph: Graph) -> Graph:
    """Apply identities that hold exactly, and move broadcasts past elementwise ops."""
    return rewrite(graph, _simplified)


def merge_common(graph: Graph) -> Graph:
    """Compute equal expressions once."""
    seen: dict[Any, tuple[Value, ...]] = {}

    def key_of(value: Value) -> Any:
        is_number = value.data is not None and not value.shape
        return (value.dtype, value.data.tobytes()) if is_number else value

    def merged(node: Node, builder: Builder) -> Replacement:
        if not node.is_pure:
            return None
        key = node.op, *map(key_of, node.inputs), frozen(node.params) if node.params else None
        earlier = seen.setdefault(key, node.outputs)
        return None if earlier is node.outputs else earlier

    return rewrite(graph, merged)


def everywhere(graph_pass: Pass, graph: Graph) -> Graph:
    """Apply a pass to the graphs that `graph` calls, and then to it."""
    nodes = [
        node.with_subgraphs(lambda sub: everywhere(graph_pass, sub)) if node.params else node
        for node in graph.nodes
    ]
    return graph_pass(Graph(graph.inputs, nodes, graph.outputs))
