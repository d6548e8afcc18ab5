"""`scipy.integrate`: integrals of sampled values."""

import numpy as np
from scipy import integrate

from autotape._core import ArgumentError, ShapeError
from autotape._core.types import Array, ArrayLike
from autotape._ops import primitives as ops
from autotape.numpy._calculus import diff, trapezoid
from autotape.numpy._conversion import array, operand
from autotape.numpy._dispatch import implements
from autotape.numpy._elementwise import inexact
from autotape.numpy._reductions import cumsum

implements(integrate.trapezoid)(trapezoid)


def _samples(y: ArrayLike, x: ArrayLike, dx: ArrayLike, axis: int) -> tuple[Array, Array]:
    """The values and the widths between them, both along the last axis."""
    y = ops.move_axis(inexact(y), axis, -1)
    if not y.shape[-1]:
        raise ShapeError("an integral needs at least one sample")
    if x is None:
        return y, ops.expand(operand(dx) * np.finfo(y.dtype).dtype.type(1), (y.shape[-1] - 1,))
    x = array(x)
    x = x if x.ndim == 1 else ops.move_axis(x, axis, -1)
    if x.shape[-1] != y.shape[-1]:
        raise ShapeError(f"there are {x.shape[-1]} points for {y.shape[-1]} samples")
    return y, diff(x)


@implements(integrate.cumulative_trapezoid)
def cumulative_trapezoid(
    y: Array, x: Array = None, dx: Array = 1.0, axis: int = -1, initial: ArrayLike | None = None
) -> Array:
    if initial is not None and initial != 0:
        raise ArgumentError("`initial` must be None or 0")
    y, widths = _samples(y, x, dx, axis)
    areas = cumsum(widths * (y[..., 1:] + y[..., :-1]) / 2, -1)
    if initial is not None:
        areas = np.pad(areas, [*[(0, 0)] * (y.ndim - 1), (1, 0)])
    return ops.move_axis(areas, -1, axis)


@implements(integrate.simpson)
def simpson(y: Array, x: Array = None, *, dx: Array = 1.0, axis: int = -1) -> Array:
    """Trapezoids, less the bend of a parabola over each pair of them and over an odd last one."""
    y, widths = _samples(y, x, dx, axis)
    area = np.sum(widths * (y[..., 1:] + y[..., :-1]) / 2, -1)
    if y.shape[-1] < 3:
        return area
    bends = diff(diff(y) / widths) / (widths[..., 1:] + widths[..., :-1])
    cubes = widths**3 / 6
    area = area - np.sum(bends[..., ::2] * (cubes[..., :-1:2] + cubes[..., 1::2]), -1)
    return area if y.shape[-1] % 2 else area - bends[..., -1] * cubes[..., -1]
