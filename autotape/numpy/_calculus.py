"""Differences, sums under curves, interpolation and convolution of sampled values."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from autotape._core import ArgumentError, ShapeError
from autotape._core.types import Array, ArrayLike
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, check_cast, operand
from autotape.numpy._dispatch import if_present, implements
from autotape.numpy._elementwise import inexact
from autotape.numpy._rearranging import along, at_least, ravel
from autotape.numpy._selecting import take


def _cut(a: Array, axis: int, start: int | None, stop: int | None) -> Array:
    return along(a, axis, slice(start, stop))


@implements(np.diff)
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    a = array(a)
    if n < 0:
        raise ArgumentError(f"the order of a difference cannot be negative, but it is {n}")
    if n == 0:
        return a
    axis = normalize_axis_index(axis, a.ndim)
    if len(parts := [array(x) for x in (prepend, a, append) if x is not None]) > 1:
        layer = (*a.shape[:axis], 1, *a.shape[axis + 1 :])
        a = ops.join([x if x.ndim else ops.expand(x, layer) for x in parts], axis)
    for _ in range(n):
        later, earlier = _cut(a, axis, 1, None), _cut(a, axis, None, -1)
        a = later != earlier if a.dtype == bool else later - earlier
    return a


@implements(np.ediff1d)
def ediff1d(ary: Array, to_end: object = None, to_begin: object = None) -> Array:
    a = ravel(ary)
    parts = [ravel(x) for x in (to_begin, a[1:] - a[:-1], to_end) if x is not None]
    return ops.join([ops.cast(check_cast(x, a.dtype, "same_kind"), a.dtype) for x in parts], 0)


def _slope(f: Array, axis: int, spacing: Array, edge_order: int) -> Array:
    """The derivative of the parabola through each three points, or at the ends of a line."""
    if f.shape[axis] <= edge_order:
        raise ShapeError(f"a gradient needs at least {edge_order + 1} points along axis {axis}")
    if np.ndim(spacing) and spacing.shape != (f.shape[axis],):
        raise ShapeError(
            f"coordinates of shape {spacing.shape} do not fit axis {axis} of {f.shape}"
        )
    if np.ndim(spacing):
        steps = ops.on_axis(diff(inexact(spacing)), f.ndim, axis)
        chords = diff(f, axis=axis) / steps
        left, right = steps[:-1], steps[1:]
        bends = diff(chords, axis=axis) / (left + right)
        middle = _cut(chords, axis, None, -1) + left * bends
        first, last = _cut(chords, axis, None, 1), _cut(chords, axis, -1, None)
        if edge_order == 2:
            first = first - steps[:1] * _cut(bends, axis, None, 1)
            last = last + steps[-1:] * _cut(bends, axis, -1, None)
    else:
        middle = (_cut(f, axis, 2, None) - _cut(f, axis, None, -2)) / (2.0 * spacing)
        first = diff(_cut(f, axis, None, 2), axis=axis) / spacing
        last = diff(_cut(f, axis, -2, None), axis=axis) / spacing
        if edge_order == 2:
            first = 2 * first - _cut(middle, axis, None, 1)
            last = 2 * last - _cut(middle, axis, -1, None)
    return ops.cast(ops.join([first, middle, last], axis), f.dtype)


@implements(np.gradient)
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = inexact(f)
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    spacings = [operand(x) for x in varargs] or [1.0]
    if len(spacings) == 1 and not np.ndim(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise ArgumentError("gradient takes one spacing or one per axis, and edge_order 1 or 2")
    slopes = tuple(_slope(f, i, spacing, edge_order) for i, spacing in zip(axes, spacings))
    return slopes[0] if len(slopes) == 1 else slopes


@implements(np.trapezoid, *if_present("trapz"))
def trapezoid(y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1) -> Array:
    y = array(y)
    own_axis = normalize_axis_index(axis, y.ndim)
    if x is None:
        widths = operand(dx)
    elif (x := array(x)).ndim == 1:
        widths = ops.on_axis(diff(x), y.ndim, own_axis)
    else:
        widths = diff(x, axis=axis)
    return np.sum(widths * (_cut(y, own_axis, 1, None) + _cut(y, own_axis, None, -1)) / 2.0, axis)


def _one_period(x: Array, xp: Array, fp: Array, period: Array) -> tuple[Array, Array, Array]:
    """The points in order within a period, with one more from each of the periods next to it."""
    xp = xp % period
    order = np.argsort(xp)
    xp, fp = take(xp, order), take(fp, order)
    wider = ops.join([xp[-1:] - period, xp, xp[:1] + period], 0)
    return x % period, wider, ops.join([fp[-1:], fp, fp[:1]], 0)


def _between(low: Array, high: Array, part: Array) -> Array:
    """A point on a line. It is exact at each end, even if the other is infinite or NaN."""
    from_high = (part == 1) | (ops.isinf(low) & (part > 0))
    part, rise = ops.where(from_high, part - 1, part), high - low
    is_idle = ~ops.isfinite(rise) & ((part == 0) | (low == high))
    return ops.where(from_high, high, low) + part * ops.where(is_idle, 0, rise)


def _on_segment(x: Array, start: Array, end: Array, low: Array, high: Array) -> Array:
    gap = end - start
    return _between(low, high, ops.where(gap == 0, 1, (x - start) / ops.nonzero_or_one(gap)))


def _on_any_segment(x: Array, start: Array, end: Array, low: Array, high: Array) -> Array:
    """As in NumPy, a segment with an infinite knot is level with its other end."""
    is_endless = ops.isinf(start) | ops.isinf(end)
    is_at_end = (x == end) | (ops.isinf(start) & (x > start))
    is_undefined = ops.isnan(x) | ((start < x) & (x < end) & (start == -end) & (low != high))
    level = ops.where(is_undefined, np.nan, ops.where(is_at_end, high, low))
    x, start, end = (ops.where(is_endless, 0, each) for each in (x, start, end))
    return ops.where(is_endless, level, _on_segment(x, start, end, low, high))


@implements(np.interp)
def interp(
    x: Array, xp: Array, fp: Array, left: object = None, right: object = None, period: Any = None
) -> Array:
    x, xp, fp = ops.cast(array(x), float), ops.cast(array(xp), float), array(fp)
    fp = ops.cast(fp, complex if fp.dtype.kind == "c" else float)
    if xp.ndim != 1 or xp.shape != fp.shape or not xp.size:
        raise ShapeError(f"xp and fp must be vectors of one length, not {xp.shape} and {fp.shape}")
    if period is not None:
        x, xp, fp = _one_period(x, xp, fp, abs(operand(period)))
        left = right = None
    below, above = x < xp[0], x > xp[-1]
    inside = fp[0]
    if len(xp) > 1:
        i = np.searchsorted(ops.stop_gradient(xp[1:-1]), x, "right")
        start, end = take(xp, i), take(xp[1:], i)
        x = ops.where(below | above, start, x)
        is_bounded = type(xp) is np.ndarray and np.isfinite(xp).all()
        on_segment = _on_segment if is_bounded else _on_any_segment
        inside = on_segment(x, start, end, take(fp, i), take(fp[1:], i))
    left, right = fp[0] if left is None else left, fp[-1] if right is None else right
    return ops.cast(
        ops.where(below, operand(left), ops.where(above, operand(right), inside)), fp.dtype
    )


def _signal(x: ArrayLike) -> Array:
    if (x := at_least(x, 1)).ndim != 1 or not x.size:
        raise ShapeError(f"a signal must be a vector that is not empty, but its shape is {x.shape}")
    return x


def _convolved(a: Array, v: Array, mode: str, leans_right: bool = False) -> Array:
    if mode not in ("full", "same", "valid"):
        raise ArgumentError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    longer, shorter = (a, v) if len(a) >= len(v) else (v, a)
    part = ops.numpy_mode(longer, shorter, "valid" if mode == "valid" else "full")
    result = ops.convolve(longer, shorter, **part)
    if mode != "same":
        return result
    start = (len(shorter) - 1 + leans_right) // 2
    return result[start : start + len(longer)].copy()


@implements(np.convolve)
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Array:
    return _convolved(_signal(a), _signal(v), mode)


@implements(np.correlate)
def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Array:
    a, v = _signal(a), _signal(v)
    return _convolved(a, ops.conj(v[::-1]), mode, leans_right=len(a) < len(v))
