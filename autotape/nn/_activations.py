"""Activations. At a kink, each has the derivative that it has in JAX."""

import math

import numpy as np

from autotape._core import ArgumentError
from autotape._core.types import Array, ArrayLike, AxisLike
from autotape._ops.elementwise import where
from autotape._ops.structure import cast, stop_gradient
from autotape.numpy._conversion import array


def floats(x: ArrayLike) -> Array:
    x = array(x)
    if x.dtype.kind not in "biuf":
        raise ArgumentError(f"the functions of autotape.nn take real numbers, not {x.dtype}")
    return x if x.dtype.kind == "f" else cast(x, np.float64)


def widened(x: Array) -> Array:
    """Sums and squares overflow half precision."""
    return cast(x, np.result_type(x.dtype, np.float32))


def relu(x: ArrayLike) -> Array:
    """`x` where it is positive, and 0 elsewhere. The derivative at 0 is 0."""
    x = floats(x)
    return where(x <= 0, 0, x)


def leaky_relu(x: ArrayLike, negative_slope: object = 0.01) -> Array:
    """`x` where it is at least 0, and `negative_slope * x` elsewhere."""
    x = floats(x)
    return where(x >= 0, x, x * negative_slope)


def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    x = floats(x)
    positive = x > 0
    return where(positive, x, np.expm1(where(positive, 0, x)) * alpha)


def sigmoid(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`, with derivatives that are accurate in both tails."""
    from scipy.special import expit

    x = floats(x)
    return cast(expit(x), x.dtype)


def softplus(x: ArrayLike) -> Array:
    """`log(1 + exp(x))`, without overflow."""
    x = floats(x)
    positive = x > 0  # at 0, both choices fall on one smooth branch, as `abs` would not
    return where(positive, x, 0) + np.log1p(np.exp(where(positive, -x, x)))


def log_sigmoid(x: ArrayLike) -> Array:
    """`log(sigmoid(x))`, without underflow."""
    return -softplus(-floats(x))


def silu(x: ArrayLike) -> Array:
    """`x * sigmoid(x)`, also known as swish."""
    x = floats(x)
    return x * sigmoid(x)


def gelu(x: ArrayLike, approximate: bool = True) -> Array:
    """`x` times the normal distribution function of `x`, or by default its tanh approximation."""
    x = floats(x)
    if approximate:  # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel
        return x * sigmoid(x * (1 + x * x * 0.044715) * math.sqrt(8 / math.pi))
    from scipy.special import erfc

    return x * cast(erfc(x * -math.sqrt(0.5)), x.dtype) * 0.5


def _below_peak(x: Array, axis: AxisLike) -> Array:
    """`x` less its maximum. A softmax ignores that shift, so no derivative goes through it."""
    return x - np.max(stop_gradient(x), axis=axis, keepdims=True)


def softmax(x: ArrayLike, axis: AxisLike = -1) -> Array:
    """`exp(x)` over its sum along `axis`, without overflow. An entry of `-inf` gets exactly 0."""
    terms = np.exp(_below_peak(floats(x), axis))
    return terms / np.sum(terms, axis=axis, keepdims=True)


def log_softmax(x: ArrayLike, axis: AxisLike = -1) -> Array:
    """`log(softmax(x))`, without overflow or underflow."""
    shifted = _below_peak(floats(x), axis)
    return shifted - np.log(np.sum(np.exp(shifted), axis=axis, keepdims=True))
