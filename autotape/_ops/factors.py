"""The QR, LU and LDL factorisations, on stacks of matrices."""

import math
from typing import Any

import numpy as np

from autotape._core import Spec
from autotape._core.types import Array, Data, DTypeLike, Result, Tangents
from autotape._kernels.blas import routine
from autotape._ops import matrices
from autotape._ops.elementwise import warn_where, where
from autotape._ops.families import general
from autotape._ops.indexing import resized
from autotape._ops.joining import join
from autotape._ops.lapack import check_matrices, epsilon, linalg_dtype, with_scipy
from autotape._ops.matrices import adjoint, as_column, as_row, diagonal, magnitude, triangle
from autotape._ops.parameters import FLAG, SIZE, takes
from autotape._ops.solves import infer_square, inv, lower_half, solve, solve_triangular
from autotape._ops.structure import cast, swap_last

_DEPENDENT = (
    "the leading columns of the matrix are linearly dependent, so its triangular factorisation "
    "has no derivative. This one is finite, but may be wrong; svd, pinv and lstsq allow any rank."
)


def _over_upper(x: Array, upper: Array) -> Array:
    """`x @ inv(upper)`, with a warning and a unit in place of each pivot that is lost."""
    noise = matrices.column_sums(magnitude(upper)) * (
        8 * math.sqrt(int(x.shape[-2])) * epsilon(upper)
    )
    is_lost = magnitude(as_row(diagonal(upper))) <= noise
    safe = warn_where(
        where(is_lost & matrices.on_diagonal(upper), 1, upper), is_lost, message=_DEPENDENT
    )
    return swap_last(solve_triangular(swap_last(safe), swap_last(x), lower=True))


def _infer_qr(a: Spec, full: bool) -> tuple[Spec, Spec]:
    check_matrices(a)
    (*stack, m, n), dtype = a.shape, linalg_dtype(a.dtype)
    k = m if full else min(m, n)
    return Spec((*stack, m, k), dtype), Spec((*stack, k, n), dtype)


def _spare_tangent(dq: Array, q: Array, spare: Array) -> Array:
    """The change of the last columns of a product of `k` reflections, which the first `k` fix."""
    k, moved = q.shape[-1], q - matrices.identity_like(q)
    is_idle = (
        matrices.column_sums(magnitude(moved)) == 0
    )  # LAPACK does not reflect a finished column
    top = adjoint(where(is_idle & matrices.on_diagonal(moved), 1, moved)[..., :k, :])
    weights = solve(top, adjoint(q[..., k:, :]))
    change = dq @ weights + moved @ solve(
        top, adjoint(dq[..., k:, :]) - adjoint(dq[..., :k, :]) @ weights
    )
    turn = adjoint(spare) @ change
    return spare @ (turn - matrices.hermitian_part(turn)) - q @ (adjoint(dq) @ spare)


def _qr_jvp(tangents: Tangents, out: Result, a: Array, full: bool) -> Result:
    (da,), k = tangents, min(a.shape[-2:])
    q, r = out[0][..., :k], out[1][..., :k, :]
    scaled = _over_upper(da[..., :k], r[..., :k])
    rotated = adjoint(q) @ scaled
    turn = lower_half(rotated) - adjoint(lower_half(rotated))
    dq, dr = q @ (turn - rotated) + scaled, triangle(adjoint(q) @ da - turn @ r, lower=False)
    if out[0].shape[-1] > k:
        dq = join([dq, _spare_tangent(dq, q, out[0][..., k:])], dq.ndim - 1)
    return dq, resized(dr, *out[1].shape[-2:])


qr = general(
    "qr",
    lambda a, full: tuple(np.linalg.qr(a, "complete" if full else "reduced")),
    takes(2, full=FLAG),
    infer=_infer_qr,
    jvp=_qr_jvp,
)


def _column_order(a: Data) -> Data:
    specs = Spec(a.shape, a.dtype), _infer_column_order(a)
    return with_scipy("qr", specs, a, mode="r", pivoting=True)[1]


def _infer_column_order(a: Spec) -> Spec:
    return Spec((*a.shape[:-2], a.shape[-1]), np.dtype(np.int32))


column_order = general("column_order", _column_order, takes(2), infer=_infer_column_order)


def _infer_lu(a: Spec) -> tuple[Spec, Spec]:
    check_matrices(a)
    swaps = Spec((*a.shape[:-2], min(a.shape[-2:])), np.dtype(np.int32))
    return Spec(a.shape, linalg_dtype(a.dtype)), swaps


def _lu(a: Data) -> Data:
    (shape, dtype), (swaps_shape, _) = _infer_lu(a)
    getrf, (m, n) = routine("getrf", dtype), shape[-2:]
    packed = swap_last(np.array(swap_last(a), dtype, order="C"))
    swaps = np.ones(swaps_shape, getrf.integer)
    for at in np.ndindex(shape[:-2]) if a.size else ():
        getrf(m, n, packed[at], m, swaps[at], 0)
    return packed, (swaps - 1).astype(np.int32)


def _row_order(swaps: Any, size: int) -> Data:
    rows = np.empty((*swaps.shape[:-1], size), np.int32)
    for at in np.ndindex(swaps.shape[:-1]):
        order = list(range(size))
        for i, j in enumerate(swaps[at].tolist()):
            order[i], order[j] = order[j], order[i]
        rows[at] = order
    return rows


row_order = general(
    "row_order",
    _row_order,
    takes(1, size=SIZE),
    infer=lambda swaps, size: Spec((*swaps.shape[:-1], size), np.dtype(np.int32)),
)


def permutation(swaps: Array, size: int, dtype: DTypeLike) -> Array:
    """The matrix that makes LAPACK's row swaps."""
    return cast(as_column(row_order(swaps, size=int(size))) == np.arange(int(size)), dtype)


def unpack_lu(packed: Array) -> tuple[Array, Array]:
    k = min(packed.shape[-2:])
    lower = triangle(packed[..., :k], lower=True, strict=True)
    return lower + matrices.identity_like(lower), triangle(packed[..., :k, :], lower=False)


def _lu_jvp(tangents: Tangents, out: Result, a: Array) -> Result:
    (lower, upper), (m, n) = unpack_lu(out[0]), a.shape[-2:]
    k, da = min(m, n), permutation(out[1], m, lower.dtype) @ tangents[0]
    across = solve_triangular(lower[..., :k, :], da[..., :k, :], lower=True)
    down = _over_upper(da[..., :k], upper[..., :k])
    both = solve_triangular(lower[..., :k, :], down[..., :k, :], lower=True)
    d_lower = down - lower @ triangle(both, lower=False)
    d_upper = across - triangle(both, lower=True, strict=True) @ upper
    return where(np.tri(m, n, -1, bool), resized(d_lower, m, n), resized(d_upper, m, n)), None


# Both factors in one matrix, and the row that each row was swapped with.
lu = general("lu", _lu, takes(2), infer=_infer_lu, jvp=_lu_jvp)


def _infer_ldl(a: Spec, **params: object) -> tuple[Spec, Spec, Spec]:
    return (
        infer_square(a),
        infer_square(a),
        _infer_column_order(a)._replace(dtype=np.dtype(np.intp)),
    )


def _ldl_jvp(tangents: Tangents, out: Result, a: Array, lower: bool, hermitian: bool) -> Result:
    (factor, d, _), turn = out, adjoint if hermitian else swap_last
    rotated = turn(solve(factor, turn(solve(factor, tangents[0]))))
    blocks = (d != 0) | matrices.on_diagonal(d)
    return (
        factor @ (triangle(where(blocks, 0, rotated), lower) @ inv(d)),
        where(blocks, rotated, 0),
        None,
    )


# `a` is Hermitian or symmetric as a whole.
ldl = general(
    "ldl",
    lambda a, **params: with_scipy("ldl", _infer_ldl(a), a, **params),
    takes(2, lower=FLAG, hermitian=FLAG),
    infer=_infer_ldl,
    jvp=_ldl_jvp,
)
