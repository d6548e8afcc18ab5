"""The log-densities of the multivariate distributions."""

import math
from typing import Any

import numpy as np
import scipy.special as sp

from autotape._core import NoRuleError, ShapeError
from autotape._core.types import Array, ArrayLike
from autotape._ops.elementwise import exp, log, log1p, nonzero_or_one, refuse_where, where
from autotape._ops.primitives import hermitian_from, stop_gradient
from autotape._ops.solves import solve_triangular
from autotape.numpy._conversion import doubles
from autotape.scipy._stats.distribution import Methods
from autotape.scipy._stats.univariate import Formula, nan_unless

_SINGULAR = 1e6 * np.finfo(float).eps  # SciPy's bound on an eigenvalue, relative to the largest


def _on_the_support(deviation: Array, matrix: Array) -> tuple[Array, ...]:
    """As `_whitened`, within the matrix's range. A point outside it is infinitely far.

    Nothing here needs the derivative of an eigenvector, which equal eigenvalues would not have.
    """
    matrix = hermitian_from(matrix, True)
    values = np.linalg.eigvalsh(stop_gradient(matrix))
    cutoff = _SINGULAR * np.max(abs(values))
    message = "the matrix of a distribution must be positive semidefinite"
    matrix = refuse_where(matrix, np.min(values) < -cutoff, message=message)
    inverse = np.linalg.pinv(matrix, _SINGULAR)
    null, rank = np.eye(len(matrix)) - matrix @ inverse, np.sum(values > cutoff)
    is_off = np.linalg.norm(stop_gradient(deviation @ null), axis=-1) >= 1e3 * cutoff
    distance = np.sum(deviation @ inverse * deviation, -1)
    distance = where(is_off & (rank < len(matrix)), np.inf, distance)
    scale = nonzero_or_one(np.max(values))  # the null space gets eigenvalues of this size
    volume = np.linalg.slogdet(matrix + scale * null)[1] - (len(matrix) - rank) * log(scale)
    return np.squeeze(distance), volume / 2, rank


def _whitened(x: Array, centre: Any, matrix: Any, allow_singular: bool) -> tuple[Array, ...]:
    """The squared Mahalanobis distances, half the log-determinant, and the rank."""
    matrix = doubles(1.0 if matrix is None else getattr(matrix, "covariance", matrix))
    centre = np.zeros(matrix.shape[:1]) if centre is None else doubles(centre)
    size = centre.size
    if matrix.shape not in [(), (size,), (size, size)] or (centre.ndim > 1 and size > 1):
        raise ShapeError(f"a mean of shape {centre.shape} does not fit a matrix of {matrix.shape}")
    x = doubles(x)
    if x.ndim == 1 and size == 1:
        x = x[:, None]
    deviation = x - np.ravel(centre)
    if allow_singular:
        return _on_the_support(deviation, matrix if matrix.ndim == 2 else matrix * np.eye(size))
    if matrix.ndim < 2:
        distance = np.sum(deviation * deviation / matrix, -1)
        return np.squeeze(distance), np.mean(log(matrix)) * size / 2, size
    factor = np.linalg.cholesky(matrix)
    white = solve_triangular(factor, np.reshape(deviation, (-1, size)).T, lower=True)
    distance = np.reshape(np.sum(white * white, 0), deviation.shape[:-1])
    return np.squeeze(distance), np.sum(log(np.diagonal(factor))), size


def _normal(x: Array, mean: Array = None, cov: Array = 1, allow_singular: bool = False) -> Array:
    distance, spread, size = _whitened(x, mean, cov, allow_singular)
    return distance * -0.5 - (spread + size / 2 * math.log(2 * math.pi))


def _student(
    x: Array, loc: Array = None, shape: object = 1, df: Array = 1, allow_singular: bool = False
) -> Array:
    if allow_singular:
        raise NoRuleError(
            "multivariate_t has no derivative rule with `allow_singular=True`; add a small "
            "multiple of the identity to the matrix instead"
        )
    distance, spread, size = _whitened(x, loc, shape, allow_singular)
    df, half = doubles(1 if df is None else df), size / 2
    normal = df == np.inf
    df = where(normal, 1, df)
    constant = sp.gammaln(half) - sp.betaln(df / 2, half) - half * log(df / 2)
    kernel = where(normal, distance * -0.5, constant - (df / 2 + half) * log1p(distance / df))
    return kernel - (spread + half * math.log(2 * math.pi))


def _dirichlet(x: ArrayLike, alpha: ArrayLike) -> Array:
    """The components lie along the first axis, and the last may be left out."""
    x, alpha = doubles(x), doubles(alpha)
    if alpha.ndim != 1 or x.ndim not in (1, 2) or len(alpha) - len(x) not in (0, 1):
        raise ShapeError(f"points of shape {x.shape} do not fit an alpha of shape {alpha.shape}")
    if len(x) < len(alpha):
        x = np.concatenate([x, 1 - np.sum(x, 0, keepdims=True)])
    valid = np.all(alpha > 0) & np.all(x >= 0, 0) & (abs(np.sum(x, 0) - 1) <= 1e-6)
    constant = sp.gammaln(np.sum(alpha)) - np.sum(sp.gammaln(alpha))
    return np.squeeze(nan_unless(valid, np.sum(sp.xlogy(alpha - 1, x.T), -1) + constant))


LOG_DENSITIES: dict[str, Formula] = {
    "multivariate_normal": _normal,
    "multivariate_t": _student,
    "dirichlet": _dirichlet,
}


def density_methods(logpdf: Formula) -> Methods:
    return {"logpdf": logpdf, "pdf": lambda *args, **kwargs: exp(logpdf(*args, **kwargs))}
