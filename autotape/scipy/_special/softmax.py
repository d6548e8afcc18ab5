"""Sums of exponentials: softmax, log_softmax and logsumexp."""

import math
from typing import Any

import numpy as np
import scipy.special as sp

from autotape._core import Op, Spec
from autotape._core.shapes import normalize_axes, reduced_shape
from autotape._core.types import Array, Axes, AxisLike, Data, Rule
from autotape._ops.elementwise import exp, isfinite, log, log1p, nonzero_or_one, real, sign, where
from autotape._ops.families import general
from autotape._ops.linear import shifting_axis
from autotape._ops.parameters import AXES, takes
from autotape._ops.reductions import reduce_max, reduce_sum
from autotape._ops.structure import cast, stop_gradient
from autotape.numpy._conversion import operand
from autotape.numpy._dispatch import implements
from autotape.numpy._elementwise import inexact


def _below_peak(x: Array, axis: AxisLike) -> tuple[Array, Array, Array]:
    """`x` less its maximum, the sum of the exponentials of that less 1, and the exponentials.

    A sole maximum is left out of the arithmetic, so that it does not swamp the other terms, either
    in the sum or in derivatives such as `1 - softmax`.
    """
    peak = np.max(real(x), axis, keepdims=True)
    peak = where(isfinite(peak), peak, 0)
    top = x == peak
    single = np.sum(top, axis, keepdims=True) == 1
    sole = top & single
    shifted = where(sole, 0, x - peak)
    terms = exp(shifted)
    excess = np.sum(where(sole, 0, terms), axis, keepdims=True) - cast(~single, x.dtype)
    return shifted, excess, terms


@implements(sp.softmax)
def softmax(x: Data, axis: AxisLike = None) -> Array:
    _, excess, terms = _below_peak(inexact(x), axis)
    return terms / (1 + excess)


@implements(sp.log_softmax)
def log_softmax(x: Data, axis: AxisLike = None) -> Array:
    shifted, excess, _ = _below_peak(inexact(x), axis)
    return shifted - log1p(excess)


def _exponentials(x: Data, axis: Axes) -> tuple[Any, Any]:
    peak = reduce_max(x, axis=axis, keepdims=True)
    peak = np.where(np.isfinite(peak), peak, 0)
    terms = x - peak
    return peak, np.exp(terms, out=terms)


def _total(x: Array, axis: Axes) -> Array:
    return reduce_sum(x, axis=axis, keepdims=True)


@np.errstate(all="ignore")
def _log_total(x: Data, axis: Axes) -> Data:
    peak, terms = _exponentials(x, axis)
    result = peak + np.log(_total(terms, axis))
    if np.any(near := np.abs(result) < 0.5):  # where the rounding of the sum would show
        top = terms == 1
        excess = _total(terms - top, axis) + (_total(top, axis) - 1).astype(x.dtype)
        return np.where(near, peak + np.log1p(excess), result)
    return result


def _expanded_exponentials(x: Array, axis: Axes) -> tuple[Array, Array]:
    peak = reduce_max(x, axis=axis, keepdims=True)
    peak = where(isfinite(peak), peak, 0)
    return peak, exp(x - peak)


def _expanded_log_total(x: Array, axis: Axes) -> Array:
    peak, terms = _expanded_exponentials(x, axis)
    top = cast(terms == 1, x.dtype)
    return peak + log1p(_total(terms - top, axis) + (_total(top, axis) - 1))


def _expanded_shares(x: Array, axis: Axes) -> Array:
    _, terms = _expanded_exponentials(x, axis)
    return terms / np.maximum(_total(terms, axis), 1)


@np.errstate(all="ignore")
def _shares(x: Data, axis: Axes) -> Data:
    _, terms = _exponentials(x, axis)
    return np.divide(terms, np.maximum(_total(terms, axis), 1), out=terms)


def _shares_slope(t: Array, out: Array, axis: Axes) -> Array:
    """A common change has no effect, so a dominant share's is taken off, lest it cancel."""
    t = t - _total(where(out > 0.75, t, 0), axis)
    return out * (t - _total(out * t, axis))


def _over_axes(name: str, kernel: Rule, infer: Rule, jvp: Rule, vjp: Rule, expansion: Rule) -> Op:
    return general(
        name,
        kernel,
        takes(0, axis=AXES),
        infer=infer,
        jvp=lambda tangents, out, x, axis: jvp(tangents[0], out, x, axis),
        vjp=lambda g, wanted, out, x, axis: (vjp(g, out, x, axis),),
        batch=shifting_axis,
        expansion=expansion,
    )


# As a composition that is as accurate, logsumexp would take three times as long.
log_total = _over_axes(
    "logsumexp",
    _log_total,
    infer=lambda x, axis: Spec(reduced_shape(x.shape, axis, True), x.dtype),
    jvp=lambda t, out, x, axis: _total(where(x == -np.inf, 0, t) * shares(x, axis=axis), axis),
    vjp=lambda g, out, x, axis: g * shares(x, axis=axis),
    expansion=_expanded_log_total,
)
shares = _over_axes(
    "logsumexp_shares",
    _shares,
    infer=lambda x, axis: x,
    jvp=lambda t, out, x, axis: _shares_slope(where(x == -np.inf, 0, t), out, axis),
    vjp=lambda g, out, x, axis: _shares_slope(g, out, axis),
    expansion=_expanded_shares,
)


def _weighted_sum(a: Array, b: Array, axis: AxisLike) -> tuple[Array, Array]:
    """A shift, and the sum of `b * exp(a - shift)`, in which a zero weight silences any term."""
    counted = where(b == 0, -np.inf, real(a))
    shift = stop_gradient(np.max(counted, axis, keepdims=True)) if counted.size else 0.0
    shift = where(isfinite(shift), shift, 0) if counted.size else shift
    usable = (b != 0) | (real(a) - shift < math.log(np.finfo(a.dtype).max))
    return shift, np.sum(b * exp(where(usable, a - shift, -np.inf)), axis, keepdims=True)


@implements(sp.logsumexp)
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Data:
    """Where every term is zero, the result is -inf and its derivative 0."""
    a = inexact(a)
    a = a if a.ndim else a[None]
    if b is None and not return_sign and a.size and a.dtype.kind == "f":
        results = [log_total(a, axis=normalize_axes(axis, a.ndim))]
    else:
        shift, total = _weighted_sum(a, 1 if b is None else operand(b), axis)
        size = nonzero_or_one(total)
        results = [where(total == 0, -np.inf, shift + log(abs(size) if return_sign else size))]
        if return_sign:
            results.append(sign(total))
    results = [x if keepdims else np.squeeze(x, normalize_axes(axis, x.ndim)) for x in results]
    return tuple(results) if return_sign else results[0]
