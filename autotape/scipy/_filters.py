"""`scipy.ndimage`: correlation, from which SciPy's own code builds the other linear filters."""

from typing import Any

import numpy as np
from scipy import ndimage

from autotape._core import ArgumentError, ShapeError
from autotape._core.shapes import normalize_axes
from autotape._core.types import Array, ArrayLike, Func, is_a
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array
from autotape.numpy._dispatch import store
from autotape.numpy._extending import extends


def folded(places: Array, n: int, mode: str) -> Array:
    """The positions on an axis of length `n` that whole numbers, in or out of it, stand for."""
    if mode in ("nearest", "constant", "grid-constant") or n == 1:
        return np.clip(places, 0, n - 1)
    if mode in ("wrap", "grid-wrap"):
        return places % n
    if mode not in ("mirror", "reflect", "grid-mirror"):
        raise ArgumentError(f"{mode!r} is no boundary mode")
    period = 2 * n - 2 if mode == "mirror" else 2 * n
    places = places % period
    return np.minimum(places, period - (mode != "mirror") - places)


def extended(x: Array, axis: int, before: int, after: int, mode: str, cval: Any) -> Array:
    n = int(x.shape[axis])
    places = np.arange(-before, n + after)
    longer = np.take(x, folded(places, n, mode), axis)
    if not mode.endswith("constant"):
        return longer
    return ops.where(ops.on_axis((places < 0) | (places >= n), x.ndim, axis), cval, longer)


def delivered(result: Array, like: Array, output: Any) -> Array:
    """`output` is an array to fill or a dtype, which by default is that of the input."""
    if hasattr(output, "shape") and not is_a(output, type | np.dtype) and not callable(output):
        return store(output, result, "unsafe")
    if output is None:
        output = np.result_type(like, np.complex64) if result.dtype.kind == "c" else like.dtype
    return ops.cast(result, np.dtype(output))


def _filter(
    x: Array, weights: Array, axes: Any, mode: str, cval: Any, origin: Any, flips: bool
) -> Array:
    """The convolution with `weights` if it `flips` them, and else the correlation."""
    if weights.ndim != len(axes):
        raise ShapeError(f"weights of shape {weights.shape} do not fit {len(axes)} axes")
    x, sizes = ops.at_least_double(x), tuple(map(int, weights.shape))
    lengths = tuple(int(x.shape[axis]) for axis in axes)
    for axis, size, shift in zip(axes, sizes, np.broadcast_to(origin, len(axes)).tolist()):
        if not 0 <= (first := size // 2 + shift) < size:
            raise ArgumentError(f"the origin {shift} is outside a filter of length {size}")
        before, after = (size - 1 - first, first) if flips else (first, size - 1 - first)
        x = extended(x, axis, before, after, mode, cval)
    last = range(-len(axes), 0)
    weights = weights if flips else ops.conj(np.flip(weights))
    starts = tuple(size - 1 for size in sizes)
    result = ops.convolve(
        np.moveaxis(x, axes, last), weights, starts=starts, lengths=lengths, method="direct"
    )
    return np.moveaxis(result, last, axes)


def _define(whole: Any, along: Any, flips: bool) -> Func:
    @extends(whole)
    def over_axes(
        input: ArrayLike,
        weights: ArrayLike,
        output: Any = None,
        mode: str = "reflect",
        cval: Any = 0.0,
        origin: Any = 0,
        *,
        axes: Any = None,
    ) -> Array:
        x = array(input)
        axes = normalize_axes(axes, x.ndim)
        return delivered(_filter(x, array(weights), axes, mode, cval, origin, flips), x, output)

    @extends(along)
    def over_one(input: Array, weights: Array, axis: int = -1, *args: Any, **options: Any) -> Array:
        return over_axes(input, weights, *args, **options, axes=axis)

    return over_one


correlate1d = _define(ndimage.correlate, ndimage.correlate1d, flips=False)
_define(ndimage.convolve, ndimage.convolve1d, flips=True)


@extends(ndimage.uniform_filter1d)
def uniform_filter1d(input: Array, size: int, *args: Any, **options: Any) -> Array:
    return correlate1d(input, np.full(size, 1 / size), *args, **options)
