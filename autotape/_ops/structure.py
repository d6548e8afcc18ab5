"""Ops that copy, cast or rearrange elements without arithmetic."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape._core.errors import ShapeError
from autotape._core.execute import execute
from autotape._core.op import OPS, Op, Params
from autotape._core.shapes import (
    Array,
    Shape,
    Spec,
    broadcast_shapes,
    dtype_of,
    is_known,
    is_one,
    shape_of,
)
from autotape._core.tensor import Tensor
from autotape._ops.families import batch_all, elementwise, linear, save_nothing, with_rank


def _copy(x: Any, order: Any) -> Any:
    """Values are immutable, so a copy may share its data if the layout is the one asked for."""
    flags = x.flags
    fits = (order != "F" and flags.c_contiguous) or (order != "C" and flags.f_contiguous)
    return x if fits else x.copy(order)


copy = elementwise("copy", _copy, x=lambda g, order: g)
identity = elementwise("identity", lambda x: x, x=lambda g: g)
stop_gradient = elementwise("stop_gradient", lambda x: x)


def _astype(x: Any, dtype: np.dtype[Any]) -> Any:
    return x.astype(dtype) if hasattr(x, "astype") else dtype.type(x)


astype = elementwise("astype", _astype, x=lambda g, dtype: g)


def cast(x: Array, dtype: Any) -> Array:
    """`x` in `dtype`; `x` itself if it is there already."""
    return x if hasattr(x, "dtype") and x.dtype == dtype else astype(x, dtype=np.dtype(dtype))


def at_least_double(x: Array) -> Array:
    return cast(x, np.result_type(x.dtype, np.float64))


def _infer_reshape(x: Spec, shape: Shape) -> Spec:
    # Products of a loop's trip count cannot be compared, but it can gain and lose unit axes.
    old, new = ([dim for dim in dims if not is_one(dim)] for dims in (x.shape, shape))
    is_kept = len(old) == len(new) and all(
        m is n or (type(m) is type(n) is int and m == n) for m, n in zip(old, new)
    )
    if not is_kept and math.prod(shape) != x.size:
        raise ShapeError(f"the elements do not fill shape {shape}")
    return Spec(shape, x.dtype)


reshape = linear(
    "reshape",
    lambda x, shape: np.asarray(x).reshape(shape)[()],
    transpose=lambda g, x, shape: reshape(g, shape=x.shape),
    infer=_infer_reshape,
    batch=lambda x, shape: reshape(x, shape=(x.shape[0], *shape)),
    layout="rearranges",
)


def inverse_permutation(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


transpose = linear(
    "transpose",
    lambda x, axes: x.transpose(axes),
    transpose=lambda g, x, axes: transpose(g, axes=inverse_permutation(axes)),
    infer=lambda x, axes: Spec(tuple(x.shape[axis] for axis in axes), x.dtype),
    batch=lambda x, axes: transpose(x, axes=(0, *[axis + 1 for axis in axes])),
    layout="rearranges",
)


def move_axis(x: Array, source: int, destination: int) -> Array:
    axes = list(range(x.ndim))
    axes.insert(destination % x.ndim, axes.pop(source))
    return x if axes == sorted(axes) else transpose(x, axes=tuple(axes))


def on_axis(vector: Array, ndim: int, axis: int) -> Array:
    """`vector`, made to broadcast along a non-negative `axis` of an array with `ndim` axes."""
    return reshape(vector, shape=(*vector.shape, *[1] * (ndim - axis - 1)))


def swap_last(x: Array) -> Array:
    """The transpose of each matrix."""
    if type(x) is np.ndarray:
        return x.mT
    return transpose(x, axes=(*range(x.ndim - 2), x.ndim - 1, x.ndim - 2))


def _broadcast_to(x: Any, shape: Shape) -> Any:
    x = np.asarray(x)
    if x.ndim == 0 and shape:  # these are several times as fast as np.broadcast_to
        return np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))
    if x.size and x.flags.c_contiguous and shape and x.shape == (*shape[:-1], 1):
        return np.ndarray(shape, x.dtype, x, 0, (*x.strides[:-1], 0))
    return np.broadcast_to(x, shape)[()]


def _infer_broadcast(x: Spec, shape: Shape) -> Spec:
    if broadcast_shapes(x.shape, shape) != shape:
        raise ShapeError(f"it does not broadcast to {shape}")
    return Spec(shape, x.dtype)


broadcast_to = linear(
    "broadcast_to",
    _broadcast_to,
    transpose=lambda g, x, shape: g,
    infer=_infer_broadcast,
    batch=lambda x, shape: broadcast_to(with_rank(x, len(shape)), shape=(x.shape[0], *shape)),
    layout="elementwise",
)


def expand(x: Array, shape: Shape) -> Array:
    """`x` broadcast to `shape`, which may have dimensions that only a trace knows."""
    if isinstance(x, Tensor) or not is_known(shape):
        return execute(broadcast_to, (x,), {"shape": shape})
    return _broadcast_to(x, shape)


def full(like: Any, value: complex) -> Array:
    """A constant with the shape and dtype of `like`, in one element of memory."""
    return expand(like.dtype.type(value), like.shape) if like.shape else like.dtype.type(value)


def zeros(like: Any) -> Array:
    return full(like, 0)


def _infer_concatenate(*parts: Spec, axis: int, sizes: Shape) -> Spec:
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    if any(part.shape != (*before, size, *after) for part, size in zip(parts, sizes)):
        raise ShapeError(f"they must agree on every axis but {axis}")
    return Spec((*before, sum(sizes), *after), np.result_type(*{part.dtype for part in parts}))


def _concatenate_vjp(g: Array, wanted: int, out: Any, inputs: Any, params: Params) -> Any:
    whole = (slice(None),) * params["axis"]
    edges = itertools.pairwise(itertools.accumulate(params["sizes"], initial=0))
    return [
        OPS["getitem"](g, index=(*whole, slice(*edge))) if wanted >> i & 1 else None
        for i, edge in enumerate(edges)
    ]


def _concatenate_jvp(tangents: Any, out: Array, inputs: Any, params: Params) -> Array:
    filled = [zeros(Spec(x.shape, out.dtype)) if t is None else t for t, x in zip(tangents, inputs)]
    return concatenate(*filled, **params)


concatenate = Op(
    "concatenate",
    lambda *parts, axis, sizes: np.concatenate(parts, axis),
    _infer_concatenate,
    lambda mapped, *parts, axis, sizes: join(batch_all(mapped, parts), axis + 1),
    _concatenate_vjp,
    _concatenate_jvp,
    save_nothing,
)


def join(parts: Sequence[Array], axis: int) -> Array:
    """Concatenate along a non-negative axis."""
    if any(len(shape_of(part)) <= axis for part in parts):
        shapes = ", ".join(str(shape_of(part)) for part in parts)
        raise ShapeError(f"cannot concatenate shapes {shapes} along axis {axis}")
    return concatenate(*parts, axis=axis, sizes=tuple(part.shape[axis] for part in parts))


def _roll(x: Any, shift: int, axis: int) -> Any:
    cut, whole = -shift % (x.shape[axis] or 1), (slice(None),) * axis
    return np.concatenate((x[*whole, cut:], x[*whole, :cut]), axis)


roll = linear(
    "roll",
    _roll,
    transpose=lambda g, x, shift, axis: roll(g, shift=-shift, axis=axis),
    infer=lambda x, shift, axis: Spec(x.shape, dtype_of(x)),
    batch=lambda x, shift, axis: roll(x, shift=shift, axis=axis + 1),
    layout="rearranges",
)
