"""`np.pad`. As in NumPy, each axis in turn grows by what its mode makes of the array so far."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autotape._core import ArgumentError, ShapeError
from autotape._core.types import Array, ArrayLike, is_a
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, as_mutable
from autotape.numpy._dispatch import implements
from autotape.numpy._rearranging import along, broadcast_to, moveaxis
from autotape.numpy._selecting import take

# Each of these makes one border: `offsets` are its positions, counted from the start of `x`.


def _constant(x: Array, axis: int, offsets: object, value: Array) -> Array:
    return value


def _edge(x: Array, axis: int, offsets: Any, count: Any = 1) -> Array:
    if count is None or count >= x.shape[axis]:
        return x
    return along(x, axis, slice(count) if offsets[0] < 0 else slice(x.shape[axis] - count, None))


def _linear_ramp(x: Array, axis: int, offsets: Any, end: Array) -> Array:
    steps = np.arange(len(offsets))[:: 1 if offsets[0] < 0 else -1]
    step = (_edge(x, axis, offsets) - end) / len(offsets)
    ramp = ops.on_axis(steps, x.ndim, axis).astype(step.dtype) * step + end
    return np.floor(ramp) if x.dtype.kind in "iu" else ramp


def _statistic(reduce: Any, x: Array, axis: int, offsets: Any, count: Any) -> Array:
    value = reduce(_edge(x, axis, offsets, count), axis=axis, keepdims=True)
    return np.rint(value) if x.dtype.kind in "iu" and value.dtype.kind == "f" else value


def _wrap(x: Array, axis: int, offsets: Any, _: None) -> Array:
    return take(x, offsets, axis, "wrap")


def _mirror(repeats_edge: bool, x: Array, axis: int, offsets: Any, reflect_type: str) -> Array:
    if (length := operator.index(x.shape[axis])) == 1:
        return x
    turns, within = np.divmod(offsets, length - 1 + repeats_edge)
    backwards = turns % 2
    images = take(x, np.where(backwards, length - 1 - within, within), axis)
    if reflect_type != "odd":
        return images
    # Each turn is a reflection through the value at an edge.
    weights = 1 - 2 * backwards, backwards - turns, backwards + turns
    sign, first, last = (ops.on_axis(weight.astype(x.dtype), x.ndim, axis) for weight in weights)
    return sign * images + first * take(x, [0], axis) + last * take(x, [-1], axis)


# The border of each mode, its keyword, and the keyword's default.
_MODES: dict[str, tuple[Callable[..., Array], str | None, Any]] = {
    "constant": (_constant, "constant_values", 0),
    "empty": (_constant, None, 0),
    "edge": (_edge, None, 1),
    "linear_ramp": (_linear_ramp, "end_values", 0),
    "maximum": (partial(_statistic, np.max), "stat_length", None),
    "minimum": (partial(_statistic, np.min), "stat_length", None),
    "mean": (partial(_statistic, np.mean), "stat_length", None),
    "median": (partial(_statistic, np.median), "stat_length", None),
    "wrap": (_wrap, None, None),
    "reflect": (partial(_mirror, False), "reflect_type", "even"),
    "symmetric": (partial(_mirror, True), "reflect_type", "even"),
}


def _pairs(given: Any, ndim: int) -> Any:
    """A value for each end of each axis."""
    if given is None or is_a(given, str | int | float):
        return [(given, given)] * ndim
    return broadcast_to(array(given), (ndim, 2))


def _widths(pad_width: object, ndim: int) -> list[tuple[int, int]]:
    if isinstance(pad_width, dict):
        by_axis, pad_width = pad_width, [(0, 0)] * ndim
        for axis, width in by_axis.items():
            pad_width[axis] = _pairs(width, 1)[0]
    widths = [(operator.index(a), operator.index(b)) for a, b in _pairs(pad_width, ndim)]
    if any(min(pair) < 0 for pair in widths):
        raise ArgumentError(f"pad widths cannot be negative, but they are {widths}")
    return widths


def _pad_by_calling(function: Any, x: Array, widths: Any, options: dict[str, Any]) -> Array:
    padded = pad(x, widths)
    for axis, width in enumerate(widths):
        lines = moveaxis(padded, axis, -1)
        for line in np.ndindex(lines.shape[:-1]):
            function(lines[*line, ...], width, axis, options)
    return padded


def pad(x: ArrayLike, pad_width: object, mode: object = "constant", **options: object) -> Array:
    x = array(x)
    widths = _widths(pad_width, x.ndim)
    if callable(mode):
        return _pad_by_calling(mode, x, widths, options)
    if mode not in _MODES:
        raise ArgumentError(f"the pad mode must be one of {', '.join(_MODES)}, not {mode!r}")
    border, keyword, default = _MODES[mode]
    if unknown := options.keys() - {keyword}:
        raise ArgumentError(f"the pad mode {mode!r} takes no keyword `{min(unknown)}`")
    settings = _pairs(options.get(keyword or "", default), x.ndim)
    for axis, (before, after) in enumerate(widths):
        if not before and not after:
            continue
        if border is not _constant and not x.shape[axis]:
            raise ShapeError(f"the pad mode {mode!r} cannot extend axis {axis}, which is empty")
        # A constant border does not depend on the length, which a trace may then leave open.
        length = 0 if border is _constant else operator.index(x.shape[axis])
        parts = [x]
        for side, offsets in enumerate([np.arange(-before, 0), np.arange(after) + length]):
            if len(offsets):
                values = ops.cast(border(x, axis, offsets, settings[axis][side]), x.dtype)
                shape = (*x.shape[:axis], len(offsets), *x.shape[axis + 1 :])
                parts.insert(2 * side, ops.expand(values, shape))
        x = ops.join(parts, axis)
    return as_mutable(ops.copy(x, order="A"))


implements(np.pad)(lambda array, *args, **kwargs: pad(array, *args, **kwargs))
