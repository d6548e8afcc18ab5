"""`np.fft`."""

import operator
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autotape._core import ArgumentError, Op
from autotape._core.types import Array, ArrayLike, AxisLike
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, operand
from autotape.numpy._dispatch import implements


def checked_norm(norm: str | None) -> str:
    if norm is not None and norm not in ops.OPPOSITE_NORM:
        raise ArgumentError(f'norm must be "backward", "ortho" or "forward", not {norm!r}')
    return norm or "backward"


def _along(op: Op, a: ArrayLike, n: Any, axis: int, norm: str | None) -> Array:
    a = array(a)
    axis = normalize_axis_index(axis, a.ndim) - a.ndim
    if n is None:
        n = 2 * (a.shape[axis] - 1) if op is ops.irfft else a.shape[axis]
    if n < 1:
        raise ArgumentError(f"a Fourier transform needs at least one point, not {n}")
    if op is ops.rfft and a.dtype.kind == "c":
        raise ArgumentError("a real Fourier transform cannot take complex input; use fft")
    return op(a, n=operator.index(n), axis=axis, norm=checked_norm(norm))


def lengths_and_axes(a: Array, s: Any, axes: Any) -> list[tuple[Any, int]]:
    """The length, or `None` for the default, and the axis of each transform."""
    if axes is None:
        axes = range(-(a.ndim if s is None else len(s)), 0)
    if s is not None and len(s) != len(axes):
        raise ArgumentError(f"s has {len(s)} lengths, but there are {len(axes)} axes")
    lengths = [None] * len(axes) if s is None else s
    return [(a.shape[axis] if n == -1 else n, axis) for n, axis in zip(lengths, axes)]


def _register(last: Op, others: Op) -> None:
    """The transform that applies `last` along the last of its axes, and `others` elsewhere."""

    def one(a: ArrayLike, n: object = None, axis: int = -1, norm: str | None = None) -> Array:
        return _along(last, a, n, axis, norm)

    def many(a: Array, s: object = None, axes: AxisLike = None, norm: str | None = None) -> Array:
        a = array(a)
        plan = list(enumerate(reversed(lengths_and_axes(a, s, axes))))
        for i, (n, axis) in reversed(plan) if last is ops.irfft else plan:
            a = _along(others if i else last, a, n, axis, norm)
        return a

    def two(a: Any, s: Any = None, axes: Any = (-2, -1), norm: str | None = None) -> Array:
        return many(a, s, axes, norm)

    for suffix, implementation in {"": one, "2": two, "n": many}.items():
        implements(getattr(np.fft, last.name + suffix))(implementation)


_register(ops.fft, ops.fft)
_register(ops.ifft, ops.ifft)
_register(ops.rfft, ops.fft)
_register(ops.irfft, ops.ifft)


@implements(np.fft.hfft)
def hfft(a: ArrayLike, n: object = None, axis: int = -1, norm: str | None = None) -> Array:
    return _along(ops.irfft, ops.conj(array(a)), n, axis, ops.OPPOSITE_NORM[checked_norm(norm)])


@implements(np.fft.ihfft)
def ihfft(a: ArrayLike, n: object = None, axis: int = -1, norm: str | None = None) -> Array:
    return ops.conj(_along(ops.rfft, a, n, axis, ops.OPPOSITE_NORM[checked_norm(norm)]))


def _frequencies(function: Any, n: Any, d: ArrayLike = 1.0, device: object = None) -> Array:
    return function(operator.index(n)) / operand(d)


implements(np.fft.fftfreq)(partial(_frequencies, np.fft.fftfreq))
implements(np.fft.rfftfreq)(partial(_frequencies, np.fft.rfftfreq))


def _shifted(x: Array, axes: Any, direction: int) -> Array:
    x = ops.identity(x)
    for axis in range(x.ndim) if axes is None else np.atleast_1d(axes).tolist():
        shift = direction * (int(x.shape[axis]) // 2)
        x = ops.roll(x, shift=shift, axis=normalize_axis_index(axis, x.ndim))
    return x


implements(np.fft.fftshift)(lambda x, axes=None: _shifted(array(x), axes, 1))
implements(np.fft.ifftshift)(lambda x, axes=None: _shifted(array(x), axes, -1))
