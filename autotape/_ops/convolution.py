"""Convolutions of two arrays over their last axes; other axes broadcast."""

import math
from typing import Any

import numpy as np

from autotape._core.shapes import Array, Shape, Spec, broadcast_shapes
from autotape._ops.families import bilinear, over_leading_axes
from autotape._ops.indexing import flip
from autotape._ops.matrices import flipped, window

_FFT_FROM = 100  # products per element, below which a direct sum is as fast


def _infer(x: Spec, y: Spec, starts: Shape, lengths: Shape, method: str) -> Spec:
    lead = broadcast_shapes(x.shape[: -len(lengths)], y.shape[: -len(lengths)])
    return Spec((*lead, *lengths), np.result_type(x.dtype, y.dtype))


def _convolve(x: Any, y: Any, starts: Shape, lengths: Shape, method: str) -> Any:
    count, (shape, dtype) = len(lengths), _infer(x, y, starts, lengths, method)
    if math.prod(x.shape[-count:]) < math.prod(y.shape[-count:]):
        x, y = y, x
    taps, axes = y.shape[-count:], tuple(range(-count, 0))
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
    if len(shape) == 1:
        return np.convolve(x, y, "valid")
    patches, y = np.lib.stride_tricks.sliding_window_view(x, taps, axes), flipped(y, count)
    if math.prod(taps) < math.prod(lengths):  # einsum is slow when its inner loop is short
        total = np.zeros(shape, dtype)
        for at in np.ndindex(taps):
            total += patches[..., *at] * y[..., *at, *[None] * count]
        return total
    outer, inner = range(count), range(count, 2 * count)
    return np.einsum(patches, [..., *outer, *inner], y, [..., *inner], [..., *outer])


def _transpose(
    g: Array, like: Any, other: Array, starts: Shape, lengths: Shape, method: str
) -> Array:
    count = len(lengths)
    starts = tuple(int(n) - 1 - start for n, start in zip(other.shape[-count:], starts))
    lengths = tuple(map(int, like.shape[-count:]))
    return convolve(g, flipped(other, count), starts=starts, lengths=lengths, method=method)


# The part of the full convolution that `starts` and `lengths` mark out.
convolve = bilinear(
    "convolve_nd",
    _convolve,
    infer=_infer,
    batch=over_leading_axes("convolve_nd"),
    x=lambda g, x, y, **params: _transpose(g, x, y, **params),
    y=lambda g, x, y, **params: _transpose(g, y, x, **params),
)


def _infer_rows(x: Spec, y: Spec, mode: str) -> Spec:
    length = x.shape[-1] + (y.shape[-1] - 1) * (1 if mode == "full" else -1)
    shape = (*broadcast_shapes(x.shape[:-1], y.shape[:-1]), length)
    return Spec(shape, np.result_type(x.dtype, y.dtype))


def _convolve_rows(x: Any, y: Any, mode: Any) -> Any:
    if x.ndim == 1 == y.ndim:
        return np.convolve(x, y, mode)
    result = np.empty(*_infer_rows(x, y, mode))
    stack = result.shape[:-1]
    xs, ys = (np.broadcast_to(a, (*stack, a.shape[-1])) for a in (x, y))
    for row in np.ndindex(stack):
        result[row] = np.convolve(xs[row], ys[row], mode)
    return result


def _transpose_x(g: Array, y: Array, mode: str) -> Array:
    return convolve_rows(g, flip(y), mode="valid" if mode == "full" else "full")


def _transpose_y(g: Array, x: Array, mode: str) -> Array:
    operands = (g, flip(x)) if mode == "full" else (flip(x), g)
    return convolve_rows(*operands, mode="valid")


# Along the last axis. `mode` is "full", or "valid" where `x` is at least as long as `y`.
# Unlike `convolve` it never pads, and its rule for one operand saves only the other.
convolve_rows = bilinear(
    "convolve",
    _convolve_rows,
    infer=_infer_rows,
    batch=over_leading_axes("convolve"),
    x=_transpose_x,
    y=_transpose_y,
)
