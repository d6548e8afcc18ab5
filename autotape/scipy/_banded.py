"""`scipy.linalg`: banded and tridiagonal matrices."""

from typing import Any

import numpy as np
from scipy import linalg

from autotape._core import ArgumentError, ShapeError
from autotape._core.types import Array, ArrayLike
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array
from autotape.numpy._solving import cholesky, matrices
from autotape.numpy._spectra import hermitian_eig
from autotape.scipy._binding import stands_for
from autotape.scipy._decompositions import eigenpairs, selected
from autotape.scipy._solving import by_columns


@stands_for(linalg.solve_banded)
def solve_banded(l_and_u: Any, ab: Array, b: Array) -> Array:
    (lower, upper), band = l_and_u, matrices(ab)
    if lower + upper + 1 != band.shape[-2]:
        raise ShapeError(f"{lower + upper + 1} diagonals were named, but ab has {band.shape[-2]}")
    return by_columns(lambda b: ops.solve_banded(band, b, upper=int(upper)), b)


def _both_halves(half: Array, lower: bool) -> tuple[Array, Array]:
    """The bands of a triangular matrix and its adjoint, the lower one first."""
    other = ops.conj(ops.transposed_band(half, 0 if lower else int(half.shape[-2]) - 1))
    return (half, other) if lower else (other, half)


@stands_for(linalg.solveh_banded)
def solveh_banded(ab: ArrayLike, b: ArrayLike, lower: bool = False) -> Array:
    below, above = _both_halves(matrices(ab), lower)
    band = ops.join(
        [above[..., :-1, :], ops.real(below[..., :1, :]), below[..., 1:, :]], below.ndim - 2
    )
    return solve_banded((below.shape[-2] - 1,) * 2, band, b)


@stands_for(linalg.cho_solve_banded)
def cho_solve_banded(cb_and_lower: Any, b: ArrayLike) -> Array:
    below, above = _both_halves(matrices(cb_and_lower[0]), cb_and_lower[1])
    width = below.shape[-2] - 1
    return by_columns(
        lambda b: solve_banded((0, width), above, solve_banded((width, 0), below, b)), b
    )


@stands_for(linalg.cholesky_banded)
def cholesky_banded(ab: ArrayLike, lower: bool = False) -> Array:
    band = matrices(ab)
    count, n = map(int, band.shape[-2:])
    upper, columns = 0 if lower else count - 1, np.arange(n)
    slots = columns[:, None] - columns + upper
    dense = ops.where((slots >= 0) & (slots < count), band[..., slots % count, columns], 0)
    rows = np.arange(count)[:, None] + columns - upper
    factor = cholesky(dense, upper=not lower)[..., rows % n, columns]
    return ops.where((rows >= 0) & (rows < n), factor, band)


@stands_for(linalg.eigh_tridiagonal)
def eigh_tridiagonal(
    d: ArrayLike,
    e: ArrayLike,
    eigvals_only: bool = False,
    select: str = "a",
    select_range: object = None,
    tol: float = 0.0,
) -> Any:
    d, e, kind = array(d), array(e), select[0].lower()
    n = d.shape[-1]
    if e.shape[-1] != n - 1 or "c" in (d.dtype.kind, e.dtype.kind) or kind not in "avi":
        raise ArgumentError("d and e must be real, e shorter by one, and select 'a', 'v' or 'i'")
    below = ops.where(np.eye(n, k=-1, dtype=bool), ops.as_row(ops.resized(e, n)), 0)
    w, v = hermitian_eig(ops.where(np.eye(n, dtype=bool), ops.as_row(d), below), lower=True)
    part = selected(w, *[select_range if kind == letter else None for letter in "iv"])
    return w[..., part] if eigvals_only else eigenpairs(w, v, part)


@stands_for(linalg.eigvalsh_tridiagonal)
def eigvalsh_tridiagonal(
    d: ArrayLike, e: ArrayLike, select: str = "a", select_range: object = None, tol: float = 0.0
) -> Array:
    return eigh_tridiagonal(d, e, True, select, select_range)
