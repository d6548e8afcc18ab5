"""`scipy.signal`: convolution and correlation in any number of dimensions."""

from typing import Any

import numpy as np
from scipy import signal

from autotape._core import ArgumentError, ShapeError
from autotape._core.shapes import normalize_axes
from autotape._core.types import Array, ArrayLike, AxisLike, Shape, is_a
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array
from autotape.numpy._dispatch import implements

_BOUNDARIES = {"wrap": "wrap", "circular": "wrap", "symm": "symmetric", "symmetric": "symmetric"}


def _pair(in1: ArrayLike, in2: ArrayLike) -> tuple[Array, Array]:
    x, y = array(in1), array(in2)
    if x.ndim != y.ndim or not x.size or not y.size:
        raise ShapeError(f"shapes {x.shape} and {y.shape} must have equal ranks and not be empty")
    return x, y


def _part(mode: str, first: Shape, second: Shape) -> dict[str, Shape]:
    """Where the result of `mode` lies in the full convolution."""
    pairs = [(int(m), int(n)) for m, n in zip(first, second)]
    if mode == "full":
        spans = [(0, m + n - 1) for m, n in pairs]
    elif mode == "same":
        spans = [((n - 1) // 2, m) for m, n in pairs]
    elif mode != "valid":
        raise ArgumentError(f"mode must be 'full', 'same' or 'valid', not {mode!r}")
    elif any(m < n for m, n in pairs) and any(m > n for m, n in pairs):
        raise ShapeError(f"in 'valid' mode, one of shapes {first} and {second} must hold the other")
    else:
        spans = [(min(m, n) - 1, abs(m - n) + 1) for m, n in pairs]
    return dict(zip(("starts", "lengths"), zip(*spans)))


@implements(signal.convolve)
def convolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Array:
    x, y = _pair(in1, in2)
    if method not in ("auto", "direct", "fft"):
        raise ArgumentError(f"method must be 'auto', 'direct' or 'fft', not {method!r}")
    return ops.convolve(x, y, **_part(mode, x.shape, y.shape), method=method) if x.ndim else x * y


@implements(signal.correlate)
def correlate(in1: ArrayLike, in2: ArrayLike, mode: str = "full", method: str = "auto") -> Array:
    x, y = _pair(in1, in2)
    return convolve(x, ops.conj(ops.flipped(y, y.ndim)) if y.ndim else ops.conj(y), mode, method)


@implements(signal.fftconvolve, signal.oaconvolve)
def fftconvolve(in1: ArrayLike, in2: ArrayLike, mode: str = "full", axes: AxisLike = None) -> Array:
    x, y = [ops.cast(z, ops.linalg_dtype(z.dtype)) for z in _pair(in1, in2)]
    # As in SciPy, an axis of length one broadcasts.
    axes = [i for i in normalize_axes(axes, x.ndim) if x.shape[i] != 1 != y.shape[i]]
    part = _part(mode, *[tuple(z.shape[i] for i in axes) for z in (x, y)])
    order = (*[i for i in range(x.ndim) if i not in axes], *axes)
    if axes:
        result = ops.convolve(
            *[ops.transpose(z, axes=order) for z in (x, y)], **part, method="auto"
        )
    result = ops.transpose(result, axes=ops.inverse_permutation(order)) if axes else x * y
    if mode != "same" or result.shape == x.shape:
        return result
    return ops.window(result, tuple((m - n) // 2 for m, n in zip(result.shape, x.shape)), x.shape)


def _extended(x: Array, widths: list[int], boundary: str, fillvalue: object) -> Array:
    mode: Any = _BOUNDARIES.get(boundary)
    if mode is None:
        margins = [(width, width) for width in widths]
        inside = np.pad(np.ones(x.shape, bool), margins)
        return ops.where(
            inside, ops.window(x, tuple(-width for width in widths), inside.shape), fillvalue
        )
    rows, columns = [np.pad(np.arange(int(n)), width, mode) for n, width in zip(x.shape, widths)]
    return x[rows[:, None], columns]


def _convolve2d(x: Array, y: Array, mode: str, boundary: str, fillvalue: Any, late: bool) -> Array:
    if x.ndim != 2:
        raise ShapeError(f"the inputs must be matrices, not of shapes {x.shape} and {y.shape}")
    if boundary not in ("fill", "pad", *_BOUNDARIES):
        raise ArgumentError(f"boundary must be 'fill', 'wrap' or 'symm', not {boundary!r}")
    part, widths = _part(mode, x.shape, y.shape), [int(n) - 1 for n in y.shape]
    if late and mode == "same":  # correlate2d centres a kernel of even size on the other side
        part["starts"] = tuple((width + 1) // 2 for width in widths)
    is_plain = boundary not in _BOUNDARIES and is_a(fillvalue, int | float) and not fillvalue
    if mode != "valid" and not is_plain:
        fill = ops.cast(array(fillvalue), np.result_type(x.dtype, y.dtype))
        x = _extended(x, widths, boundary, fill)
        part["starts"] = tuple(start + width for start, width in zip(part["starts"], widths))
    return ops.convolve(x, y, **part, method="auto")


@implements(signal.convolve2d)
def convolve2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: object = 0
) -> Array:
    return _convolve2d(*_pair(in1, in2), mode, boundary, fillvalue, late=False)


@implements(signal.correlate2d)
def correlate2d(
    in1: Array, in2: Array, mode: str = "full", boundary: str = "fill", fillvalue: object = 0
) -> Array:
    x, y = _pair(in1, in2)
    result = _convolve2d(x, ops.conj(ops.flipped(y, y.ndim)), mode, boundary, fillvalue, late=True)
    # SciPy conjugates whichever input is the smaller.
    return ops.conj(result) if mode == "valid" and x.size < y.size else result
