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


def _ratio(top: Array, bottom: Array) -> Array:
    """0 where a point is repeated, as in SciPy."""
    return ops.where(bottom == 0, 0, top / ops.nonzero_or_one(bottom))


@implements(integrate.simpson)
def simpson(y: Array, x: Array = None, *, dx: Array = 1.0, axis: int = -1) -> Array:
    """The area under a parabola over each pair of intervals, and over an odd last one."""
    y, widths = _samples(y, x, 1.0, axis)
    scale = operand(dx) if x is None else 1
    if y.shape[-1] < 3:
        return np.sum(widths * (y[..., 1:] + y[..., :-1]) / 2, -1) * scale
    a, b = widths[..., :-1:2], widths[..., 1::2]
    heights = (
        y[..., :-2:2] * (2 - _ratio(b, a))
        + y[..., 1:-1:2] * (_ratio(a + b, a) * _ratio(a + b, b))
        + y[..., 2::2] * (2 - _ratio(a, b))
    )
    area = np.sum((a + b) / 6 * heights, -1)
    if not y.shape[-1] % 2:
        a, b = widths[..., -2], widths[..., -1]
        area = area + b / 6 * (
            y[..., -1] * _ratio(2 * b + 3 * a, a + b)
            + y[..., -2] * _ratio(b + 3 * a, a)
            - y[..., -3] * (_ratio(b, a) * _ratio(b, a + b))
        )
    return area * scale
