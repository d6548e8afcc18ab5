"""`scipy.linalg`: dense linear systems, inverses and matrix equations."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import linalg

from autotape._core import ArgumentError
from autotape._core.types import Array, ArrayLike, Result
from autotape._ops import primitives as ops
from autotape.numpy import _solving as dense
from autotape.numpy._conversion import array
from autotape.numpy._spectra import least_squares, pseudo_inverse, rounding_level
from autotape.scipy._binding import stands_for


def matrices(a: ArrayLike) -> Array:
    """SciPy takes a scalar or a vector for a matrix of one row."""
    a = array(a)
    return dense.matrices(a if a.ndim > 1 else ops.reshape(a, shape=(1, a.size)))


def square(a: ArrayLike) -> Array:
    return dense.square(matrices(a))


def by_columns(apply: Callable[[Array], Array], b: ArrayLike) -> Array:
    """A function of matrices, applied to `b`, which may be a vector."""
    b = array(b)
    if b.ndim > 1:
        return apply(b)
    x = apply(ops.reshape(b, shape=(b.size, 1)))
    return ops.reshape(x, shape=x.shape[:-1])


def _as_assumed(a: Array, structure: str | None, lower: bool) -> Array:
    """The matrix that SciPy takes `a` for."""
    match structure:
        case None | "gen" | "general" | "banded":
            return a
        case "sym" | "symmetric":
            return ops.symmetric_from(a, lower)
        case "her" | "hermitian" | "pos" | "positive definite":
            return ops.hermitian_from(a, lower)
        case "lower triangular" | "upper triangular":
            return ops.triangle(a, structure == "lower triangular")
        case "diagonal" | "tridiagonal":
            near = np.tri(a.shape[-1], k=int(structure == "tridiagonal"), dtype=bool)
            return ops.where(near & near.T, a, 0)
    raise ArgumentError(f"{structure!r} is not a structure that assume_a knows")


@stands_for(linalg.solve)
def solve(
    a: Array, b: Array, lower: bool = False, assume_a: str | None = None, transposed: bool = False
) -> Array:
    a = _as_assumed(square(a), assume_a, lower)
    a = ops.swap_last(a) if transposed else a
    if assume_a in ("pos", "positive definite"):
        return cho_solve((ops.cholesky(a), True), b)
    return by_columns(lambda b: dense.solve_matrices(a, b), b)


@stands_for(linalg.inv)
def inv(a: ArrayLike, assume_a: str | None = None, lower: bool = False) -> Array:
    return ops.inv(_as_assumed(dense.square(a), assume_a, lower))


@stands_for(linalg.det)
def det(a: ArrayLike) -> Array:
    return ops.at_least_double(dense.det(a))


@stands_for(linalg.norm)
def norm(a: Array, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Array:
    return np.linalg.norm(array(a), ord, axis, keepdims)


def _transposition(trans: int | str) -> Callable[[Array], Array] | None:
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ArgumentError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', not {trans!r}")
    return ops.swap_last if trans in (1, "T") else ops.adjoint if trans in (2, "C") else None


@stands_for(linalg.solve_triangular)
def solve_triangular(
    a: Array, b: Array, trans: int | str = 0, lower: bool = False, unit_diagonal: bool = False
) -> Array:
    a = dense.square(a)
    if unit_diagonal:
        a = ops.where(ops.on_diagonal(a), 1, a)
    if turn := _transposition(trans):
        a, lower = turn(a), not lower
    return by_columns(lambda b: ops.solve_triangular(a, b, lower=bool(lower)), b)


@stands_for(linalg.cholesky)
def cholesky(a: ArrayLike, lower: bool = False) -> Array:
    return dense.cholesky(square(a), upper=not lower)


@stands_for(linalg.cho_factor)
def cho_factor(a: ArrayLike, lower: bool = False) -> tuple[Array, bool]:
    a = square(a)
    filled = np.tri(a.shape[-1], dtype=bool)
    return ops.where(filled if lower else filled.T, cholesky(a, lower), a), lower


@stands_for(linalg.cho_solve)
def cho_solve(c_and_lower: Any, b: ArrayLike) -> Array:
    c, lower = dense.square(c_and_lower[0]), bool(np.all(c_and_lower[1]))
    first, second = (c, ops.adjoint(c)) if lower else (ops.adjoint(c), c)

    def both(b: Array) -> Array:
        half = ops.solve_triangular(first, b, lower=True)
        return ops.solve_triangular(second, half, lower=False)

    return by_columns(both, b)


@stands_for(linalg.lu_solve)
def lu_solve(lu_and_piv: Any, b: ArrayLike, trans: int = 0) -> Array:
    packed, turn = dense.square(lu_and_piv[0]), _transposition(trans)
    order = ops.permutation(array(lu_and_piv[1]), packed.shape[-1], packed.dtype)

    def both(b: Array) -> Array:
        if turn is None:
            return solve_triangular(packed, solve_triangular(packed, order @ b, 0, True, True))
        half = solve_triangular(packed, b, trans)
        return ops.swap_last(order) @ solve_triangular(packed, half, trans, True, True)

    return by_columns(both, b)


@stands_for(linalg.lstsq)
def lstsq(a: ArrayLike, b: ArrayLike, cond: float | None = None) -> Result:
    a, b = dense.matrices(a), array(b)
    a = ops.cast(a, ops.linalg_dtype(a.dtype, b.dtype))
    rtol = cond if cond is not None and 0 < cond < 1 else ops.epsilon(a)
    x, residuals, rank, s = least_squares(a, ops.as_column(b) if b.ndim == 1 else b, rtol)
    if b.ndim == 1:
        x, residuals = x[..., 0], residuals[..., 0] if residuals.shape[-1] else residuals
    return x, residuals, rank, s


@stands_for(linalg.pinv)
def pinv(a: Array, atol: Array = None, rtol: Array = None, return_rank: bool = False) -> Result:
    a = dense.matrices(a)
    rtol = rounding_level(a) if rtol is None else rtol
    x, rank, _ = pseudo_inverse(a, rtol, 0 if atol is None else atol)
    return (x, rank) if return_rank else x


@stands_for(linalg.pinvh)
def pinvh(
    a: Array, atol: Array = None, rtol: Array = None, lower: bool = True, return_rank: bool = False
) -> Result:
    return pinv(ops.hermitian_from(dense.square(a), lower), atol, rtol, return_rank)


@stands_for(linalg.solve_sylvester)
def solve_sylvester(a: ArrayLike, b: ArrayLike, q: ArrayLike) -> Array:
    return ops.sylvester(square(a), square(b), matrices(q))


@stands_for(linalg.solve_continuous_lyapunov)
def solve_continuous_lyapunov(a: ArrayLike, q: ArrayLike) -> Array:
    return ops.lyapunov(square(a), square(q))


@stands_for(linalg.solve_discrete_lyapunov)
def solve_discrete_lyapunov(a: ArrayLike, q: ArrayLike, method: str | None = None) -> Array:
    return ops.stein(square(a), square(q))


def _riccati(discrete: bool) -> Callable[..., Array]:
    def solve_are(
        a: Array, b: Array, q: Array, r: Any, e: Array = None, s: Any = None, balanced: bool = True
    ) -> Array:
        a, b, q, r = square(a), matrices(b), square(q), square(r)
        if s is not None:
            cross = ops.solve(ops.hermitian_part(r), ops.adjoint(matrices(s)))
            a, q = a - b @ cross, q - ops.hermitian_part(matrices(s) @ cross)
        if e is None:
            return ops.riccati(a, b, q, r, discrete=discrete, balanced=bool(balanced))
        undo = ops.inv(square(e))
        return ops.adjoint(undo) @ solve_are(undo @ a, undo @ b, q, r, balanced=balanced) @ undo

    return solve_are


stands_for(linalg.solve_continuous_are)(_riccati(discrete=False))
stands_for(linalg.solve_discrete_are)(_riccati(discrete=True))
