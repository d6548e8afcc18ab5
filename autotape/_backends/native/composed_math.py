"""Further functions on vectors, within 4 ulp, from those of `vector_math`.

Each has a formula for ordinary arguments. A vector with any other goes to the C library.
"""

import math
from fractions import Fraction

import numpy as np

from autotape._backends.native.ir import Val
from autotape._backends.native.vector_math import (
    DOUBLE,
    HALF_PI,
    LN2,
    by_lane,
    cos,
    exp,
    expm1,
    is_double,
    log,
    log1p,
    log_parts,
    log_tail,
    pieces,
    series,
    sin,
)


def _where(is_ordinary: Val, result: Val, name: str, *operands: Val) -> Val:
    others = lambda: is_ordinary.select(result, by_lane(name, *operands))  # noqa: E731
    return result.code.when((is_ordinary ^ 1).any(), others, result)


def _size(x: Val) -> Val:
    return x.intrinsic("fabs")


def _is_moderate(x: Val) -> Val:
    """Its square neither overflows nor loses digits."""
    limit = 1e150 if is_double(x) else 1e18
    return (x > 1 / limit) & (x < limit)


def arctan(x: Val) -> Val:
    size, root = _size(x), math.sqrt(2)
    is_far, is_near = size > root + 1, size < root - 1
    t = is_far.select(-1, is_near.select(size, size - 1))
    t = t / is_far.select(size, is_near.select(1, size + 1))
    z = t * t
    terms = [(-1) ** k / (2 * k + 1) for k in range(1, 21 if is_double(x) else 10)]
    turns = is_far.select(1, is_near.select(0, x.like(0.5)))
    high = float(x.dtype.type(math.pi / 2))
    small = (t * z).fma(series(z, terms), turns * float(HALF_PI - Fraction(high))) + t
    return turns.fma(high, small).intrinsic("copysign", x)


def arctan2(y: Val, x: Val) -> Val:
    angle = arctan(y / x)
    angle = (x < 0).select(angle + x.like(math.pi).intrinsic("copysign", y), angle)
    return _where(_is_moderate(_size(x)), angle, "atan2", y, x)


def arcsin(x: Val) -> Val:
    return arctan(x / ((x.like(1) - x) * (x + 1)).intrinsic("sqrt"))


def arccos(x: Val) -> Val:
    return arctan(((x.like(1) - x) / (x + 1)).intrinsic("sqrt")) * 2


def tan(x: Val) -> Val:
    return sin(x) / cos(x)


def hypot(x: Val, y: Val) -> Val:
    total = _size(x) + _size(y)
    length = x.fma(x, y * y).intrinsic("sqrt")
    return _where(_is_moderate(total) | total.compare("eq", 0), length, "hypot", x, y)


def sinh(x: Val) -> Val:
    grown = expm1(_size(x))
    result = ((grown + grown / (grown + 1)) * 0.5).intrinsic("copysign", x)
    return _where(_size(x) < 80, result, "sinh", x)


def cosh(x: Val) -> Val:
    grown = exp(_size(x))
    return _where(_size(x) < 80, (grown + x.like(1) / grown) * 0.5, "cosh", x)


def arcsinh(x: Val) -> Val:
    square = x * x
    result = log1p(_size(x) + square / ((square + 1).intrinsic("sqrt") + 1))
    return _where(_size(x) < 1e18, result.intrinsic("copysign", x), "asinh", x)


def arctanh(x: Val) -> Val:
    size = _size(x)
    return (log1p((size + size) / (x.like(1) - size)) * 0.5).intrinsic("copysign", x)


def _exact_fma(x: Val, y: Val, z: Val) -> Val:
    return x.intrinsic("fma", y, z)


def _long_log(x: Val) -> tuple[Val, Val]:
    """The logarithm of a positive double, as the sum of two."""
    k, f = log_parts(x)
    total = f + 2
    s = f / total
    error = _exact_fma(-s, f, s.fma(-2, f)) / total  # of s, as f - s * (f + 2) is nearly exact
    high, low = pieces(LN2, 40, 2)
    first = k.fma(high, s + s)
    rest = (k * high - first) + (s + s)
    rest = rest + s.fma(log_tail(s), k.fma(low, (error + error) * s.fma(s, 1)))
    whole = first + rest
    return whole, (first - whole) + rest


def power(x: Val, y: Val) -> Val:
    if is_double(x):
        high, low = _long_log(x)
        exponent = y * high
        rough = exp(exponent)
        result = rough.fma(y.fma(low, _exact_fma(y, high, -exponent)), rough)
    else:
        wide = y.cast(DOUBLE) * log(x.cast(DOUBLE))
        exponent, result = wide.cast(x.dtype), exp(wide).cast(x.dtype)
    # Whole powers are left alone too, as they are often exact.
    is_ordinary = (x > 0) & (x < np.inf) & (_size(exponent) < 64) & (y.intrinsic("floor") < y)
    return _where(is_ordinary, result, "pow", x, y)
