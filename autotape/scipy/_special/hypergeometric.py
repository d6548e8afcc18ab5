"""Hypergeometric functions, orthogonal polynomials and spherical harmonics."""

from typing import Any

import numpy as np
import scipy.special as sp

from autotape._core.types import Array, Data
from autotape._ops.elementwise import exp, floor, maximum, sin, sqrt, where
from autotape._ops.families import elementwise
from autotape._ops.joining import join
from autotape._ops.structure import cast
from autotape.numpy._conversion import array, operand
from autotape.numpy._dispatch import implements
from autotape.scipy._special.families import signed, special
from autotape.scipy._special.gamma import poch

hyp0f1 = special(sp.hyp0f1, v=None, z=lambda g, v, z: g * hyp0f1(v + 1, z) / v)
hyp1f1 = special(
    sp.hyp1f1, a=None, b=None, x=lambda g, a, b, x: g * a / b * hyp1f1(_next(a), b + 1, x)
)
hyperu = special(
    sp.hyperu, a=None, b=None, x=lambda g, a, b, x: -g * a * hyperu(_next(a), b + 1, x)
)
hyp2f1 = special(
    sp.hyp2f1,
    a=None,
    b=None,
    c=None,
    z=lambda g, a, b, c, z: g * a * b / c * hyp2f1(_next(a), _next(b), c + 1, z),
)


def _next(a: Array) -> Array:
    """`a + 1`, unless the series is a constant: then its derivative must not be 0 times a pole."""
    return a + (a != 0)


def _lowered(polynomial: Any, n: Array, *args: Array) -> Array:
    """The polynomial of one degree less, or 0 if there is none."""
    constant = (n <= 0) & (n == floor(n))
    return where(constant, 0, polynomial(where(constant, 0, n - 1), *args))


def _mirrored(n: Array, offset: int) -> Array:
    """The degree that a negative one stands for."""
    return where(n < -offset / 2, -signed(n) - offset, n)


gegenbauer = special(
    sp.eval_gegenbauer,
    n=None,
    alpha=None,
    x=lambda g, n, alpha, x: g * 2 * alpha * _lowered(gegenbauer, n, alpha + 1, x),
)
jacobi = special(
    sp.eval_jacobi,
    n=None,
    alpha=None,
    beta=None,
    x=lambda g, n, alpha, beta, x: (
        g * (n + alpha + beta + 1) / 2 * _lowered(jacobi, n, alpha + 1, beta + 1, x)
    ),
)
genlaguerre = special(
    sp.eval_genlaguerre,
    n=None,
    alpha=None,
    x=lambda g, n, alpha, x: -g * _lowered(genlaguerre, n, alpha + 1, x),
)
laguerre = special(sp.eval_laguerre, n=None, x=lambda g, n, x: -g * _lowered(genlaguerre, n, 1, x))
legendre = special(
    sp.eval_legendre, n=None, x=lambda g, n, x: g * _lowered(gegenbauer, _mirrored(n, 1), 1.5, x)
)
chebyt = special(sp.eval_chebyt, n=None, x=lambda g, n, x: g * n * chebyu(n - 1, x))
chebyu = special(
    sp.eval_chebyu,
    n=None,
    x=lambda g, n, x: g * where(n < -1, -2, 2) * _lowered(gegenbauer, _mirrored(n, 2), 2, x),
)
hermite = special(sp.eval_hermite, n=None, x=lambda g, n, x: g * 2 * n * _lowered(hermite, n, x))
hermitenorm = special(
    sp.eval_hermitenorm, n=None, x=lambda g, n, x: g * n * _lowered(hermitenorm, n, x)
)


def _legendre_derivative(n: Array, x: Array, order: Array) -> Array:
    return 2.0**order * poch(0.5, order) * _lowered(gegenbauer, n - order + 1, order + 0.5, x)


def _lpmv_slope(m: Array, v: Array, x: Array) -> Array:
    """From the definition, as a power of `1 - x**2` times a derivative of Legendre's function."""
    m, v = signed(m), signed(v)
    order, v, gap = where(m < 0, -m, m), _mirrored(v, 1), (1 - x) * (1 + x)
    inner = gap ** (order / 2) * _legendre_derivative(v, x, order + 1)
    outer = order * x * gap ** where(m == 0, 0, order / 2 - 1) * _legendre_derivative(v, x, order)
    return where(m < 0, poch(v + order + 1, m - order), (-1.0) ** order) * (inner - outer)


lpmv = special(sp.lpmv, m=None, v=None, x=lambda g, m, v, x: g * _lpmv_slope(m, v, x))


@implements(sp.legendre_p)
def _legendre_p(n: Any, z: Data, *, diff_n: int = 0) -> Array:
    n, z = signed(operand(n)), array(z)
    values = [legendre(n, z), *[_legendre_derivative(n, z, k + 1) for k in range(diff_n)]]
    dtype = sp.legendre_p(0, np.ones(1, z.dtype)).dtype
    return join([cast(value, dtype)[None] for value in values], 0)


def _polar_slope(n: Array, m: Array, theta: Array, phi: Array) -> Array:
    """By the ladder operators, which hold at the poles. SciPy takes the size of `sin(theta)`."""
    up = sqrt(maximum((n - m) * (n + m + 1), 0)) * sph_harm_y(n, m + 1, theta, phi)
    down = sqrt(maximum((n + m) * (n - m + 1), 0)) * sph_harm_y(n, m - 1, theta, phi)
    return (up * exp(phi * -1j) - down * exp(phi * 1j)) * where(sin(theta) < 0, -0.5, 0.5)


@implements(sp.sph_harm_y)
def _sph_harm_y(n: Any, m: Data, theta: Any, phi: Any) -> Array:
    return sph_harm_y(signed(array(n)), signed(array(m)), operand(theta), operand(phi))


sph_harm_y = elementwise(
    "sph_harm_y",
    lambda n, m, theta, phi: np.asarray(sp.sph_harm_y(n, m, theta, phi))[()],
    n=None,
    m=None,
    theta=lambda g, n, m, theta, phi: g * _polar_slope(n, m, theta, phi),
    phi=lambda g, out, m: g * 1j * m * out,
)
