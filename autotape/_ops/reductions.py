"""Reductions. `axis` is a sorted tuple of non-negative axes, or one such axis for `arg*`."""

import functools
import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from autotape._core.errors import ShapeError
from autotape._core.op import OPS, Op
from autotape._core.shapes import (
    Array,
    Shape,
    Spec,
    is_known,
    is_one,
    reduced_shape,
    same_shape,
    shape_of,
)
from autotape._ops.elementwise import real
from autotape._ops.families import general, linear
from autotape._ops.structure import cast, expand, reshape

Axes = tuple[int, ...]

LARGE = 1 << 15  # elements, from which a pass over memory costs more than the Python around it
_FEW_ROWS = 48
_SHORT_ROW = 128  # NumPy's pairwise summation starts above this, so no accuracy is lost below it


def _folds_faster(x: Any, axis: Axes) -> bool:
    """Whether these are small blocks, as in pooling, on each of which NumPy would restart."""
    return x.size > 2048 and x.ndim - 1 in axis and all(1 < x.shape[i] <= 4 for i in axis)


def _folded(ufunc: Any, x: Any, axis: Axes, keepdims: bool) -> Any:
    """A reduction as `ufunc` between whole slices."""
    shape = reduced_shape(x.shape, axis, keepdims)
    for removed, i in enumerate(axis):
        x = functools.reduce(ufunc, np.moveaxis(x, i - removed, 0))
    return x.reshape(shape)


def _needs_no_pairing(shape: Shape, axis: Axes) -> bool:
    """Whether NumPy itself would add the terms one after another."""
    is_outer = math.prod(shape[axis[-1] + 1 :]) > 1
    return is_outer or math.prod([shape[i] for i in axis]) <= _SHORT_ROW


def _einsum(axis: Axes, keepdims: bool, *factors: Any) -> Any:
    shape = factors[0].shape
    labelled = [item for x in factors for item in (x, range(len(shape)))]
    total = np.einsum(*labelled, [i for i in range(len(shape)) if i not in axis])
    return total.reshape(reduced_shape(shape, axis, keepdims))


def _sum(x: Any, axis: Axes, keepdims: Any) -> Any:
    """NumPy's sum restarts its inner loop for each row, which `einsum` does far more cheaply."""
    has_many_rows = axis and x.size > 2048 and x.size > _FEW_ROWS * x.shape[-1]
    if has_many_rows and x.dtype.char in "fd" and x.flags.c_contiguous:
        if _folds_faster(x, axis):
            return _folded(np.add, x, axis, keepdims)
        if _needs_no_pairing(x.shape, axis):
            return _einsum(axis, keepdims, x)
    return np.add.reduce(x, axis, keepdims=keepdims)


def _are_rows(x: Any, axis: Axes) -> bool:
    """Whether the sums are dot products that are worth a call of BLAS, and lose no accuracy."""
    return axis == (len(x.shape) - 1,) and 32 <= x.shape[-1] <= 16 * _SHORT_ROW


def is_contraction(x: Any, y: Any, axis: Axes) -> bool:
    """Whether `sum_of_products` suits operands of these shapes and dtypes."""
    is_alike = shape_of(x) == shape_of(y) and x.dtype == y.dtype and x.dtype.char in "fd"
    return is_alike and bool(axis) and (_are_rows(x, axis) or _needs_no_pairing(x.shape, axis))


def sum_of_products(x: Any, y: Any, axis: Axes, keepdims: bool) -> Any:
    """The sum of `x * y` for ndarrays, in one pass if their layout keeps that as accurate."""
    if not (x.flags.c_contiguous and y.flags.c_contiguous):
        return _sum(x * y, axis, keepdims)
    if _are_rows(x, axis):
        return np.vecdot(x, y).reshape(reduced_shape(x.shape, axis, keepdims))
    return _einsum(axis, keepdims, x, y)


def _infer_sum(x: Spec, axis: Axes, keepdims: bool) -> Spec:
    dtype = x.dtype if x.dtype.kind in "fc" else np.add.reduce(np.ones(1, x.dtype)).dtype
    return Spec(reduced_shape(x.shape, axis, keepdims), dtype)


def keep_dims(reduced: Array, shape: Shape, axis: Axes, keepdims: bool) -> Array:
    """The result of a reduction, made to broadcast against its input of shape `shape`."""
    if keepdims or not axis or axis[-1] == len(axis) - 1:
        return reduced
    return reshape(reduced, shape=reduced_shape(shape, axis, True))


def shift_axes(name: str) -> Callable[..., Array]:
    """The batching rule of a reduction, given its operands."""
    return lambda x, axis, **params: OPS[name](x, axis=tuple(i + 1 for i in axis), **params)


reduce_sum = linear(
    "sum",
    _sum,
    transpose=lambda g, x, axis, keepdims: expand(keep_dims(g, x.shape, axis, keepdims), x.shape),
    infer=_infer_sum,
    batch=shift_axes("sum"),
)


def _infer_extreme(x: Spec, axis: Axes, keepdims: bool) -> Spec:
    if any(x.shape[i] == 0 for i in axis):
        raise ShapeError("an empty axis has no extreme")
    return Spec(reduced_shape(x.shape, axis, keepdims), x.dtype)


def _weights(out: Array, x: Array, axis: Axes, keepdims: bool) -> tuple[Array, Array]:
    """Which elements are the extreme, and how many share it."""
    chosen = cast(x == keep_dims(out, x.shape, axis, keepdims), x.dtype)
    return chosen, reduce_sum(chosen, axis=axis, keepdims=keepdims)


def _extreme_vjp(g: Array, wanted: Any, out: Array, x: Array, axis: Axes, keepdims: bool) -> Any:
    chosen, count = _weights(out, x, axis, keepdims)
    return (chosen * keep_dims(g / count, x.shape, axis, keepdims),)


def _extreme_jvp(tangents: Any, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    chosen, count = _weights(out, x, axis, keepdims)
    picked = OPS["where"](chosen != 0, tangents[0], 0)
    return reduce_sum(picked, axis=axis, keepdims=keepdims) / count


def _extreme(name: str, ufunc: Any) -> Op:
    def kernel(x: Any, axis: Axes, keepdims: bool) -> Any:
        if _folds_faster(x, axis):
            return _folded(ufunc, x, axis, keepdims)
        if axis == (x.ndim - 1,) and x.shape[-1] <= 32 and x.size > 2048:
            result = ufunc.reduce(np.ascontiguousarray(np.moveaxis(x, -1, 0)), 0)  # long rows
            return result[..., None] if keepdims else result
        return ufunc.reduce(x, axis, keepdims=keepdims)

    return general(
        name,
        kernel,
        infer=_infer_extreme,
        jvp=_extreme_jvp,
        vjp=_extreme_vjp,
        batch=lambda mapped, x, **params: shift_axes(name)(x, **params),
    )


reduce_max, reduce_min = _extreme("max", np.maximum), _extreme("min", np.minimum)


def _position(name: str) -> Op:
    return general(
        name,
        lambda x, axis: getattr(x, name)(axis),
        infer=lambda x, axis: Spec(_infer_extreme(x, (axis,), False).shape, np.dtype(np.intp)),
        batch=lambda mapped, x, axis: OPS[name](x, axis=axis + 1),
    )


argmax, argmin = _position("argmax"), _position("argmin")


def stretched_axes(shape: Shape, target: Shape) -> Axes:
    """The axes of `shape` that broadcasting from `target` would have added or stretched."""
    extra = len(shape) - len(target)
    return tuple(
        i
        for i, dim in enumerate(shape)
        if i < extra or (not is_one(dim) and not same_shape((dim,), (target[i - extra],)))
    )


def _fitting(shape: Shape, target: Shape) -> tuple[Axes, bool, Shape | None, bool]:
    """The axes to sum, `keepdims`, the shape to take then if any, and whether to broadcast last."""
    if same_shape(shape, target):
        return (), False, None, False
    axis, extra = stretched_axes(shape, target), max(len(shape) - len(target), 0)
    keepdims = bool(axis) and axis[-1] >= extra
    summed = reduced_shape(shape, axis, True)[extra:]
    return axis, keepdims, summed if keepdims and extra else None, not same_shape(summed, target)


_known_fitting = lru_cache(maxsize=1024)(_fitting)  # hashing an unknown dimension would fix it


def fit(value: Array, like: Any) -> Array:
    """Sum, broadcast and cast a tangent or cotangent to the shape and dtype of `like`."""
    if not hasattr(value, "dtype"):
        value = np.asarray(value)[()]
    dtype, target = like.dtype, like.shape
    if value.dtype.kind == "c" and dtype.kind != "c":
        value = real(value)
    plan = _known_fitting if is_known(value.shape + target) else _fitting
    axis, keepdims, shape, expands = plan(value.shape, target)
    if axis:
        value = reduce_sum(value, axis=axis, keepdims=keepdims)
    if shape is not None:
        value = reshape(value, shape=shape)
    if value.dtype is not dtype:
        value = cast(value, dtype)
    return expand(value, target) if expands else value
