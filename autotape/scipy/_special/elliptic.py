"""Elliptic integrals and functions.

The textbook derivatives divide by `m`, or by differences of arguments. Here they all come from
Carlson's integral, whose derivative is the same integral with one exponent raised.
"""

import math

import numpy as np
import scipy.special as sp

from autotape._core import warn
from autotape._core.types import Array, Data, Rule
from autotape._ops.elementwise import cos, floor, nonzero_or_one, sin, sqrt, where
from autotape._ops.families import elementwise
from autotape._ops.parameters import POWERS, takes
from autotape.scipy._special.families import in_double, several, special

Powers = tuple[float, float, float, float]


def _carlson(*shifts: object, powers: Powers) -> Data:
    """The integral over t > 0 of the product of `(t + shift)**-power`: trapezoids in log t."""
    factors = [(x, power) for x, power in zip(shifts, powers) if power]
    stacked = np.array([x for x, _ in factors])
    room = np.pi - np.abs(np.angle(stacked + 0)).max(0)  # from the path to the nearest pole
    if np.any(room < 0.01):
        warn("a Carlson integral has no derivative here, at a negative argument; it is NaN")
    sizes = np.log(np.where(stacked == 0, np.abs(stacked).max(0), np.abs(stacked)))
    low, high = sizes.min(0) - 80, sizes.max(0) + 28
    needed = np.where(room < 0.01, 0, (high - low) / (0.12 * room))
    count = int(np.max(needed, initial=1, where=np.isfinite(needed)))
    step, total = (high - low) / count, 0
    for nodes in np.array_split(np.arange(count), min(count, 1 + count * step.size // 2**16)):
        u = low + step * nodes[:, None]
        t = np.exp(u)
        total = total + np.exp(u - sum(power * np.log(t + x) for x, power in factors)).sum(0)
    diverges = sum(power * (x == 0) for x, power in factors) >= 1
    return np.where(room < 0.01, np.nan, np.where(diverges, np.inf, total * step))


def _raised(index: int, powers: Powers, *shifts: Array) -> Array:
    """The derivative of Carlson's integral in one shift."""
    if not powers[index]:
        return 0
    higher = tuple(power + (i == index) for i, power in enumerate(powers))
    return -powers[index] * carlson(*shifts, powers=higher)


def _partial(index: int) -> Rule:
    return lambda g, x, y, z, p, powers: g * _raised(index, powers, x, y, z, p)


carlson = elementwise(
    "carlson",
    in_double(_carlson),
    takes(0, 0, 0, 0, powers=POWERS),
    **{name: _partial(i) for i, name in enumerate("xyzp")},
)


def _rc_partial(index: int) -> Rule:
    return lambda g, x, y: g * _raised(index, (0.5, 1, 0, 0), x, y, 1, 1) / 2


def _rd_partial(index: int) -> Rule:
    return lambda g, x, y, z: g * _raised(index, (0.5, 0.5, 1.5, 0), x, y, z, 1) * 1.5


def _rj_partial(index: int) -> Rule:
    return lambda g, x, y, z, p: g * _raised(index, (0.5, 0.5, 0.5, 1), x, y, z, p) * 1.5


def _rg_slope(x: Array, y: Array, z: Array) -> Array:
    """The derivative in `x`."""
    return (elliprf(x, y, z) - x * elliprd(y, z, nonzero_or_one(x)) / 3) / 4


elliprc = special(sp.elliprc, x=_rc_partial(0), y=_rc_partial(1))
elliprd = special(sp.elliprd, **{name: _rd_partial(i) for i, name in enumerate("xyz")})
elliprj = special(sp.elliprj, **{name: _rj_partial(i) for i, name in enumerate("xyzp")})
elliprf = special(
    sp.elliprf,
    x=lambda g, x, y, z: g * elliprd(y, z, x) / -6,
    y=lambda g, x, y, z: g * elliprd(z, x, y) / -6,
    z=lambda g, x, y, z: g * elliprd(x, y, z) / -6,
)
elliprg = special(
    sp.elliprg,
    x=lambda g, x, y, z: g * _rg_slope(x, y, z),
    y=lambda g, x, y, z: g * _rg_slope(y, z, x),
    z=lambda g, x, y, z: g * _rg_slope(z, x, y),
)


def _agm_slope(out: Array, a: Array, b: Array) -> Array:
    return a / out * elliprd(0, (b / out) ** 2, (a / out) ** 2) * (2 / (3 * math.pi))


agm = special(
    sp.agm,
    a=lambda g, out, a, b: g * _agm_slope(out, a, b),
    b=lambda g, out, a, b: g * _agm_slope(out, b, a),
)


def _first_kind(cosine_squared: Array, delta_squared: Array) -> Array:
    return elliprd(cosine_squared, 1, delta_squared) / 6


def _second_kind(cosine_squared: Array, delta_squared: Array) -> Array:
    return elliprd(cosine_squared, delta_squared, 1) / -6


def _parameter_slope(kind: Rule, phi: Array, m: Array) -> Array:
    """The derivative in `m` of an incomplete integral: whole half-turns, and what remains."""
    turns = floor(phi / math.pi + 0.5)
    sine, cosine = sin(phi - math.pi * turns), cos(phi - math.pi * turns)
    whole = 2 * turns * kind(0, 1 - where(turns == 0, 0, m))
    return whole + sine**3 * kind(cosine * cosine, cosine * cosine + (1 - m) * sine * sine)


ellipk = special(sp.ellipk, m=lambda g, m: g * _first_kind(0, 1 - m))
ellipkm1 = special(sp.ellipkm1, p=lambda g, p: -g * _first_kind(0, p))
ellipe = special(sp.ellipe, m=lambda g, m: g * _second_kind(0, 1 - m))
ellipkinc = special(
    sp.ellipkinc,
    phi=lambda g, phi, m: g / sqrt(1 - m * sin(phi) ** 2),
    m=lambda g, phi, m: g * _parameter_slope(_first_kind, phi, m),
)
ellipeinc = special(
    sp.ellipeinc,
    phi=lambda g, phi, m: g * sqrt(1 - m * sin(phi) ** 2),
    m=lambda g, phi, m: g * _parameter_slope(_second_kind, phi, m),
)


def _jacobi_slope(u: Array, m: Array, part: int) -> Array:
    if part == 3:
        return ellipj(u, m, part=2)
    first, second = (ellipj(u, m, part=other) for other in range(3) if other != part)
    return (1, -1, -m)[part] * first * second


def _jacobi_parameter_slope(u: Array, m: Array, part: int) -> Array:
    """The amplitude inverts the integral of the first kind."""
    slope = -_jacobi_slope(u, m, part) * _parameter_slope(_first_kind, ellipj(u, m, part=3), m)
    return slope - ellipj(u, m, part=0) ** 2 / (2 * ellipj(u, m, part=2)) if part == 2 else slope


ellipj = several(
    sp.ellipj,
    u=lambda g, u, m, part: g * _jacobi_slope(u, m, part),
    m=lambda g, u, m, part: g * _jacobi_parameter_slope(u, m, part),
)
