"""Sorting, searching and sets. Equal elements keep their order, and so do their derivatives."""

import operator
from typing import Any

import numpy as np

from autotape._core import ShapeError, Tensor
from autotape._core.types import Array, ArrayLike
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array
from autotape.numpy._dispatch import implements
from autotape.numpy._indexing import nonzero
from autotape.numpy._rearranging import flat, with_axis
from autotape.numpy._reductions import as_rows, cumsum


def _by_rows(function: Any, a: ArrayLike, axis: int | None) -> Array:
    a, axis = with_axis(a, axis)
    return ops.move_axis(function(ops.move_axis(a, axis, -1)), -1, axis)


def sorted_rows(x: Array) -> Array:
    return ops.pick(x, ops.argsort(x, stable=True))


@implements(np.sort)
def sort(a: Array, axis: int | None = -1, kind: object = None, *, stable: object = None) -> Array:
    return _by_rows(sorted_rows, a, axis)


@implements(np.argsort)
def argsort(a: Any, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    stable = bool(stable) or kind in ("stable", "mergesort")
    return _by_rows(lambda x: ops.argsort(x, stable=stable), a, axis)


@implements(np.sort_complex)
def sort_complex(a: ArrayLike) -> Array:
    a = sort(a)
    return ops.cast(a, np.sort_complex(np.zeros(1, a.dtype)).dtype)


def _ranks(kth: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, flat(kth)))


@implements(np.partition)
def partition(a: ArrayLike, kth: object, axis: int | None = -1, kind: str = "introselect") -> Array:
    return _by_rows(lambda x: ops.pick(x, ops.partition_order(x, kth=_ranks(kth))), a, axis)


@implements(np.argpartition)
def argpartition(a: Array, kth: object, axis: int | None = -1, kind: str = "introselect") -> Array:
    return _by_rows(lambda x: ops.argpartition(x, kth=_ranks(kth)), a, axis)


@implements(np.lexsort)
def lexsort(keys: Any, axis: int = -1) -> Array:
    first, *others = (ops.move_axis(array(key), axis, -1) for key in keys)
    order = ops.argsort(first, stable=True)
    for key in others:
        order = ops.pick(order, ops.argsort(ops.pick(key, order), stable=True))
    return ops.move_axis(order, -1, axis)


@implements(np.searchsorted)
def searchsorted(a: Array, v: Array, side: str = "left", sorter: Array = None) -> Array:
    a, v = array(a), array(v)
    if a.ndim != 1:
        raise ShapeError(f"the sorted array must have one dimension, not shape {a.shape}")
    a = a if sorter is None else ops.pick(a, array(sorter))
    return ops.reshape(ops.searchsorted(a, flat(v), side=side), shape=v.shape)


@implements(np.digitize)
def digitize(x: ArrayLike, bins: Any, right: bool = False) -> Array:
    bins, side = array(bins), "left" if right else "right"
    if not isinstance(bins, Tensor):
        np.digitize(0, bins)  # raises unless they are monotonic
    if not bins.size:
        return searchsorted(bins, x)
    rises = ~(bins[0] > bins[-1])
    found = searchsorted(ops.where(rises, bins, bins[::-1]), x, side)
    return ops.where(rises, found, bins.shape[0] - found)


@implements(np.isin)
def isin(
    element: ArrayLike,
    test_elements: Any,
    assume_unique: bool = False,
    invert: bool = False,
    *,
    kind: object = None,
) -> Array:
    element, table = array(element), sort(test_elements, None)
    place = searchsorted(table, element)
    found = (
        ops.pick(table, ops.minimum(place, table.size - 1)) == element if table.size else place > 0
    )
    return ~found if invert else found


@implements(np.unique)
def unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    sorted: bool = True,
) -> Any:
    """The derivative of a repeated value goes to its first occurrence."""
    ar = array(ar)
    items, place = with_axis(ar, axis)
    rows = as_rows(items, tuple(i for i in range(items.ndim) if i != place))
    order = lexsort(rows.T[::-1]) if rows.shape[1] else np.arange(rows.shape[0])
    rows = ops.getitem(rows, order, index=())
    differs = rows[1:] != rows[:-1]
    if equal_nan and items.ndim == 1:
        differs = differs & ~(ops.isnan(rows[1:]) & ops.isnan(rows[:-1]))
    is_first = ops.join([np.ones(min(order.size, 1), bool), np.any(differs, axis=1)], 0)
    (starts,) = nonzero(is_first)
    index = ops.pick(order, starts)
    results = [
        ops.move_axis(ops.getitem(ops.move_axis(items, place, 0), index, index=()), 0, place)
    ]
    if return_index:
        results.append(index)
    if return_inverse:
        inverse = ops.setitem(ops.zeros(order), cumsum(is_first) - 1, order, index=())
        results.append(ops.reshape(inverse, shape=ar.shape) if axis is None else inverse)
    if return_counts:
        results.append(ops.join([starts, np.array([order.size])], 0)[1:] - starts)
    return tuple(results) if len(results) > 1 else results[0]


def _named_unique(function: Any, **wanted: bool) -> None:
    fields = type(function(np.zeros(0)))
    implements(function)(lambda x: fields(*unique(x, **wanted, equal_nan=False)))


_named_unique(np.unique_all, return_index=True, return_inverse=True, return_counts=True)
_named_unique(np.unique_counts, return_counts=True)
_named_unique(np.unique_inverse, return_inverse=True)
implements(np.unique_values)(lambda x: unique(x, equal_nan=False))
implements(np.union1d)(lambda ar1, ar2: unique(ops.join([flat(ar1), flat(ar2)], 0)))


@implements(np.setdiff1d)
def setdiff1d(ar1: Any, ar2: object, assume_unique: bool = False) -> Array:
    values = flat(ar1) if assume_unique else unique(ar1)
    return ops.pick(values, *nonzero(isin(values, ar2, invert=True)))


@implements(np.setxor1d)
def setxor1d(ar1: object, ar2: object, assume_unique: bool = False) -> Array:
    return sort(ops.join([setdiff1d(ar1, ar2), setdiff1d(ar2, ar1)], 0))


@implements(np.intersect1d)
def intersect1d(ar1: object, ar2: Any, assume_unique: bool = False) -> Array:
    values = unique(ar1)
    return ops.cast(
        ops.pick(values, *nonzero(isin(values, ar2))), np.result_type(values, array(ar2))
    )
