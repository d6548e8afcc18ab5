"""The gamma function, its logarithmic derivatives and its ratios, and the zeta functions."""

import math
from typing import Any

import numpy as np
import scipy.special as sp

from autotape._core import ArgumentError
from autotape._core.types import Array, Data
from autotape._ops import primitives as ops
from autotape._ops.elementwise import cos, floor, real, sin, where
from autotape._ops.families import elementwise
from autotape._ops.parameters import ORDER, between, takes
from autotape.numpy._conversion import array, operand
from autotape.numpy._dispatch import implements
from autotape.scipy._special import families
from autotape.scipy._special.families import composed, derivatives, falling, in_double, special

_BERNOULLI = {2 * k: float(b) for k, b in enumerate(sp.bernoulli(16)[2::2], 1)}
_FAR = 15  # from here on, the asymptotic series in these numbers are exact in double precision


def _hurwitz(s: Any, q: Data) -> Data:
    """Hurwitz's zeta function for complex arguments, by the Euler-Maclaurin formula."""
    reach = np.abs(np.imag(s)) - q.real
    count = _FAR + int(np.max(reach, initial=0, where=np.isfinite(reach)))
    end = q + count
    tail = end / (s - 1) + 0.5
    for k, number in _BERNOULLI.items():
        tail = tail - number / math.factorial(k) * falling(-s, k - 1) * end ** (1 - k)
    return tail * end**-s + sum((q + k) ** -s for k in range(count))


def _psi_derivative(x: Data, order: int) -> Data:
    if not order:
        return sp.psi(x)
    return -falling(-1, order) * (_hurwitz if x.dtype.kind == "c" else sp.zeta)(order + 1, x)


def _trigamma(x: Array, order: int) -> Array:
    if order != 1:
        return None
    x = ops.at_least_double(x)
    right = where(x > 0, x, 1 - x)
    inverse, tail = 1 / (right + _FAR), 0.0
    for number in reversed(_BERNOULLI.values()):
        tail = (tail + number) * (inverse * inverse)
    total = np.sum((right[..., None] + np.arange(_FAR)) ** -2, -1)
    total = total + inverse * (1 + (inverse / 2 + tail))
    reflected = (math.pi / sin(math.pi * (x - np.rint(x)))) ** 2 - total
    return where(x > 0, total, where(x == -np.inf, np.inf, reflected))


psi_derivative = derivatives("psi_derivative", _psi_derivative, _trigamma)
psi = special(sp.psi, x=lambda g, x: g * psi_derivative(x, order=1))
gamma = special(sp.gamma, x=lambda g, out, x: g * out * psi(x))
gammaln = special(sp.gammaln, x=lambda g, x: g * psi(x))
loggamma = special(sp.loggamma, x=lambda g, x: g * psi(x))
polygamma = elementwise(
    "polygamma",
    lambda n, x: sp.polygamma(n, x)[()],
    n=None,
    x=lambda g, n, x: g * polygamma(n + 1, x),
)
implements(sp.polygamma)(lambda n, x: polygamma(array(n), operand(x)))


@composed(sp.gammasgn)
def gammasgn(x: Array) -> Array:
    x = ops.stop_gradient(array(x))
    x = ops.cast(x, x.dtype if x.dtype == np.float32 else np.float64)
    left = where(floor(x) == x, np.nan, 1 - 2 * (floor(x) % 2))
    return where(x >= 0, np.copysign(1, x), left)


def _rgamma_slope(x: Array) -> Array:
    """On the left, where the digamma function has poles, this goes by the reflection formula."""
    reflected = real(x) < 0.5
    left, right = where(reflected, x, 0), where(reflected, 1, x)
    turns = floor(real(left) + 0.5)
    angle, sign = math.pi * (left - turns), 1 - 2 * turns + 4 * floor(turns / 2)
    slope = sign * gamma(1 - left) * (cos(angle) - sin(angle) * psi(1 - left) / math.pi)
    return where(reflected, slope, -rgamma(right) * psi(right))


rgamma = special(sp.rgamma, x=lambda g, x: g * _rgamma_slope(x))


def _psi_gap(x: Data, step: Any, order: int) -> Data:
    # Poles on both sides cancel if they are a whole number apart.
    mirrored = (x <= 0) & (x + step <= 0) & (step == np.floor(step))
    x, step = np.where(mirrored, 1 - x, x), np.where(mirrored, -step, step)
    gap = _psi_derivative(x + step, order) - _psi_derivative(x, order)
    if (close := np.abs(step) < 0.01 * x).any():
        x, step = x[close], step[close]

        def change(start: Data, power: int, order: int) -> Data:
            growth = np.expm1((power - order) * np.log1p(step / start))
            return falling(power, order) * start ** (power - order) * growth

        far = x + _FAR
        total = change(far, -1, order - 1) if order else np.log1p(step / far)
        total -= change(far, -1, order) / 2 + sum(change(x + k, -1, order) for k in range(_FAR))
        gap[close] = total - sum(b / k * change(far, -k, order) for k, b in _BERNOULLI.items())
    return np.where(mirrored, (-1) ** order * gap, gap)


def _expanded_psi_gap(x: Array, step: Array, order: int) -> Array:
    if order:
        return None
    x, step = ops.at_least_double(x), ops.at_least_double(step)
    mirrored = (x <= 0) & (x + step <= 0) & (step == floor(step))
    x, step = where(mirrored, 1 - x, x), where(mirrored, -step, step)
    starts, far = x[..., None] + np.arange(_FAR), x + _FAR
    total = np.sum(step[..., None] / starts / (starts + step[..., None]), -1)
    old, new = 1 / far, 1 / (far + step)
    drop = step * old * new  # old - new
    total = total + (np.log1p(step / far) + drop / 2)
    change = drop * (old + new)  # old**k - new**k
    gained = change
    for k, number in _BERNOULLI.items():
        total, gained = total + number / k * change, gained * (old * old)
        change = change * (new * new) + gained
    return where(abs(step) < 0.01 * x, total, psi(x + step) - psi(x))


# A derivative of psi(x + step) - psi(x), which would cancel for a small step.
psi_gap = elementwise(
    "psi_gap",
    in_double(_psi_gap),
    takes(0, 0, order=ORDER),
    x=lambda g, x, step, order: g * psi_gap(x, step, order=order + 1),
    step=lambda g, x, step, order: g * psi_derivative(x + step, order=order + 1),
    expansion=_expanded_psi_gap,
)
betaln = special(
    sp.betaln,
    a=lambda g, a, b: -g * psi_gap(a, b, order=0),
    b=lambda g, a, b: -g * psi_gap(b, a, order=0),
)
beta = special(
    sp.beta,
    a=lambda g, out, a, b: -g * out * psi_gap(a, b, order=0),
    b=lambda g, out, a, b: -g * out * psi_gap(b, a, order=0),
)


def _ratio_slope(out: Array, z: Array, m: Array, factor: Array = 1) -> Array:
    """The derivative in `z` of `out`, which is `factor * gamma(z + m) / gamma(z)`."""
    pole = (z <= 0) & (z == floor(z)) & (z + m > 0)
    top, bottom = where(pole, z + m, 1), where(pole, z, 1)
    at_pole = factor * gamma(top) * (_rgamma_slope(bottom) + psi(top) * rgamma(bottom))
    return where(pole, at_pole, out * psi_gap(where(pole, 1, z), m, order=0))


def _binom_slope(out: Array, left: Array, chosen: Array) -> Array:
    return _ratio_slope(out, left + 1, chosen, rgamma(chosen + 1))


poch = special(
    sp.poch,
    z=lambda g, out, z, m: g * _ratio_slope(out, z, m),
    m=lambda g, out, z, m: g * out * psi(z + m),
)
binom = special(
    sp.binom,
    n=lambda g, out, n, k: g * _binom_slope(out, n - k, k),
    k=lambda g, out, n, k: g * (_binom_slope(out, k, n - k) - _binom_slope(out, n - k, k)),
)

multigammaln = elementwise(
    "multigammaln",
    sp.multigammaln,
    takes(0, d=between(0, 2**16)),
    a=lambda g, a, d: g * sum(psi(a - j / 2) for j in range(d)),
    # The dtype cannot be found by a trial at 1, which is out of its domain.
    infer=lambda a, d: a._replace(dtype=sp.multigammaln(np.full(1, d, a.dtype), d).dtype),
)


@implements(sp.multigammaln)
def _multigammaln(a: Data, d: Data) -> Array:
    if np.ndim(d) or d != int(d):
        raise ArgumentError(f"multigammaln's dimension `d` must be a whole number, not {d}")
    return multigammaln(array(a), d=int(d))


def _zeta_derivative(s: Any, q: Data, order: int) -> Data:
    """By Cauchy's formula. The first term is taken apart: at q = 1 it would swamp the others."""
    radius = np.minimum(np.abs(s - 1) / 4, 1 / np.log(np.abs(q) + 3))
    circle = np.exp(2j * np.pi * np.arange(24) / 24)[:, None]
    points = s + radius * circle
    values = _hurwitz(points, q + 1)
    if (continued := (s.real < 0) & (q == 1)).any():
        values[:, continued] = sp.zeta(points[:, continued]) - 1
    rest = math.factorial(order) * np.mean(values / circle**order, 0) / radius**order
    return (-np.log(q)) ** order * q**-s + (rest if s.dtype.kind == "c" else rest.real)


def _zeta_shift_slope(s: Array, q: Array, order: int) -> Array:
    lower = zeta_derivative(s + 1, q, order=order - 1) if order > 1 else hurwitz_zeta(s + 1, q)
    return -s * zeta_derivative(s + 1, q, order=order) - order * lower


zeta_derivative = elementwise(
    "zeta_derivative",
    in_double(_zeta_derivative),
    takes(0, 0, order=ORDER),
    x=lambda g, x, q, order: g * zeta_derivative(x, q, order=order + 1),
    q=lambda g, x, q, order: g * _zeta_shift_slope(x, q, order),
)
hurwitz_zeta = elementwise(
    "hurwitz_zeta",
    sp.zeta,
    x=lambda g, x, q: g * zeta_derivative(x, q, order=1),
    q=lambda g, x, q: -g * x * hurwitz_zeta(x + 1, q),
)
zeta = elementwise("zeta", sp.zeta, x=lambda g, x: g * zeta_derivative(x, 1, order=1))
zetac = special(sp.zetac, x=lambda g, x: g * zeta_derivative(x, 1, order=1))


@implements(sp.zeta)
def _zeta(x: Data, q: Data = None) -> Array:
    return zeta(operand(x)) if q is None else hurwitz_zeta(operand(x), operand(q))


families.behind_wrapper("_zeta", hurwitz_zeta)
families.behind_wrapper("_riemann_zeta", zeta)
