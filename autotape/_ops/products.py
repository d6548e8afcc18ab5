"""The matrix product, on stacks of matrices.

Where it runs at once on NumPy data, the op takes vectors too, which spares two reshapes. Traces,
`vmap`, devices and monitors see matrices only.
"""

import math
from typing import Any

import numpy as np

from autotape._core.context import current
from autotape._core.errors import ShapeError
from autotape._core.shapes import Array, Spec, broadcast_shapes, is_one
from autotape._ops.families import align, bilinear
from autotape._ops.structure import reshape, swap_last

_LONG = 10_000  # from this length on, OpenBLAS shares a dot product between threads
_TINY, _MANY = 3, 256  # NumPy calls BLAS for each matrix of a stack, however small


def _for_blas(x: Any) -> Any:
    """NumPy falls back to a slow loop for matrices with no axis of unit stride."""
    strides = x.strides[-2:]
    return x if all(strides) and x.itemsize in strides else np.ascontiguousarray(x)


def _across_the_stack(x: Any, y: Any) -> Any:
    x, y = (np.ascontiguousarray(np.moveaxis(z, (-2, -1), (0, 1))) for z in (x, y))
    return np.ascontiguousarray(
        np.moveaxis(np.einsum("ik...,kj...->ij...", x, y), (0, 1), (-2, -1))
    )


def _matmul(x: Any, y: Any) -> Any:
    inner = x.shape[-1]
    if inner > _LONG and x.size == y.size == inner == y.shape[-2:][0] and x.ndim == y.ndim:
        # Memory sets the pace, so waking threads only costs.
        return np.einsum("i,i" if x.ndim == 1 else "...ij,...jk", x, y)
    if inner <= _TINY and x.ndim > 1 < y.ndim and inner == y.shape[-2]:
        if inner == 1:
            return np.einsum("ij,jk", x, y) if x.ndim == 2 == y.ndim and x.size > 32 else x * y
        is_tiny = x.shape[-2] <= _TINY >= y.shape[-1] and x.dtype.kind == "f"
        if is_tiny and x.shape[:-2] == y.shape[:-2] and math.prod(x.shape[:-2]) >= _MANY:
            return _across_the_stack(x, y)
    return (x if x.flags.forc else _for_blas(x)) @ (y if y.flags.forc else _for_blas(y))


def _infer(x: Spec, y: Spec) -> Spec:
    if x.shape[-1] != y.shape[-2]:
        raise ShapeError("the inner dimensions differ")
    stack = broadcast_shapes(x.shape[:-2], y.shape[:-2])
    return Spec((*stack, x.shape[-2], y.shape[-1]), np.result_type(x.dtype, y.dtype))


def _outer(x: Array, y: Array) -> Array:
    """Of vectors or scalars."""
    return product(x[:, None], y[None]) if x.ndim and y.ndim else x * y


def _left_transpose(g: Array, y: Array) -> Array:
    if g.ndim > 1:
        return product(g, swap_last(y))
    return product(y, g) if y.ndim > 1 else _outer(g, y)


def _right_transpose(g: Array, x: Array) -> Array:
    if g.ndim > 1:
        return product(swap_last(x), g)
    return product(g, x) if x.ndim > 1 else _outer(x, g)


def product(x: Array, y: Array) -> Array:
    """`x @ y`. A stack and a single matrix make one BLAS call."""
    left, right = x.ndim, y.ndim
    if type(x) is type(y) is np.ndarray and left <= 2 >= right:
        return _matmul(x, y)
    if left == 1 or right == 1:
        return _with_vector(x, y)
    if left > 2 and right == 2 and x.shape[-1] == y.shape[0]:
        rows = reshape(x, shape=(math.prod(x.shape[:-1]), x.shape[-1]))
        return reshape(matmul(rows, y), shape=(*x.shape[:-1], y.shape[1]))
    if left == 2 and right > 2 and is_one(y.shape[-1]) and x.shape[1] == y.shape[-2]:
        return swap_last(product(swap_last(y), swap_last(x)))
    return matmul(x, y)


def _with_vector(x: Array, y: Array) -> Array:
    a, b = getattr(x, "_data", x), getattr(y, "_data", y)
    if type(a) is type(b) is np.ndarray and a.ndim <= 2 >= b.ndim and current().routine:
        return matmul(x, y)
    rows = x if x.ndim > 1 else reshape(x, shape=(1, *x.shape))
    result = product(rows, y if y.ndim > 1 else reshape(y, shape=(*y.shape, 1)))
    columns = y.shape[-1:] if y.ndim > 1 else ()
    return reshape(result, shape=(*result.shape[:-2], *x.shape[-2:-1], *columns))


matmul = bilinear(
    "matmul",
    _matmul,
    infer=_infer,
    batch=lambda mapped, *operands: product(*align(mapped, operands)),
    x=_left_transpose,
    y=_right_transpose,
    apply=product,
)
