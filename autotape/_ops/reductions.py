"""Reductions. `axis` is a sorted tuple of non-negative axes, or one such axis for `arg*`."""

import math
from functools import lru_cache, partial
from typing import Any

import numpy as np

from autotape._core import Op, ShapeError, Spec, Tensor
from autotape._core.shapes import is_known, reduced_shape, same_shape, stretched_axes
from autotape._core.types import Array, Axes, Flags, Shape, Shaped, Tangents
from autotape._kernels import reductions as kernels
from autotape._kernels.elementwise import LARGE
from autotape._ops.cotangents import Masked, Scattered
from autotape._ops.elementwise import isnan, real, where
from autotape._ops.families import general
from autotape._ops.linear import expand, linear, reshape, shifting_axis
from autotape._ops.parameters import AXES, AXIS, FLAG, takes
from autotape._ops.structure import cast

REDUCES = takes(0, axis=AXES, keepdims=FLAG)


def _infer_sum(x: Spec, axis: Axes, keepdims: bool) -> Spec:
    dtype = x.dtype if x.dtype.kind in "fc" else np.add.reduce(np.ones(1, x.dtype)).dtype
    return Spec(reduced_shape(x.shape, axis, keepdims), dtype)


def keep_dims(reduced: Array, shape: Shape, axis: Axes, keepdims: bool) -> Array:
    """The result of a reduction, made to broadcast against its input of shape `shape`."""
    if keepdims or not axis or axis[-1] == len(axis) - 1:
        return reduced
    return reshape(reduced, shape=reduced_shape(shape, axis, True))


reduce_sum = linear(
    "sum",
    kernels.total,
    REDUCES,
    transpose=lambda g, x, axis, keepdims: expand(keep_dims(g, x.shape, axis, keepdims), x.shape),
    infer=_infer_sum,
    batch=shifting_axis,
    layout=np.any,
    routes=True,
    allocates=True,
)


def _infer_extreme(x: Spec, axis: Axes, keepdims: bool) -> Spec:
    if any(x.shape[i] == 0 for i in axis):
        raise ShapeError("an empty axis has no extreme")
    return Spec(reduced_shape(x.shape, axis, keepdims), x.dtype)


def _widened(x: Array) -> Array:
    """For a sum: in float16 a count stalls at 2,048, or overflows."""
    return cast(x, np.float32) if x.dtype.char == "e" else x


def _weights(out: Array, x: Array, axis: Axes, keepdims: bool) -> tuple[Array, Array]:
    """Which elements are the extreme, and how many share it."""
    is_chosen = x == keep_dims(out, x.shape, axis, keepdims)
    return is_chosen, reduce_sum(_widened(cast(is_chosen, x.dtype)), axis=axis, keepdims=keepdims)


def _extreme_vjp(g: Array, wanted: Flags, out: Array, x: Array, axis: Axes, keepdims: bool) -> Any:
    if type(x) is np.ndarray and not isinstance(g, Tensor) and math.isfinite(np.vdot(out, g).real):
        is_chosen = x == keep_dims(out, x.shape, axis, keepdims)
        if (chosen := np.count_nonzero(is_chosen)) != out.size:  # there are ties
            g = (g / kernels.count_true(is_chosen, axis, keepdims)).astype(g.dtype, copy=False)
        g = keep_dims(g, x.shape, axis, keepdims)
        if x.ndim < 2 or x.size < max(LARGE, 32 * int(chosen)):
            return (Masked(g * is_chosen, is_chosen, True),)
        places = np.unravel_index(np.flatnonzero(is_chosen), x.shape)
        parts = [Scattered(y, places, ()) for y in (expand(g, x.shape)[places], np.True_)]
        return (Masked(parts[0], parts[1], True),)
    is_chosen, count = _weights(out, x, axis, keepdims)
    shares = cast(is_chosen, x.dtype) * keep_dims(g / count, x.shape, axis, keepdims)
    return (Masked(shares, is_chosen | isnan(shares), True),)


def _extreme_jvp(tangents: Tangents, out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    is_chosen, count = _weights(out, x, axis, keepdims)
    picked = where(is_chosen, tangents[0], 0)
    return reduce_sum(_widened(picked), axis=axis, keepdims=keepdims) / count


def _extreme(name: str, ufunc: np.ufunc) -> Op:
    return general(
        name,
        partial(kernels.extreme, ufunc),
        REDUCES,
        infer=_infer_extreme,
        jvp=_extreme_jvp,
        vjp=_extreme_vjp,
        batch=shifting_axis,
        layout=np.any,
        allocates=True,
    )


reduce_max, reduce_min = _extreme("max", np.maximum), _extreme("min", np.minimum)


def _position(name: str) -> Op:
    return general(
        name,
        lambda x, axis: getattr(x, name)(axis),
        takes(1, axis=AXIS),
        infer=lambda x, axis: Spec(_infer_extreme(x, (axis,), False).shape, np.dtype(np.intp)),
        batch=shifting_axis,
    )


argmax, argmin = _position("argmax"), _position("argmin")


def _fitting(shape: Shape, target: Shape) -> tuple[Axes, bool, Shape | None, bool]:
    """The axes to sum, `keepdims`, the shape to take then if any, and whether to broadcast last."""
    if same_shape(shape, target):
        return (), False, None, False
    axis, extra = stretched_axes(shape, target), max(len(shape) - len(target), 0)
    keepdims = bool(axis) and axis[-1] >= extra
    summed = reduced_shape(shape, axis, True)[extra:]
    return axis, keepdims, summed if keepdims and extra else None, not same_shape(summed, target)


_known_fitting = lru_cache(maxsize=1024)(_fitting)  # hashing an unknown dimension would fix it


def fit(value: Array, like: Shaped) -> Array:
    """Sum, broadcast and cast a tangent or cotangent to the shape and dtype of `like`."""
    if not hasattr(value, "dtype"):
        value = np.asarray(value)[()]
    dtype, target = like.dtype, like.shape
    are_known = is_known(value.shape + target)
    if are_known and value.dtype is dtype:
        if value.shape == target:
            return value
        if type(value) is np.ndarray and (total := kernels.small_total(value, target)) is not None:
            return total
    if value.dtype.kind == "c" and dtype.kind != "c":
        value = real(value)
    plan = _known_fitting if are_known else _fitting
    axis, keepdims, shape, expands = plan(value.shape, target)
    if axis and type(value) is np.ndarray and value.itemsize > 2:
        value = kernels.total(value, axis, keepdims)
    elif axis:
        value = reduce_sum(_widened(value), axis=axis, keepdims=keepdims)
    if shape is not None:
        value = reshape(value, shape=shape)
    if value.dtype is not dtype:
        value = cast(value, dtype)
    return expand(value, target) if expands else value
