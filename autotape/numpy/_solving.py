"""`np.linalg`: linear systems, inverses, determinants and triangular factors."""

import math
import operator
from typing import Any

import numpy as np

from autotape._core.errors import ArgumentError
from autotape._core.shapes import Array
from autotape._ops import determinants, factors
from autotape._ops import solves as ops
from autotape._ops.linear import expand, reshape
from autotape._ops.matrices import (
    adjoint,
    as_column,
    as_row,
    check_matrices,
    check_square,
    identity_like,
    linalg_dtype,
)
from autotape._ops.products import product
from autotape._ops.structure import cast, identity, stop_gradient, transpose
from autotape.numpy._conversion import array, constant
from autotape.numpy._dispatch import implements, without_rule

# NumPy does not export the types of its named tuples.
_QRResult, _SlogdetResult = np.linalg._linalg.QRResult, np.linalg._linalg.SlogdetResult

_WORTH_KEEPING = 64  # from this size on, factoring again costs more than the extra ops


def square(a: Any) -> Array:
    a = array(a)
    check_square(a)
    return cast(a, linalg_dtype(a.dtype))


def matrices(a: Any) -> Array:
    a = array(a)
    check_matrices(a)
    return cast(a, linalg_dtype(a.dtype))


def solve_matrices(a: Array, b: Array) -> Array:
    if a.ndim > 2 or not isinstance(a.shape[0], int) or a.shape[0] < _WORTH_KEEPING:
        return ops.solve(a, b)
    packed, swaps = factors.lu(cast(stop_gradient(a), linalg_dtype(a.dtype, b.dtype)))
    return ops.solve_factored(a, b, packed, as_row(swaps), transposed=False)


@implements(np.linalg.solve)
def solve(a: Any, b: Any) -> Array:
    a, b = square(a), array(b)
    if b.ndim != 1:
        return solve_matrices(a, matrices(b))
    x = solve_matrices(a, as_column(b))
    return reshape(x, shape=x.shape[:-1])


@implements(np.linalg.cholesky)
def cholesky(a: Any, /, *, upper: bool = False) -> Array:
    a = square(a)
    return adjoint(ops.cholesky(adjoint(a))) if upper else ops.cholesky(a)


@implements(np.linalg.inv)
def inv(a: Any) -> Array:
    return ops.inv(square(a))


@implements(np.linalg.det)
def det(a: Any) -> Array:
    return determinants.det(square(a))


@implements(np.linalg.slogdet)
def slogdet(a: Any) -> Any:
    return _SlogdetResult(*determinants.slogdet(square(a)))


@implements(np.linalg.qr)
def qr(a: Any, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete", "r"):
        return without_rule(np.linalg.qr, (a, mode), {}, f" with mode={mode!r}")
    q, r = factors.qr(matrices(a), full=mode == "complete")
    return r if mode == "r" else _QRResult(q, r)


@implements(np.linalg.matrix_power)
def matrix_power(a: Any, n: Any) -> Array:
    a, n = array(a), operator.index(n)
    check_square(a)
    if n == 0:
        return identity(expand(constant(identity_like(a)), a.shape))
    result = base = inv(a) if n < 0 else a
    for bit in f"{abs(n):b}"[1:]:
        result = product(result, result)
        result = product(result, base) if bit == "1" else result
    return result


@implements(np.linalg.tensorinv)
def tensorinv(a: Any, ind: int = 2) -> Array:
    a = array(a)
    if ind < 1:
        raise ArgumentError(f"ind must be positive, not {ind}")
    first, rest = a.shape[:ind], a.shape[ind:]
    inverse = inv(reshape(a, shape=(math.prod(first), math.prod(rest))))
    return reshape(inverse, shape=(*rest, *first))


@implements(np.linalg.tensorsolve)
def tensorsolve(a: Any, b: Any, axes: Any = None) -> Array:
    a, b = array(a), array(b)
    if axes is not None:
        a = transpose(a, axes=(*[i for i in range(a.ndim) if i not in axes], *map(int, axes)))
    shape = a.shape[b.ndim :]
    n = math.prod(shape)
    if a.size != n * n:
        raise np.linalg.LinAlgError(f"shape {a.shape} is not square after {b.ndim} axes")
    return reshape(solve(reshape(a, shape=(n, n)), reshape(b, shape=(b.size,))), shape=shape)
