"""`scipy.linalg`: factorisations and eigenproblems."""

from typing import Any

import numpy as np
from scipy import linalg

from autotape._core import ArgumentError
from autotape._core.types import Array, ArrayLike, Result
from autotape._ops import primitives as ops
from autotape.numpy import _spectra
from autotape.numpy._solving import matrices, square
from autotape.scipy._binding import stands_for


@stands_for(linalg.lu_factor)
def lu_factor(a: ArrayLike) -> tuple[Array, Array]:
    return ops.lu(matrices(a))


@stands_for(linalg.lu)
def lu(a: ArrayLike, permute_l: bool = False, p_indices: bool = False) -> Result:
    packed, swaps = lu_factor(a)
    lower, upper = ops.unpack_lu(packed)
    p = ops.swap_last(ops.permutation(swaps, packed.shape[-2], ops.real_dtype(packed.dtype)))
    if permute_l:
        return p @ lower, upper
    return ops.cast(np.argmax(p, -1), np.int32) if p_indices else p, lower, upper


@stands_for(linalg.ldl)
def ldl(A: ArrayLike, lower: bool = True, hermitian: bool = True) -> Result:
    whole = (ops.hermitian_from if hermitian else ops.symmetric_from)(square(A), lower)
    return ops.ldl(whole, lower=bool(lower), hermitian=bool(hermitian))


def _is_full(mode: str) -> bool:
    if mode not in ("full", "r", "economic"):
        raise ArgumentError(f"with tensors, mode must be 'full', 'r' or 'economic', not {mode!r}")
    return mode != "economic"


@stands_for(linalg.qr)
def qr(a: ArrayLike, mode: str = "full", pivoting: bool = False) -> Result:
    a, extras = matrices(a), []
    if pivoting:
        extras = [ops.column_order(a)]
        a = a @ ops.cast(
            ops.as_column(np.arange(int(a.shape[-1]))) == ops.as_row(extras[0]), a.dtype
        )
    q, r = ops.qr(a, full=_is_full(mode))
    return (r, *extras) if mode == "r" else (q, r, *extras)


@stands_for(linalg.rq)
def rq(a: ArrayLike, mode: str = "full") -> Result:
    mirrored = ops.qr(ops.adjoint(ops.flipped(matrices(a), 2)), full=_is_full(mode))
    q, r = [ops.flipped(ops.adjoint(x), 2) for x in mirrored]
    return r if mode == "r" else (r, q)


@stands_for(linalg.hessenberg)
def hessenberg(a: ArrayLike, calc_q: bool = False) -> Result:
    h = ops.identity(square(a))
    n, q = int(h.shape[-1]), ops.expand(ops.identity_like(h), h.shape)
    rows = ops.as_column(np.arange(n))
    for j in range(n - 1 if n > 2 else 0):  # LAPACK's reflections, for the sake of their signs
        head, tail = h[..., j + 1 : j + 2, j : j + 1], ops.where(rows > j + 1, h[..., j : j + 1], 0)
        rest = ops.column_sums(ops.real(ops.conj(tail) * tail))
        is_done = (rest == 0) & (head == ops.real(head))
        length = ops.sqrt(
            ops.where(is_done & (head == 0), 1, rest + ops.real(ops.conj(head) * head))
        )
        target = ops.where(ops.real(head) < 0, length, -length)
        v = ops.where(rows == j + 1, 1, tail / (head - target))
        scaled = v * ((target - head) / target)
        # LAPACK skips a finished column. Undoing the reflection's sign keeps its derivative.
        signs = ops.cast(ops.where(is_done & (rows == j + 1), -1, 1), h.dtype)
        scaled = ops.where(is_done & (head == 0), ops.where(rows == j + 1, 2, scaled), scaled)
        h, q = [(x - (x @ scaled) @ ops.adjoint(v)) * ops.swap_last(signs) for x in (h, q)]
        h = (h - v @ (ops.adjoint(scaled) @ h)) * signs
    h = ops.where(np.tri(n, k=-2, dtype=bool), 0, h)
    return (h, q) if calc_q else h


@stands_for(linalg.schur)
def schur(a: ArrayLike, output: str = "real") -> tuple[Array, Array]:
    if output not in ("real", "r", "complex", "c"):
        raise ArgumentError(f"output must be 'real' or 'complex', not {output!r}")
    a = square(a)
    t, z = ops.schur(ops.cast(a, np.result_type(a.dtype, 1j)) if output[0] == "c" else a)
    if t.dtype.kind != "c":
        return t, z
    # LAPACK leaves the phases of complex vectors to chance.
    return ops.ambiguous(t, np.False_, ~ops.on_diagonal(t)), ops.ambiguous(z, np.False_, np.True_)


@stands_for(linalg.svd)
def svd(a: ArrayLike, full_matrices: bool = True, compute_uv: bool = True) -> Result:
    result = _spectra.svd(a, full_matrices, compute_uv)
    return tuple(result) if compute_uv else result


@stands_for(linalg.svdvals)
def svdvals(a: ArrayLike) -> Array:
    return _spectra.svdvals(a)


def _orthonormal(a: Array) -> Array:
    is_wide = a.shape[-2] < a.shape[-1]
    return ops.swap_last(ops.polar(ops.swap_last(a))) if is_wide else ops.polar(a)


@stands_for(linalg.polar)
def polar(a: ArrayLike, side: str = "right") -> tuple[Array, Array]:
    if side not in ("right", "left"):
        raise ArgumentError(f"side must be 'right' or 'left', not {side!r}")
    a = matrices(a)
    u = _orthonormal(a)
    return u, ops.hermitian_part(ops.adjoint(u) @ a if side == "right" else a @ ops.adjoint(u))


@stands_for(linalg.orthogonal_procrustes)
def orthogonal_procrustes(A: ArrayLike, B: ArrayLike) -> tuple[Array, Array]:
    overlap = square(ops.adjoint(matrices(A)) @ matrices(B))
    rotation = _orthonormal(overlap)
    return rotation, np.sum(ops.real(ops.diagonal(ops.adjoint(rotation) @ overlap)), -1)


def _basis(a: Array) -> Array:
    rank = _spectra.matrix_rank(a)
    if _spectra.holds(rank == min(a.shape[-2:]), True):
        if (m := a.shape[-2]) > a.shape[-1]:
            return _orthonormal(a)
        return np.broadcast_to(np.eye(m, dtype=a.dtype), (*a.shape[:-1], m))
    return _spectra.svd(a, full_matrices=False)[0][..., : int(rank)]


@stands_for(linalg.subspace_angles)
def subspace_angles(A: ArrayLike, B: ArrayLike) -> Array:
    narrow, wide = sorted([_basis(matrices(A)), _basis(matrices(B))], key=lambda q: q.shape[-1])
    overlap = ops.adjoint(wide) @ narrow
    return np.arctan2(svdvals(narrow - wide @ overlap), ops.flipped(svdvals(overlap), 1))


def selected(w: Array, by_index: Any, by_value: Any) -> slice:
    """Which of the ascending `w` are in a closed range of indices or a half-open one of values."""
    if by_value is not None:
        if by_index is not None or w.ndim > 1:
            raise ArgumentError("a range of values needs a single matrix and no range of indices")
        return slice(*[int(np.sum(w <= edge)) for edge in by_value])
    first, last = (0, int(w.shape[-1]) - 1) if by_index is None else map(int, by_index)
    if by_index is not None and not 0 <= first <= last < w.shape[-1]:
        raise ArgumentError(f"the indices {first} to {last} do not fit {w.shape[-1]} eigenvalues")
    return slice(first, last + 1)


def eigenpairs(w: Array, v: Array, part: slice) -> tuple[Array, Array]:
    """Some values and vectors; a tie among the others leaves these determined."""
    return w[..., part], ops.ambiguous(v[..., part], ops.tied(ops.as_row(w))[..., part], np.False_)


@stands_for(linalg.eigh)
def eigh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    eigvals_only: bool = False,
    type: int = 1,
    subset_by_index: object = None,
    subset_by_value: object = None,
    driver: str | None = None,
) -> Result:
    lower = bool(lower)
    if type not in (1, 2, 3):
        raise ArgumentError(f"type must be 1, 2 or 3, not {type!r}")
    if b is None:
        w, v = _spectra.hermitian_eig(a, lower, None if eigvals_only else driver or "evr")
    else:
        a, factor = (
            ops.hermitian_from(square(a), lower),
            ops.cholesky(ops.hermitian_from(square(b), lower)),
        )
        if type == 1:
            half = ops.solve_triangular(factor, a, lower=True)
            a = ops.solve_triangular(factor, ops.adjoint(half), lower=True)
        w, v = _spectra.hermitian_eig(a if type == 1 else ops.adjoint(factor) @ a @ factor, lower)
        if not eigvals_only:
            v = (
                factor @ v
                if type == 3
                else ops.solve_triangular(ops.adjoint(factor), v, lower=False)
            )
    part = selected(w, subset_by_index, subset_by_value)
    return w[..., part] if eigvals_only else eigenpairs(w, v, part)


@stands_for(linalg.eigvalsh)
def eigvalsh(
    a: ArrayLike,
    b: ArrayLike | None = None,
    lower: bool = True,
    type: int = 1,
    subset_by_index: object = None,
    subset_by_value: object = None,
    driver: str | None = None,
) -> Array:
    return eigh(a, b, lower, True, type, subset_by_index, subset_by_value)


@stands_for(linalg.eig)
def eig(a: ArrayLike, b: ArrayLike | None = None, right: bool = True) -> Result:
    a, pencil = square(a), []
    if b is not None:
        pencil = [ops.stop_gradient(a), ops.stop_gradient(square(b))]
        a = ops.solve(square(b), a)
    w, v = ops.eig(a, *pencil)
    if not right:
        return w
    # LAPACK leaves the phase of a pencil's complex vectors to chance.
    has_free_phase = np.False_ if b is None else ops.column_sums(v != ops.real(v)) > 0
    if a.dtype.kind != "c" and _spectra.holds(w == ops.real(w), False):
        v = ops.real(v)
    return w, ops.ambiguous(v, ops.tied(ops.as_row(w)), has_free_phase)


@stands_for(linalg.eigvals)
def eigvals(a: ArrayLike, b: ArrayLike | None = None) -> Array:
    return eig(a, b, right=False)
