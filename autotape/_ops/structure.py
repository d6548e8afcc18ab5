"""Ops that copy, cast or rearrange elements without arithmetic."""

from collections.abc import Sequence

import numpy as np

from autotape._core import Spec
from autotape._core.shapes import dtype_of
from autotape._core.types import Array, Axes, Data, DType, DTypeLike
from autotape._ops.families import elementwise
from autotape._ops.linear import linear, reshape, shifting_axis
from autotape._ops.parameters import AXIS, DTYPE, WHOLE, among, each, takes


def _copy(x: Data, order: object) -> Data:
    """Values are immutable, so a copy may share its data if the layout is the one asked for."""
    flags = x.flags
    fits = (order != "F" and flags.c_contiguous) or (order != "C" and flags.f_contiguous)
    return x if fits else x.copy(order)


copy = elementwise(
    "copy",
    _copy,
    takes(0, order=among(*"ACFK")),
    x=lambda g, order: g,
    layout=_copy,
    marker=True,
    reorders=True,
)
identity = elementwise("identity", lambda x: x, x=lambda g: g, marker=True)
stop_gradient = elementwise("stop_gradient", lambda x: x, marker=True, jumps=False)


def _astype(x: Data, dtype: DType) -> Data:
    return x.astype(dtype) if hasattr(x, "astype") else dtype.type(x)


astype = elementwise(
    "astype",
    _astype,
    takes(0, dtype=DTYPE),
    x=lambda g, dtype: g,
    layout=lambda x, dtype: np.empty_like(x),
    keeps_nan=True,
)


def cast(x: Array, dtype: DTypeLike) -> Array:
    """`x` in `dtype`; `x` itself if it is there already."""
    return x if hasattr(x, "dtype") and x.dtype == dtype else astype(x, dtype=np.dtype(dtype))


def at_least_double(x: Array) -> Array:
    return cast(x, np.result_type(x.dtype, np.float64))


def inverse_permutation(axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted(range(len(axes)), key=axes.__getitem__))


def _is_permutation(axes: Axes, operands: Sequence[Spec]) -> object:
    return each(AXIS)(axes, operands) and sorted(axes) == list(range(operands[0].ndim))


transpose = linear(
    "transpose",
    lambda x, axes: x.transpose(axes),
    takes(0, axes=_is_permutation),
    transpose=lambda g, x, axes: transpose(g, axes=inverse_permutation(axes)),
    infer=lambda x, axes: Spec(tuple(x.shape[axis] for axis in axes), x.dtype),
    batch=lambda op, mapped, x, axes: op(x, axes=(0, *[axis + 1 for axis in axes])),
    layout=np.transpose,
    rearranges=True,
    reorders=True,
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


def _roll(x: Data, shift: int, axis: int) -> Data:
    cut, whole = -shift % (x.shape[axis] or 1), (slice(None),) * axis
    return np.concatenate((x[*whole, cut:], x[*whole, :cut]), axis)


roll = linear(
    "roll",
    _roll,
    takes(1, shift=WHOLE, axis=AXIS),
    transpose=lambda g, x, shift, axis: roll(g, shift=-shift, axis=axis),
    infer=lambda x, shift, axis: Spec(x.shape, dtype_of(x)),
    batch=shifting_axis,
    rearranges=True,
    allocates=True,
)
