"""Bessel, Hankel, Kelvin, Airy and Struve functions.

The rules use the neighbouring orders, not a division by the argument, so they hold at 0.
"""

import cmath
import inspect
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.special as sp

from autotape._core import ArgumentError, Op
from autotape._core.shapes import dtype_of
from autotape._core.types import Array, Data, Rule, is_a
from autotape._ops.elementwise import floor, imag, real, where
from autotape._ops.families import elementwise
from autotape._ops.parameters import ORDER, among, takes
from autotape.numpy._conversion import array, operand
from autotape.numpy._dispatch import implements
from autotape.scipy._special import families
from autotape.scipy._special.families import composed, series, signed, special

# The signs with which the orders below and above enter the derivative.
Signs = tuple[int, int]
_ORDINARY, _GROWING, _DECAYING = (1, -1), (1, 1), (-1, -1)


def _neighbours(f: Rule, signs: Signs, v: Array, *args: Array) -> Array:
    return (signs[0] * f(v - 1.0, *args) + signs[1] * f(v + 1.0, *args)) / 2


def _cylinder(function: object, signs: Signs, derivative: object = None) -> Op:
    op: Op = special(function, v=None, z=lambda g, v, z: g * _neighbours(op, signs, v, z))

    def differentiated(v: Data, z: Data, n: int = 1) -> Array:
        if n != int(n) or n < 0:
            raise ArgumentError(f"the number of derivatives `n` must be 0, 1, 2, ..., not {n}")
        v, z, n = signed(array(v)), operand(z), int(n)
        weights = [math.comb(n, k) * signs[0] ** (n - k) * signs[1] ** k for k in range(n + 1)]
        return sum(w / 2**n * op(v - n + 2 * k, z) for k, w in enumerate(weights))

    if derivative:
        implements(derivative)(differentiated)
    return op


jv, yv = _cylinder(sp.jv, _ORDINARY, sp.jvp), _cylinder(sp.yv, _ORDINARY, sp.yvp)
iv, kv = _cylinder(sp.iv, _GROWING, sp.ivp), _cylinder(sp.kv, _DECAYING, sp.kvp)
hankel1 = _cylinder(sp.hankel1, _ORDINARY, sp.h1vp)
hankel2 = _cylinder(sp.hankel2, _ORDINARY, sp.h2vp)


def _whole(n: Array) -> Array:
    """SciPy truncates the order of `yn` and `kn`."""
    return n if dtype_of(n).kind != "f" else where(n < 0, -floor(-n), floor(n))


yn = special(sp.yn, n=None, x=lambda g, n, x: g * _neighbours(yv, _ORDINARY, _whole(n), x))
kn = special(sp.kn, n=None, x=lambda g, n, x: g * _neighbours(kv, _DECAYING, _whole(n), x))
j0 = special(sp.j0, x=lambda g, x: -g * j1(x))
j1 = special(sp.j1, x=lambda g, x: g * (j0(x) - jv(2, x)) / 2)
y0 = special(sp.y0, x=lambda g, x: -g * y1(x))
y1 = special(sp.y1, x=lambda g, out, x: g * (y0(x) - out / x))
k0 = special(sp.k0, x=lambda g, x: -g * k1(x))
k1 = special(sp.k1, x=lambda g, out, x: -g * (k0(x) + out / x))
# NumPy has an `i0` too.
cephes_i0 = elementwise("cephes_i0", inspect.unwrap(sp.i0), x=lambda g, x: g * i1(x))
cephes_i1 = elementwise(
    "cephes_i1", inspect.unwrap(sp.i1), x=lambda g, x: g * (i0(x) + iv(2, x)) / 2
)
i0, i1 = composed(sp.i0)(cephes_i0), composed(sp.i1)(cephes_i1)

# The signs of the recurrence, and the rate of the exponential by which each is scaled.
_SCALED = {
    sp.ive: (_GROWING, -1),
    sp.kve: (_DECAYING, 1),
    sp.hankel1e: (_ORDINARY, -1j),
    sp.hankel2e: (_ORDINARY, 1j),
}


def _hankel_expansion(kind: str, v: Data) -> Iterator[tuple[Any, float]]:
    rate = _SCALED[getattr(sp, kind)][1]
    if is_a(rate, complex):
        coefficient = math.sqrt(2 / math.pi) * np.exp(rate * math.pi * (v / 2 + 0.25))
    else:
        coefficient = math.sqrt(math.pi / 2) / (math.pi if kind == "ive" else 1)
    for k in range(1, 31):
        yield coefficient, 0.5 - k
        coefficient = coefficient * (4 * v * v - (2 * k - 1) ** 2) / (8 * k * rate)


def _scaled_derivative(v: Data, z: Data, kind: str, order: int) -> Data:
    """Far out, the scale's derivative cancels the function's, so Hankel's expansion is used."""
    v, (signs, rate) = v.real, _SCALED[getattr(sp, kind)]
    side = np.sign(z) if kind == "ive" else np.ones(z.shape)

    def near(v: Data, order: int) -> Data:
        if not order:
            return getattr(sp, kind)(v, z)
        return _neighbours(near, signs, v, order - 1) + rate * side * near(v, order - 1)

    value = near(v, order)
    far = ((z * side).real > 0) & (np.abs(z) > 25 + v * v / 4)
    parity = side[far] ** (v[far] + order)
    value[far] = parity * series(_hankel_expansion(kind, v[far]), (z * side)[far], order)
    return value


scaled_derivative = elementwise(
    "scaled_bessel_derivative",
    families.in_double(_scaled_derivative),
    takes(0, 0, order=ORDER, kind=among(*[function.__name__ for function in _SCALED])),
    v=None,
    z=lambda g, v, z, kind, order: g * scaled_derivative(v, z, kind=kind, order=order + 1),
)


def _scaled(function: object, kind: str, v: int | None = None) -> Op:
    if v is not None:
        return special(function, x=lambda g, x: g * scaled_derivative(v, x, kind=kind, order=1))
    return special(
        function, v=None, z=lambda g, v, z: g * scaled_derivative(v, z, kind=kind, order=1)
    )


i0e, i1e, ive = _scaled(sp.i0e, "ive", 0), _scaled(sp.i1e, "ive", 1), _scaled(sp.ive, "ive")
k0e, k1e, kve = _scaled(sp.k0e, "kve", 0), _scaled(sp.k1e, "kve", 1), _scaled(sp.kve, "kve")
hankel1e, hankel2e = _scaled(sp.hankel1e, "hankel1e"), _scaled(sp.hankel2e, "hankel2e")


def _damped(name: str, function: Any, signs: Signs, part: Op, real_case: Op) -> None:
    """A function times `exp(-abs(part(z)))`, which is not holomorphic.

    That exponent is passed as an input of its own, which only the rules look at.
    """
    op: Op = elementwise(
        name,
        lambda v, z, exponent: function(np.real(v), z),  # a trace gives a Python `v` z's dtype
        v=None,
        z=lambda g, v, z, exponent: g * _neighbours(op, signs, v, z, exponent),
        exponent=lambda g, out: g * out,
    )
    composed(function)(
        lambda v, z: op(v, z, -abs(part(z))) if dtype_of(z).kind == "c" else real_case(v, z)
    )


_damped("jve", sp.jve, _ORDINARY, imag, jv)
_damped("yve", sp.yve, _ORDINARY, imag, yv)
_damped("complex_ive", sp.ive, _GROWING, real, ive)


def _spherical(function: Any, signs: Signs) -> Op:
    def slope(n: Array, z: Array) -> Array:
        n = signed(n)
        below, above = op(where(n > 0, n - 1, 0), z), op(n + 1, z)
        return (signs[0] * n * where(n > 0, below, 0) + signs[1] * (n + 1) * above) / (2 * n + 1)

    def implementation(n: Any, z: Data, derivative: bool = False) -> Array:
        return (slope if derivative else op)(array(n), operand(z))

    op: Op = elementwise(
        function.__name__, function, n=None, z=lambda g, n, z: g * slope(_whole(n), z)
    )
    implements(function)(implementation)
    return op


spherical_jn, spherical_yn = (_spherical(f, _ORDINARY) for f in (sp.spherical_jn, sp.spherical_yn))
spherical_in = _spherical(sp.spherical_in, _GROWING)
spherical_kn = _spherical(sp.spherical_kn, _DECAYING)


def _kelvin(function: object, derivative: object, part: Op, bessel: Op) -> None:
    """Kelvin's functions are the parts of I0 and K0 along the diagonal of the complex plane."""

    def curvature(x: Array) -> Array:
        z = x * cmath.exp(0.25j * math.pi)
        return part((bessel(0, z) + bessel(2, z)) * 0.5j)

    slope = special(derivative, x=lambda g, x: g * curvature(x))
    special(function, x=lambda g, x: g * slope(x))


_kelvin(sp.ber, sp.berp, real, iv)
_kelvin(sp.bei, sp.beip, imag, iv)
_kelvin(sp.ker, sp.kerp, real, kv)
_kelvin(sp.kei, sp.keip, imag, kv)


def _airy_slope(op: Op, part: int, z: Array, *more: Array) -> Array:
    return z * op(z, *more, part=part - 1) if part % 2 else op(z, *more, part=part + 1)


airy = families.several(sp.airy, z=lambda g, z, part: g * _airy_slope(airy, part, z))
airye = elementwise(
    "airye",
    lambda z, exponent, part: sp.airye(z)[part],
    takes(0, 0, part=families.PART),
    z=lambda g, z, exponent, part: g * _airy_slope(airye, part, z, exponent),
    exponent=lambda g, out, part: g * out,
)


@composed(sp.airye)
def _airye(z: Array) -> tuple[Array, ...]:
    if dtype_of(z).kind == "c":
        growth = z**1.5 * (2 / 3)
        decay = -abs(real(growth))
    else:
        growth = where(z > 0, z, 0) ** 1.5 * (2 / 3)
        decay = -growth
    return tuple(airye(z, decay if part > 1 else growth, part=part) for part in range(4))


def _struve_derivative(v: Data, x: Data, sign: int, order: int) -> Data:
    """`sign` is 1 for the modified function. Near 0, the recurrence has poles that cancel."""

    def far(v: Data, order: int) -> Data:
        if not order:
            return (sp.modstruve if sign > 0 else sp.struve)(v, x)
        source = 2**-v * sp.rgamma(v + 1.5) / math.sqrt(4 * math.pi)
        return _neighbours(far, (1, sign), v, order - 1) + series([(source, v)], x, order - 1)

    value, near = far(v, order), np.abs(x) < 2
    terms = [
        (sign**k * sp.rgamma(k + 1.5) * sp.rgamma(k + v[near] + 1.5), 2 * k + v[near] + 1)
        for k in range(18)
    ]
    value[near] = series(terms, x[near] / 2, order) / 2**order
    return value


struve_derivative = elementwise(
    "struve_derivative",
    families.in_double(_struve_derivative),
    takes(0, 0, order=ORDER, sign=among(-1, 1)),
    v=None,
    x=lambda g, v, x, sign, order: g * struve_derivative(v, x, sign=sign, order=order + 1),
)
special(sp.struve, v=None, x=lambda g, v, x: g * struve_derivative(v, x, sign=-1, order=1))
special(sp.modstruve, v=None, x=lambda g, v, x: g * struve_derivative(v, x, sign=1, order=1))
