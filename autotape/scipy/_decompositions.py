"""`scipy.linalg`: factorisations and eigenproblems."""

from typing import Any

import numpy as np
from scipy import linalg

from autotape._core.errors import ArgumentError
from autotape._core.shapes import Array
from autotape._ops import factors, matrix_functions, solves, spectra
from autotape._ops.ambiguity import ambiguous
from autotape._ops.elementwise import conj, real, sqrt, where
from autotape._ops.linear import expand
from autotape._ops.matrices import (
    adjoint,
    as_column,
    as_row,
    column_sums,
    diagonal,
    flipped,
    hermitian_from,
    hermitian_part,
    identity_like,
    on_diagonal,
    real_dtype,
    symmetric_from,
)
from autotape._ops.structure import cast, identity, stop_gradient, swap_last
from autotape.numpy import _spectra
from autotape.numpy._solving import matrices, square
from autotape.scipy._binding import stands_for


@stands_for(linalg.lu_factor)
def lu_factor(a: Any) -> tuple[Array, Array]:
    return factors.lu(matrices(a))


@stands_for(linalg.lu)
def lu(a: Any, permute_l: bool = False, p_indices: bool = False) -> Any:
    packed, swaps = lu_factor(a)
    lower, upper = factors.unpack_lu(packed)
    p = swap_last(factors.permutation(swaps, packed.shape[-2], real_dtype(packed.dtype)))
    if permute_l:
        return p @ lower, upper
    return cast(np.argmax(p, -1), np.int32) if p_indices else p, lower, upper


@stands_for(linalg.ldl)
def ldl(A: Any, lower: bool = True, hermitian: bool = True) -> Any:
    whole = (hermitian_from if hermitian else symmetric_from)(square(A), lower)
    return factors.ldl(whole, lower=bool(lower), hermitian=bool(hermitian))


def _is_full(mode: str) -> bool:
    if mode not in ("full", "r", "economic"):
        raise ArgumentError(f"with tensors, mode must be 'full', 'r' or 'economic', not {mode!r}")
    return mode != "economic"


@stands_for(linalg.qr)
def qr(a: Any, mode: str = "full", pivoting: bool = False) -> Any:
    a, extras = matrices(a), []
    if pivoting:
        extras = [factors.column_order(a)]
        a = a @ cast(as_column(np.arange(int(a.shape[-1]))) == as_row(extras[0]), a.dtype)
    q, r = factors.qr(a, full=_is_full(mode))
    return (r, *extras) if mode == "r" else (q, r, *extras)


@stands_for(linalg.rq)
def rq(a: Any, mode: str = "full") -> Any:
    mirrored = factors.qr(adjoint(flipped(matrices(a), 2)), full=_is_full(mode))
    q, r = [flipped(adjoint(x), 2) for x in mirrored]
    return r if mode == "r" else (r, q)


@stands_for(linalg.hessenberg)
def hessenberg(a: Any, calc_q: bool = False) -> Any:
    h = identity(square(a))
    n, q = int(h.shape[-1]), expand(identity_like(h), h.shape)
    rows = as_column(np.arange(n))
    for j in range(n - 1 if n > 2 else 0):  # LAPACK's reflections, for the sake of their signs
        head, tail = h[..., j + 1 : j + 2, j : j + 1], where(rows > j + 1, h[..., j : j + 1], 0)
        rest = column_sums(real(conj(tail) * tail))
        is_done = (rest == 0) & (head == real(head))
        length = sqrt(where(is_done & (head == 0), 1, rest + real(conj(head) * head)))
        target = where(real(head) < 0, length, -length)
        v = where(rows == j + 1, 1, tail / (head - target))
        scaled = v * ((target - head) / target)
        # LAPACK skips a finished column. Undoing the reflection's sign keeps its derivative.
        signs = cast(where(is_done & (rows == j + 1), -1, 1), h.dtype)
        scaled = where(is_done & (head == 0), where(rows == j + 1, 2, scaled), scaled)
        h, q = [(x - (x @ scaled) @ adjoint(v)) * swap_last(signs) for x in (h, q)]
        h = (h - v @ (adjoint(scaled) @ h)) * signs
    h = where(np.tri(n, k=-2, dtype=bool), 0, h)
    return (h, q) if calc_q else h


@stands_for(linalg.schur)
def schur(a: Any, output: str = "real") -> tuple[Array, Array]:
    if output not in ("real", "r", "complex", "c"):
        raise ArgumentError(f"output must be 'real' or 'complex', not {output!r}")
    a = square(a)
    t, z = spectra.schur(cast(a, np.result_type(a.dtype, 1j)) if output[0] == "c" else a)
    if t.dtype.kind != "c":
        return t, z
    # LAPACK leaves the phases of complex vectors to chance.
    return ambiguous(t, np.False_, ~on_diagonal(t)), ambiguous(z, np.False_, np.True_)


@stands_for(linalg.svd)
def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    result = _spectra.svd(a, full_matrices, compute_uv)
    return tuple(result) if compute_uv else result


@stands_for(linalg.svdvals)
def svdvals(a: Any) -> Array:
    return _spectra.svdvals(a)


def _orthonormal(a: Array) -> Array:
    is_wide = a.shape[-2] < a.shape[-1]
    return swap_last(matrix_functions.polar(swap_last(a))) if is_wide else matrix_functions.polar(a)


@stands_for(linalg.polar)
def polar(a: Any, side: str = "right") -> tuple[Array, Array]:
    if side not in ("right", "left"):
        raise ArgumentError(f"side must be 'right' or 'left', not {side!r}")
    a = matrices(a)
    u = _orthonormal(a)
    return u, hermitian_part(adjoint(u) @ a if side == "right" else a @ adjoint(u))


@stands_for(linalg.orthogonal_procrustes)
def orthogonal_procrustes(A: Any, B: Any) -> tuple[Array, Array]:
    overlap = square(adjoint(matrices(A)) @ matrices(B))
    rotation = _orthonormal(overlap)
    return rotation, np.sum(real(diagonal(adjoint(rotation) @ overlap)), -1)


def _basis(a: Array) -> Array:
    rank = _spectra.matrix_rank(a)
    if _spectra.holds(rank == min(a.shape[-2:]), True):
        if (m := a.shape[-2]) > a.shape[-1]:
            return _orthonormal(a)
        return np.broadcast_to(np.eye(m, dtype=a.dtype), (*a.shape[:-1], m))
    return _spectra.svd(a, full_matrices=False)[0][..., : int(rank)]


@stands_for(linalg.subspace_angles)
def subspace_angles(A: Any, B: Any) -> Array:
    narrow, wide = sorted([_basis(matrices(A)), _basis(matrices(B))], key=lambda q: q.shape[-1])
    overlap = adjoint(wide) @ narrow
    return np.arctan2(svdvals(narrow - wide @ overlap), flipped(svdvals(overlap), 1))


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
    return w[..., part], ambiguous(v[..., part], spectra.tied(as_row(w))[..., part], np.False_)


@stands_for(linalg.eigh)
def eigh(
    a: Any,
    b: Any = None,
    lower: bool = True,
    eigvals_only: bool = False,
    type: int = 1,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Any:
    lower = bool(lower)
    if type not in (1, 2, 3):
        raise ArgumentError(f"type must be 1, 2 or 3, not {type!r}")
    if b is None:
        w, v = _spectra.hermitian_eig(a, lower, None if eigvals_only else driver or "evr")
    else:
        a, factor = (
            hermitian_from(square(a), lower),
            solves.cholesky(hermitian_from(square(b), lower)),
        )
        if type == 1:
            half = solves.solve_triangular(factor, a, lower=True)
            a = solves.solve_triangular(factor, adjoint(half), lower=True)
        w, v = _spectra.hermitian_eig(a if type == 1 else adjoint(factor) @ a @ factor, lower)
        if not eigvals_only:
            v = (
                factor @ v
                if type == 3
                else solves.solve_triangular(adjoint(factor), v, lower=False)
            )
    part = selected(w, subset_by_index, subset_by_value)
    return w[..., part] if eigvals_only else eigenpairs(w, v, part)


@stands_for(linalg.eigvalsh)
def eigvalsh(
    a: Any,
    b: Any = None,
    lower: bool = True,
    type: int = 1,
    subset_by_index: Any = None,
    subset_by_value: Any = None,
    driver: str | None = None,
) -> Array:
    return eigh(a, b, lower, True, type, subset_by_index, subset_by_value)


@stands_for(linalg.eig)
def eig(a: Any, b: Any = None, right: bool = True) -> Any:
    a, pencil = square(a), []
    if b is not None:
        pencil = [stop_gradient(a), stop_gradient(square(b))]
        a = solves.solve(square(b), a)
    w, v = spectra.eig(a, *pencil)
    if not right:
        return w
    # LAPACK leaves the phase of a pencil's complex vectors to chance.
    has_free_phase = np.False_ if b is None else column_sums(v != real(v)) > 0
    if a.dtype.kind != "c" and _spectra.holds(w == real(w), False):
        v = real(v)
    return w, ambiguous(v, spectra.tied(as_row(w)), has_free_phase)


@stands_for(linalg.eigvals)
def eigvals(a: Any, b: Any = None) -> Array:
    return eig(a, b, right=False)
