"""Convolutions of two arrays over their last axes; other axes broadcast."""

import math
from typing import Literal

import numpy as np

from autotape._core import Spec
from autotape._core.shapes import broadcast_shapes
from autotape._core.types import Array, Data, NDArray, Params, Shape, Shaped
from autotape._ops.families import bilinear
from autotape._ops.indexing import flipped, window
from autotape._ops.linear import over_leading_axes
from autotape._ops.parameters import SHAPE, WHOLE, among, each, takes

_FFT_FROM = 100  # products per element, below which a direct sum is as fast


def _infer(x: Spec, y: Spec, starts: Shape, lengths: Shape, method: str) -> Spec:
    lead = broadcast_shapes(x.shape[: -len(lengths)], y.shape[: -len(lengths)])
    return Spec((*lead, *lengths), np.result_type(x.dtype, y.dtype))


def _each_row(x: NDArray, y: NDArray, mode: Literal["full", "valid"], spec: Spec) -> NDArray:
    if spec.ndim == 1:
        return np.convolve(x, y, mode)
    result, stack = np.empty(*spec), spec.shape[:-1]
    xs, ys = (np.broadcast_to(a, (*stack, a.shape[-1])) for a in (x, y))
    for row in np.ndindex(stack):
        result[row] = np.convolve(xs[row], ys[row], mode)
    return result


def _convolve(x: Data, y: Data, starts: Shape, lengths: Shape, method: str) -> Data:
    count, (shape, dtype) = len(lengths), _infer(x, y, starts, lengths, method)
    if math.prod(x.shape[-count:]) < math.prod(y.shape[-count:]):
        x, y = y, x
    taps, axes = y.shape[-count:], tuple(range(-count, 0))
    if method == "direct" and starts == (0,) and lengths == (x.shape[-1] + y.shape[-1] - 1,):
        return _each_row(x, y, "full", Spec(shape, dtype))  # zeros around `x` would spread a NaN
    spans = tuple(length + n - 1 for length, n in zip(lengths, taps))
    x = window(x.astype(dtype, copy=False), tuple(s - n + 1 for s, n in zip(starts, taps)), spans)
    y = y.astype(dtype, copy=False)
    if method == "auto" and min(math.prod(taps), math.prod(lengths)) > _FFT_FROM:
        method = "fft" if x.size > 2048 and np.isfinite(x.sum() + y.sum()) else "direct"
    if method == "fft" and dtype.kind in "fc":
        from scipy.signal import fftconvolve

        x, y = np.array(x, copy=None, ndmin=len(shape)), np.array(y, copy=None, ndmin=len(shape))
        valid = tuple(slice(n - 1, span) for n, span in zip(taps, spans))
        return fftconvolve(x, y, axes=axes)[..., *valid].astype(dtype)
    if count == 1 and math.prod(shape[:-1]) <= taps[0]:
        return _each_row(x, y, "valid", Spec(shape, dtype))
    patches, y = np.lib.stride_tricks.sliding_window_view(x, taps, axes), flipped(y, count)
    if math.prod(taps) < math.prod(lengths):  # einsum is slow when its inner loop is short
        total = np.zeros(shape, dtype)
        for at in np.ndindex(taps):
            total += patches[..., *at] * y[..., *at, *[None] * count]
        return total
    outer, inner = range(count), range(count, 2 * count)
    return np.einsum(patches, [..., *outer, *inner], y, [..., *inner], [..., *outer])


def _transpose(
    g: Array, like: Shaped, other: Array, starts: Shape, lengths: Shape, method: str
) -> Array:
    count = len(lengths)
    starts = tuple(int(n) - 1 - start for n, start in zip(other.shape[-count:], starts))
    lengths = tuple(map(int, like.shape[-count:]))
    return convolve(g, flipped(other, count), starts=starts, lengths=lengths, method=method)


def numpy_mode(x: Shaped, y: Shaped, mode: str) -> Params:
    """The parameters for the "full" or "valid" mode of `np.convolve`, where `x` is the longer."""
    overlap = int(y.shape[-1]) - 1
    start = {"full": 0, "valid": overlap}[mode]
    length = int(x.shape[-1]) + overlap - 2 * start
    return {"starts": (start,), "lengths": (length,), "method": "direct"}


# The part of the full convolution that `starts` and `lengths` mark out.
convolve = bilinear(
    "convolve_nd",
    _convolve,
    takes(1, 1, starts=each(WHOLE), lengths=SHAPE, method=among("auto", "direct", "fft")),
    infer=_infer,
    batch=over_leading_axes,
    x=lambda g, x_like, y, **params: _transpose(g, x_like, y, **params),
    y=lambda g, x, y_like, **params: _transpose(g, y_like, x, **params),
    formerly={"convolve": numpy_mode},
)
