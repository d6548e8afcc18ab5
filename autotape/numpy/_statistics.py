"""Moments: variances, weighted averages and covariances."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autotape._core import ArgumentError, ShapeError, Tensor
from autotape._core.types import Array, ArrayLike, AxisLike, DTypeLike
from autotape._ops import primitives as ops
from autotape.numpy import _reductions
from autotape.numpy._conversion import array, operand
from autotape.numpy._dispatch import implements
from autotape.numpy._elementwise import inexact
from autotape.numpy._reductions import axes_of, count, only


def _variance(deviations: Array, freedom: object, axis: AxisLike, keepdims: bool) -> Array:
    if deviations.dtype.kind == "c":
        squares = ops.square(ops.real(deviations)) + ops.square(ops.imag(deviations))
    else:
        squares = ops.square(deviations)
    return _reductions.sum(squares, axis, keepdims=keepdims) / freedom


def _deviation(deviations: Array, freedom: Any, axis: AxisLike, keepdims: bool) -> Array:
    axes = axes_of(deviations, axis)
    return ops.euclidean_norm(deviations, axis=axes, keepdims=bool(keepdims)) / freedom**0.5


def _spread(measure: Any) -> Any:
    def spread(
        a: ArrayLike,
        axis: AxisLike = None,
        dtype: DTypeLike | None = None,
        ddof: object = 0,
        keepdims: bool = False,
        *,
        where: ArrayLike = True,
        mean: ArrayLike | None = None,
        correction: object = None,
    ) -> Array:
        if correction is not None and ddof != 0:
            raise ArgumentError("give `ddof` or `correction`, not both")
        a = inexact(a)
        dtype = np.finfo(a.dtype).dtype if dtype is None else dtype
        a = ops.cast(a, np.result_type(a.dtype, dtype, np.float32))
        if mean is None:
            mean = _reductions.mean(a, axis, keepdims=True, where=where)
        freedom = count(a, axis, keepdims, where) - (ddof if correction is None else correction)
        freedom = (
            max(freedom, 0) if type(freedom) in (int, float) else np.maximum(operand(freedom), 0)
        )
        return ops.cast(measure(only(where, a - operand(mean), 0), freedom, axis, keepdims), dtype)

    return spread


var, std = implements(np.var)(_spread(_variance)), implements(np.std)(_spread(_deviation))


def aligned_weights(weights: ArrayLike, a: Array, axis: Any) -> Array:
    """Weights with the shape of `a`, or of its reduced axes, made to broadcast against it."""
    weights = array(weights)
    if weights.shape == a.shape:
        return weights
    axes = () if axis is None else normalize_axis_tuple(axis, a.ndim)
    if axis is None or weights.shape != tuple(a.shape[i] for i in axes):
        raise ShapeError(f"weights of shape {weights.shape} do not fit axis {axis} of {a.shape}")
    weights = ops.transpose(weights, axes=ops.inverse_permutation(axes))
    return ops.reshape(weights, shape=tuple(n if i in axes else 1 for i, n in enumerate(a.shape)))


@implements(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    a = inexact(a)
    if weights is None:
        result = _reductions.mean(a, axis, keepdims=keepdims)
        total = count(a, axis, keepdims, True)
    else:
        weights = aligned_weights(weights, a, axis)
        weights = ops.cast(weights, np.result_type(a.dtype, weights.dtype))
        total = _reductions.sum(weights, axis, keepdims=keepdims)
        if not isinstance(total, Tensor) and np.any(total == 0):
            raise ZeroDivisionError("the weights sum to zero")
        result = _reductions.sum(a * weights, axis, keepdims=keepdims) / total
    if not returned:
        return result
    total = ops.expand(ops.cast(operand(total), result.dtype), result.shape)
    return result, ops.copy(total, order="C")


def _variables(m: Array, rowvar: bool) -> Array:
    """A row for each variable."""
    if m.ndim > 2:
        raise ShapeError(f"observations have at most 2 dimensions, not shape {m.shape}")
    if m.ndim < 2:
        return ops.reshape(m, shape=(1, m.size))
    return m if rowvar else ops.swap_last(m)


def _observation_weights(weights: ArrayLike, x: Array) -> Array:
    weights = ops.cast(array(weights), float)
    if weights.shape != x.shape[1:]:
        raise ShapeError(f"{x.shape[1]} observations cannot take weights of shape {weights.shape}")
    if not isinstance(weights, Tensor) and np.any(weights < 0):
        raise ArgumentError("weights cannot be negative")
    return weights


@implements(np.cov)
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: DTypeLike | None = None,
) -> Array:
    x = _variables(array(m), rowvar)
    if y is not None:
        y = array(y)
        x = ops.join([x, _variables(y, rowvar or y.shape[:1] == (1,))], 0)
    x = ops.cast(x, np.result_type(x.dtype, float) if dtype is None else dtype)
    ddof = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        weighted = centred = x - _reductions.mean(x, 1, keepdims=True)
        freedom: Any = max(x.shape[1] - ddof, 0)
    else:
        repeats, trust = (
            1 if w is None else _observation_weights(w, x) for w in (fweights, aweights)
        )
        weights = repeats * trust
        centred = x - average(x, 1, weights, keepdims=True)
        weighted, total = centred * weights, np.sum(weights)
        freedom = np.maximum(total - ddof * np.sum(weights * trust) / total, 0)
    result = centred @ ops.conj(ops.swap_last(weighted)) / freedom
    return np.squeeze(ops.cast(result, x.dtype) if weighted is centred else result)


def _within_one(x: Array) -> Array:
    """`x` rid of rounding errors beyond 1, which are no kink and must not bend derivatives."""
    fixed = ops.stop_gradient(x)
    return x + (np.clip(fixed, -1, 1) - fixed)


@implements(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Array:
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    diagonal = np.arange(c.shape[0])
    scale = ops.sqrt(ops.real(ops.getitem(c, diagonal, diagonal, index=())))
    c = c / scale[:, None] / scale
    if c.dtype.kind == "c":
        return ops.from_parts(_within_one(ops.real(c)), _within_one(ops.imag(c)))
    return _within_one(c)
