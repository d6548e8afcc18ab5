"""`scipy.spatial.distance`: between all pairs. SciPy's own code serves for one pair."""

import math
from typing import Any

import numpy as np
from scipy.spatial import distance

from autotape._core import NoRuleError, ShapeError
from autotape._core.types import Array, ArrayLike, Func
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array
from autotape.numpy._extending import extends
from autotape.scipy._splines import widened


def _minkowski(u: Array, v: Array, p: float = 2.0, w: Array = None) -> Array:
    if w is None:
        return np.linalg.vector_norm(u - v, axis=-1, ord=p)
    return _minkowski((u - v) * (w > 0 if p == np.inf else w ** (1 / p)), 0, p)


def _cosine(u: Array, v: Array, w: Array = 1.0) -> Array:
    return 1 - np.sum(w * u * v, -1) / np.sqrt(np.sum(w * u * u, -1) * np.sum(w * v * v, -1))


def _centred(u: Array, w: Array) -> Array:
    return u - np.average(u, -1, np.broadcast_to(w, u.shape[-1]), keepdims=True)


def _root(square: Array) -> Array:
    """Between equal points its derivative is 0, as a norm's is."""
    return np.sqrt(ops.nonzero_or_one(square)) * (square != 0)


_METRICS: dict[str, Func] = {
    "euclidean": lambda u, v, w=None: _minkowski(u, v, 2, w),
    "cityblock": lambda u, v, w=None: _minkowski(u, v, 1, w),
    "chebyshev": lambda u, v, w=None: _minkowski(u, v, np.inf, w),
    "minkowski": _minkowski,
    "sqeuclidean": lambda u, v, w=1.0: np.sum(w * (u - v) ** 2, -1),
    "seuclidean": lambda u, v, V: _minkowski(u, v, 2, 1 / V),
    "mahalanobis": lambda u, v, VI: _root(np.sum((u - v) @ VI * (u - v), -1)),
    "cosine": _cosine,
    "correlation": lambda u, v, w=1.0: _cosine(_centred(u, w), _centred(v, w), w),
    "canberra": lambda u, v, w=1.0: np.sum(
        w * abs(u - v) / ops.nonzero_or_one(abs(u) + abs(v)), -1
    ),
    "braycurtis": lambda u, v, w=1.0: np.sum(w * abs(u - v), -1) / np.sum(w * abs(u + v), -1),
}
_ALIASES = {"euclid": "euclidean", "sqeuclid": "sqeuclidean", "cheby": "chebyshev", "cos": "cosine"}


def _between(
    u: Array, v: Array, points: list[Array], metric: Any, options: dict[str, Any]
) -> Array:
    """`u` and `v` broadcast. Some metrics take their defaults from all the `points`."""
    if callable(metric):
        u, v = np.broadcast_arrays(u, v)
        pairs = [metric(u[i], v[i], **options) for i in np.ndindex(u.shape[:-1])]
        return np.reshape(widened(pairs), u.shape[:-1])
    metric = _ALIASES.get(metric.lower(), metric.lower())
    if metric not in _METRICS:
        raise NoRuleError(f"the metric {metric!r} has no derivative rule; these do: {[*_METRICS]}")
    if "out" in options:
        raise NoRuleError("distances have no derivative rule with `out`; use the result")
    options = {k: x if k == "p" else widened(x) for k, x in options.items() if x is not None}
    if metric == "seuclidean" and "V" not in options:
        options["V"] = np.var(np.concatenate(points), 0, ddof=1)
    if metric == "mahalanobis" and "VI" not in options:
        options["VI"] = np.linalg.inv(np.atleast_2d(np.cov(np.concatenate(points).T)))
    return _METRICS[metric](u, v, **options)


def _points(*given: ArrayLike) -> list[Array]:
    points = list(map(widened, given))
    if any(x.ndim != 2 or x.shape[1] != points[0].shape[-1] for x in points):
        shapes = " and ".join(str(x.shape) for x in points)
        raise ShapeError(f"points must be the rows of matrices of one width, not of {shapes}")
    return points


@extends(distance.cdist)
def cdist(XA: ArrayLike, XB: ArrayLike, metric: Any = "euclidean", **options: Any) -> Array:
    a, b = points = _points(XA, XB)
    return _between(a[:, None], b[None], points, metric, options)


@extends(distance.pdist)
def pdist(X: ArrayLike, metric: Any = "euclidean", **options: Any) -> Array:
    (x,) = points = _points(X)
    first, second = np.triu_indices(len(x), 1)
    return _between(x[first], x[second], points, metric, options)


@extends(distance.squareform)
def squareform(X: ArrayLike, force: str = "no", checks: bool = True) -> Array:
    x = array(X)
    if x.ndim == 2 and force != "tomatrix" and x.shape[0] == x.shape[1]:
        is_bad = checks and np.any(x != x.T) | np.any(np.diagonal(x) != 0)
        x = ops.refuse_where(x, is_bad, message="distances must be symmetric, with a zero diagonal")
        return x[np.triu_indices(len(x), 1)]
    n = math.isqrt(2 * x.size) + 1
    if x.shape != (n * (n - 1) // 2,) or force == "tovector":
        raise ShapeError(f"shape {x.shape} is not that of the distances between some points")
    places = distance.squareform(np.arange(1, x.size + 1))
    return np.concatenate([np.zeros(1, x.dtype), x])[places]
