"""Transcendental functions on vectors, within 4 ulp over the whole range, specials included.

Each reduces its argument to a short interval and sums a series there. Integers are made and taken
apart by adding a large constant, as AVX2 cannot convert between doubles and 64-bit integers.
"""

import math
from collections.abc import Sequence
from decimal import Decimal
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from autotape._backends.native.ir import Val
from autotape._core.types import DType

LN2 = Fraction(Decimal("0.693147180559945309417232121458176568075500134360255254120680"))
HALF_PI = Fraction(Decimal("1.570796326794896619231321691639751442098584699687552910487472"))
DOUBLE = np.dtype(np.float64)


@cache
def pieces(number: Fraction, bits: int, count: int) -> list[float]:
    """Floats that sum to `number`. All but the last are short, so their multiples are exact."""
    found = []
    for _ in range(count - 1):
        unit = Fraction(2) ** (math.frexp(number)[1] - bits)
        found.append(float(round(number / unit) * unit))
        number -= Fraction(found[-1])
    return [*found, float(number)]


def is_double(x: Val) -> bool:
    return x.dtype.itemsize == 8


def _bits(x: Val) -> Val:
    return x.convert("bitcast", f"u{x.dtype.itemsize}")


def _shifter(x: Val) -> float:
    """Adding it rounds to an integer, which the low bits of the sum then hold."""
    return 1.5 * 2.0 ** np.finfo(x.dtype).nmant


def series(x: Val, coefficients: Sequence[float]) -> Val:
    """Even and odd terms are summed apart, which halves the chain of dependent instructions."""

    def horner(x: Val, terms: Sequence[float]) -> Val:
        total = x.like(terms[-1])
        for term in terms[-2::-1]:
            total = total.fma(x, term)
        return total

    if len(coefficients) < 7:
        return horner(x, coefficients)
    square = x * x
    return horner(square, coefficients[1::2]).fma(x, horner(square, coefficients[::2]))


def _clamp(x: Val, low: float, high: float) -> Val:
    """NaN stays NaN."""
    x = (x < low).select(low, x)
    return (x > high).select(high, x)


def _power_of_two(shifted: Val) -> Val:
    info = np.finfo(shifted.dtype)
    return (
        (_bits(shifted) + (info.maxexp - 1))
        .binary("shl", info.nmant)
        .convert("bitcast", shifted.dtype)
    )


def _reduced_expm1(x: Val) -> tuple[Val, Val]:
    """`(n + shifter, q)` such that `exp(x) = 2**n * (1 + q)`."""
    shifted = x.fma(1 / math.log(2), _shifter(x))
    n, r = shifted - _shifter(x), x
    for piece in pieces(LN2, 40 if is_double(x) else 15, 2):
        r = n.fma(-piece, r)
    terms = [1 / math.factorial(k) for k in range(2, 14 if is_double(x) else 8)]
    return shifted, (r * r).fma(series(r, terms), r)


def _scaled(y: Val, shifted: Val) -> Val:
    """`y * 2**n` in two steps, so that it overflows and underflows as it should."""
    n = shifted - _shifter(y)
    half = n.fma(0.5, _shifter(y))
    return y * _power_of_two(half) * _power_of_two(shifted - (half - _shifter(y)))


def exp(x: Val) -> Val:
    if x.lanes == 1:  # the C library's tables make its chain of instructions shorter
        return by_lane("exp", x)
    limit = 750 if is_double(x) else 105
    shifted, q = _reduced_expm1(_clamp(x, -limit, limit))
    return _scaled(q + 1, shifted)


def _moderate_expm1(shifted: Val, q: Val) -> Val:
    scale = _power_of_two(shifted)
    return scale.fma(q, scale - 1)


def expm1(x: Val) -> Val:
    shifted, q = _reduced_expm1(_clamp(x, -40, 750 if is_double(x) else 105))
    result = (x > 40).select(_scaled(q + 1, shifted), _moderate_expm1(shifted, q))
    return result.intrinsic("copysign", x)


def tanh(x: Val) -> Val:
    size = x.intrinsic("fabs")
    size = (size > 20).select(20, size)
    grown = _moderate_expm1(*_reduced_expm1(size + size))
    return (grown / (grown + 2)).intrinsic("copysign", x)


def sech_squared(x: Val) -> Val:
    decay = exp(x.intrinsic("fabs") * -2)
    total = decay + 1
    return decay * 4 / (total * total)


def expit(x: Val) -> Val:
    decay = exp(-x.intrinsic("fabs"))
    return (x < 0).select(decay, 1) / (decay + 1)


def log_parts(x: Val) -> tuple[Val, Val]:
    """`(k, f)` such that `x = 2**k * (1 + f)`, with `1 + f` between sqrt(1/2) and sqrt(2)."""
    info = np.finfo(x.dtype)
    is_subnormal = x < info.tiny
    normal = is_subnormal.select(x * 2.0**info.nmant, x)
    one, root_half, magic = (
        int(np.array(y, x.dtype).view(f"u{x.dtype.itemsize}"))
        for y in (1, 0.5**0.5, 2.0**info.nmant)
    )
    moved = _bits(normal) + (one - root_half)
    m = ((moved & (1 << info.nmant) - 1) + root_half).convert("bitcast", x.dtype)
    k = (moved.binary("lshr", info.nmant) | magic).convert("bitcast", x.dtype)
    bias = 2.0**info.nmant + info.maxexp - 1
    return k - is_subnormal.select(x.like(bias + info.nmant), bias), m - 1


def log_tail(s: Val) -> Val:
    """`2 * atanh(s) / s - 2`, for the `s = f / (f + 2)` whose `2 * atanh(s)` is `log(1 + f)`."""
    z = s * s
    return z * series(z, [2 / n for n in range(3, 25 if is_double(s) else 11, 2)])


def log(x: Val) -> Val:
    if x.lanes == 1:
        return by_lane("log", x)
    k, f = log_parts(x)
    s = f / (f + 2)
    high, low = pieces(LN2, 40 if is_double(x) else 15, 2)
    result = k.fma(high, f - s.fma(f - log_tail(s), k * -low))
    special = x.compare("eq", 0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(result, special)


def log1p(x: Val) -> Val:
    rounded = x + 1
    rough = log(rounded)
    is_finite = (rounded > 0) & (rounded < math.inf)
    result = is_finite.select(rough + (x - (rounded - 1)) / rounded, rough)
    return x.compare("eq", 0).select(x, result)


def libm_symbol(name: str, dtype: DType) -> str:
    return name if dtype == DOUBLE else f"{name}f"


def by_lane(name: str, *operands: Val) -> Val:
    """A function of the C library, on one element at a time."""
    x, name = operands[0], libm_symbol(name, operands[0].dtype)
    lanes = [[operand.lane(i) for operand in operands] for i in range(x.lanes)]
    return x.code.vector([first.call(name, *others) for first, *others in lanes])


def _sine(x: Val, name: str, quarter_turns: int) -> Val:
    wide = x.cast(DOUBLE)
    shifted = wide.fma(2 / math.pi, _shifter(wide))
    n = shifted - _shifter(wide)
    for piece in pieces(HALF_PI, 33, 4 if is_double(x) else 2):
        wide = n.fma(-piece, wide)
    r, count = wide.cast(x.dtype), 9 if is_double(x) else 5
    z = r * r
    odd = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, count)]
    even = [(-1) ** k / math.factorial(2 * k) for k in range(1, count + 1)]
    quadrant = _bits(shifted).cast(_bits(x).dtype) + quarter_turns
    is_cosine = (quadrant & 1).compare("ne", 0)
    size = is_cosine.select(z.fma(series(z, even), 1), (r * z).fma(series(z, odd), r))
    result = (quadrant & 2).compare("ne", 0).select(-size, size)
    if not quarter_turns:
        result = x.compare("eq", 0).select(x, result)
    is_far = x.intrinsic("fabs") > 2.0**19  # the pieces of pi / 2 run out
    return x.code.when(is_far.any(), lambda: is_far.select(by_lane(name, x), result), result)


def sin(x: Val) -> Val:
    return _sine(x, "sin", 0)


def cos(x: Val) -> Val:
    return _sine(x, "cos", 1)


@cache
def _scaled_erfc(degree: int) -> Any:
    """`exp(x * x) * erfc(x)` from 1 to 6, as a polynomial in `u = (x - 2.5) / (x + 2.5)`."""
    from scipy.special import erfcx

    x = 3.5 + 2.5 * np.cos(np.linspace(0, np.pi, 500))
    powers = np.vander((x - 2.5) / (x + 2.5), degree + 1, increasing=True)
    terms = np.zeros(degree + 1)
    for _ in range(3):  # fitting the residual again removes the solver's own rounding
        terms += np.linalg.lstsq(powers, erfcx(x) - powers @ terms)[0]
    return terms.tolist()


def erf(x: Val) -> Val:
    size = x.intrinsic("fabs")
    size = (size > 6).select(6, size)
    square, root = size * size, 2 / math.sqrt(math.pi)
    count = 18 if is_double(x) else 11
    terms = [root * (-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(1, count)]
    near = size.fma(square.fma(series(square, terms), root - 1), size)
    tail = series((size - 2.5) / (size + 2.5), _scaled_erfc(15 if is_double(x) else 7))
    far = (-exp(-square)).fma(tail, 1)
    return (size < 1).select(near, far).intrinsic("copysign", x)
