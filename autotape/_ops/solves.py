"""Linear systems, inverses and the Cholesky factor, on stacks of matrices."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from autotape._core import Spec
from autotape._core.shapes import broadcast_shapes
from autotape._core.types import Array, Data, DType, Flags, Result, Tangents
from autotape._kernels.blas import routine
from autotape._ops.elementwise import conj
from autotape._ops.families import general
from autotape._ops.joining import join
from autotape._ops.lapack import check_square, linalg_dtype
from autotape._ops.linear import zeros
from autotape._ops.matrices import adjoint, triangle
from autotape._ops.parameters import FLAG, takes
from autotape._ops.products import product
from autotape._ops.structure import swap_last

_BLOCK = 96  # smaller matrices gain nothing from the Cholesky rule's blocks


def infer_solve(a: Spec, b: Spec, **params: object) -> Spec:
    check_square(a)
    if a.shape[-1] != b.shape[-2]:
        raise ValueError("the matrix and the right-hand side differ in their number of rows")
    stack = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return Spec((*stack, *b.shape[-2:]), linalg_dtype(a.dtype, b.dtype))


def _residual(da: Array, db: Array, x: Array) -> Array:
    return db if da is None else -product(da, x) if db is None else db - product(da, x)


def _solve_vjp(g: Array, wanted: Flags, x: Array, a: Array, b: Array) -> Result:
    gb = solve(swap_last(a), g)
    return product(-gb, swap_last(x)) if wanted[0] else None, gb if wanted[1] else None


solve = general(
    "solve",
    np.linalg.solve,
    takes(2, 2),
    infer=infer_solve,
    jvp=lambda tangents, x, a, b: solve(a, _residual(tangents[0], tangents[1], x)),
    vjp=_solve_vjp,
)


def _for_each(x: Data, stack: Sequence[int]) -> Any:
    """The matrices of `x`, one for each index of `stack`."""
    if not stack and x.ndim == 2:
        return [x]
    return map(np.broadcast_to(x, (*stack, *x.shape[-2:])).__getitem__, np.ndindex(*stack))


def _infer_factored(a: Spec, b: Spec, packed: Spec, swaps: Spec, **params: object) -> Spec:
    result = infer_solve(a, b)
    if packed.shape[-2:] != a.shape[-2:] or swaps.shape[-2:] != (1, a.shape[-1]):
        raise ValueError("the LU factors are not those of the matrix")  # LAPACK would overrun them
    return result


def _solve_factored(a: Data, b: Data, packed: Any, swaps: Any, transposed: bool) -> Data:
    shape, dtype = _infer_factored(a, b, packed, swaps)
    if not packed.diagonal(0, -2, -1).all():
        raise np.linalg.LinAlgError("Singular matrix")
    getrs, (*stack, n, k) = routine("getrs", dtype), shape
    if not ((swaps >= 0) & (swaps < n)).all():  # LAPACK would write out of bounds
        raise IndexError("a pivot of the LU factors is out of bounds")
    x = np.empty((*stack, k, n), dtype).mT
    x[...] = b
    parts = [_for_each(y, stack) for y in (packed, swaps.astype(getrs.integer) + 1, x)]
    for matrix, rows, columns in zip(*parts) if x.size else ():
        matrix, rows = np.asarray(matrix, dtype, "F"), np.ascontiguousarray(rows)
        getrs(b"T" if transposed else b"N", n, k, matrix, n, rows, columns, n, 0)
    return x


def _factored_jvp(
    tangents: Tangents, x: Array, a: Array, b: Array, *lu: Any, transposed: bool
) -> Array:
    da = swap_last(tangents[0]) if transposed and tangents[0] is not None else tangents[0]
    return solve_factored(a, _residual(da, tangents[1], x), *lu, transposed=transposed)


def _factored_vjp(
    g: Array, wanted: Flags, x: Array, a: Array, b: Array, *lu: object, transposed: bool
) -> Result:
    gb = solve_factored(a, g, *lu, transposed=not transposed)
    left, right = (x, gb) if transposed else (gb, x)
    return product(-left, swap_last(right)) if wanted[0] else None, gb if wanted[1] else None


# As `solve`, given the constant LU factors of `a`, which derivatives of every order reuse.
solve_factored = general(
    "solve_factored",
    _solve_factored,
    takes(2, 2, 2, 2, transposed=FLAG),
    infer=_infer_factored,
    jvp=_factored_jvp,
    vjp=_factored_vjp,
)


def infer_square(a: Spec) -> Spec:
    check_square(a)
    return Spec(a.shape, linalg_dtype(a.dtype))


inv = general(
    "inv",
    np.linalg.inv,
    takes(2),
    infer=infer_square,
    jvp=lambda tangents, out, a: -product(out, product(tangents[0], out)),
    vjp=lambda g, wanted, out, a: (-product(swap_last(out), product(g, swap_last(out))),),
)


def _solve_triangular(a: Data, b: Data, lower: bool) -> Data:
    shape, dtype = infer_solve(a, b)
    if not a.diagonal(0, -2, -1).all():
        raise np.linalg.LinAlgError("singular matrix: the diagonal has a zero")
    if len(shape) > 2 and shape[-2] < 32:  # too many small problems for a call each
        flip = (..., slice(None, None, -1 if lower else 1), slice(None))  # upper never pivots
        return np.linalg.solve(triangle(a, lower)[flip][..., :: -1 if lower else 1], b[flip])[flip]
    (*stack, n, k), x, one = shape, np.empty(shape, dtype), np.ones(1, dtype)
    x[...] = b
    for matrix, rows in zip(_for_each(a, stack), _for_each(x, stack)) if x.size else ():
        # BLAS reads columns, so it sees x.T and solves x.T @ a.T = b.T.
        matrix = np.asarray(matrix, dtype) if matrix.flags.forc else np.array(matrix, dtype)
        by_column = matrix.flags.f_contiguous
        half, turn = b"L" if lower == by_column else b"U", b"T" if by_column else b"N"
        routine("trsm", dtype)(b"R", half, turn, b"N", k, n, one, matrix, n, rows, k)
    return x


def _triangular_jvp(tangents: Tangents, x: Array, a: Array, b: Array, lower: bool) -> Array:
    da = None if tangents[0] is None else triangle(tangents[0], lower)
    return solve_triangular(a, _residual(da, tangents[1], x), lower=lower)


def _triangular_vjp(g: Array, wanted: Flags, x: Array, a: Array, b: Array, lower: bool) -> Result:
    gb = solve_triangular(swap_last(a), g, lower=not lower)
    ga = triangle(product(-gb, swap_last(x)), lower) if wanted[0] else None
    return ga, gb if wanted[1] else None


solve_triangular = general(
    "solve_triangular",
    _solve_triangular,
    takes(2, 2, lower=FLAG),
    infer=infer_solve,
    jvp=_triangular_jvp,
    vjp=_triangular_vjp,
)


@lru_cache(maxsize=4)
def _half_weights(n: int, dtype: DType) -> Data:
    return np.tri(n, dtype=dtype) - np.eye(n, dtype=dtype) / 2


def lower_half(x: Array) -> Array:
    """The lower triangle with its diagonal halved: `h + adjoint(h)` rebuilds a Hermitian `x`."""
    return x * _half_weights(int(x.shape[-1]), x.dtype)


def _sandwich(factor: Array, half: Array, lower: bool) -> Array:
    """The lower half of `inv(factor) @ (half + adjoint(half)) @ adjoint(inv(factor))`."""
    once = solve_triangular(factor, half + adjoint(half), lower=lower)
    return lower_half(solve_triangular(factor, adjoint(once), lower=lower))


def _cholesky(a: Data) -> Data:
    if a.ndim != 2 or len(a) < _BLOCK:
        return np.linalg.cholesky(a)
    factor = np.array(a, linalg_dtype(a.dtype), order="C")  # NumPy makes two slower copies
    potrf = routine("potrf", factor.dtype)
    status = np.zeros(1, potrf.integer)
    potrf(b"U", len(a), factor, len(a), status)
    if status[0]:
        raise np.linalg.LinAlgError("Matrix is not positive definite")
    np.copyto(factor, 0, where=~np.tri(len(a), dtype=bool))
    return factor


def _cholesky_pullback(g: Array, factor: Array) -> Array:
    """Undoing the factorisation by halves takes a fifth of the arithmetic of the closed form."""
    n, axis = factor.shape[-1], g.ndim - 1
    if not isinstance(n, int) or n < _BLOCK:
        upper = swap_last(factor)
        return _sandwich(upper, lower_half(product(upper, g)), lower=False)
    top, end = slice(n // 2), slice(n // 2, None)
    head, side = factor[..., top, top], factor[..., end, top]
    g_end = _cholesky_pullback(g[..., end, end], factor[..., end, end])
    g_side = g[..., end, top] - product(g_end + adjoint(g_end), conj(side))
    g_side = solve_triangular(adjoint(head), swap_last(g_side), lower=False)
    g_head = _cholesky_pullback(g[..., top, top] - conj(product(g_side, side)), head)
    rows = join([g_head, zeros(g_side)], axis), join([swap_last(g_side), g_end], axis)
    return join(rows, axis - 1)


cholesky = general(
    "cholesky",
    _cholesky,
    takes(2),
    infer=infer_square,
    jvp=lambda tangents, out, a: product(out, _sandwich(out, lower_half(tangents[0]), lower=True)),
    vjp=lambda g, wanted, out, a: (_cholesky_pullback(g, out),),
)
