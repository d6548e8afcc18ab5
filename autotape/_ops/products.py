"""The matrix product, on stacks of matrices."""

import math
from typing import Any

import numpy as np

from autotape._core.errors import ShapeError
from autotape._core.shapes import Array, Spec, broadcast_shapes, is_one
from autotape._ops.families import align, bilinear
from autotape._ops.structure import reshape, swap_last

_LONG = 10_000  # from this length on, OpenBLAS shares a dot product between threads


def _for_blas(x: Any) -> Any:
    """NumPy falls back to a slow loop for matrices with no axis of unit stride."""
    rows, columns = x.strides[-2:]
    return x if rows and columns and x.itemsize in (rows, columns) else np.ascontiguousarray(x)


def _matmul(x: Any, y: Any) -> Any:
    inner = x.shape[-1]
    if inner == 1 == y.shape[-2]:
        return x * y
    if inner > _LONG and x.size == y.size == inner == y.shape[-2]:
        return np.einsum("...ij,...jk", x, y)  # memory sets the pace, so waking threads only costs
    return (x if x.flags.forc else _for_blas(x)) @ (y if y.flags.forc else _for_blas(y))


def _infer(x: Spec, y: Spec) -> Spec:
    if x.shape[-1] != y.shape[-2]:
        raise ShapeError("the inner dimensions differ")
    stack = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    return Spec((*stack, x.shape[-2], y.shape[-1]), np.result_type(x.dtype, y.dtype))


matmul = bilinear(
    "matmul",
    _matmul,
    infer=_infer,
    batch=lambda mapped, *operands: product(*align(mapped, operands)),
    x=lambda g, y: product(g, swap_last(y)),
    y=lambda g, x: product(swap_last(x), g),
)


def product(x: Array, y: Array) -> Array:
    """`x @ y` for two or more dimensions. A stack and a single matrix make one BLAS call."""
    if type(x) is type(y) is np.ndarray and x.ndim == 2 == y.ndim:
        return _matmul(x, y)
    if x.ndim > 2 and y.ndim == 2 and x.shape[-1] == y.shape[0]:
        rows = reshape(x, shape=(math.prod(x.shape[:-1]), x.shape[-1]))
        return reshape(matmul(rows, y), shape=(*x.shape[:-1], y.shape[1]))
    if x.ndim == 2 and y.ndim > 2 and is_one(y.shape[-1]) and x.shape[1] == y.shape[-2]:
        return swap_last(product(swap_last(y), swap_last(x)))
    return matmul(x, y)
