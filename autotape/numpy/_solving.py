"""`np.linalg`: linear systems, inverses, determinants and triangular factors."""

import math
import operator
from functools import cache
from typing import Any

import numpy as np

from autotape._core import ArgumentError
from autotape._core.types import Array, ArrayLike, Func, Result
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, constant
from autotape.numpy._dispatch import implements, without_rule

_WORTH_KEEPING = 64  # from this size on, factoring again costs more than the extra ops


@cache
def result_type_of(function: Func) -> Any:
    """NumPy does not export the types of its named tuples."""
    return type(function(np.ones((1, 1))))


def square(a: ArrayLike) -> Array:
    a = array(a)
    ops.check_square(a)
    return ops.cast(a, ops.linalg_dtype(a.dtype))


def matrices(a: ArrayLike) -> Array:
    a = array(a)
    ops.check_matrices(a)
    return ops.cast(a, ops.linalg_dtype(a.dtype))


def solve_matrices(a: Array, b: Array) -> Array:
    if a.ndim > 2 or not isinstance(a.shape[0], int) or a.shape[0] < _WORTH_KEEPING:
        return ops.solve(a, b)
    packed, swaps = ops.lu(ops.cast(ops.stop_gradient(a), ops.linalg_dtype(a.dtype, b.dtype)))
    return ops.solve_factored(a, b, packed, ops.as_row(swaps), transposed=False)


@implements(np.linalg.solve)
def solve(a: ArrayLike, b: ArrayLike) -> Array:
    a, b = square(a), array(b)
    if b.ndim != 1:
        return solve_matrices(a, matrices(b))
    x = solve_matrices(a, ops.as_column(b))
    return ops.reshape(x, shape=x.shape[:-1])


@implements(np.linalg.cholesky)
def cholesky(a: ArrayLike, /, *, upper: bool = False) -> Array:
    a = square(a)
    return ops.adjoint(ops.cholesky(ops.adjoint(a))) if upper else ops.cholesky(a)


@implements(np.linalg.inv)
def inv(a: ArrayLike) -> Array:
    return ops.inv(square(a))


@implements(np.linalg.det)
def det(a: ArrayLike) -> Array:
    return ops.det(square(a))


@implements(np.linalg.slogdet)
def slogdet(a: ArrayLike) -> Result:
    return result_type_of(np.linalg.slogdet)(*ops.slogdet(square(a)))


@implements(np.linalg.qr)
def qr(a: ArrayLike, mode: str = "reduced") -> Result:
    if mode not in ("reduced", "complete", "r"):
        return without_rule(np.linalg.qr, (a, mode), {}, f" with mode={mode!r}")
    q, r = ops.qr(matrices(a), full=mode == "complete")
    return r if mode == "r" else result_type_of(np.linalg.qr)(q, r)


@implements(np.linalg.matrix_power)
def matrix_power(a: ArrayLike, n: Any) -> Array:
    a, n = array(a), operator.index(n)
    ops.check_square(a)
    if n == 0:
        return ops.identity(ops.expand(constant(ops.identity_like(a)), a.shape))
    result = base = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = ops.product(result, result)
        result = ops.product(result, base) if bit == "1" else result
    return result


@implements(np.linalg.tensorinv)
def tensorinv(a: ArrayLike, ind: int = 2) -> Array:
    a = array(a)
    if ind < 1:
        raise ArgumentError(f"ind must be positive, not {ind}")
    first, rest = a.shape[:ind], a.shape[ind:]
    inverse = inv(ops.reshape(a, shape=(math.prod(first), math.prod(rest))))
    return ops.reshape(inverse, shape=(*rest, *first))


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Array, b: ArrayLike, axes: Any = None) -> Array:
    a, b = array(a), array(b)
    if axes is not None:
        a = ops.transpose(a, axes=(*[i for i in range(a.ndim) if i not in axes], *map(int, axes)))
    shape = a.shape[b.ndim :]
    n = math.prod(shape)
    if a.size != n * n:
        raise np.linalg.LinAlgError(f"shape {a.shape} is not square after {b.ndim} axes")
    return ops.reshape(
        solve(ops.reshape(a, shape=(n, n)), ops.reshape(b, shape=(b.size,))), shape=shape
    )
