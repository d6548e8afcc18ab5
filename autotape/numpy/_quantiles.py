"""Medians and quantiles, which have derivatives in the data and in `q`."""

from typing import Any

import numpy as np

from autotape._core import ArgumentError, Spec
from autotape._core.shapes import dtype_of, normalize_axes
from autotape._core.types import Array, ArrayLike, AxisLike, DTypeLike
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, operand
from autotape.numpy._dispatch import implements
from autotape.numpy._elementwise import inexact
from autotape.numpy._rearranging import flat
from autotape.numpy._reductions import as_rows, cumsum
from autotape.numpy._sorting import sorted_rows
from autotape.numpy._statistics import aligned_weights


def _plotting_position(alpha: float, beta: float) -> Any:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


def _halfway(first: Any, second: Any) -> Any:
    return lambda n, q: (first(n, q) + second(n, q)) / 2


# Where quantile q lies among n sorted values: at one of them, or between two.
_AT = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q - 1),
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
}
_BETWEEN = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": _halfway(_AT["lower"], _AT["higher"]),
    "averaged_inverted_cdf": _halfway(_AT["inverted_cdf"], lambda n, q: np.floor(n * q)),
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(1 / 2, 1 / 2),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}


def _size(rows: Array, skips_nan: bool) -> Array:
    """How many values of each row count. NaN sorts last, so they come first."""
    if not skips_nan:
        return operand(rows.shape[-1])
    return np.maximum(np.sum(~ops.isnan(rows), axis=-1, keepdims=True), 1)


def _at(rows: Array, position: Any) -> Array:
    return ops.pick(rows, ops.cast(operand(position), np.intp))


def _poisoned(result: Array, rows: Array) -> Array:
    """NaN for the sorted rows that hold one."""
    return ops.where(ops.isnan(rows[..., -1:]), rows[..., -1:], result)


def _rows(a: Array, axis: AxisLike, keepdims: bool) -> Array:
    rows = as_rows(a, normalize_axes(axis, a.ndim), keepdims)
    if rows.shape[-1] == 0:
        return ops.full(Spec((*rows.shape[:-1], 1), np.result_type(a.dtype, 1.0)), np.nan)
    return rows


def _median(skips_nan: bool) -> Array:
    def median(
        a: ArrayLike, axis: AxisLike = None, overwrite_input: bool = False, keepdims: bool = False
    ) -> Array:
        rows = sorted_rows(_rows(inexact(a), axis, keepdims))
        n = _size(rows, skips_nan)
        middle = _at(rows, (n - np.arange(2)) // 2)
        distinct = np.arange(2) <= 1 - n % 2  # adding a value to itself could overflow
        return np.mean(middle if skips_nan else _poisoned(middle, rows), axis=-1, where=distinct)

    return median


def _unweighted(rows: Array, q: Array, n: Array, method: str, dtype: DTypeLike) -> Array:
    position = (_AT | _BETWEEN)[method](n, q)
    position = ops.where(position < 0, 0, ops.where(position > n - 1, n - 1, position))
    if method in _AT:
        return _at(rows, position)
    below = np.minimum(np.floor(position), np.maximum(n - 2, 0))  # so that q = 1 has a slope
    rows, part = ops.cast(rows, dtype), ops.cast(position - below, dtype)
    low, high = _at(rows, below), _at(rows, np.minimum(below + 1, n - 1))
    rise = high - low
    rise = ops.where((part == 1) & ops.isinf(rise) & ops.isfinite(high), 0, rise)
    return ops.where(part < 0.5, low + rise * part, high - rise * (1 - part))


def _weighted(rows: Array, q: Array, weights: Array) -> Array:
    weights = ops.refuse_where(weights, weights < 0, message="weights cannot be negative")
    running = cumsum(ops.where(ops.isnan(rows), 0, weights), -1, float)[..., None, :]
    is_passed = (running == 0) | (ops.cast(running / running[..., -1:], q.dtype) < q[:, None])
    return _at(rows, np.minimum(np.sum(is_passed, axis=-1), rows.shape[-1] - 1))


def _quantile(whole: int, skips_nan: bool) -> Array:
    def quantile(
        a: ArrayLike,
        q: ArrayLike,
        axis: AxisLike = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
        *,
        weights: ArrayLike | None = None,
    ) -> Array:
        a, q = array(a), operand(q)
        if method not in _AT | _BETWEEN:
            raise ArgumentError(f"method must be one of {[*_AT, *_BETWEEN]}, not {method!r}")
        if a.dtype.kind == "c" or (weights is not None and method != "inverted_cdf"):
            raise ArgumentError("quantiles need real data, and with weights, 'inverted_cdf'")
        if method == "linear" and whole == 1 and dtype_of(q).kind != "f":
            method = "lower"  # the least and the greatest, in the dtype of the data
        dtype = (a.dtype.type(1) * (q / whole)).dtype  # a Python float is weak, also in a trace
        levels = flat(inexact(q)) / whole
        outside = ~((levels >= 0) & (levels <= 1))
        levels = ops.refuse_where(levels, outside, message=f"q must lie between 0 and {whole}")
        rows = _rows(a, axis, keepdims)
        order = ops.argsort(rows, stable=True)
        rows = ops.pick(rows, order)
        if weights is None:
            result = _unweighted(rows, levels, _size(rows, skips_nan), method, dtype)
        else:
            weights = _rows(ops.expand(aligned_weights(weights, a, axis), a.shape), axis, keepdims)
            result = _weighted(rows, levels, ops.pick(weights, order))
        result = ops.move_axis(result if skips_nan else _poisoned(result, rows), -1, 0)
        return ops.reshape(result, shape=(*array(q).shape, *rows.shape[:-1]))

    return quantile


implements(np.median)(_median(skips_nan=False))
implements(np.nanmedian)(_median(skips_nan=True))
implements(np.quantile)(_quantile(1, skips_nan=False))
implements(np.nanquantile)(_quantile(1, skips_nan=True))
implements(np.percentile)(_quantile(100, skips_nan=False))
implements(np.nanpercentile)(_quantile(100, skips_nan=True))
