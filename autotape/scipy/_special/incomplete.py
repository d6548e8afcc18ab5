"""The incomplete gamma and beta functions, their inverses, and the CDFs made of them.

A derivative in a shape parameter is the integral, up to `x`, of the density times its score (the
derivative of its logarithm). The `*_moment` ops integrate powers of the scores, which makes them a
family closed under differentiation. Past the mode they return minus the integral over the upper
tail instead: that is free of cancellation, is the same for the first power, and has the same rules.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.special as sp

from autotape._core.types import Array, Data
from autotape._ops.elementwise import exp, floor, isinf, log, log1p, sign, where
from autotape._ops.families import elementwise, zero
from autotape._ops.parameters import ORDER, POWERS, takes
from autotape.scipy._special.families import composed, in_double, special
from autotape.scipy._special.gamma import betaln, gammaln, psi, psi_derivative, psi_gap
from autotape.scipy._special.logistic import log_expit, logit

_NODES, _WEIGHTS = sp.roots_sh_legendre(20)
_SMALL_SHAPE = 0.05  # below this, the mode is too far from where the density falls off


def _tail_integral(integrand: Callable[[Any], tuple[Any, Any]], scale: Data) -> Data:
    """The integral over `s > 0` of a falling density times a weight, on panels that double."""
    total = start = np.zeros_like(scale)
    width = np.where(scale > 0, np.minimum(scale, 1), 1)
    for _ in range(200):
        density, weight = integrand(start + width * _NODES[:, None])
        total = total + width * (_WEIGHTS @ np.where(density == 0, 0, density * weight))
        if not np.any(density[-1] > 1e-20):
            break
        width = start = start + width
    return total


def _gamma_moment(a: Data, x: Data, power: int) -> Data:
    """Integrates over the logarithm of the variable, in which the density is log-concave."""
    side = np.where(x < np.maximum(a, _SMALL_SHAPE), -1, 1)
    score = np.log(x) - sp.psi(a)

    def integrand(s: object) -> tuple[Any, Any]:
        return np.exp(a * side * s - x * np.expm1(side * s)), (score + side * s) ** power

    integral = _tail_integral(integrand, 1 / (np.abs(a - x) + np.sqrt(x)))
    height = np.exp(a * np.log(x) - x - sp.gammaln(a))
    return np.where((x == 0) | (x == np.inf), 0, -side * height * integral)


def _beta_moment(a: Data, b: Data, odds: Any, powers: tuple[int, int]) -> Data:
    """Integrates over the log-odds of the variable, in which the density is log-concave."""
    side = np.where(odds < np.log(np.maximum(a, _SMALL_SHAPE) / np.maximum(b, _SMALL_SHAPE)), -1, 1)
    means = psi_gap(a, b, order=0), psi_gap(b, a, order=0)
    log_x, log_y = sp.log_expit(odds), sp.log_expit(-odds)

    def integrand(s: Any) -> tuple[Any, Any]:
        u, v = sp.log_expit(odds + side * s), sp.log_expit(-odds - side * s)
        weight = (u + means[0]) ** powers[0] * (v + means[1]) ** powers[1]
        return np.exp(a * (u - log_x) + b * (v - log_y)), weight

    x, y = np.exp(log_x), np.exp(log_y)
    integral = _tail_integral(integrand, 1 / (np.abs(a * y - b * x) + np.sqrt((a + b) * x * y)))
    height = np.exp(a * log_x + b * log_y - sp.betaln(a, b))
    return np.where(np.isinf(odds), 0, -side * height * integral)


def _times_powers(logarithm: Array, *factors: tuple[Array, Array]) -> Array:
    """`exp(logarithm)` times each `base**exponent`, with derivatives that exist at a base of 0."""
    product = 1
    for base, exponent in factors:
        edge = base == 0
        logarithm = logarithm + exponent * log(where(edge, 1, base))
        logarithm = where(edge & (exponent > 8), 0, logarithm)  # so that 0 meets no overflow
        product = product * where(edge, base, 1.0) ** exponent
    return product * exp(logarithm)


def gamma_density(a: Array, x: Array) -> Array:
    return _times_powers(-x - gammaln(a), (where(isinf(x), 1, x), a - 1))


def beta_density(a: Array, b: Array, x: Array) -> Array:
    return _times_powers(-betaln(a, b), (x, a - 1), (1 - x, b - 1))


def _gamma_moment_shape_slope(a: Array, x: Array, power: int) -> Array:
    slope = gamma_moment(a, x, power=power + 1)
    if power:
        slope = slope - power * psi_derivative(a, order=1) * gamma_moment(a, x, power=power - 1)
    return slope


def _gamma_moment_slope(a: Array, x: Array, power: int) -> Array:
    flat = ((x == 0) & (a > 1)) | isinf(x)
    return gamma_density(a, x) * (log(where(flat, 1, x)) - psi(a)) ** power


gamma_moment = elementwise(
    "gamma_moment",
    in_double(_gamma_moment),
    takes(0, 0, power=ORDER),
    a=lambda g, a, x, power: g * _gamma_moment_shape_slope(a, x, power),
    x=lambda g, a, x, power: g * _gamma_moment_slope(a, x, power),
)


def _beta_moment_shape_slope(a: Array, b: Array, odds: Array, m: int, n: int) -> Array:
    slope = beta_moment(a, b, odds, powers=(m + 1, n))
    if m:
        slope = slope + m * psi_gap(a, b, order=1) * beta_moment(a, b, odds, powers=(m - 1, n))
    if n:
        cross = psi_derivative(a + b, order=1)
        slope = slope + n * cross * beta_moment(a, b, odds, powers=(m, n - 1))
    return slope


def _beta_moment_slope(a: Array, b: Array, odds: Array, m: int, n: int) -> Array:
    edge = isinf(odds)
    log_x, log_y = log_expit(where(edge, 0, odds)), log_expit(where(edge, 0, -odds))
    weight = (log_x + psi_gap(a, b, order=0)) ** m * (log_y + psi_gap(b, a, order=0)) ** n
    return where(edge, 0, exp(a * log_x + b * log_y - betaln(a, b)) * weight)


beta_moment = elementwise(
    "beta_moment",
    in_double(_beta_moment),
    takes(0, 0, 0, powers=POWERS),
    a=lambda g, a, b, odds, powers: g * _beta_moment_shape_slope(a, b, odds, *powers),
    b=lambda g, a, b, odds, powers: -g * _beta_moment_shape_slope(b, a, -odds, *powers[::-1]),
    odds=lambda g, a, b, odds, powers: g * _beta_moment_slope(a, b, odds, *powers),
)


def _per(change: Array, density: Array) -> Array:
    """How far a quantile moves for a change in its CDF; not at all at the end of the support."""
    return change / where((change == 0) & (density == 0), 1, density)


def _incomplete_gamma(cdf: object, inverse: object, side: int) -> Data:
    return special(
        cdf,
        a=lambda g, a, x: side * g * gamma_moment(a, x, power=1),
        x=lambda g, a, x: side * g * gamma_density(a, x),
    ), special(
        inverse,
        a=lambda g, out, a: -g * _per(gamma_moment(a, out, power=1), gamma_density(a, out)),
        y=lambda g, out, a: side * g / gamma_density(a, out),
    )


def _incomplete_beta(cdf: object, inverse: object, side: int) -> Data:
    def shift(a: Array, b: Array, x: Array, powers: tuple[int, int]) -> Array:
        return _per(beta_moment(a, b, logit(x), powers=powers), beta_density(a, b, x))

    return special(
        cdf,
        a=lambda g, a, b, x: side * g * beta_moment(a, b, logit(x), powers=(1, 0)),
        b=lambda g, a, b, x: side * g * beta_moment(a, b, logit(x), powers=(0, 1)),
        x=lambda g, a, b, x: side * g * beta_density(a, b, x),
    ), special(
        inverse,
        a=lambda g, out, a, b: -g * shift(a, b, out, (1, 0)),
        b=lambda g, out, a, b: -g * shift(a, b, out, (0, 1)),
        y=lambda g, out, a, b: side * g / beta_density(a, b, out),
    )


gammainc, gammaincinv = _incomplete_gamma(sp.gammainc, sp.gammaincinv, 1)
gammaincc, gammainccinv = _incomplete_gamma(sp.gammaincc, sp.gammainccinv, -1)
betainc, betaincinv = _incomplete_beta(sp.betainc, sp.betaincinv, 1)
betaincc, betainccinv = _incomplete_beta(sp.betaincc, sp.betainccinv, -1)


def student_log_density(df: Array, t: Array) -> Array:
    return -(df + 1) / 2 * log1p(t * t / df) - log(df) / 2 - betaln(df / 2, 0.5)


def _student_density(df: Array, t: Array) -> Array:
    return exp(student_log_density(df, t))


_CENTRE_RULE = [(float(node), float(weight)) for node, weight in zip(*sp.roots_sh_legendre(4))]


def _student_shape_slope(df: Array, t: Array) -> Array:
    """The log-odds are singular at t = 0, so near it the density's slope is integrated directly."""
    central = (t * t < 1e-3) & (t * t < 1e-3 * df)
    inner, outer = where(central, t, 0), where(central, 1, t)
    near = 0
    for node, weight in _CENTRE_RULE:
        square = (node * inner) ** 2
        score = psi_gap(df / 2, 0.5, order=0) - log1p(square / df) + (square - 1) / (df + square)
        near = near + weight * inner * _student_density(df, node * inner) * score / 2
    odds = log(df) - log(outer * outer)
    direct = beta_moment(df / 2, 0.5, odds, powers=(1, 0)) / 2
    far = direct + _beta_moment_slope(df / 2, 0.5, odds, 0, 0) / df
    return where(central, near, far * sign(outer) * -0.5)


stdtr = special(
    sp.stdtr,
    df=lambda g, df, t: g * _student_shape_slope(df, t),
    t=lambda g, df, t: g * _student_density(df, t),
)
stdtrit = special(
    sp.stdtrit,
    df=lambda g, out, df: -g * _per(_student_shape_slope(df, out), _student_density(df, out)),
    p=lambda g, out, df: g / _student_density(df, out),
)

composed(sp.chdtr)(lambda v, x: gammainc(v / 2, x / 2))
composed(sp.chdtrc)(lambda v, x: gammaincc(v / 2, x / 2))
composed(sp.chdtri)(lambda v, p: 2 * gammainccinv(v / 2, p))
composed(sp.gdtr)(lambda a, b, x: gammainc(b, a * x))
composed(sp.gdtrc)(lambda a, b, x: gammaincc(b, a * x))


@composed(sp.fdtr)
def fdtr(dfn: Array, dfd: Array, x: Array) -> Array:
    finite = where(x == math.inf, 1, dfn * x)
    return where(x == math.inf, 1, betainc(dfn / 2, dfd / 2, finite / (dfd + finite)))


composed(sp.fdtrc)(lambda dfn, dfd, x: betainc(dfd / 2, dfn / 2, dfd / (dfd + dfn * x)))


def _binomial_slope(k: Array, n: Array, p: Array) -> Array:
    """The derivative in `p` of the chance of more than `k` successes."""
    return where(k < n, beta_density(k + 1, where(k < n, n - k, 1), p), 0)


def _counts(poisson: object, binomial: object, negative_binomial: object, side: int) -> Data:
    return (
        special(poisson, k=zero, m=lambda g, k, m: -side * g * gamma_density(floor(k) + 1, m)),
        special(
            binomial,
            k=zero,
            n=None,
            p=lambda g, k, n, p: -side * g * _binomial_slope(floor(k), floor(n), p),
        ),
        special(
            negative_binomial,
            k=zero,
            n=None,
            p=lambda g, k, n, p: side * g * beta_density(floor(n), floor(k) + 1, p),
        ),
    )


pdtr, bdtr, nbdtr = _counts(sp.pdtr, sp.bdtr, sp.nbdtr, 1)
pdtrc, bdtrc, nbdtrc = _counts(sp.pdtrc, sp.bdtrc, sp.nbdtrc, -1)
