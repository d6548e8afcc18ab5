"""Vector and matrix norms of every order. Each has slope 0 at 0."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autotape._core import ArgumentError, Tensor
from autotape._core.shapes import normalize_axes, reduced_shape
from autotape._core.types import Array, ArrayLike, Axes, AxisLike
from autotape._ops import primitives as ops
from autotape.numpy import _reductions
from autotape.numpy._dispatch import implements
from autotape.numpy._elementwise import inexact


def _extreme(sizes: Array, sign: float, axis: AxisLike, keepdims: bool = True) -> Array:
    if sign < 0:
        return _reductions.min(sizes, axis, keepdims)
    # `initial` would take a share of the derivative in a tie, so only an empty array gets one.
    return _reductions.max(sizes, axis, keepdims, initial=None if sizes.size else 0)


def _power_norm(sizes: Array, p: Array, axes: Axes) -> Array:
    """A norm is homogeneous, so scaling by a constant keeps powers in range at no loss."""
    fixed = ops.stop_gradient(sizes)
    scale = ops.where(p > 0, _extreme(fixed, 1, axes), _reductions.min(fixed, axes, True, np.inf))
    vanishes, is_zero = scale == 0, sizes == 0
    scale = ops.where(vanishes | ~ops.isfinite(scale), 1, scale)
    powers = ops.where(is_zero, 0, ops.where(is_zero, 1, sizes / scale) ** p)
    total = ops.where(vanishes, 1, _reductions.sum(powers, axes, keepdims=True))
    return ops.where(vanishes, 0, scale * total ** (1 / p))


@implements(np.linalg.vector_norm)
def vector_norm(x: Any, /, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Array:
    x = inexact(x)
    axes = normalize_axes(axis, x.ndim)
    if isinstance(ord, str):
        raise ArgumentError(f"{ord!r} is not the order of a vector norm")
    is_constant = not isinstance(ord, Tensor)  # the shortcuts have no derivative in `ord`
    if ord is None or (is_constant and ord == 2):
        return ops.euclidean_norm(x, axis=axes, keepdims=bool(keepdims))
    if is_constant and ord == 1:
        return _reductions.sum(abs(x), axes, keepdims=keepdims)
    if ord == 0:
        return _reductions.sum(x != 0, axes, np.finfo(x.dtype).dtype, keepdims)
    if np.isinf(ord):
        return _extreme(abs(x), ord, axes, keepdims)
    result = ops.cast(_power_norm(abs(x), ord, axes), np.finfo(x.dtype).dtype)
    return ops.reshape(result, shape=reduced_shape(x.shape, axes, keepdims))


def _matrix_norm(x: Array, ord: Any, rows: int, columns: int) -> Array:
    """The result has the right size, in whichever shape is at hand."""
    if ord in (1, -1):
        return _extreme(_reductions.sum(abs(x), rows, keepdims=True), ord, columns)
    if ord in (np.inf, -np.inf):
        return _matrix_norm(x, np.sign(ord), columns, rows)
    if ord not in (2, -2, "nuc"):
        raise ArgumentError(f"{ord!r} is not the order of a matrix norm")
    stack = [i for i in range(x.ndim) if i not in (rows, columns)]
    values = np.linalg.svdvals(ops.transpose(x, axes=(*stack, rows, columns)))
    return _reductions.sum(values, -1) if ord == "nuc" else _extreme(values, ord, -1)


@implements(np.linalg.norm)
def norm(x: Array, ord: object = None, axis: Any = None, keepdims: bool = False) -> Array:
    x = inexact(x)
    axes = tuple(range(x.ndim)) if axis is None else normalize_axis_tuple(axis, x.ndim)
    if len(axes) == 1 or (ord is None and axis is None):
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ArgumentError(f"a norm is taken over one axis or two, not {len(axes)}")
    if ord in (None, "fro", "f"):
        return vector_norm(x, axis=axes, keepdims=keepdims)
    return ops.reshape(_matrix_norm(x, ord, *axes), shape=reduced_shape(x.shape, axes, keepdims))


@implements(np.linalg.matrix_norm)
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: object = "fro") -> Array:
    return norm(x, ord, (-2, -1), keepdims)
