"""Functions that call the user's function on each part of an array."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autotape._core import ShapeError
from autotape._core.types import Array, ArrayLike, Func
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array
from autotape.numpy._dispatch import implements
from autotape.numpy._joining import stack
from autotape.numpy._rearranging import expand_dims, moveaxis


@implements(np.apply_along_axis)
def apply_along_axis(
    func1d: Func, axis: int, arr: ArrayLike, *args: object, **kwargs: object
) -> Array:
    lines = moveaxis(arr, axis, -1)
    axis, others = normalize_axis_index(axis, lines.ndim), lines.shape[:-1]
    # Each result is copied at once, since `func1d` may reuse one buffer.
    results = [array(func1d(lines[*i, ...], *args, **kwargs)).copy() for i in np.ndindex(others)]
    if not results:
        raise ShapeError(f"apply_along_axis has no line to start with in shape {lines.shape}")
    first = results[0]
    joined = ops.reshape(ops.cast(stack(results), first.dtype), shape=(*others, *first.shape))
    return moveaxis(joined, range(len(others), joined.ndim), range(axis, axis + first.ndim))


@implements(np.apply_over_axes)
def apply_over_axes(func: Func, a: Array, axes: Any) -> Array:
    a = array(a)
    for axis in [normalize_axis_index(int(i), a.ndim) for i in np.ravel(axes)]:
        result = array(func(a, axis))
        if a.ndim - result.ndim not in (0, 1):
            raise ShapeError(f"the function turned shape {a.shape} into shape {result.shape}")
        a = result if result.ndim == a.ndim else expand_dims(result, axis)
    return a
