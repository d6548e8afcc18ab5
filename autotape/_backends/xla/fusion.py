"""Where XLA must stop fusing."""

import math
from collections import defaultdict

import jax
import jax.numpy as jnp
from jax import lax

from autotape._backends.xla.arrays import JaxArray
from autotape._compiler.graph import Graph, Node, Value
from autotape._core.types import Rule
from autotape._ops import primitives as ops

barrier: Rule = lax.optimization_barrier


def _shifts(node: Node) -> bool:
    return (node.op.rearranges or node.op.routes or node.op is ops.windows) and node.op not in (
        ops.reshape,
        ops.transpose,
        ops.reduce_sum,
    )


def _fuses(node: Node) -> bool:
    return node.op.elementwise or node.op.rearranges or _shifts(node)


def stencil_outputs(graph: Graph) -> set[Value]:
    """The values that must be computed once and stored.

    XLA fuses cheap producers into each consumer. An array that is read at several offsets is then
    computed once for each, so a chain of stencils grows exponentially. The chain is cut wherever
    the result of one stencil fans out on its way to the next.
    """
    readers: defaultdict[Value, set[Node]] = defaultdict(set)
    for node in graph.nodes:
        for value in node.inputs:
            readers[value].add(node)
    sources = {value for value, nodes in readers.items() if _is_reread(value, nodes)}
    feeds_stencil = set(sources)
    for node in reversed(graph.nodes):
        if _fuses(node) and node.outputs[0] in feeds_stencil:
            feeds_stencil.update(node.inputs)
    shifted, walls = set[Value](), set[Value]()
    for node in filter(_fuses, graph.nodes):
        starts = _shifts(node) and not sources.isdisjoint(node.inputs)
        if starts or not shifted.isdisjoint(node.inputs):
            value = node.outputs[0]
            is_wall = value in feeds_stencil and len(readers[value]) > 1 and value.shape
            (walls if is_wall else shifted).add(value)
    return walls


def searched_values(graph: Graph) -> set[Value]:
    """Those whose maximum or minimum is taken and then looked for, as its derivative does.

    XLA may round a value otherwise in each consumer that computes it, and then nothing is equal.
    """
    extremes = {x.inputs[0] for x in graph.nodes if x.op in (ops.reduce_max, ops.reduce_min)}
    return extremes & {x for node in graph.nodes if node.op is ops.equal for x in node.inputs}


def _is_reread(value: Value, readers: set[Node]) -> bool:
    """Whether its elements are read at different offsets more than once, on average."""
    size = math.prod(value.shape)
    shifts = [node.outputs[0] for node in readers if _shifts(node)]
    in_place = size if len(shifts) < len(readers) else 0
    return in_place + sum(min(size, math.prod(x.shape)) for x in shifts) > 1.5 * size


def materialised(x: JaxArray) -> JaxArray:
    if jax.default_backend() != "cpu":
        return barrier(x)
    # For CPUs, XLA drops barriers before it fuses. No fusion crosses a conditional, though.
    return lax.cond(barrier(jnp.asarray(True)), lambda x: x, jnp.zeros_like, x)
