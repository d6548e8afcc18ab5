"""The rest of NumPy's smooth ufuncs.

Where differentiating the textbook slope would overflow or cancel, the slope is an op of its own
whose rule does neither, so that higher derivatives are as accurate as the first.
"""

import math
from typing import Any

import numpy as np

from autotape._core.types import Array, Data
from autotape._ops.elementwise import kinked, nonzero_or_one, sech_squared, sqrt, with_edge
from autotape._ops.families import elementwise, overflow, pole, steep, zero
from autotape._ops.parameters import ORDER, REAL, takes

_LOG_2 = math.log(2)

reciprocal = elementwise(np.reciprocal, x=lambda g, out: -(g * out * out), hazards=pole)
cbrt = elementwise(np.cbrt, x=lambda g, out: g / (3 * out * out), hazards=steep)
exp2 = elementwise(np.exp2, x=lambda g, out: g * out * _LOG_2, hazards=overflow)
log2 = elementwise(np.log2, x=lambda g, x: g / x / _LOG_2, hazards=pole)
log10 = elementwise(np.log10, x=lambda g, x: g / x / math.log(10), hazards=pole)
sinh = elementwise(np.sinh, x=lambda g, x: g * cosh(x), hazards=overflow)
cosh = elementwise(np.cosh, x=lambda g, x: g * sinh(x), hazards=overflow)


def _is_complex(x: Array) -> bool:
    return x.dtype.kind == "c"


tan = elementwise(
    np.tan, x=lambda g, out, x: g * (sech_squared(x * 1j) if _is_complex(x) else 1 + out * out)
)


def _leg(g: Array, x: Array, y: Array, length: Array) -> Array:
    return g * kinked(cosine(x, y, nonzero_or_one(length)), length)


hypot = elementwise(
    np.hypot, x=lambda g, out, x, y: _leg(g, x, y, out), y=lambda g, out, x, y: _leg(g, y, x, out)
)

# x / hypot(x, y). `length` is that hypot, passed only so as not to compute it again.
cosine = elementwise(
    "direction_cosine",
    lambda x, y, length: np.divide(x, length),
    x=lambda g, x, y, length: g / length * np.square(cosine(y, x, length)),
    y=lambda g, out, x, y, length: -(g / length * out * cosine(y, x, length)),
    length=zero,
)


def _turning(g: Array, x: Array, y: Array) -> Array:
    """The angle of the origin is a convention, and so is its slope, 0."""
    length = hypot(x, y)
    safe = nonzero_or_one(length)
    return g / safe * kinked(cosine(x, y, safe), length)


arctan2 = elementwise(
    np.arctan2, y=lambda g, y, x: _turning(g, x, y), x=lambda g, y, x: -_turning(g, y, x)
)


def _arcsin_slope(x: Data) -> Data:
    # Only subtractions keep the sign of a zero imaginary part, which picks the side of a cut.
    return 1 / (np.sqrt(-(x - 1) if np.iscomplexobj(x) else 1 - x) * np.sqrt(x - -1))


arcsin_slope = elementwise(
    "arcsin_slope", _arcsin_slope, x=lambda g, out, x: g * out * x * out**2, hazards=pole
)


def _arctan_rule(g: Array, x: Array) -> Array:
    if _is_complex(x):
        return g / (x + 1j) / (x - 1j)
    length = hypot(x, 1)
    return g / length / length


arcsin = with_edge(np.arcsin, lambda x: (x == 1) | (x == -1), x=lambda g, x: g * arcsin_slope(x))
arccos = with_edge(np.arccos, lambda x: (x == 1) | (x == -1), x=lambda g, x: -(g * arcsin_slope(x)))
arctan = elementwise(np.arctan, x=_arctan_rule)
arcsinh = elementwise(
    np.arcsinh,
    x=lambda g, x: g * arcsin_slope(x * 1j) if _is_complex(x) else g / hypot(x, 1),
    hazards=pole,  # at infinity, where it grows like a logarithm
)
arccosh = elementwise(np.arccosh, x=lambda g, x: g / (sqrt(x - 1) * sqrt(x - -1)), hazards=steep)
arctanh = elementwise(np.arctanh, x=lambda g, x: g * arcsin_slope(x) ** 2, hazards=pole)


def _soft_share(x: Data, y: Data, rate: float) -> Data:
    with np.errstate(all="ignore"):
        gap = np.subtract(y, x)
        if np.isnan(gap).any():  # equal infinities share like any other tie
            gap = np.where(np.equal(x, y), 0, gap)
        return 1 / (1 + np.exp(gap if rate == 1 else gap * rate))


# exp(rate * x) as a fraction of exp(rate * x) + exp(rate * y).
soft_share = elementwise(
    "soft_share",
    _soft_share,
    takes(0, 0, rate=REAL),
    x=lambda g, out, x, y, rate: g * out * soft_share(y, x, rate=rate) * rate,
    y=lambda g, out, x, y, rate: g * out * soft_share(y, x, rate=rate) * -rate,
)


def _soft_maximum(ufunc: np.ufunc, rate: float) -> Any:
    return elementwise(
        ufunc,
        x=lambda g, x, y: g * soft_share(x, y, rate=rate),
        y=lambda g, x, y: g * soft_share(y, x, rate=rate),
    )


logaddexp, logaddexp2 = _soft_maximum(np.logaddexp, 1.0), _soft_maximum(np.logaddexp2, _LOG_2)


def _sinc_derivative(x: Data, order: int) -> Data:
    if not order:
        return np.sinc(x)
    t = np.pi * x
    with np.errstate(all="ignore"):
        # Differentiating t * f(t) = sin(t) gives a recurrence, which cancels for small t.
        waves = np.sin(t), np.cos(t)
        far = waves[0] / t
        for n in range(1, order + 1):
            far = ((-1) ** (n // 2) * waves[n % 2] - n * far) / t
        near = 0
        for k in range(24 + order % 2, -1, -2):
            near = near * t * t + (-1) ** ((order + k) // 2) / math.factorial(k) / (order + k + 1)
        return np.where(abs(t) < 2, near * t if order % 2 else near, far) * np.pi**order


def _expanded_sinc(x: Array, order: int) -> Array:
    if order:
        return _sinc_derivative(x, order)
    t = np.pi * x
    return np.where(x == 0, 1, np.sin(t) / t)


def _i0_derivative(x: Data, order: int) -> Data:
    if not order:
        return np.i0(x)[()]
    from scipy.special import iv

    terms = [math.comb(order, k) * iv(abs(order - 2 * k), x) for k in range(order + 1)]
    return (sum(terms) / 2**order).astype(x.dtype)


# Each is the derivative of the given order, 0 for the function itself.
sinc = elementwise(
    "sinc_derivative",
    _sinc_derivative,
    takes(0, order=ORDER),
    x=lambda g, x, order: g * sinc(x, order=order + 1),
    expansion=_expanded_sinc,
)
i0 = elementwise(
    "i0_derivative",
    _i0_derivative,
    takes(0, order=ORDER),
    x=lambda g, x, order: g * i0(x, order=order + 1),
)
