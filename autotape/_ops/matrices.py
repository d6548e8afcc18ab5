"""Small pieces that rules on stacks of matrices share."""

import math

import numpy as np

from autotape._core.types import Array
from autotape._ops.elementwise import conj, where
from autotape._ops.indexing import getitem
from autotape._ops.lapack import real_dtype
from autotape._ops.linear import reshape
from autotape._ops.reductions import reduce_max, reduce_sum
from autotape._ops.structure import stop_gradient, swap_last


def adjoint(x: Array) -> Array:
    return conj(swap_last(x))


def on_diagonal(a: Array) -> Array:
    return np.eye(*a.shape[-2:], dtype=bool)


def identity_like(a: Array) -> Array:
    return np.eye(*a.shape[-2:], dtype=a.dtype)


def triangle(a: Array, lower: bool, strict: bool = False) -> Array:
    """One triangle and zeros; if `strict`, without the diagonal."""
    below = np.tri(a.shape[-2], a.shape[-1], -strict if lower else strict - 1, bool)
    return where(below if lower else ~below, a, 0)


def hermitian_part(a: Array) -> Array:
    return (a + adjoint(a)) / 2


def symmetric_from(a: Array, lower: bool) -> Array:
    """The symmetric matrix that one triangle of `a` stands for."""
    below = np.tri(a.shape[-1], dtype=bool)
    return where(below if lower else below.T, a, swap_last(a))


def hermitian_from(a: Array, lower: bool) -> Array:
    """The Hermitian matrix that one triangle of `a` stands for."""
    if a.dtype.kind != "c":
        return symmetric_from(a, lower)
    below = np.tri(a.shape[-1], dtype=bool)
    return hermitian_part(where(below if lower else below.T, a, adjoint(a)))


def diagonal(a: Array) -> Array:
    m, n = map(int, a.shape[-2:])
    flat = reshape(a, shape=(*a.shape[:-2], m * n))
    return getitem(flat, index=(..., slice(0, min(m, n) * (n + 1), n + 1)))


def as_row(x: Array) -> Array:
    return reshape(x, shape=(*x.shape[:-1], 1, x.shape[-1]))


def as_column(x: Array) -> Array:
    return reshape(x, shape=(*x.shape, 1))


def as_matrix(x: Array) -> Array:
    """One number for each matrix of a stack, made to broadcast against it."""
    return reshape(x, shape=(*x.shape, 1, 1))


def matrix_sums(a: Array) -> Array:
    return reduce_sum(a, axis=(a.ndim - 2, a.ndim - 1), keepdims=False)


def column_sums(a: Array) -> Array:
    """As a row, so that it broadcasts against `a`."""
    return reduce_sum(a, axis=(a.ndim - 2,), keepdims=True)


def magnitude(x: Array) -> Array:
    """`abs(x)` as a constant, for tests and scales, whose kinks are nobody's concern."""
    return abs(stop_gradient(x))


def largest(a: Array) -> Array:
    """The largest `magnitude` in each matrix, made to broadcast against it."""
    if not math.prod(a.shape[-2:]):
        return real_dtype(a.dtype).type(0)
    return reduce_max(magnitude(a), axis=(a.ndim - 2, a.ndim - 1), keepdims=True)


def reciprocal_unless(skipped: Array, x: Array) -> Array:
    """`1 / x`, but zero where `skipped`."""
    return where(skipped, 0, 1 / where(skipped, 1, x))
