"""Exponential and trigonometric integrals, Lambert's W and other functions of one variable."""

import math

import numpy as np
import scipy.special as sp

from autotape._core.types import Array, Data
from autotape._ops.elementwise import cos, exp, floor, log, real, where
from autotape._ops.families import elementwise
from autotape._ops.parameters import REAL, takes
from autotape.numpy._conversion import array, operand
from autotape.numpy._dispatch import implements
from autotape.scipy._special.bessel import spherical_in, spherical_jn
from autotape.scipy._special.families import behind_wrapper, several, special
from autotape.scipy._special.logistic import exprel_derivative

_ORDER_0 = np.int64(0)  # a trace would give a Python integer the argument's dtype


def _expn_slope(out: Array, n: Array, x: Array) -> Array:
    first = floor(n) == 0
    return -where(first, out + out / where(first, x, 1), expn(where(first, 1, n - 1), x))


exp1 = special(sp.exp1, z=lambda g, z: -g * exp(-z) / z)
expi = special(sp.expi, z=lambda g, z: g * exp(z) / z)
expn = special(sp.expn, n=None, x=lambda g, out, n, x: g * _expn_slope(out, n, x))


sici = several(
    sp.sici, x=lambda g, x, part: g * (cos(x) / x if part else spherical_jn(_ORDER_0, x))
)
shichi = several(
    sp.shichi,
    x=lambda g, x, part: g * ((exp(x) + exp(-x)) / (2 * x) if part else spherical_in(_ORDER_0, x)),
)
spence = special(sp.spence, z=lambda g, z: -g / exprel_derivative(log(z), order=0))

lambertw = elementwise(
    "lambertw",
    sp.lambertw,
    takes(0, 0, tol=REAL),
    z=lambda g, out, tol: g * exp(-out) / (1 + out),
    k=None,
)


@implements(sp.lambertw)
def _lambertw(z: Data, k: Data = 0, tol: float = 1e-8) -> Array:
    return lambertw(operand(z), array(k), tol=float(tol))


behind_wrapper("_lambertw", _lambertw)
wrightomega = special(
    sp.wrightomega, z=lambda g, out: g * where(real(out) > 1, 1 - 1 / (1 + out), out / (1 + out))
)


def _kolmogorov_density(y: Array) -> Array:
    """Each of the theta function's two series needs only a few terms on its side of 1."""
    low, high = where((y < 0.02) | (y >= 1), 0.02, y), where(y > 30, 30, where(y < 1, 1, y))
    exponents = [(k * math.pi / low) ** 2 / 8 for k in (1, 3, 5, 7)]
    left = sum((2 * e - 1) * exp(-e) for e in exponents) * math.sqrt(2 * math.pi) / (low * low)
    right = sum((-1) ** k * k * k * exp(-2 * (k * high) ** 2) for k in range(1, 6)) * -8 * high
    return where(y < 1, left, right)


kolmogorov = special(sp.kolmogorov, y=lambda g, y: -g * _kolmogorov_density(y))
