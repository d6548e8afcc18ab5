"""`np.linalg`: eigenvalues, singular values and what is made from them."""

from typing import Any

import numpy as np

from autotape._core import ArgumentError, AutotapeError, Spec, Tensor
from autotape._core.types import Array, ArrayLike, Result
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array
from autotape.numpy._dispatch import implements
from autotape.numpy._solving import matrices, result_type_of, square

_EIG_MAY_BE_REAL = np.lib.NumpyVersion(np.__version__) < "2.5.0.dev0"  # always complex since


def holds(condition: Array, unknown: bool) -> bool:
    """Whether `condition` is all true; `unknown` where it cannot be read, as under `vmap`."""
    try:
        return bool(np.all(condition))
    except AutotapeError:
        return unknown


def _is_lower(uplo: str) -> bool:
    if uplo.upper() not in ("L", "U"):
        raise ArgumentError(f"UPLO must be 'L' or 'U', not {uplo!r}")
    return uplo.upper() == "L"


def hermitian_eig(a: ArrayLike, lower: bool, driver: str | None = None) -> tuple[Array, Array]:
    """The values, and the vectors, whose ambiguity the caller is to mark."""
    a = ops.hermitian_from(square(a), lower)
    w, v = ops.eigh(a, lower=lower, driver=driver)
    return ops.eigenvalues(a, w, v), v


@implements(np.linalg.eigh)
def eigh(a: ArrayLike, UPLO: str = "L") -> Result:
    w, v = hermitian_eig(a, _is_lower(UPLO))
    return result_type_of(np.linalg.eigh)(w, ops.eigenvectors(v, w))


@implements(np.linalg.eigvalsh)
def eigvalsh(a: ArrayLike, UPLO: str = "L") -> Array:
    return hermitian_eig(a, _is_lower(UPLO))[0]


def _eig(a: Array) -> tuple[Array, Array]:
    w, v = ops.eig(a)
    is_real = _EIG_MAY_BE_REAL and a.dtype.kind != "c" and holds(w == ops.real(w), False)
    return (ops.real(w), ops.real(v)) if is_real else (w, v)


@implements(np.linalg.eig)
def eig(a: ArrayLike) -> Result:
    w, v = _eig(square(a))
    return result_type_of(np.linalg.eig)(w, ops.eigenvectors(v, w))


@implements(np.linalg.eigvals)
def eigvals(a: ArrayLike) -> Array:
    return _eig(square(a))[0]


@implements(np.linalg.svdvals)
def svdvals(x: ArrayLike, /) -> Array:
    x = matrices(x)
    return ops.singular_values(x, *ops.svd(x, full=False))


def _hermitian_svd(a: ArrayLike) -> tuple[Array, Array, Array]:
    w, v = hermitian_eig(a, lower=True)
    order = np.argsort(ops.magnitude(w), axis=-1)[..., ::-1]
    w, u = np.take_along_axis(w, order, -1), np.take_along_axis(v, ops.as_row(order), -1)
    vh = ops.adjoint(ops.where(ops.as_row(w) < 0, -u, u))
    return ops.eigenvectors(u, w), abs(w), ops.swap_last(ops.eigenvectors(ops.swap_last(vh), w))


@implements(np.linalg.svd)
def svd(
    a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Result:
    if hermitian:
        u, s, vh = _hermitian_svd(a)
        return result_type_of(np.linalg.svd)(u, s, vh) if compute_uv else s
    if not compute_uv:
        return svdvals(a)
    a = matrices(a)
    u, s, vh = ops.svd(a, full=bool(full_matrices))
    rows = ops.swap_last(ops.singular_vectors(ops.swap_last(vh), s))
    return result_type_of(np.linalg.svd)(
        ops.singular_vectors(u, s), ops.singular_values(a, u, s, vh), rows
    )


def pseudo_inverse(a: Array, rtol: Array, atol: Array = 0, with_values: bool = False) -> Result:
    """The pseudo-inverse, the rank and, if asked, the singular values."""
    if a.shape[-2] < a.shape[-1]:
        x, rank, s = pseudo_inverse(ops.swap_last(a), rtol, atol, with_values)
        return ops.swap_last(x), rank, s
    rtol, atol = array(rtol), array(atol)
    is_given = isinstance(rtol, Tensor) or isinstance(atol, Tensor)
    noise = 10 * int(a.shape[-2]) * ops.epsilon(a)
    truncates = is_given or bool(np.any(rtol > noise) or np.any(atol > 0))
    u, s, vh = ops.svd(a if truncates or with_values else ops.stop_gradient(a), full=False)
    kept = ops.as_row(s) > ops.as_matrix(atol) + ops.as_matrix(rtol) * ops.largest(ops.as_row(s))
    x = ops.pinv(a, u, ops.as_row(s), ops.adjoint(vh), kept, truncates=truncates)
    return x, np.sum(kept, (-2, -1)), ops.singular_values(a, u, s, vh) if with_values else None


def rounding_level(a: Array) -> float:
    """The usual relative size below which a singular value counts as zero."""
    return int(max(a.shape[-2:])) * ops.epsilon(a)


@implements(np.linalg.pinv)
def pinv(a: Array, rcond: Any = None, hermitian: bool = False, *, rtol: Array = ...) -> Array:
    a = ops.hermitian_from(square(a), lower=True) if hermitian else matrices(a)
    if rcond is None:
        rcond = 1e-15 if rtol is ... else rounding_level(a) if rtol is None else rtol
    elif rtol is not ...:
        raise ArgumentError("give rcond or rtol, not both")
    return pseudo_inverse(a, rcond)[0]


def least_squares(a: Array, b: Array, rtol: ArrayLike) -> tuple[Array, Array, Array, Array]:
    """The solution, squared residuals, rank and singular values, for matrices `b`."""
    dtype, (m, n) = ops.linalg_dtype(a.dtype, b.dtype), a.shape[-2:]
    if b.shape[-2] != m:
        raise np.linalg.LinAlgError(f"shapes {a.shape} and {b.shape} differ in their rows")
    inverse, rank, s = pseudo_inverse(ops.cast(a, dtype), rtol, with_values=True)
    x = inverse @ ops.cast(b, dtype)
    if m > n and holds(rank == n, True):
        errors = ops.cast(b, dtype) - a @ x
        return x, np.sum(ops.real(ops.conj(errors) * errors), -2), rank, s
    return x, ops.identity(ops.zeros(Spec((*x.shape[:-2], 0), ops.real_dtype(dtype)))), rank, s


@implements(np.linalg.lstsq)
def lstsq(a: ArrayLike, b: ArrayLike, rcond: Any = None) -> Result:
    a, b = matrices(a), array(b)
    if a.ndim != 2 or b.ndim not in (1, 2):
        raise np.linalg.LinAlgError(f"lstsq takes one system, not shapes {a.shape} and {b.shape}")
    a = ops.cast(a, ops.linalg_dtype(a.dtype, b.dtype))
    rtol = rounding_level(a) if rcond is None else rcond if 0 < rcond < 1 else ops.epsilon(a) / 2
    x, residuals, rank, s = least_squares(a, ops.as_column(b) if b.ndim == 1 else b, rtol)
    return x[:, 0] if b.ndim == 1 else x, residuals, ops.cast(rank, np.int32), s


@implements(np.linalg.matrix_rank)
def matrix_rank(A: Array, tol: Any = None, hermitian: bool = False, *, rtol: Array = None) -> Array:
    a = ops.stop_gradient(array(A))
    if tol is not None and rtol is not None:
        raise ArgumentError("give tol or rtol, not both")
    if a.ndim < 2:
        return ops.cast(np.any(a != 0), np.intp)
    s = ops.as_row(abs(eigvalsh(a)) if hermitian else svdvals(a))
    if tol is None:
        limit = ops.largest(s) * ops.as_matrix(array(rounding_level(a) if rtol is None else rtol))
    else:
        limit = ops.as_matrix(array(tol))
    return np.sum(s > limit, (-2, -1))


@implements(np.linalg.cond)
def cond(x: Array, p: Array = None) -> Array:
    x = matrices(x)
    if not all(x.shape[-2:]):
        raise np.linalg.LinAlgError("cond is not defined on empty matrices")
    if p is None or p in (2, -2):
        s = svdvals(x)
        top, bottom = (s[..., -1], s[..., 0]) if p == -2 else (s[..., 0], s[..., -1])
        return ops.where(bottom == 0, np.inf, top / ops.nonzero_or_one(bottom))
    is_singular = np.linalg.slogdet(ops.stop_gradient(x))[0] == 0
    x = ops.where(ops.as_matrix(is_singular), ops.identity_like(x), x)
    return ops.where(
        is_singular,
        np.inf,
        np.linalg.norm(x, p, (-2, -1)) * np.linalg.norm(ops.inv(x), p, (-2, -1)),
    )
