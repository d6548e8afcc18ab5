"""`reduce`, `accumulate`, `reduceat`, `outer` and `at`, for every ufunc that has a rule."""

import itertools
import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autotape._core import ArgumentError, Spec, Tensor
from autotape._core.shapes import shape_of
from autotape._core.types import Array, ArrayLike, AxisLike, DTypeLike
from autotape._ops import primitives as ops
from autotape.numpy import _nan_reductions, _reductions
from autotape.numpy._conversion import array, operand
from autotape.numpy._dispatch import implements, store
from autotape.numpy._indexing import get_item, nonzero, set_item
from autotape.numpy._rearranging import flat
from autotape.numpy._reductions import as_rows, axes_of, selection
from autotape.numpy._sorting import argsort, searchsorted

# The order in which these combine elements is free, so it can be a tree rather than a loop.
_ASSOCIATIVE = {
    np.maximum, np.minimum, np.fmax, np.fmin, np.logaddexp, np.logaddexp2, np.hypot, np.gcd, np.lcm,
    np.logical_and, np.logical_or, np.logical_xor, np.bitwise_and, np.bitwise_or, np.bitwise_xor,
}  # fmt: skip
_EXTREMES: dict[Any, Any] = {
    np.maximum: _reductions.max,
    np.minimum: _reductions.min,
    np.fmax: _nan_reductions.nanmax,
    np.fmin: _nan_reductions.nanmin,
}


def _in_loop_dtype(ufunc: np.ufunc, a: ArrayLike, dtype: DTypeLike) -> Array:
    a = array(a)
    return ops.cast(a, ufunc.reduce(np.ones(1, a.dtype), dtype=dtype).dtype)


def _tree(ufunc: np.ufunc, x: Array) -> Array:
    """Reduce the first axis, which is not empty."""
    while (half := len(x) // 2) > 0:
        x = ops.join([ufunc(x[:half], x[half : 2 * half]), x[2 * half :]], 0)
    return x[0]


@implements((np.ufunc, "reduce"))
def reduce(
    ufunc: Any,
    a: Array,
    axis: AxisLike = 0,
    dtype: Any = None,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike = True,
) -> Array:
    a = _in_loop_dtype(ufunc, a, dtype)
    axes = axes_of(a, axis)
    if ufunc in (np.add, np.multiply):
        total = _reductions.sum if ufunc is np.add else _reductions.prod
        return total(a, axes, a.dtype, keepdims, initial, where)
    if ufunc in _EXTREMES:
        return _EXTREMES[ufunc](a, axes, keepdims, initial, where)
    if len(axes) > 1 and ufunc not in _ASSOCIATIVE:
        raise ArgumentError(f"{ufunc.__name__} depends on order, so it reduces one axis at a time")
    x = ops.move_axis(as_rows(a, axes, keepdims), -1, 0)
    masks = (
        None
        if where is True
        else ops.move_axis(as_rows(selection(where, a), axes, keepdims), -1, 0)
    )
    if initial is None and ufunc.identity is not None and (masks is not None or len(x) < 2):
        initial = np.array(ufunc.identity)
    if initial is not None:
        x = ops.join([ops.expand(ops.cast(operand(initial), x.dtype), (1, *x.shape[1:])), x], 0)
    elif masks is not None or not len(x):
        raise ArgumentError(f"{ufunc.__name__} has no identity, so this reduction needs `initial`")
    if masks is None and ufunc in _ASSOCIATIVE:
        return ops.identity(_tree(ufunc, x))
    result = ops.identity(x[0])
    for i in range(1, len(x)):
        step = ufunc(result, x[i])
        result = step if masks is None else ops.where(masks[i - 1], step, result)
    return result


@implements((np.ufunc, "accumulate"))
def accumulate(ufunc: Any, a: Array, axis: int = 0, dtype: Any = None) -> Array:
    a = _in_loop_dtype(ufunc, a, dtype)
    axis = normalize_axis_index(axis, a.ndim)
    if ufunc in (np.add, np.multiply):
        return (_reductions.cumsum if ufunc is np.add else _reductions.cumprod)(a, axis, a.dtype)
    x = ops.identity(ops.move_axis(a, axis, 0))
    if ufunc in _ASSOCIATIVE:
        for reach in (2**k for k in range(max(len(x) - 1, 0).bit_length())):
            x = ops.join([x[:reach], ufunc(x[:-reach], x[reach:])], 0)
    elif len(x):
        x = np.stack(list(itertools.accumulate(x, ufunc)))
    return ops.move_axis(x, 0, axis)


@implements((np.ufunc, "reduceat"))
def reduceat(ufunc: Any, a: Array, indices: Array, axis: int = 0, dtype: Any = None) -> Array:
    x = ops.move_axis(_in_loop_dtype(ufunc, a, dtype), axis, 0)
    starts = [operator.index(i) for i in indices]
    if not all(0 <= start < len(x) for start in starts):
        raise IndexError(f"indices {starts} are out of bounds for an axis of size {len(x)}")
    spans = [(i, max(j, i + 1)) for i, j in itertools.pairwise([*starts, len(x)])]
    result = ops.zeros(Spec((len(spans), *x.shape[1:]), x.dtype))
    if spans and ufunc is np.add:
        rows = np.concatenate([np.arange(i, j) for i, j in spans])
        owners = np.repeat(np.arange(len(spans)), [j - i for i, j in spans])
        result = ops.add_at(result, ops.getitem(x, rows, index=()), owners, index=())
    elif spans:
        result = np.stack([reduce(ufunc, x[i:j], dtype=x.dtype) for i, j in spans])
    return ops.move_axis(result, 0, axis)


@implements((np.ufunc, "outer"))
def outer(ufunc: np.ufunc, a: ArrayLike, b: ArrayLike, **options: object) -> Array:
    a, b = array(a), array(b)
    return ufunc(ops.reshape(a, shape=(*a.shape, *[1] * b.ndim)), b, **options)


def _applied_at(ufunc: np.ufunc, a: Array, indices: ArrayLike, *others: Any) -> Array:
    """A position that is named several times takes one of its updates in each round."""
    places = get_item(np.arange(a.size).reshape(a.shape), indices)
    others = tuple(flat(ops.expand(array(other), shape_of(places))) for other in others)
    places, result = flat(places), flat(a)
    take = partial(ops.getitem, index=())
    order = argsort(places, stable=True)
    ordered = take(places, order)
    rounds = np.arange(places.size) - searchsorted(ordered, ordered)
    for turn in range(int(np.max(rounds, initial=-1)) + 1):
        chosen = take(order, *nonzero(rounds == turn))
        here = take(places, chosen)
        values = ufunc(take(result, here), *[take(other, chosen) for other in others])
        result = ops.setitem(result, ops.cast(values, a.dtype), here, index=())
    return ops.reshape(result, shape=a.shape)


@implements((np.ufunc, "at"))
def at(ufunc: np.ufunc, a: Array, indices: Array, *others: object) -> None:
    if ufunc in (np.add, np.subtract) and isinstance(a, Tensor):
        value = array(*others)
        if np.can_cast(value.dtype, a.dtype, "same_kind"):
            value = ops.cast(value, a.dtype)
            return set_item(a, indices, value if ufunc is np.add else -value, ops.add_at)
    store(a, _applied_at(ufunc, a, indices, *others))
    return None
