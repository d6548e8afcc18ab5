"""`scipy.ndimage`: an array's values between its elements."""

from typing import Any

import numpy as np
from scipy import ndimage

from autotape._core import ArgumentError, ShapeError
from autotape._core.types import Array, ArrayLike
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, as_tensor
from autotape.numpy._extending import extends
from autotape.scipy._filters import correlate1d, delivered, extended, folded
from autotape.scipy._splines import along_rows, basis, widened

_REACH = 50  # of a spline's inverse filter, whose weights fall by more than half at each step
_MARGIN = 12  # that SciPy adds where its filter has no boundary rule
_FILTER_MODES = {
    "nearest": "reflect",
    "constant": "mirror",
    "grid-constant": "mirror",
    "wrap": "mirror",
}


@extends(ndimage.spline_filter1d)
def spline_filter1d(
    input: ArrayLike, order: int = 3, axis: int = -1, output: Any = float, mode: str = "mirror"
) -> Array:
    """It is linear, so SciPy's answer for unit impulses gives it."""
    x = widened(input)
    if (n := int(x.shape[axis])) <= _REACH:
        matrix = ndimage.spline_filter1d(np.eye(n), order, 1, mode=mode)
        return delivered(np.moveaxis(np.moveaxis(x, axis, -1) @ matrix, -1, axis), x, output)
    weights = ndimage.spline_filter1d(np.eye(1, 2 * _REACH + 1, _REACH)[0], order)
    return correlate1d(x, weights, axis, output, _FILTER_MODES.get(mode, mode))


def _taps(at: Array, n: int, order: int, mode: str) -> tuple[Array, Array, Array]:
    """Along one axis: the elements near each point, their weights, and which are outside."""
    if mode == "wrap" and n > 1:  # its first and last elements are one
        at = ops.where((at < 0) | (at > n - 1), at % (n - 1), at)
    elif not order and mode in ("mirror", "reflect", "grid-mirror") and n > 1:  # ties round up
        half = (mode != "mirror") / 2
        span = n - 1 + 2 * half
        at = span - abs((at + half) % (2 * span) - span) - half
    at = at + (1 - order % 2) / 2
    cell = np.floor(at)
    knots = np.arange(-order, order + 2.0)
    weights = basis(knots, order, at - cell, np.asarray(order))
    places = ops.cast(np.nan_to_num(cell), np.intp)[..., None] + np.arange(order + 1) - order // 2
    inside = folded(places, n, "mirror" if mode in ("constant", "wrap") else mode)
    return inside, weights, (places != inside) & (mode == "grid-constant")


@extends(ndimage.map_coordinates)
def map_coordinates(
    input: ArrayLike,
    coordinates: ArrayLike,
    output: Any = None,
    order: int = 3,
    mode: str = "constant",
    cval: Any = 0.0,
    prefilter: bool = True,
) -> Array:
    like, points = array(input), widened(coordinates)
    if not 0 <= order <= 5:
        raise ArgumentError(f"the order of the spline must be from 0 to 5, not {order}")
    if points.ndim < 2 or len(points) != like.ndim:
        raise ShapeError(f"coordinates of shape {points.shape} do not fit shape {like.shape}")
    x, filters = widened(like), prefilter and order > 1
    margin = _MARGIN * (filters and mode in ("nearest", "grid-constant"))
    for axis in range(x.ndim) if margin else ():
        x = extended(x, axis, margin, margin, mode, cval)
    for axis in range(x.ndim) if filters else ():
        x = spline_filter1d(x, order, axis, x.dtype, mode)
    places: list[Array] = []
    weights: Array = 1.0
    outside: Array = False
    for axis, n in enumerate(map(int, x.shape)):
        shape = (*points.shape[1:], *[order + 1 if i == axis else 1 for i in range(x.ndim)])
        taps = [np.reshape(y, shape) for y in _taps(points[axis] + margin, n, order, mode)]
        places, weights, outside = [*places, taps[0]], weights * taps[1], outside | taps[2]
    near = ops.where(outside, cval, as_tensor(x)[tuple(places)])
    values = np.sum(weights * near, tuple(range(-x.ndim, 0)))
    if mode == "constant":
        ends = along_rows(np.array(x.shape) - 1, points)
        values = ops.where(np.any((points < 0) | (points > ends), 0), cval, values)
    is_whole = np.result_type(like if output is None else output).kind in "iu"
    return delivered(np.rint(values) if is_whole else values, like, output)


@extends(ndimage.shift)
def shift(input: ArrayLike, shift: ArrayLike, *args: Any, **options: Any) -> Array:
    grid = np.indices(array(input).shape)
    offsets = along_rows(np.broadcast_to(widened(shift), len(grid)), grid)
    return map_coordinates(input, grid - offsets, *args, **options)
