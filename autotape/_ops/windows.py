"""Sliding windows and their transpose, neither of which copies the windows."""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autotape._core import ShapeError, Spec
from autotape._core.types import Data
from autotape._kernels.rows import add_into
from autotape._ops.linear import linear, shifting_axis
from autotape._ops.parameters import AXIS, SIZE, takes


def _infer_windows(x: Spec, size: int, axis: int) -> Spec:
    if not 0 <= size <= x.shape[axis]:
        raise ShapeError(f"a window of length {size} does not fit on axis {axis} of {x.shape}")
    return Spec((*x.shape[:axis], x.shape[axis] - size + 1, *x.shape[axis + 1 :], size), x.dtype)


def _windows(x: Data, size: int, axis: int) -> Data:
    shape = _infer_windows(x, size, axis).shape
    return as_strided(x, shape, (*x.strides, x.strides[axis]), writeable=False)


def _infer_overlap_add(x: Spec, axis: int) -> Spec:
    length = x.shape[axis] + x.shape[-1] - 1
    return Spec((*x.shape[:axis], length, *x.shape[axis + 1 : -1]), x.dtype)


def _overlap_add(x: Data, axis: int) -> Data:
    if x.shape[-1] > x.shape[axis]:  # the two axes play the same part, so loop over the shorter
        x = x.swapaxes(axis, -1)
    shape = _infer_overlap_add(x, axis).shape
    # In the memory order of `x`, whose window axes are often outermost after a product.
    total = np.zeros_like(x[..., 0], shape=shape) if x.size else np.zeros(shape, x.dtype)
    for offset in range(x.shape[-1]):
        add_into(total[*[slice(None)] * axis, offset : offset + x.shape[axis]], x[..., offset])
    return total


# Each position on `axis` starts a window, which lies along a new last axis.
windows = linear(
    "windows",
    _windows,
    takes(1, size=SIZE, axis=AXIS),
    transpose=lambda g, x, size, axis: overlap_add(g, axis=axis),
    infer=_infer_windows,
    batch=shifting_axis,
)
overlap_add = linear(
    "overlap_add",
    _overlap_add,
    takes(2, axis=AXIS, fits=lambda x, axis: axis < x.ndim - 1),
    transpose=lambda g, x, axis: windows(g, size=x.shape[-1], axis=axis),
    infer=_infer_overlap_add,
    keeps_nan=True,
    batch=shifting_axis,
)
