"""Reductions."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape._backends.native.emitter import Emitter, cast, compute
from autotape._backends.native.loops import neutral
from autotape._backends.native.schedule import Task
from autotape._backends.native.sources import (
    Source,
    Strided,
    along,
    broadcast,
    constant,
    fresh,
    remap,
    reshaped,
)
from autotape._compiler.graph import Node
from autotape._core.shapes import reduced_shape


def reduce(emitter: Emitter, x: Source, axes: Sequence[int], combine: str, shape: Any) -> Strided:
    out = fresh(reduced_shape(x.shape, tuple(axes), True), x.dtype)
    if out.size == x.size:
        return Strided(emitter.dense(x).buffer, shape)
    emitter.schedule.add(Task(broadcast(out, x.shape), x, combine, neutral(combine, x.dtype)))
    return Strided(out.buffer, shape)


def _reduction(combine: str) -> Callable[..., Source]:
    def rule(emitter: Emitter, node: Node, x: Source) -> Source:
        out = node.outputs[0]
        return reduce(emitter, cast(x, out.dtype), node.params["axis"], combine, out.shape)

    return rule


def _position(combine: str) -> Callable[..., Source]:
    def rule(emitter: Emitter, node: Node, x: Source) -> Source:
        axis = node.params["axis"]
        best = reduce(emitter, x, [axis], combine, reduced_shape(x.shape, (axis,), True))
        is_best, is_nan = compute("equal", x, best, dtype=bool), compute("isnan", x, dtype=bool)
        numbers = remap(constant(np.arange(x.shape[axis], dtype=np.intp)), x.shape, [along(axis)])
        others = constant(np.intp(x.shape[axis]))
        found = compute(
            "where", compute("bitwise_or", is_best, is_nan), numbers, others, dtype=np.intp
        )
        return reduce(emitter, found, [axis], "minimum", node.outputs[0].shape)

    return rule


def _euclidean_norm(emitter: Emitter, node: Node, x: Source) -> Source:
    """Scaled by a power of two near the largest element, which is exact and cannot overflow."""
    axes, shape = node.params["axis"], node.outputs[0].shape
    kept = reduced_shape(x.shape, tuple(axes), True)
    largest = reduce(emitter, compute("absolute", x), axes, "maximum", kept)
    scale = emitter.dense(compute("binade", largest))
    squares = compute("square", compute("multiply", x, emitter.dense(compute("reciprocal", scale))))
    norm = compute("multiply", compute("sqrt", reduce(emitter, squares, axes, "add", kept)), scale)
    return reshaped(norm, shape)


RULES: dict[str, Callable[..., Any]] = {
    "sum": _reduction("add"),
    "max": _reduction("maximum"),
    "min": _reduction("minimum"),
    "argmax": _position("maximum"),
    "argmin": _position("minimum"),
    "euclidean_norm": _euclidean_norm,
}
