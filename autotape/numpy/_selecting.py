"""Functions that pick, repeat or drop elements by position."""

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autotape._core import ArgumentError, ShapeError, Tensor
from autotape._core.shapes import is_one, normalize_axes
from autotape._core.types import Array, ArrayLike, AxisLike
from autotape._ops import primitives as ops
from autotape.numpy import _indexing
from autotape.numpy._conversion import array
from autotape.numpy._dispatch import implements
from autotape.numpy._indexing import changed_at, get_item, permute
from autotape.numpy._joining import stack
from autotape.numpy._rearranging import along, as_shape, at_least, moveaxis, ravel, with_axis
from autotape.numpy._result_orders import c_if_all_are, in_order, kept_order


def _packed(x: Array, shape: Any) -> Array:
    """A new array of `shape` in C order, so that reshaping it gives a view as it does in NumPy."""
    x = ops.reshape(x, shape=tuple(shape))
    return ops.copy(x, order="C") if isinstance(x, Tensor) else x.copy()


def positions(indices: ArrayLike, length: Any, mode: str) -> Array:
    """Integer indices into an axis, wrapped or clipped as `mode` asks."""
    indices = array(indices)
    if indices.dtype.kind not in "biu" and indices.size:
        raise ArgumentError(f"indices must be integers, not {indices.dtype}")
    indices = ops.cast(indices, np.intp)
    if mode == "clip":
        return np.minimum(np.maximum(indices, 0), int(length) - 1)
    if mode not in ("raise", "wrap"):
        raise ArgumentError(f"mode must be 'raise', 'wrap' or 'clip', not {mode!r}")
    return indices % int(length) if mode == "wrap" else indices


@implements(np.take)
def take(a: ArrayLike, indices: ArrayLike, axis: int | None = None, mode: str = "raise") -> Array:
    a, axis = with_axis(a, axis)
    indices = positions(indices, a.shape[axis], mode)
    if not indices.ndim:  # NumPy would answer a lone integer with a view
        return _packed(take(a, indices[None], axis), (*a.shape[:axis], *a.shape[axis + 1 :]))
    rows = ops.getitem(ops.move_axis(a, axis, 0), indices, index=())
    if not axis:
        return rows
    rank = indices.ndim
    order = (*range(rank, rank + axis), *range(rank), *range(rank + axis, rows.ndim))
    return ops.copy(permute(rows, order), order="C")


def key_along_axis(shape: Any, indices: Array, axis: int) -> tuple[Array, ...]:
    """The index that takes `indices` on `axis` and stays in place on the others."""
    if indices.dtype.kind not in "iu":
        raise IndexError(f"indices must be integers, not {indices.dtype}")
    if indices.ndim != len(shape):
        raise ShapeError(f"indices of shape {indices.shape} need the dimensions of shape {shape}")
    axis = normalize_axis_index(axis, len(shape))
    grid = np.indices([1 if i == axis else int(n) for i, n in enumerate(shape)], sparse=True)
    return (*grid[:axis], indices, *grid[axis + 1 :])


@implements(np.take_along_axis)
def take_along_axis(arr: ArrayLike, indices: ArrayLike, axis: int | None = -1) -> Array:
    arr, axis = with_axis(arr, axis)
    return ops.getitem(arr, *key_along_axis(arr.shape, array(indices), axis), index=())


@implements(np.nonzero)
def nonzero(a: ArrayLike) -> tuple[Array, ...]:
    if not (a := array(a)).ndim:
        raise ShapeError("nonzero needs at least one dimension; use np.atleast_1d first")
    return _indexing.nonzero(ops.cast(a, bool))


@implements(np.flatnonzero)
def flatnonzero(a: ArrayLike) -> Array:
    return nonzero(ravel(a))[0]


@implements(np.argwhere)
def argwhere(a: ArrayLike) -> Array:
    a = array(a)
    found = stack(nonzero(at_least(a, 1)), 1)
    return found if a.ndim else found[:, :0]


@implements(np.compress)
def compress(condition: ArrayLike, a: ArrayLike, axis: int | None = None) -> Array:
    if (condition := array(condition)).ndim != 1:
        raise ShapeError(f"the condition must be a vector, not shape {condition.shape}")
    return take(a, flatnonzero(condition), axis)


@implements(np.extract)
def extract(condition: ArrayLike, arr: ArrayLike) -> Array:
    return take(arr, flatnonzero(condition))


@implements(np.trim_zeros)
def trim_zeros(filt: Any, trim: str = "fb", axis: AxisLike = None) -> Array:
    a, trim = array(filt), trim.lower()
    if trim not in ("fb", "bf", "f", "b"):
        raise ArgumentError(f"trim must be 'f', 'b' or 'fb', not {trim!r}")
    key = [slice(None)] * a.ndim
    for i in normalize_axes(axis, a.ndim):
        used = flatnonzero(np.any(a != 0, tuple(j for j in range(a.ndim) if j != i)))
        key[i] = slice(0)
        if len(used):
            key[i] = slice(used[0] if "f" in trim else None, used[-1] + 1 if "b" in trim else None)
    return get_item(a, (*key, ...))


@implements(np.repeat)
def repeat(a: Any, repeats: Any, axis: int | None = None) -> Array:
    (a, axis), counts = with_axis(a, axis), array(repeats)
    before, length, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    if counts.ndim > 1 or counts.size not in (1, length) or np.any(counts < 0):
        raise ShapeError(f"repeats must be one count or {length} of them, and none negative")
    if counts.size == 1:
        count = int(counts.reshape(()))
        spaced = ops.reshape(a, shape=(*before, length, 1, *after))
        spread = ops.expand(spaced, (*before, length, count, *after))
        return _packed(spread, (*before, length * count, *after))
    if not isinstance(counts, Tensor):
        return take(a, np.repeat(np.arange(int(length)), counts), axis)
    return take(a, np.searchsorted(np.cumsum(counts), np.arange(int(counts.sum())), "right"), axis)


@implements(np.tile)
def tile(A: ArrayLike, reps: object) -> Array:
    counts = as_shape(reps)
    a = at_least(A, len(counts))
    pairs = list(zip((1,) * (a.ndim - len(counts)) + counts, a.shape))
    spaced = ops.reshape(a, shape=tuple(n for dim in a.shape for n in (1, dim)))
    spread = ops.expand(spaced, tuple(n for pair in pairs for n in pair))
    tiled = _packed(spread, [count * dim for count, dim in pairs])
    return in_order(tiled, kept_order(a)) if all(map(is_one, counts)) else tiled


@implements(np.resize)
def resize(a: ArrayLike, new_shape: object) -> Array:
    a, shape = ravel(a), as_shape(new_shape)
    if any(dim < 0 for dim in shape):
        raise ShapeError(f"cannot resize to shape {shape}, which has a negative length")
    if not a.size:
        return np.zeros_like(a, shape=shape)
    size = math.prod(shape)
    return _packed(tile(a, -(-size // a.size))[:size], shape)


@implements(np.delete)
def delete(arr: ArrayLike, obj: Any, axis: int | None = None) -> Array:
    arr, axis = with_axis(arr, axis)
    length = operator.index(arr.shape[axis])
    if isinstance(obj, Tensor) and not obj.ndim and obj.dtype != bool:
        kept = np.arange(length - 1)  # one goes, so there is no need to count, and `obj` may batch
        rest = take(arr, kept + (kept >= take(np.arange(length), obj)), axis)
        return in_order(rest, c_if_all_are([arr]))
    key: Any = obj if isinstance(obj, slice) else array(obj) if np.size(obj) else np.zeros(0, int)
    if getattr(key, "dtype", None) == np.dtype(bool) and key.shape != (length,):
        raise ShapeError(f"a mask of shape {key.shape} does not fit an axis of length {length}")
    keep = changed_at(ops.setitem, np.ones(length, bool), key, False)
    if isinstance(key, slice) or (key.size == 1 and key.dtype != bool):
        return in_order(compress(keep, arr, axis), c_if_all_are([arr]))
    return along(arr, axis, keep)  # as NumPy does, which decides the memory order


def _steering(obj: Any) -> Any:
    """Integers or booleans as an ndarray. In a trace, each becomes a guard."""
    if not isinstance(obj := array(obj), Tensor):
        return obj
    return np.array([int(i) for i in ravel(obj)], obj.dtype).reshape(obj.shape)


@implements(np.insert)
def insert(arr: ArrayLike, obj: object, values: ArrayLike, axis: int | None = None) -> Array:
    arr, axis = with_axis(arr, axis)
    length = operator.index(arr.shape[axis])
    places = np.arange(*obj.indices(length)) if isinstance(obj, slice) else _steering(obj)
    places = np.flatnonzero(places) if places.dtype == bool else places
    new = at_least(ops.cast(array(values), arr.dtype), arr.ndim)
    new = new if places.ndim else moveaxis(new, 0, axis)
    count = new.shape[axis] if places.size == 1 else places.size
    new = ops.expand(new, (*arr.shape[:axis], count, *arr.shape[axis + 1 :]))
    if places.size == 1 and -length <= (at := operator.index(places.item())) <= length:
        return ops.join([along(arr, axis, slice(at)), new, along(arr, axis, slice(at, None))], axis)
    order = np.insert(np.arange(length), places.tolist(), length + np.arange(count))
    return take(ops.join([arr, new], axis), order, axis)


def _within(i: Array, length: object) -> Array:
    return ops.refuse_where(
        i, (i < 0) | (i >= length), message="an index is outside the given shape"
    )


@implements(np.unravel_index)
def unravel_index(indices: ArrayLike, shape: object, order: str = "C") -> tuple[Array, ...]:
    flat, dims = positions(indices, None, "raise"), as_shape(shape)
    if order == "F":
        return unravel_index(flat, dims[::-1])[::-1]
    flat = _within(flat, math.prod(dims))
    coordinates = []
    for dim in dims[:0:-1]:
        coordinates.append(flat % dim)
        flat = flat // dim
    return flat, *coordinates[::-1]


@implements(np.ravel_multi_index)
def ravel_multi_index(multi_index: Any, dims: Any, mode: Any = "raise", order: str = "C") -> Array:
    shape = as_shape(dims)
    modes = [mode] * len(shape) if isinstance(mode, str) else mode
    axes = list(zip(multi_index, shape, modes, strict=True))
    flat: Array = 0
    for given, dim, how in axes[::-1] if order == "F" else axes:
        flat = flat * dim + _within(positions(given, dim, how), dim)
    return flat


@implements(np.ix_)
def ix_(*args: Any) -> tuple[Array, ...]:
    vectors = [array(x) for x in args]
    if any(x.ndim != 1 for x in vectors):
        raise ShapeError(f"ix_ takes vectors, not shapes {[x.shape for x in vectors]}")
    vectors = [flatnonzero(x) if x.dtype == bool or not x.size else x for x in vectors]
    return np.meshgrid(*vectors, sparse=True, indexing="ij", copy=False)
