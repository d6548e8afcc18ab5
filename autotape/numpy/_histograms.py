"""Counting into bins. Derivatives flow from the weights and from the edges, not from the counts."""

import math
import operator
from typing import Any

import numpy as np

from autotape._core import ArgumentError, ShapeError, Tensor
from autotape._core.types import Array, ArrayLike, Arrays
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array
from autotape.numpy._dispatch import implements
from autotape.numpy._elementwise import inexact
from autotape.numpy._rearranging import flat
from autotape.numpy._sorting import searchsorted


def _totals(places: Array, weights: Array, length: int) -> Array:
    if weights.shape and weights.shape != places.shape:
        raise ShapeError(f"weights of shape {weights.shape} do not match {places.shape} values")
    return ops.add_at(ops.expand(weights.dtype.type(0), (length,)), weights, places, index=())


@implements(np.bincount)
def bincount(x: ArrayLike, /, weights: ArrayLike | None = None, minlength: int = 0) -> Array:
    x = array(x)
    if x.ndim != 1 or (x.size and x.dtype.kind not in "biu"):
        raise ArgumentError("bincount needs a one-dimensional array of integers")
    x = ops.cast(x, np.intp)
    x = ops.refuse_where(x, x < 0, message="bincount cannot count negative integers")
    length = int(np.max(x, initial=minlength - 1)) + 1
    if weights is not None and not np.can_cast(array(weights).dtype, float):
        raise ArgumentError("the weights of bincount must be real")
    return _totals(x, np.intp(1) if weights is None else ops.cast(array(weights), float), length)


def _edges(x: Array, bins: Any, limits: Any) -> Array:
    if isinstance(bins, str):  # the number of bins is a shape, so it has to be known now
        known = x.numpy() if isinstance(x, Tensor) else x
        bins = len(np.histogram_bin_edges(known, bins, limits)) - 1
    if array(bins).ndim:
        edges = array(bins)
        falls = np.any(edges[1:] < edges[:-1])
        return ops.refuse_where(ops.identity(edges), falls, message="bin edges must increase")
    if operator.index(bins) < 1:
        raise ArgumentError(f"there must be at least one bin, not {bins}")
    low, high = limits if limits is not None else (np.min(x), np.max(x)) if x.size else (0, 1)
    low, high = inexact(low), inexact(high)
    is_bad = ~(np.isfinite(low) & np.isfinite(high) & (low <= high))
    low = ops.refuse_where(
        low, is_bad, message="the range of a histogram must be finite and rising"
    )
    margin = ops.cast(low == high, low.dtype) / 2
    return np.linspace(low - margin, high + margin, operator.index(bins) + 1)


def _binned(columns: Arrays, edges: Arrays, weights: Array) -> Array:
    """Each axis gets a bin for outliers at either end, which is dropped afterwards."""
    shape = tuple(edge.size + 1 for edge in edges)
    places = 0
    for x, edge, length in zip(columns, edges, shape):
        place = searchsorted(edge, x, "right")
        places = places * length + ops.where(x == edge[-1], length - 2, place)
    totals = ops.reshape(_totals(places, weights, math.prod(shape)), shape=shape)
    return totals[(slice(1, -1),) * len(shape)].copy()


def _density(totals: Array, edges: Arrays) -> Array:
    result = totals
    for axis, edge in enumerate(edges):
        widths = ops.cast(edge[1:] - edge[:-1], float)
        result = result / ops.on_axis(widths, len(edges), axis)
    return result / np.sum(totals)


@implements(np.histogram_bin_edges)
def histogram_bin_edges(a: Any, bins: Any = 10, range: Any = None, weights: Any = None) -> Array:
    a = flat(a)
    edges = _edges(a, bins, range)
    if not isinstance(bins, str) and array(bins).ndim:
        return edges
    return ops.cast(edges, np.result_type(a, 1.0, *(() if range is None else range)))


@implements(np.histogram)
def histogram(
    a: Array, bins: object = 10, range: object = None, density: object = None, weights: Array = None
) -> tuple[Array, Array]:
    edges = histogram_bin_edges(a, bins, range)
    totals = _binned([flat(a)], [edges], np.intp(1) if weights is None else flat(weights))
    return _density(totals, [edges]) if density else totals, edges


@implements(np.histogramdd)
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Array = None
) -> tuple[Array, list[Array]]:
    points = array(sample)
    if points.ndim == 1:
        columns = [points]
    else:
        columns = list(points.T if hasattr(sample, "shape") else map(array, sample))
    bins = bins if np.iterable(bins) else [bins] * len(columns)
    ranges = [None] * len(columns) if range is None else range
    if not len(bins) == len(ranges) == len(columns):
        raise ShapeError(f"`bins` and `range` need an entry for each of {len(columns)} dimensions")
    edges = list(map(_edges, columns, bins, ranges))
    totals = _binned(columns, edges, ops.cast(array(1 if weights is None else weights), float))
    return _density(totals, edges) if density else totals, edges


@implements(np.histogram2d)
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Array, ...]:
    if np.iterable(bins) and len(bins) not in (1, 2):  # type: ignore[arg-type]
        bins = [bins, bins]
    totals, edges = histogramdd([x, y], bins, range, density, weights)
    return totals, *edges
