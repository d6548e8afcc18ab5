"""`scipy.signal`: recursive filters, from which SciPy's own code builds `filtfilt` and its kin."""

from typing import Any

import numpy as np
from scipy import signal

from autotape._core import ShapeError
from autotape._core.types import Array, ArrayLike
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array
from autotape.numpy._dispatch import implements
from autotape.numpy._extending import extends


def _coefficients(b: ArrayLike, a: ArrayLike) -> tuple[Array, Array]:
    b, a = np.atleast_1d(array(b)), np.atleast_1d(array(a))
    if a.ndim > 1 or b.ndim > 1:
        raise ShapeError(f"the coefficients must be vectors, not of shapes {b.shape} and {a.shape}")
    return b, a


def _convolved(x: Array, taps: Array, start: int, length: int) -> Array:
    return ops.convolve(x, taps, starts=(start,), lengths=(length,), method="direct")


def _padded(x: Array, length: int) -> Array:
    """Cut, or extended with zeros, along the last axis."""
    return np.pad(x[..., :length], [*[(0, 0)] * (x.ndim - 1), (0, max(length - x.shape[-1], 0))])


@implements(signal.lfilter)
def lfilter(b: ArrayLike, a: ArrayLike, x: ArrayLike, axis: int = -1, zi: Any = None) -> Array:
    """The recursion is a banded triangular system, solved for each signal."""
    (b, a), x = _coefficients(b, a), ops.move_axis(array(x), axis, -1)
    n, order = int(x.shape[-1]), max(len(a), len(b)) - 1
    if zi is not None:
        state = ops.move_axis(array(zi), axis, -1)
        if state.ndim != x.ndim or state.shape[-1] != order:
            raise ShapeError(f"zi of shape {np.shape(zi)} is no state of a filter of order {order}")
    if n:
        driven = _convolved(x, b, 0, n)
        driven = driven if zi is None else driven + a[0] * _padded(state, n)
        band = ops.expand(ops.as_column(a), (len(a), n))
        y = ops.solve_banded(band, ops.as_column(driven), upper=0)[..., 0]
    else:
        y = x * b[0] / a[0]
    if zi is None:
        return ops.move_axis(y, -1, axis)
    final = _padded(state[..., n:], order) * np.ones((*y.shape[:-1], 1), y.dtype)
    if n and order:  # what the samples so far would add to the next ones
        final = final + (_convolved(x, b, n, order) - _convolved(y, a, n, order)) / a[0]
    return ops.move_axis(y, -1, axis), ops.move_axis(final, -1, axis)


@extends(signal.lfilter_zi)
def lfilter_zi(b: ArrayLike, a: ArrayLike) -> Array:
    """SciPy's own branches on the coefficients, and so could not be batched."""
    b, a = _coefficients(b, a)
    b, a = (_padded(c / a[0], max(len(a), len(b))) for c in (b, a))
    return np.cumsum((b - a * np.sum(b) / np.sum(a))[:0:-1])[::-1]


@extends(signal.sosfilt)
def sosfilt(sos: ArrayLike, x: ArrayLike, axis: int = -1, zi: Any = None) -> Array:
    sections, finals = np.atleast_2d(array(sos)), []
    if sections.ndim != 2 or sections.shape[1] != 6:
        raise ShapeError(f"sos must have six columns, not shape {sections.shape}")
    for i, section in enumerate(sections):
        x = lfilter(section[:3], section[3:], x, axis, None if zi is None else array(zi)[i])
        if zi is not None:
            x, final = x
            finals.append(final)
    return x if zi is None else (x, np.stack(finals))
