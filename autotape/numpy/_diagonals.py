"""Diagonals and triangles."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autotape._core import ShapeError, Spec
from autotape._core.orders import C_ORDER
from autotape._core.types import Array, ArrayLike, is_a
from autotape._core.views import view
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array
from autotape.numpy._dispatch import implements
from autotape.numpy._indexing import permute
from autotape.numpy._rearranging import ravel
from autotape.numpy._result_orders import in_order


def _diagonal_indices(rows: int, columns: int, k: int) -> tuple[Array, Array]:
    row = np.arange(max(-k, 0), min(int(rows), int(columns) - k))
    return row, row + k


def diagonal_view(a: Array, offset: int, axis1: int, axis2: int, writable: bool) -> Array:
    """The diagonal, along a new last axis."""
    pair = normalize_axis_tuple((axis1, axis2), a.ndim)
    axes = (*pair, *[i for i in range(a.ndim) if i not in pair])
    indices = _diagonal_indices(a.shape[axis1], a.shape[axis2], offset)

    def read(parent: Array) -> Array:
        if is_a(parent, np.ndarray):  # with its strides
            return parent.diagonal(offset, axis1, axis2)
        return ops.move_axis(ops.getitem(permute(parent, axes), *indices, index=()), 0, -1)

    def write(parent: Array, new: Array) -> Array:
        changed = ops.setitem(permute(parent, axes), ops.move_axis(new, -1, 0), *indices, index=())
        return permute(changed, ops.inverse_permutation(axes))

    return view(a, read, write if writable else None)


@implements(np.diagonal)
def diagonal(a: ArrayLike, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Array:
    return diagonal_view(array(a), offset, axis1, axis2, writable=False)


@implements(np.trace)
def trace(a: Any, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Array:
    return np.sum(diagonal(a, offset, axis1, axis2), -1, dtype)


implements(np.linalg.diagonal)(lambda x, /, *, offset=0: diagonal(x, offset, -2, -1))
implements(np.linalg.trace)(lambda x, /, *, offset=0, dtype=None: trace(x, offset, -2, -1, dtype))


@implements(np.diag)
def diag(v: ArrayLike, k: int = 0) -> Array:
    v = array(v)
    if v.ndim == 2:
        return diagonal(v, k)
    if v.ndim != 1:
        raise ShapeError(f"diag takes a vector or a matrix, not shape {v.shape}")
    n = len(v) + abs(k)
    matrix = ops.add_at(ops.zeros(Spec((n, n), v.dtype)), v, *_diagonal_indices(n, n, k), index=())
    return in_order(matrix, C_ORDER)


@implements(np.diagflat)
def diagflat(v: ArrayLike, k: int = 0) -> Array:
    return diag(ravel(v), k)


def _lower(m: Array, k: int) -> Array:
    return np.tri(*map(int, m.shape[-2:]), k=k, dtype=bool)  # type: ignore[call-overload]


@implements(np.tril)
def tril(m: ArrayLike, k: int = 0) -> Array:
    m = array(m)
    return ops.where(_lower(m, k), m, m.dtype.type(0))


@implements(np.triu)
def triu(m: ArrayLike, k: int = 0) -> Array:
    m = array(m)
    return ops.where(~_lower(m, k - 1), m, m.dtype.type(0))
