"""Reductions and running reductions over axes."""

import math
from typing import Any

import numpy as np

from autotape._core import ArgumentError, Op, Spec
from autotape._core.shapes import normalize_axes, reduced_shape
from autotape._core.types import Array, ArrayLike, Axes, AxisLike, DType, DTypeLike, Result
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, operand
from autotape.numpy._dispatch import if_present, implements
from autotape.numpy._elementwise import inexact
from autotape.numpy._rearranging import expand_dims, ravel, reshape, with_axis


def axes_of(a: Array, axis: AxisLike) -> Axes:
    """As in NumPy, a 0-d array can be reduced over axis 0 or -1."""
    ndim = a.ndim
    return normalize_axes(axis, ndim) if ndim or axis not in (0, -1) else ()


def as_rows(a: Array, axes: Axes, keepdims: bool = False) -> Array:
    """`a` with `axes` merged into a last axis, so that reducing that gives the reduced shape."""
    order = (*[i for i in range(a.ndim) if i not in axes], *axes)
    shape = (*reduced_shape(a.shape, axes, keepdims), math.prod([a.shape[i] for i in axes]))
    if list(order) != sorted(order):
        a = ops.transpose(a, axes=order)
    return a if a.shape == shape else ops.reshape(a, shape=shape)


def selection(where: ArrayLike, a: Array) -> Array:
    """The `where` argument of a reduction as a mask with the shape of `a`."""
    return ops.expand(ops.cast(array(where), bool), a.shape)


def only(where: ArrayLike, a: Array, filler: object) -> Array:
    """`a`, with `filler` in place of the elements that `where` leaves out."""
    return a if where is True else ops.where(selection(where, a), a, a.dtype.type(filler))


def count(a: Array, axis: AxisLike, keepdims: bool, where: ArrayLike) -> Any:
    """How many elements are reduced, in a type that keeps the precision of an inexact `a`."""
    if where is True:
        return math.prod(a.shape if axis is None else [a.shape[i] for i in axes_of(a, axis)])
    return ops.cast(sum(selection(where, a), axis, keepdims=keepdims), np.finfo(a.dtype).dtype)


def _widened(a: ArrayLike, dtype: DTypeLike) -> Array:
    """`a` in the dtype in which NumPy adds or multiplies its elements."""
    a = array(a)
    if dtype is None and a.dtype.kind in "biu":
        dtype = np.uint if a.dtype.kind == "u" else np.int_
    return a if dtype is None else ops.cast(a, dtype)


def _including(op: Op, result: Array, initial: ArrayLike) -> Array:
    return result if initial is None else op(ops.cast(operand(initial), result.dtype), result)


@implements(np.sum)
def sum(
    a: ArrayLike,
    axis: AxisLike = None,
    dtype: DTypeLike | None = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike = True,
) -> Array:
    a = array(a) if dtype is None else ops.cast(array(a), dtype)
    if where is not True:
        a = only(where, a, 0)
    total = ops.reduce_sum(a, axis=axes_of(a, axis), keepdims=bool(keepdims))
    if initial is not None:
        total = _including(ops.add, total, initial)
    return total if dtype is None else ops.cast(total, dtype)


@implements(np.prod)
def prod(
    a: Array,
    axis: AxisLike = None,
    dtype: Any = None,
    keepdims: bool = False,
    initial: Array = None,
    where: Array = True,
) -> Array:
    a = only(where, _widened(a, dtype), 1)
    rows = as_rows(a, axes_of(a, axis), keepdims)
    return _including(ops.multiply, ops.prod(rows), initial)


@implements(np.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, keepdims: bool = False, *, where: Any = True
) -> Array:
    a = array(a)
    if dtype is None and a.dtype.char in "fdFD":
        return sum(a, axis, None, keepdims, None, where) / count(a, axis, keepdims, where)
    a = inexact(a) if dtype is None else ops.cast(a, dtype)
    wide = ops.cast(a, np.promote_types(a.dtype, np.float32))  # a sum of halves would overflow
    return ops.cast(
        sum(wide, axis, None, keepdims, None, where) / count(wide, axis, keepdims, where), a.dtype
    )


def farthest(dtype: DType, sign: int) -> Any:
    """The greatest value of a dtype, or with a negative `sign` the least."""
    if dtype.kind in "iu":
        return np.iinfo(dtype).max if sign > 0 else np.iinfo(dtype).min
    return sign > 0 if dtype.kind == "b" else sign * np.inf


def _extreme(op: Op, pairwise: Op, sign: int) -> Result:
    def extreme(
        a: Any, axis: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Array:
        a = array(a)
        axes = axes_of(a, axis)
        if initial is None:
            if where is not True:
                raise ArgumentError(f"{op.name} has no identity, so `where` needs `initial`")
            return op(a, axis=axes, keepdims=bool(keepdims))
        loser = farthest(a.dtype, -sign)
        if 0 in [a.shape[i] for i in axes]:
            found = ops.full(Spec(reduced_shape(a.shape, axes, keepdims), a.dtype), loser)
        else:
            found = op(only(where, a, loser), axis=axes, keepdims=bool(keepdims))
        return _including(pairwise, found, initial)

    return extreme


max = implements(np.max, np.amax)(_extreme(ops.reduce_max, ops.maximum, 1))
min = implements(np.min, np.amin)(_extreme(ops.reduce_min, ops.minimum, -1))


@implements(*if_present("minmax"))
def minmax(
    a: Any, axis: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
) -> tuple[Array, Array]:
    low, high = initial if type(initial) is tuple else (initial, initial)
    return min(a, axis, keepdims, low, where), max(a, axis, keepdims, high, where)


@implements(np.ptp)
def ptp(a: ArrayLike, axis: AxisLike = None, keepdims: bool = False) -> Array:
    return max(a, axis, keepdims) - min(a, axis, keepdims)


@implements(np.count_nonzero)
def count_nonzero(a: ArrayLike, axis: AxisLike = None, *, keepdims: bool = False) -> Array:
    return sum(ops.cast(array(a), bool), axis, keepdims=keepdims)


@implements(np.any)
def any(a: Array, axis: AxisLike = None, keepdims: bool = False, *, where: Array = True) -> Array:
    return sum(ops.cast(array(a), bool), axis, keepdims=keepdims, where=where) > 0


@implements(np.all)
def all(a: Array, axis: AxisLike = None, keepdims: bool = False, *, where: Array = True) -> Array:
    return ~any(~ops.cast(array(a), bool), axis, keepdims, where=where)


def _position(op: Any) -> Any:
    def position(a: ArrayLike, axis: AxisLike = None, *, keepdims: bool = False) -> Array:
        a = array(a)
        if axis is None or not axes_of(a, axis):
            found = op(ravel(a), axis=0)
            return reshape(found, (1,) * a.ndim) if keepdims else found
        found = op(a, axis=axes_of(a, axis)[0])
        return expand_dims(found, axis) if keepdims else found

    return position


argmax = implements(np.argmax)(_position(ops.argmax))
argmin = implements(np.argmin)(_position(ops.argmin))


@implements(np.cumsum)
def cumsum(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
    a, axis = with_axis(_widened(a, dtype), axis)
    return ops.cumsum(a, axis=axis)


@implements(np.cumprod)
def cumprod(a: Array, axis: int | None = None, dtype: Any = None) -> Array:
    a, axis = with_axis(_widened(a, dtype), axis)
    return ops.move_axis(ops.cumprod(ops.move_axis(a, axis, -1)), -1, axis)


def _cumulative(running: Any, identity: int) -> Any:
    def cumulative(
        x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
    ) -> Array:
        if axis is None and array(x).ndim > 1:
            raise ArgumentError("an array with more than one dimension needs `axis`")
        x, axis = with_axis(x, axis)
        result = running(x, axis, dtype)
        if not include_initial:
            return result
        start = ops.full(Spec(reduced_shape(x.shape, (axis,), True), result.dtype), identity)
        return ops.join([start, result], axis)

    return cumulative


if hasattr(np, "cumulative_sum"):  # NumPy 2.1
    implements(np.cumulative_sum)(_cumulative(cumsum, 0))
    implements(np.cumulative_prod)(_cumulative(cumprod, 1))


@implements(np.unwrap)
def unwrap(p: Array, discont: Any = None, axis: int = -1, *, period: Any = 2 * np.pi) -> Array:
    p, period = ops.move_axis(array(p), axis, -1), operand(period)
    p = ops.cast(p, np.result_type(p, period))
    steps, half = p[..., 1:] - p[..., :-1], period / 2
    turns, rest = np.divmod(steps + half, period)
    turns = ops.where((rest == 0) & (steps > 0), turns - 1, turns)
    least = half if discont is None else discont
    turns = ops.where((-least < steps) & (steps < least), 0, turns)
    unwrapped = ops.join([p[..., :1], p[..., 1:] - cumsum(turns, -1) * period], p.ndim - 1)
    return ops.move_axis(ops.cast(unwrapped, p.dtype), -1, axis)
