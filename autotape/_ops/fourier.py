"""Fourier transforms of length `n` along one axis, which is negative so that it batches as is."""

import math
from typing import Any

import numpy as np

from autotape._core import Op, Spec
from autotape._core.types import Array, Data
from autotape._ops.elementwise import conj
from autotape._ops.indexing import resized
from autotape._ops.linear import linear, over_leading_axes
from autotape._ops.parameters import AXIS_FROM_END, among, between, takes

OPPOSITE_NORM = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _transform(name: str, transpose: Any, is_half: bool = False, is_real: bool = False) -> Op:
    def infer(x: Spec, n: int, axis: int, norm: str) -> Spec:
        shape = list(x.shape)
        shape[axis] = n // 2 + 1 if is_half else n
        real = np.result_type(np.zeros((), x.dtype).real.dtype, 1.0)
        return Spec(tuple(shape), real if is_real else np.result_type(x.dtype, 1j))

    return linear(
        name,
        getattr(np.fft, name),
        takes(1, n=between(1, math.inf), axis=AXIS_FROM_END, norm=among(*OPPOSITE_NORM)),
        transpose=lambda g, x, n, axis, norm: resized(transpose(g, n, axis, norm), *x.shape[axis:]),
        infer=infer,
        batch=over_leading_axes,
    )


def _multiplicity(like: Array, n: int, axis: int) -> Array:
    """How often each term of a half spectrum appears in the whole one."""
    counts = np.ones(n // 2 + 1, np.finfo(like.dtype).dtype)
    counts[1 : (n + 1) // 2] = 2
    return counts.reshape(-1, *[1] * (-1 - axis))


def _rfft_transpose(g: Array, n: int, axis: int, norm: str) -> Array:
    shared = conj(g) * (1 / _multiplicity(g, n, axis))
    return irfft(shared, n=n, axis=axis, norm=OPPOSITE_NORM[norm])


def _irfft_transpose(g: Array, n: int, axis: int, norm: str) -> Array:
    return conj(rfft(g, n=n, axis=axis, norm=OPPOSITE_NORM[norm])) * _multiplicity(g, n, axis)


fft = _transform("fft", lambda g, n, axis, norm: fft(g, n=n, axis=axis, norm=norm))
ifft = _transform("ifft", lambda g, n, axis, norm: ifft(g, n=n, axis=axis, norm=norm))
rfft = _transform("rfft", _rfft_transpose, is_half=True)
irfft = _transform("irfft", _irfft_transpose, is_real=True)


TRANSPOSED_TYPE = {1: 1, 2: 3, 3: 2, 4: 4}


def end_weights(x: Array, kind: str, type: int, axis: int) -> Array:
    """Halves for the end points that a cosine or sine transform counts once, not twice."""
    weights = np.ones(x.shape[axis], np.finfo(x.dtype).dtype)
    weights[{("dct", 1): [0, -1], ("dct", 3): [0], ("dst", 3): [-1]}.get((kind, type), [])] = 0.5
    return weights.reshape(-1, *[1] * (-1 - axis))


def _trigonometric(x: Data, kind: str, type: int, axis: int) -> Data:
    import scipy.fft

    return getattr(scipy.fft, kind)(x, type, axis=axis)


def _trigonometric_transpose(g: Array, x: Array, kind: str, type: int, axis: int) -> Array:
    other = TRANSPOSED_TYPE[type]
    g = trigonometric(g / end_weights(g, kind, other, axis), kind=kind, type=other, axis=axis)
    return g * end_weights(g, kind, type, axis)


# SciPy's "dct" or "dst", without normalisation.
trigonometric = linear(
    "trigonometric_transform",
    _trigonometric,
    takes(1, kind=among("dct", "dst"), type=between(1, 4), axis=AXIS_FROM_END),
    transpose=_trigonometric_transpose,
    infer=lambda x, **params: x,
    batch=over_leading_axes,
)
