"""Reshapes, transposes and broadcasts, which are views where NumPy's are."""

import math
import operator
from collections.abc import Callable
from itertools import accumulate
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from autotape._core import ArgumentError, ShapeError, Tensor
from autotape._core.layouts import deciding_layout, in_doubt
from autotape._core.orders import C_ORDER, set_order
from autotape._core.shapes import (
    UnknownDimension,
    broadcast_shapes,
    is_known,
    is_one,
    normalize_axes,
    same_shape,
)
from autotape._core.tensor import data_of
from autotape._core.types import Array, ArrayLike, AxisLike, Func, Shape, is_a
from autotape._core.views import layout, view
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, operand
from autotape.numpy._dispatch import implements
from autotape.numpy._indexing import get_item
from autotape.numpy._result_orders import in_order, kept_order

_ORDERS = {letter: letter.upper() for letter in "CFAKcfak"}


def as_shape(shape: Any) -> Shape:
    if type(shape) is tuple and is_known(shape):
        return shape
    is_one_number = isinstance(shape, UnknownDimension) or getattr(shape, "ndim", None) == 0
    if is_a(shape, float):
        raise ArgumentError(f"a shape must be an integer or a tuple of them, not {shape}")
    dims = (shape,) if is_one_number or isinstance(shape, int) else shape
    return tuple([d if isinstance(d, UnknownDimension) else operator.index(d) for d in dims])


def _reshaped_view(a: Array, shape: Shape, result: Array = None) -> Array:
    old = a.shape
    return view(
        a, lambda x: ops.reshape(x, shape=shape), lambda _, new: ops.reshape(new, shape=old), result
    )


def _resolve(shape: Shape, old: Shape) -> Shape:
    free = [i for i, dim in enumerate(shape) if type(dim) is int and dim < 0]
    if not free:
        return shape
    known = math.prod(shape[: free[0]] + shape[free[0] + 1 :])
    if len(free) > 1 or (type(known) is int and not known):
        raise ShapeError(f"cannot reshape a tensor of shape {old} into shape {shape}")
    return (*shape[: free[0]], math.prod(old) // known, *shape[free[0] + 1 :])


def has_order(a: Array, order: str) -> bool:
    """Whether `a` is known to be laid out as `order` asks; any layout satisfies "A" and "K"."""
    if order not in ("C", "F"):
        return True
    strided = layout(a)
    return strided is not None and strided.flags["C" if order == "C" else "F"]


def as_order(order: str | None, default: str = "C") -> str:
    """A memory order as a capital letter. NumPy takes either case."""
    if (letter := _ORDERS.get(default if order is None else order)) is None:
        raise ArgumentError(f"order must be one of 'C', 'F', 'A' or 'K', not {order!r}")
    return letter


def is_fortran(a: Array, order: str | None) -> bool:
    if (order := as_order(order)) == "A":
        return a.ndim > 1 and deciding_layout(a).flags.fnc
    return order == "F"


@implements(np.reshape)
def reshape(a: ArrayLike, /, shape: object, order: str = "C", *, copy: bool | None = None) -> Array:
    a = array(a)
    shape = _resolve(as_shape(shape), a.shape)
    if is_fortran(a, order):
        return transpose(reshape(transpose(a), shape[::-1], copy=copy))
    result = ops.reshape(a, shape=shape)
    if copy:
        return ops.copy(result, order="C")
    strided = layout(a)
    if strided is not None and strided.flags.c_contiguous:
        return _reshaped_view(a, shape, result)
    if strided is None or not is_known(a.shape + shape):
        if copy is False or _only_splits(a.shape, shape):
            return _reshaped_view(a, shape, result)
        return in_doubt(result, a) if type(a) is Tensor else result
    old, new = data_of(a), data_of(result)
    if not type(old) is type(new) is np.ndarray or old.strides != strided.strides:
        old, new = strided, strided.reshape(shape)
    if np.may_share_memory(old, new):
        return _reshaped_view(a, shape, result)
    if copy is False:
        raise ArgumentError("unable to avoid a copy while reshaping")
    return set_order(result, C_ORDER) if isinstance(result, Tensor) else result


def _only_splits(old: Shape, new: Shape) -> bool:
    """Whether a reshape joins no axes, so that it is a view in any memory order."""
    old, new = (tuple(n for n in shape if not is_one(n)) for shape in (old, new))
    if not is_known(old + new):
        return len(old) < 2 or list(map(id, old)) == list(map(id, new))
    return {*accumulate(old, operator.mul)} <= {*accumulate(new, operator.mul)}


def copied_for_order(copy: Array, a: Array) -> Array:
    """`copy`, which was made because `a` may not have the order that was asked for."""
    return in_doubt(copy, a) if type(a) is Tensor and layout(a) is None else copy


@implements(np.ravel)
def ravel(a: Array, order: str = "C") -> Array:
    a = array(a)
    if order in ("K", "k") and a.ndim > 1:
        strides = deciding_layout(a).strides
        a = transpose(a, sorted(range(a.ndim), key=lambda i: -abs(strides[i])))
    elif is_fortran(a, order):
        a = transpose(a)
    if has_order(a, "C"):
        return reshape(a, -1)
    return copied_for_order(reshape(a, -1, copy=True), a)


@implements(np.transpose)
def transpose(a: Array, axes: Any = None) -> Array:
    a = array(a)
    axes = tuple(range(a.ndim))[::-1] if axes is None else normalize_axis_tuple(axes, a.ndim)
    if len(axes) != a.ndim:
        raise ShapeError(f"axes {axes} do not match a tensor of shape {a.shape}")
    return view(
        a,
        lambda x: ops.transpose(x, axes=axes),
        lambda _, new: ops.transpose(new, axes=ops.inverse_permutation(axes)),
    )


@implements(np.swapaxes)
def swapaxes(a: ArrayLike, axis1: int, axis2: int) -> Array:
    a = array(a)
    axes = list(range(a.ndim))
    first, second = normalize_axis_index(axis1, a.ndim), normalize_axis_index(axis2, a.ndim)
    axes[first], axes[second] = second, first
    return transpose(a, axes)


@implements(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: ArrayLike, /) -> Array:
    return swapaxes(x, -1, -2)


@implements(np.moveaxis)
def moveaxis(a: ArrayLike, source: Any, destination: Any) -> Array:
    a = array(a)
    source, destination = (normalize_axis_tuple(axes, a.ndim) for axes in (source, destination))
    if len(source) != len(destination):
        raise ShapeError("`source` and `destination` must have the same number of axes")
    moved = dict(zip(destination, source))
    rest = (axis for axis in range(a.ndim) if axis not in source)
    return transpose(a, [moved[i] if i in moved else next(rest) for i in range(a.ndim)])


@implements(np.expand_dims)
def expand_dims(a: ArrayLike, axis: AxisLike) -> Array:
    a = array(a)
    ndim = a.ndim + (len(axis) if isinstance(axis, tuple | list) else 1)
    new, dims = normalize_axes(axis, ndim), iter(a.shape)
    return _reshaped_view(a, tuple(1 if i in new else next(dims) for i in range(ndim)))


@implements(np.squeeze)
def squeeze(a: ArrayLike, axis: AxisLike = None) -> Array:
    a = array(a)
    axes = normalize_axes(axis, a.ndim) if a.ndim or axis not in (0, -1) else ()
    if axis is not None and not all(a.shape[i] == 1 for i in axes):
        raise ShapeError(f"cannot squeeze axis {axis} out of shape {a.shape}")
    return _reshaped_view(a, tuple(n for i, n in enumerate(a.shape) if i not in axes or n != 1))


@implements(np.broadcast_to)
def broadcast_to(array: Any, shape: object, subok: bool = False) -> Array:
    dims = as_shape(shape)
    return view(operand(array), lambda x: ops.expand(x, dims))


@implements(np.roll)
def roll(a: Array, shift: Any, axis: Any = None) -> Array:
    a = array(a)
    if axis is None:
        return ops.reshape(roll(ravel(a), shift, 0), shape=a.shape)
    pairs = [(shift, axis)] if type(shift) is type(axis) is int else np.broadcast(shift, axis)
    rolled = a
    for step, along in pairs:
        rolled = ops.roll(rolled, shift=int(step), axis=normalize_axis_index(int(along), a.ndim))
    return in_order(np.copy(a) if rolled is a else rolled, kept_order(a))


@implements(np.rollaxis)
def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Array:
    a = array(a)
    axis = normalize_axis_index(axis, a.ndim)
    start = start if start == a.ndim else normalize_axis_index(start, a.ndim)
    return moveaxis(a, axis, start - (axis < start))


def with_axis(a: ArrayLike, axis: int | None) -> tuple[Array, int]:
    """An array and one non-negative axis of it; `None` flattens it."""
    a = array(a)
    if axis is None or not a.ndim:
        a = ops.reshape(a, shape=(a.size,))
    return a, normalize_axis_index(axis or 0, a.ndim)


def flat(a: ArrayLike) -> Array:
    """The elements in C order. Cheaper than `ravel`, since it is never a view."""
    return with_axis(a, None)[0]


def along(a: Array, axis: int, item: object) -> Array:
    """`a` indexed by `item` on one non-negative axis."""
    return get_item(a, (*[slice(None)] * axis, item))


@implements(np.flip)
def flip(m: Array, axis: Any = None) -> Array:
    m = array(m)
    axes = normalize_axes(axis, m.ndim)
    return get_item(m, tuple(slice(None, None, -1 if i in axes else None) for i in range(m.ndim)))


implements(np.flipud)(lambda m: flip(m, 0))
implements(np.fliplr)(lambda m: flip(m, 1))


@implements(np.rot90)
def rot90(m: Array, k: int = 1, axes: Any = (0, 1)) -> Array:
    m = array(m)
    first, second = normalize_axis_tuple(axes, m.ndim)
    turned = flip(m, [(), second, (first, second), first][k % 4])
    return swapaxes(turned, first, second) if k % 2 else turned


def at_least(a: ArrayLike, ndim: int) -> Array:
    """`a` itself, or a view with leading unit axes that bring it to `ndim`."""
    a = array(a)
    return a if a.ndim >= ndim else expand_dims(a, tuple(range(ndim - a.ndim)))


def at_least_3d(a: ArrayLike) -> Array:
    a = at_least(a, 2)
    return a if a.ndim > 2 else expand_dims(a, 2)


def _on_each(convert: Callable[[Any], Array]) -> Func:
    return lambda *arys: convert(arys[0]) if len(arys) == 1 else tuple(map(convert, arys))


implements(np.atleast_1d)(_on_each(lambda a: at_least(a, 1)))
implements(np.atleast_2d)(_on_each(lambda a: at_least(a, 2)))
implements(np.atleast_3d)(_on_each(at_least_3d))


@implements(np.broadcast_arrays)
def broadcast_arrays(*args: Any, subok: bool = False) -> tuple[Array, ...]:
    arrays = [array(x) for x in args]
    shape = broadcast_shapes(*[x.shape for x in arrays])
    return tuple(x if same_shape(x.shape, shape) else broadcast_to(x, shape) for x in arrays)


@implements(sliding_window_view)
def sliding_windows(x: Any, window_shape: Any, axis: Any = None, *, subok: bool = False) -> Array:
    x, sizes = array(x), as_shape(window_shape)
    axes = range(x.ndim) if axis is None else normalize_axis_tuple(axis, x.ndim, "axis", True)
    if len(axes) != len(sizes):
        raise ShapeError(f"window shape {sizes} needs one length for each of {len(axes)} axes")

    def read(parent: Array) -> Array:
        for size, over in zip(sizes, axes):
            parent = ops.windows(parent, size=size, axis=over)
        return parent if sizes else ops.identity(parent)

    return view(x, read)
