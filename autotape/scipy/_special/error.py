"""The error function and its relatives."""

import math

import numpy as np
import scipy.special as sp

from autotape._core.shapes import dtype_of
from autotape._core.types import Array, Data
from autotape._ops.elementwise import cos, exp, imag, real, sin, where
from autotape._ops.structure import at_least_double
from autotape.scipy._special.families import derivatives, falling, series, several, special

_ROOT_2, _ROOT_PI, _ROOT_2PI = math.sqrt(2), math.sqrt(math.pi), math.sqrt(2 * math.pi)

erf = special(sp.erf, x=lambda g, x: g * exp(-x * x) * (2 / _ROOT_PI))
erfc = special(sp.erfc, x=lambda g, x: g * exp(-x * x) * (-2 / _ROOT_PI))
erfi = special(sp.erfi, x=lambda g, x: g * exp(x * x) * (2 / _ROOT_PI))
erfinv = special(sp.erfinv, y=lambda g, out: g * exp(out * out) * (_ROOT_PI / 2))
erfcinv = special(sp.erfcinv, y=lambda g, out: g * exp(out * out) * (-_ROOT_PI / 2))
ndtr = special(sp.ndtr, x=lambda g, x: g * exp(x * x * -0.5) / _ROOT_2PI)
ndtri = special(sp.ndtri, y=lambda g, out: g * exp(out * out * 0.5) * _ROOT_2PI)

_ERFCX_TAIL = [(falling(-0.5, k) / _ROOT_PI, -2 * k - 1) for k in range(36)]


def _erfcx_derivative(x: Data, order: int) -> Data:
    """The recurrence loses two digits or more per order beyond 6.5, where the series takes over."""
    far = np.abs(x) > 6.5
    # In the left half-plane, the series lacks the term 2 exp(x**2), which obeys the recurrence too.
    lacking = far & (x.real < 0)
    value = np.where(far, np.where(lacking, 2 * np.exp(x * x), 0), sp.erfcx(x))
    x_or_zero, lower = np.where(far & ~lacking, 0, x), np.where(far, 0, -1 / _ROOT_PI)
    for n in range(order):
        value, lower = 2 * (x_or_zero * value + max(n, 1) * lower), value
    value[far] += series(_ERFCX_TAIL, x[far], order)
    return value


def _erfcx_slope(x: Array, order: int) -> Array:
    if order != 1:
        return None
    x = at_least_double(x)
    square, tail = (1 / x) ** 2, 0.0
    for coefficient, power in reversed(_ERFCX_TAIL):
        tail = (tail + coefficient * power) * square
    return where(x > 6.5, tail, 2 * (x * erfcx(x) - 1 / _ROOT_PI))


erfcx_derivative = derivatives("erfcx_derivative", _erfcx_derivative, _erfcx_slope)


def _dawsn_slope(x: Array) -> Array:
    slope = erfcx_derivative(x * 1j, order=1)
    if dtype_of(x).kind == "c":
        return (slope + erfcx_derivative(x * -1j, order=1)) * (-_ROOT_PI / 4)
    return real(slope) * (-_ROOT_PI / 2)


erfcx = special(sp.erfcx, x=lambda g, x: g * erfcx_derivative(x, order=1))
wofz = special(sp.wofz, z=lambda g, z: g * erfcx_derivative(z * -1j, order=1) * -1j)
dawsn = special(sp.dawsn, x=lambda g, x: g * _dawsn_slope(x))


def _log_ndtr_slope(x: Array) -> Array:
    negative = real(x) < 0
    left, right = where(negative, x, 0), where(negative, 0, x)
    return (
        where(negative, 2 / erfcx(-left / _ROOT_2), exp(right * right * -0.5) / ndtr(right))
        / _ROOT_2PI
    )


log_ndtr = special(sp.log_ndtr, x=lambda g, x: g * _log_ndtr_slope(x))
ndtri_exp = special(sp.ndtri_exp, y=lambda g, out: g / _log_ndtr_slope(out))
fresnel = several(sp.fresnel, x=lambda g, x, part: g * (sin, cos)[part](math.pi / 2 * x * x))
owens_t = special(
    sp.owens_t,
    h=lambda g, h, a: g * exp(h * h * -0.5) * erf(a * h / _ROOT_2) * (-0.5 / _ROOT_2PI),
    a=lambda g, h, a: g * exp(h * h * (1 + a * a) * -0.5) / (2 * math.pi * (1 + a * a)),
)


def _voigt(x: Array, sigma: Array, gamma: Array, order: int) -> Array:
    """A derivative in `gamma - ix` of the analytic function whose real part is the profile."""
    z, lorentzian = x * -1j + gamma, sigma * sigma < 1e-4 * (x * x + gamma * gamma)
    width, pole = where(lorentzian, 1, sigma) * _ROOT_2, where(lorentzian, z, 1)
    ratio, limit = 2 * (sigma / pole) ** 2, 0
    for k in reversed(range(6)):
        limit = limit * ratio + falling(-0.5, k) * falling(-2 * k - 1, order)
    value = erfcx_derivative(z / width, order=order) / width ** (order + 1)
    return where(lorentzian, limit / pole ** (order + 1) / math.pi, value / _ROOT_PI)


voigt_profile = special(
    sp.voigt_profile,
    x=lambda g, x, sigma, gamma: g * imag(_voigt(x, sigma, gamma, 1)),
    sigma=lambda g, x, sigma, gamma: -g * sigma * real(_voigt(x, sigma, gamma, 2)),
    gamma=lambda g, x, sigma, gamma: g * real(_voigt(x, sigma, gamma, 1)),
)
