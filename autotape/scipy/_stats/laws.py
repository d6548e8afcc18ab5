"""The standard forms of the univariate distributions."""

import math
from typing import Any

import numpy as np
import scipy.special as sp

from autotape._core.types import Array
from autotape._ops.elementwise import exp, expm1, floor, log, log1p, sqrt, where
from autotape.scipy._special.incomplete import beta_density, gamma_density, student_log_density
from autotape.scipy._stats.univariate import Formula, Law

_LOG_2, _LOG_PI, _ROOT_2 = math.log(2), math.log(math.pi), math.sqrt(2)


def _symmetric(logpdf: Formula, cdf: Formula, ppf: Formula, logcdf: Formula | None = None) -> Law:
    return Law(
        logpdf,
        cdf,
        lambda z, *shapes: cdf(-z, *shapes),
        ppf,
        lambda q, *shapes: -ppf(q, *shapes),
        logcdf=logcdf,
        logsf=logcdf and (lambda z, *shapes: logcdf(-z, *shapes)),
    )


def _from_hazard(logpdf: Formula, hazard: Formula, inverse: Formula, **more: Any) -> Law:
    """A law whose survival function is `exp(-hazard)`."""
    return Law(
        logpdf,
        lambda z, *shapes: -expm1(-hazard(z, *shapes)),
        lambda z, *shapes: exp(-hazard(z, *shapes)),
        lambda q, *shapes: inverse(-log1p(-q), *shapes),
        lambda q, *shapes: inverse(-log(q), *shapes),
        logsf=lambda z, *shapes: -hazard(z, *shapes),
        **{"low": 0.0, **more},
    )


def _gamma(rate: float) -> Law:
    """The gamma law at rate 1, and chi-squared at a half, where the shape is halved too."""
    return Law(
        lambda z, a: (
            sp.xlogy(a * rate - 1, z * rate) - z * rate - sp.gammaln(a * rate) + math.log(rate)
        ),
        lambda z, a: sp.gammainc(a * rate, z * rate),
        lambda z, a: sp.gammaincc(a * rate, z * rate),
        lambda q, a: sp.gammaincinv(a * rate, q) / rate,
        lambda q, a: sp.gammainccinv(a * rate, q) / rate,
        low=0,
        pdf=lambda z, a: gamma_density(a * rate, z * rate) * rate,
    )


def _normal(z: Array) -> Array:
    return z * z * -0.5 - (_LOG_2 + _LOG_PI) / 2


def _student(formula: Formula, limit: Formula) -> Formula:
    """With infinitely many degrees of freedom, Student's law is the normal one."""
    return lambda z, df: where(df == np.inf, limit(z), formula(where(df == np.inf, 1, df), z))


def _laplace_cdf(z: Array) -> Array:
    tail = exp(where(z > 0, -z, z)) / 2
    return where(z > 0, 1 - tail, tail)


def _cauchy_ppf(q: Array) -> Array:
    central = (q > 0.25) & (q < 0.75)
    tail = -1 / np.tan(math.pi * where(q > 0.5, q - 1, q))
    return where(central, np.tan(math.pi * (q - 0.5)), tail)


def _log_mass(a: Array, b: Array) -> Array:
    """Of the normal law between `a` and `b`, worked out in the left tail, where it is accurate."""
    a, b = where(a > 0, -b, a), where(a > 0, -a, b)
    left = where(a == -np.inf, -np.inf, sp.log_ndtr(where(a == -np.inf, 0, a)))
    right = where(b == np.inf, 0, sp.log_ndtr(where(b == np.inf, 0, b)))
    return right + log(-expm1(left - right))


def _truncated_ppf(q: Array, a: Array, b: Array) -> Array:
    is_right = a > 0
    start, share = where(is_right, -b, a), where(is_right, log1p(-q), log(q))
    before = where(start == -np.inf, -np.inf, sp.log_ndtr(where(start == -np.inf, 0, start)))
    return where(is_right, -1, 1) * sp.ndtri_exp(np.logaddexp(before, share + _log_mass(a, b)))


def _extreme_exponent(z: Array, c: Array) -> Array:
    """`log(1 - c * z) / c`, in a form that is smooth where `c` is 0."""
    return -z / sp.exprel(log1p(-c * z))


def _extreme_quantile(hazard: Array, c: Array) -> Array:
    return -log(hazard) * sp.exprel(c * log(hazard))


def _log_choose(n: Array, k: Array) -> Array:
    return -log1p(n) - sp.betaln(n - k + 1, k + 1)


def _is_count(n: Array) -> Array:
    return (n >= 0) & (n == floor(n))


LAWS = {
    "norm": _symmetric(_normal, sp.ndtr, sp.ndtri, sp.log_ndtr),
    "t": _symmetric(
        _student(student_log_density, _normal),
        _student(sp.stdtr, sp.ndtr),
        _student(sp.stdtrit, sp.ndtri),
    ),
    "cauchy": _symmetric(
        lambda z: -log1p(z * z) - _LOG_PI, lambda z: np.arctan2(1, -z) / math.pi, _cauchy_ppf
    ),
    "laplace": _symmetric(
        lambda z: -abs(z) - _LOG_2,
        _laplace_cdf,
        lambda q: where(q > 0.5, -1, 1) * log(2 * where(q > 0.5, 1 - q, q)),
        lambda z: where(z > 0, log1p(-_laplace_cdf(-where(z > 0, z, 0))), z - _LOG_2),
    ),
    "logistic": _symmetric(
        lambda z: sp.log_expit(z) + sp.log_expit(-z), sp.expit, sp.logit, sp.log_expit
    ),
    "gumbel_r": Law(
        lambda z: -z - exp(-z),
        lambda z: exp(-exp(-z)),
        lambda z: -expm1(-exp(-z)),
        lambda q: -log(-log(q)),
        lambda q: -log(-log1p(-q)),
        logcdf=lambda z: -exp(-z),
    ),
    "genextreme": Law(
        lambda z, c: (1 - c) * _extreme_exponent(z, c) - exp(_extreme_exponent(z, c)),
        lambda z, c: exp(-exp(_extreme_exponent(z, c))),
        lambda z, c: -expm1(-exp(_extreme_exponent(z, c))),
        lambda q, c: _extreme_quantile(-log(q), c),
        lambda q, c: _extreme_quantile(-log1p(-q), c),
        low=lambda c: where(c < 0, 1 / where(c < 0, c, 1), -np.inf),
        high=lambda c: where(c > 0, 1 / where(c > 0, c, 1), np.inf),
        closed=False,
        valid=np.isfinite,
        logcdf=lambda z, c: -exp(_extreme_exponent(z, c)),
    ),
    "truncnorm": Law(
        lambda z, a, b: _normal(z) - _log_mass(a, b),
        lambda z, a, b: exp(_log_mass(a, z) - _log_mass(a, b)),
        lambda z, a, b: exp(_log_mass(z, b) - _log_mass(a, b)),
        _truncated_ppf,
        lambda q, a, b: -_truncated_ppf(q, -b, -a),
        low=lambda a, b: a,
        high=lambda a, b: b,
        valid=lambda a, b: a < b,
    ),
    "uniform": Law(
        lambda z: 0 * z, lambda z: z, lambda z: 1 - z, lambda q: q, lambda q: 1 - q, 0, 1
    ),
    "expon": _from_hazard(lambda z: -z, lambda z: z, lambda h: h),
    "rayleigh": _from_hazard(
        lambda z: log(z) - z * z / 2, lambda z: z * z / 2, lambda h: sqrt(2 * h), closed=False
    ),
    "weibull_min": _from_hazard(
        lambda z, c: log(c) + sp.xlogy(c - 1, z) - z**c,
        lambda z, c: z**c,
        lambda h, c: h ** (1 / c),
    ),
    "pareto": _from_hazard(
        lambda z, b: log(b) - (b + 1) * log(z),
        lambda z, b: b * log(z),
        lambda h, b: exp(h / b),
        low=1,
    ),
    "gamma": _gamma(1.0),
    "chi2": _gamma(0.5),
    "invgamma": Law(
        lambda z, a: -(a + 1) * log(z) - 1 / z - sp.gammaln(a),
        lambda z, a: sp.gammaincc(a, 1 / z),
        lambda z, a: sp.gammainc(a, 1 / z),
        lambda q, a: 1 / sp.gammainccinv(a, q),
        lambda q, a: 1 / sp.gammaincinv(a, q),
        low=0,
        closed=False,
    ),
    "beta": Law(
        lambda z, a, b: sp.xlogy(a - 1, z) + sp.xlog1py(b - 1, -z) - sp.betaln(a, b),
        lambda z, a, b: sp.betainc(a, b, z),
        lambda z, a, b: sp.betaincc(a, b, z),
        lambda q, a, b: sp.betaincinv(a, b, q),
        lambda q, a, b: sp.betainccinv(a, b, q),
        low=0,
        high=1,
        pdf=lambda z, a, b: beta_density(a, b, z),
    ),
    "lognorm": Law(
        lambda z, s: _normal(log(z) / s) - log(s * z),
        lambda z, s: sp.ndtr(log(z) / s),
        lambda z, s: sp.ndtr(-log(z) / s),
        lambda q, s: exp(s * sp.ndtri(q)),
        lambda q, s: exp(-s * sp.ndtri(q)),
        low=0,
        closed=False,
        logcdf=lambda z, s: sp.log_ndtr(log(z) / s),
        logsf=lambda z, s: sp.log_ndtr(-log(z) / s),
    ),
    "halfnorm": Law(
        lambda z: _normal(z) + _LOG_2,
        lambda z: sp.erf(z / _ROOT_2),
        lambda z: sp.erfc(z / _ROOT_2),
        lambda q: sp.erfinv(q) * _ROOT_2,
        lambda q: sp.erfcinv(q) * _ROOT_2,
        low=0,
    ),
    "halfcauchy": Law(
        lambda z: _LOG_2 - _LOG_PI - log1p(z * z),
        lambda z: np.arctan(z) * (2 / math.pi),
        lambda z: np.arctan2(1, z) * (2 / math.pi),
        lambda q: np.tan(q * (math.pi / 2)),
        lambda q: 1 / np.tan(q * (math.pi / 2)),
        low=0,
    ),
    "poisson": Law(
        lambda k, mu: sp.xlogy(k, mu) - mu - sp.gammaln(k + 1),
        sp.pdtr,
        sp.pdtrc,
        low=0,
        valid=lambda mu: mu >= 0,
        pdf=lambda k, mu: gamma_density(k + 1, mu),
    ),
    "bernoulli": Law(
        lambda k, p: sp.xlogy(k, p) + sp.xlog1py(1 - k, -p),
        lambda k, p: 1 - (1 - k) * p,
        lambda k, p: (1 - k) * p,
        low=0,
        high=1,
        valid=lambda p: (p >= 0) & (p <= 1),
        pdf=lambda k, p: k * p + (1 - k) * (1 - p),
    ),
    "binom": Law(
        lambda k, n, p: _log_choose(n, k) + sp.xlogy(k, p) + sp.xlog1py(n - k, -p),
        lambda k, n, p: sp.betaincc(k + 1, where(k < n, n - k, 1), p),
        lambda k, n, p: sp.betainc(k + 1, where(k < n, n - k, 1), p),
        low=0,
        high=lambda n, p: n,
        valid=lambda n, p: _is_count(n) & (p >= 0) & (p <= 1),
        pdf=lambda k, n, p: beta_density(k + 1, n - k + 1, p) / (n + 1),
    ),
    "nbinom": Law(
        lambda k, n, p: n * log(p) + sp.xlog1py(k, -p) - log(n + k) - sp.betaln(n, k + 1),
        lambda k, n, p: sp.betainc(n, k + 1, p),
        lambda k, n, p: sp.betaincc(n, k + 1, p),
        low=0,
        valid=lambda n, p: (n > 0) & (p > 0) & (p <= 1),
        pdf=lambda k, n, p: beta_density(n + 1, k + 1, p) * n / ((n + k) * (n + k + 1)),
    ),
    "geom": Law(
        lambda k, p: sp.xlog1py(k - 1, -p) + log(p),
        lambda k, p: -expm1(k * log1p(-p)),
        lambda k, p: exp(k * log1p(-p)),
        low=1,
        valid=lambda p: (p > 0) & (p <= 1),
        pdf=lambda k, p: (1 - p) ** (k - 1) * p,
        logsf=lambda k, p: k * log1p(-p),
    ),
}
