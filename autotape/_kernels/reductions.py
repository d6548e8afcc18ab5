"""Sums and extremes of ndarrays. NumPy restarts its inner loop for each row; these need not."""

import functools
import math
from typing import Any

import numpy as np

from autotape._core.shapes import reduced_shape, shape_of
from autotape._core.types import Axes, Data, Shape

_FEW_ROWS = 48
_SHORT_ROW = 128  # NumPy's pairwise summation starts above this, so no accuracy is lost below it
_ONES = {np.dtype(code): np.ones(_SHORT_ROW, code) for code in "fd"}


def _has_many_rows(x: Data) -> bool:
    return x.size > 2048 and x.size > _FEW_ROWS * x.shape[-1]


def _are_small_blocks(shape: Shape, axis: Axes) -> bool:
    """As in pooling."""
    return len(shape) - 1 in axis and all(1 < shape[i] <= 4 for i in axis)


def _folded(ufunc: np.ufunc, x: Data, axis: Axes) -> Data:
    """A reduction as `ufunc` between whole slices."""
    for removed, i in enumerate(axis):
        x = functools.reduce(ufunc, np.moveaxis(x, i - removed, 0))
    return x


def _needs_no_pairing(shape: Shape, axis: Axes) -> bool:
    """Whether NumPy itself would add the terms one after another."""
    is_outer = math.prod(shape[axis[-1] + 1 :]) > 1
    return is_outer or math.prod([shape[i] for i in axis]) <= _SHORT_ROW


def _einsum(axis: Axes, *factors: Any) -> Data:
    axes = range(factors[0].ndim)
    return np.einsum(*[y for x in factors for y in (x, axes)], [i for i in axes if i not in axis])


def _flat_total(x: Data, axis: Axes) -> Data:
    if axis[-1] - axis[0] < len(axis):  # neighbouring axes, which a product with ones can sum
        count = math.prod(x.shape[axis[0] : axis[-1] + 1])
        if axis[-1] == x.ndim - 1:
            return x.reshape(-1, count) @ np.ones(count, x.dtype)
        if axis[0] == 0:
            return np.ones(count, x.dtype) @ x.reshape(count, -1)
    return _folded(np.add, x, axis) if _are_small_blocks(x.shape, axis) else _einsum(axis, x)


def total(x: Data, axis: Axes, keepdims: Any) -> Data:
    is_dense = (
        x.size > 2048
        and axis
        and _has_many_rows(x)
        and x.dtype.char in "fd"
        and x.flags.c_contiguous
    )
    if is_dense and _needs_no_pairing(x.shape, axis):
        return _flat_total(x, axis).reshape(reduced_shape(x.shape, axis, keepdims))
    return np.add.reduce(x, axis, keepdims=keepdims)


def small_total(x: Data, target: Shape) -> Data:
    """The sums of a small matrix's columns or rows, if those have the `target` shape; else `None`.

    A product with ones starts four times as fast as a reduction.
    """
    if x.ndim != 2 or x.size > 8192 or x.dtype not in _ONES or not x.flags.c_contiguous:
        return None
    rows, columns = x.shape
    if target == (columns,) and rows <= _SHORT_ROW:
        return _ONES[x.dtype][:rows].dot(x)
    if target == (rows, 1) and columns <= _SHORT_ROW:
        return x.dot(_ONES[x.dtype][:columns, None])
    return None


def count_true(mask: Data, axis: Axes, keepdims: Any) -> Data:
    """In the narrowest type that holds any count, as widening costs more than adding."""
    dtype = np.min_scalar_type(math.prod([mask.shape[i] for i in axis]))
    return np.add.reduce(mask.view(np.uint8), axis, dtype, keepdims=keepdims)


def sum_of_squares(x: Data) -> Data:
    """Finite only if all the elements are, and several times as quick as a test of each."""
    return np.vdot(x, x) if type(x) is np.ndarray else x


def extreme(ufunc: np.ufunc, x: Data, axis: Axes, keepdims: bool) -> Data:
    if not _has_many_rows(x):
        return ufunc.reduce(x, axis, keepdims=keepdims)
    if _are_small_blocks(x.shape, axis):
        found = _folded(ufunc, x, axis)
    elif axis == (x.ndim - 1,) and x.shape[-1] <= _SHORT_ROW and x.flags.c_contiguous:
        places = x.argmax(-1) if ufunc is np.maximum else x.argmin(-1)  # of the first NaN, if any
        found = x.take(places.ravel() + np.arange(0, x.size, x.shape[-1]))
    else:
        return ufunc.reduce(x, axis, keepdims=keepdims)
    return found.reshape(reduced_shape(x.shape, axis, keepdims))


def _are_dot_products(shape: Shape, axis: Axes) -> bool:
    """Whether the sums are worth a call of BLAS each, and lose no accuracy by it."""
    return axis == (len(shape) - 1,) and 32 <= shape[-1] <= 16 * _SHORT_ROW


def is_contraction(x: Data, y: Data, axis: Axes) -> bool:
    """Whether `sum_of_products` suits operands of these shapes and dtypes."""
    if not axis or shape_of(x) != shape_of(y) or x.dtype != y.dtype or x.dtype.char not in "fd":
        return False
    return _are_dot_products(x.shape, axis) or _needs_no_pairing(x.shape, axis)


def sum_of_products(x: Data, y: Data, axis: Axes, keepdims: bool) -> Data:
    """The sum of `x * y`, in one pass if their layout keeps that as accurate."""
    if not (x.flags.c_contiguous and y.flags.c_contiguous):
        return total(x * y, axis, keepdims)
    found = np.vecdot(x, y) if _are_dot_products(x.shape, axis) else _einsum(axis, x, y)
    return found.reshape(reduced_shape(x.shape, axis, keepdims))
