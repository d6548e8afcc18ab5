"""Reductions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape._backends.native.emitter import Emitter, cast, compute, lowers
from autotape._backends.native.functions import binade
from autotape._backends.native.index_maps import along, broadcast, remap, reshaped
from autotape._backends.native.loops import neutral
from autotape._backends.native.schedule import Task
from autotape._backends.native.sources import Source, Strided, constant, fresh
from autotape._compiler.graph import Node
from autotape._core.shapes import reduced_shape
from autotape._ops import primitives as ops


def reduce(
    emitter: Emitter, x: Source, axes: Sequence[int], combine: np.ufunc, shape: Any
) -> Strided:
    out = fresh(reduced_shape(x.shape, tuple(axes), True), x.dtype)
    if out.size == x.size:
        return Strided(emitter.dense(x).buffer, shape)
    emitter.schedule.add(Task(broadcast(out, x.shape), x, combine, neutral(combine, x.dtype)))
    return Strided(out.buffer, shape)


def _reduction(combine: np.ufunc) -> Callable[..., Source]:
    def rule(emitter: Emitter, node: Node, x: Source) -> Source:
        out = node.outputs[0]
        return reduce(emitter, cast(x, out.dtype), node.params["axis"], combine, out.shape)

    return rule


def _position(combine: np.ufunc) -> Callable[..., Source]:
    def rule(emitter: Emitter, node: Node, x: Source) -> Source:
        axis = node.params["axis"]
        best = reduce(emitter, x, [axis], combine, reduced_shape(x.shape, (axis,), True))
        is_best, is_nan = compute(np.equal, x, best, dtype=bool), compute(np.isnan, x, dtype=bool)
        numbers = remap(constant(np.arange(x.shape[axis], dtype=np.intp)), x.shape, [along(axis)])
        others = constant(np.intp(x.shape[axis]))
        found = compute(
            ops.where, compute(np.bitwise_or, is_best, is_nan), numbers, others, dtype=np.intp
        )
        return reduce(emitter, found, [axis], np.minimum, node.outputs[0].shape)

    return rule


@lowers(ops.euclidean_norm)
def _euclidean_norm(emitter: Emitter, node: Node, x: Source) -> Source:
    """Scaled by a power of two near the largest element, which is exact and cannot overflow."""
    axes, shape = node.params["axis"], node.outputs[0].shape
    kept = reduced_shape(x.shape, tuple(axes), True)
    largest = reduce(emitter, compute(np.absolute, x), axes, np.maximum, kept)
    scale = emitter.dense(compute(binade, largest))
    squares = compute(
        np.square, compute(np.multiply, x, emitter.dense(compute(np.reciprocal, scale)))
    )
    norm = compute(
        np.multiply, compute(np.sqrt, reduce(emitter, squares, axes, np.add, kept)), scale
    )
    return reshaped(norm, shape)


lowers(ops.reduce_sum)(_reduction(np.add))
lowers(ops.reduce_max)(_reduction(np.maximum))
lowers(ops.reduce_min)(_reduction(np.minimum))
lowers(ops.argmax)(_position(np.maximum))
lowers(ops.argmin)(_position(np.minimum))
