"""Reductions. `axis` is a sorted tuple of non-negative axes, or one such axis for `arg*`."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from autotape._core.errors import ShapeError
from autotape._core.op import OPS, Op
from autotape._core.shapes import (
    Array,
    Axes,
    Shape,
    Spec,
    is_known,
    is_one,
    reduced_shape,
    same_shape,
)
from autotape._kernels import reductions as kernels
from autotape._ops.elementwise import real
from autotape._ops.families import general, linear
from autotape._ops.structure import cast, expand, reshape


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
    kernels.total,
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
    return general(
        name,
        partial(kernels.extreme, ufunc),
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
