"""The matrix product, on stacks of matrices.

Where it runs at once on NumPy data, the op takes vectors too, which spares two reshapes. Traces,
`vmap`, devices and monitors see matrices only.
"""

import math

import numpy as np

from autotape._core import ShapeError, Spec, Tensor
from autotape._core.context import current
from autotape._core.reading import read
from autotape._core.shapes import broadcast_shapes, is_one
from autotape._core.tensor import data_of
from autotape._core.types import Array, Data
from autotape._ops.families import bilinear
from autotape._ops.linear import align, reshape
from autotape._ops.parameters import takes
from autotape._ops.structure import swap_last

_LONG = 10_000  # from this length on, OpenBLAS shares a dot product between threads
_TINY, _MANY = 3, 256  # NumPy calls BLAS for each matrix of a stack, however small


def _for_blas(x: Data) -> Data:
    """NumPy falls back to a slow loop for matrices with no axis of unit stride."""
    strides = x.strides[-2:]
    return x if all(strides) and x.itemsize in strides else np.ascontiguousarray(x)


def _across_the_stack(x: Data, y: Data) -> Data:
    x, y = (np.ascontiguousarray(np.moveaxis(z, (-2, -1), (0, 1))) for z in (x, y))
    return np.ascontiguousarray(
        np.moveaxis(np.einsum("ik...,kj...->ij...", x, y), (0, 1), (-2, -1))
    )


def _are_many_and_tiny(x: Data, y: Data) -> bool:
    stack, sizes = x.shape[:-2], (*x.shape[-2:], y.shape[-1])
    fits = y.shape[:-1] == (*stack, x.shape[-1]) and x.dtype.kind == "f"
    return fits and max(sizes) <= _TINY and math.prod(stack) >= _MANY


def _matmul(x: Data, y: Data) -> Data:
    inner = x.shape[-1]
    if _TINY < inner <= _LONG and x.flags.forc and y.flags.forc:
        is_small = x.size + y.size < 1 << 15 and x.ndim <= 2 >= y.ndim and x.dtype is y.dtype
        return x.dot(y) if is_small else x @ y  # `dot` starts sooner, but clears its result first
    if inner <= _TINY and min(x.ndim, y.ndim) > 1:
        if inner == 1 == y.shape[-2]:
            return np.dot(x, y) if x.ndim == 2 == y.ndim and x.dtype.kind == "f" else x * y
        if _are_many_and_tiny(x, y):
            return _across_the_stack(x, y)
    elif inner > _LONG and x.size == y.size == inner:  # memory sets the pace, not threads
        if x.ndim == 1 == y.ndim:
            return np.einsum("i,i", x, y)
        if min(x.ndim, y.ndim) > 1 and y.shape[-2] == inner:
            return np.einsum("...ij,...jk", x, y)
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
    if type(g) is type(y) is np.ndarray and g.ndim == 2 == y.ndim:
        return _matmul(g, y.T)
    if g.ndim > 1:
        return product(g, swap_last(y))
    return product(y, g) if y.ndim > 1 else _outer(g, y)


def _right_transpose(g: Array, x: Array) -> Array:
    if type(g) is type(x) is np.ndarray and g.ndim == 2 == x.ndim:
        return _matmul(x.T, g)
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


def _is_on_host(x: Array) -> bool:
    return type(data_of(read(x) if type(x) is Tensor else x)) is np.ndarray


def _with_vector(x: Array, y: Array) -> Array:
    if current().routine and max(x.ndim, y.ndim) <= 2 and _is_on_host(x) and _is_on_host(y):
        return matmul(x, y)
    rows = x if x.ndim > 1 else reshape(x, shape=(1, *x.shape))
    result = product(rows, y if y.ndim > 1 else reshape(y, shape=(*y.shape, 1)))
    columns = y.shape[-1:] if y.ndim > 1 else ()
    return reshape(result, shape=(*result.shape[:-2], *x.shape[-2:-1], *columns))


matmul = bilinear(
    "matmul",
    _matmul,
    takes(2, 2),
    infer=_infer,
    batch=lambda op, mapped, *operands: product(*align(mapped, operands)),
    x=_left_transpose,
    y=_right_transpose,
    apply=product,
    layout=np.matmul,
    keeps_nan=True,
    allocates=True,
)
