"""Complex functions in real arithmetic with no branch, and with NumPy's results at the edges."""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple

import numpy as np

from autotape._core import Op
from autotape._core.types import Array
from autotape._ops import primitives as ops
from autotape._ops.elementwise import where


class Parts(NamedTuple):
    re: Array
    im: Array


def _chosen(condition: Array, z: Parts, w: Parts) -> Parts:
    return Parts(where(condition, z.re, w.re), where(condition, z.im, w.im))


def _equal(z: Parts, w: Parts) -> Array:
    return (z.re == w.re) & (z.im == w.im)


def _is_zero(z: Parts) -> Array:
    return _equal(z, Parts(0, 0))


def _is_nan(z: Parts) -> Array:
    return np.isnan(z.re) | np.isnan(z.im)


def _is_infinite(z: Parts) -> Array:
    return np.isinf(z.re) | np.isinf(z.im)


def _multiply(z: Parts, w: Parts) -> Parts:
    return Parts(z.re * w.re - z.im * w.im, z.re * w.im + z.im * w.re)


def _divide(z: Parts, w: Parts) -> Parts:
    """Smith's method, which squares nothing."""
    is_flat, is_zero = abs(w.re) >= abs(w.im), _is_zero(w)
    long, short = _chosen(is_flat, w, Parts(w.im, w.re))
    x, y = _chosen(is_flat, z, Parts(z.im, z.re))
    slope = short / long
    scale = 1 / (long + short * slope)
    across = where(is_flat, y - x * slope, x * slope - y)
    quotient = Parts((x + y * slope) * scale, across * scale)
    return _chosen(is_zero, Parts(z.re * np.inf, z.im * np.inf), quotient)


def _reciprocal(z: Parts) -> Parts:
    is_flat = abs(z.re) >= abs(z.im)
    long, short = _chosen(is_flat, z, Parts(z.im, z.re))
    slope = short / long
    size = long + short * slope
    return Parts(where(is_flat, 1, slope) / size, -where(is_flat, slope, 1) / size)


def _legs(z: Parts) -> tuple[Array, Array]:
    """The size of the larger part, and the square of the other's relative to it."""
    is_infinite, x, y = _is_infinite(z), abs(z.re), abs(z.im)
    long = where(is_infinite, np.inf, np.maximum(x, y))
    return long, where(is_infinite | (long == 0), 0, np.square(np.minimum(x, y) / long))


def _absolute(z: Parts) -> Array:
    long, square = _legs(z)
    return long * np.sqrt(1 + square)


def _sign(z: Parts) -> Parts:
    size, far = _absolute(z), Parts(np.isinf(z.re), np.isinf(z.im))
    axis = Parts(*[where(is_far, np.sign(x), 0) for is_far, x in zip(far, z)])
    axis = _chosen(far.re & far.im, Parts(np.nan, np.nan), axis)
    return _chosen(far.re | far.im | (size == 0), axis, Parts(z.re / size, z.im / size))


def _sqrt(z: Parts) -> Parts:
    long, square = _legs(z)
    # A power of four scales exactly, away from overflow and from subnormal numbers.
    root = where(long > 1, long.dtype.type(0.5), 2.0**27)
    scale = root * root
    larger = np.sqrt((abs(z.re) * scale + long * scale * np.sqrt(1 + square)) * 0.5) / root
    smaller = where(long == 0, 0, abs(z.im) / (larger + larger))
    x, y = _chosen(z.re < 0, Parts(smaller, larger), Parts(larger, smaller))
    return _chosen(np.isinf(z.im), Parts(np.inf, z.im), Parts(x, np.copysign(y, z.im)))


def _log(z: Parts) -> Parts:
    long, square = _legs(z)
    is_near = (long > 0.5) & (long < 2)  # where the rounding of the modulus would show
    excess = where(is_near, (long - 1) * (long + 1) + square * long * long, square)
    return Parts(np.log(where(is_near, 1, long)) + np.log1p(excess) * 0.5, np.arctan2(z.im, z.re))


def _is_huge(x: Array) -> Array:
    """Whether `exp(x)` may overflow, though its product with a sine need not."""
    return x > int(np.log(np.finfo(x.dtype).max))


def _turned(lengths: Parts, factor: Array, z: Parts) -> Parts:
    """`lengths` times the cosine and the sine of `z.im`, and `factor`. A zero outweighs NaN."""
    cos = where(np.isinf(z.re) & ~np.isfinite(z.im), np.sign(lengths.re), np.cos(z.im))
    x, y = (
        where((length == 0) & np.isnan(wave), 0, length * wave * factor)
        for length, wave in zip(lengths, (cos, np.sin(z.im)))
    )
    return Parts(x, where((z.im == 0) & np.isnan(y), z.im, y))


def _exp(z: Parts) -> Parts:
    is_huge = _is_huge(z.re)
    length = np.exp(where(is_huge, z.re * 0.5, z.re))
    result = _turned(Parts(length, length), where(is_huge, length, 1), z)
    is_lost = np.isfinite(z.re) & ~np.isfinite(z.im)  # even if the length has underflowed
    return _chosen(is_lost, Parts(np.nan, np.nan), result)


def _hyperbolic(z: Parts, is_odd: bool) -> Parts:
    is_huge = _is_huge(abs(z.re))
    x = where(is_huge, z.re * 0.5, z.re)
    even, odd = np.cosh(x), np.sinh(x)
    return _turned(Parts(odd, even) if is_odd else Parts(even, odd), where(is_huge, 2 * even, 1), z)


def _sin(z: Parts) -> Parts:
    x, y = _hyperbolic(Parts(z.im, z.re), True)
    return Parts(y, x)


def _whole_power(z: Parts, exponent: int) -> Parts:
    factors = [] if exponent in (1, 2, 3) else [Parts(1, 0)]  # which can make a NaN, as in NumPy
    for bit in reversed(f"{abs(exponent):b}"):
        factors += [z] * int(bit)
        z = _multiply(z, z)
    product = reduce(_multiply, factors)
    return _divide(Parts(1, 0), product) if exponent < 0 else product


def power(z: Parts, exponent: float) -> Parts:
    """For an exponent other than 0."""
    if exponent % 1 or abs(exponent) >= 100:
        size, angle = _log(z)
        result = _exp(Parts(size * exponent, angle * exponent + size * 0))
    else:
        result = _whole_power(z, int(exponent))
    at_zero = 0 if exponent > 0 else np.nan
    return _chosen(_is_zero(z), Parts(at_zero, at_zero), result)


def solve(a: Parts, b: Parts) -> Parts:
    """As a real system of twice the order, which has the same condition number."""
    a, b = (Parts(*np.broadcast_arrays(*z)) for z in (a, b))
    n, rows = a.re.shape[-1], [np.concatenate(row, -1) for row in ((a.re, -a.im), (a.im, a.re))]
    x = ops.solve(np.concatenate(rows, -2), np.concatenate(b, -2))
    return Parts(x[..., :n, :], x[..., n:, :])


def inv(a: Parts) -> Parts:
    return solve(a, Parts(ops.identity_like(a.re), a.re.dtype.type(0)))


class Formula(NamedTuple):
    function: Callable[..., Parts | Array]
    real: tuple[int, ...] = ()  # the operands that it takes as they are; the others as `Parts`


FORMULAS: dict[Op, Formula] = {
    ops.add: Formula(lambda z, w: Parts(z.re + w.re, z.im + w.im)),
    ops.subtract: Formula(lambda z, w: Parts(z.re - w.re, z.im - w.im)),
    ops.multiply: Formula(_multiply),
    ops.divide: Formula(_divide),
    ops.reciprocal: Formula(_reciprocal),
    ops.square: Formula(lambda z: _multiply(z, z)),
    ops.negative: Formula(lambda z: Parts(-z.re, -z.im)),
    ops.conjugate: Formula(lambda z: Parts(z.re, -z.im)),
    ops.real: Formula(lambda z: z.re),
    ops.imag: Formula(lambda z: z.im),
    ops.from_parts: Formula(Parts, real=(0, 1)),
    ops.absolute: Formula(_absolute),
    ops.complex_sign: Formula(_sign),
    ops.sqrt: Formula(_sqrt),
    ops.log: Formula(_log),
    ops.exp: Formula(_exp),
    ops.sin: Formula(_sin),
    ops.cos: Formula(lambda z: _hyperbolic(Parts(-z.im, z.re), False)),
    ops.sinh: Formula(lambda z: _hyperbolic(z, True)),
    ops.cosh: Formula(lambda z: _hyperbolic(z, False)),
    ops.equal: Formula(_equal),
    ops.not_equal: Formula(lambda z, w: ~_equal(z, w)),
    ops.isnan: Formula(_is_nan),
    ops.isinf: Formula(_is_infinite),
    ops.isfinite: Formula(lambda z: np.isfinite(z.re) & np.isfinite(z.im)),
    ops.where: Formula(_chosen, real=(0,)),
    ops.spared: Formula(
        lambda z, counts: _chosen(_is_nan(z) & (counts == 0), Parts(0, 0), z), real=(1,)
    ),
}
