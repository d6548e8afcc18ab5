"""Eigenvalues, singular values and their vectors, on stacks of matrices.

The derivative of a vector leaves out the terms that would divide by the gap between tied values.
Callers mark such vectors as `ambiguous`, and so do the rules, for the sake of higher orders.
"""

import math
from typing import Any

import numpy as np

from autotape._core import Spec
from autotape._core.types import Array, Data, Flags, Result, Tangents
from autotape._ops import lapack, matrices
from autotape._ops.ambiguity import ambiguous, warn_if_ambiguous
from autotape._ops.elementwise import conj, imag, kinked, minimum, real, warn_where, where
from autotape._ops.families import general
from autotape._ops.indexing import resized
from autotape._ops.joining import join
from autotape._ops.matrices import adjoint, as_column, as_row, diagonal, largest, magnitude
from autotape._ops.parameters import FLAG, among, takes
from autotape._ops.products import product
from autotape._ops.reductions import argmax
from autotape._ops.solves import inv
from autotape._ops.structure import cast, swap_last

_DEFECTIVE = (
    "the matrix is defective, or nearly so: its eigenvectors are parallel, and its eigenvalues "
    "have no derivative. Use a function of the whole matrix, such as det, trace or expm."
)


def rounding(values: Array) -> Array:
    """How far rounding may have moved a row of computed eigenvalues or singular values."""
    return largest(values) * (8 * math.sqrt(int(values.shape[-1])) * lapack.epsilon(values))


def _close(values: Array) -> Array:
    return magnitude(values - swap_last(values)) <= rounding(values)


def tied(values: Array) -> Array:
    """Which of a row of values equal another."""
    return matrices.column_sums(_close(values)) > 1


def _inverse_gaps(values: Array) -> Array:
    gaps = values - swap_last(values)
    return matrices.reciprocal_unless(_close(values) | matrices.on_diagonal(gaps), gaps)


def eigenvectors(v: Array, w: Array) -> Array:
    """`v`, with the vectors of tied values marked as ambiguous."""
    if type(v) is np.ndarray:  # which has no derivative
        return v
    return ambiguous(v, tied(as_row(w)), np.False_)


def _phase_drift(element: Array, tangent: Array) -> Array:
    """LAPACK keeps one element of each complex vector real: the turn that `tangent` gives it."""
    is_lost = magnitude(element) < math.sqrt(lapack.epsilon(element))
    return imag(tangent) * matrices.reciprocal_unless(is_lost, real(element)) * 1j


def _infer_eigh(a: Spec, **params: object) -> tuple[Spec, Spec]:
    lapack.check_square(a)
    return Spec(a.shape[:-1], lapack.real_dtype(a.dtype)), Spec(
        a.shape, lapack.linalg_dtype(a.dtype)
    )


def _eigh(a: Data, lower: bool, driver: str | None) -> Data:
    if driver is None:
        return tuple(np.linalg.eigh(a, "L" if lower else "U"))
    return lapack.with_scipy("eigh", _infer_eigh(a), a, lower=lower, driver=driver)


def _eigh_jvp(tangents: Tangents, out: Result, a: Array, lower: bool, driver: str | None) -> Result:
    w, v = out[0], eigenvectors(out[1], out[0])
    rotated = adjoint(v) @ tangents[0] @ v
    dv = v @ (rotated * _inverse_gaps(as_row(w)))
    if v.dtype.kind == "c":
        edge = (..., slice(1) if lower else slice(-1, None), slice(None))
        dv = dv - v * _phase_drift(v[edge], dv[edge])
    return diagonal(rotated), dv


# `a` is Hermitian. `lower`, and SciPy's `driver` if any, decide only the signs of the vectors.
eigh = general(
    "eigh",
    _eigh,
    takes(2, lower=FLAG, driver=among(None, "ev", "evd", "evr", "evx")),
    infer=_infer_eigh,
    jvp=_eigh_jvp,
)


def _infer_eig(a: Spec, *pencil: Spec) -> tuple[Spec, Spec]:
    lapack.check_square(a)
    dtype = np.result_type(lapack.linalg_dtype(a.dtype), 1j)
    return Spec(a.shape[:-1], dtype), Spec(a.shape, dtype)


def _eig(a: Data, *pencil: object) -> Data:
    if pencil:
        return lapack.with_scipy("eig", _infer_eig(a), *pencil)
    return tuple(x.astype(np.result_type(x, 1j), copy=False) for x in np.linalg.eig(a))


def _left_vectors(v: Array) -> Array:
    left = inv(v)
    return warn_where(left, largest(left) > lapack.epsilon(v) ** -0.4, message=_DEFECTIVE)


def _eig_jvp(tangents: Tangents, out: Result, a: Array, *pencil: Array) -> Result:
    w, v = out[0], eigenvectors(out[1], out[0])
    if not v.size:
        return None, None
    rotated = _left_vectors(v) @ tangents[0] @ v
    dv = v @ (rotated * _inverse_gaps(as_row(w)))
    # Each vector keeps unit length, and its largest element stays real.
    peak = as_column(np.arange(int(v.shape[-1]))) == as_row(argmax(magnitude(v), axis=v.ndim - 2))
    turn = _phase_drift(
        matrices.column_sums(where(peak, v, 0)), matrices.column_sums(where(peak, dv, 0))
    )
    return diagonal(rotated), dv - v * (real(matrices.column_sums(conj(v) * dv)) + turn)


# If `a` is `solve(b, c)`, the constant pencil `c, b` may follow, to get the order that SciPy gives.
eig = general("eig", _eig, takes(2, ...), infer=_infer_eig, jvp=_eig_jvp)


def _schur_jvp(tangents: Tangents, out: Result, a: Array) -> Result:
    """The leading Schur vectors span the leading eigenvectors, and turn as those do."""
    (t, z), n = out, a.shape[-1]
    (w, v), rotated = eig(t), adjoint(z) @ tangents[0] @ z
    left, gaps = _left_vectors(v), warn_if_ambiguous(_inverse_gaps(as_row(w)), tied(as_row(w)))
    flow = v @ ((left @ rotated @ v) * gaps) @ left
    pairs = np.eye(n, k=-1, dtype=bool) & (t != 0)
    turn = where(
        np.tri(n, k=-1, dtype=bool) & ~pairs, flow if t.dtype.kind == "c" else real(flow), 0
    )
    turn = turn - adjoint(turn)
    if t.dtype.kind != "c":  # each block of two also turns to keep its diagonal equal
        drift, lean = as_row(diagonal(rotated + t @ turn - turn @ t)), t + swap_last(t)
        is_round = magnitude(lean) <= rounding(as_row(w))
        angle = (swap_last(drift) - drift) * matrices.reciprocal_unless(is_round | ~pairs, 2 * lean)
        angle = warn_if_ambiguous(angle, is_round & pairs)
        turn = turn + angle - swap_last(angle)
    return where(np.tri(n, k=-1, dtype=bool) & ~pairs, 0, rotated + t @ turn - turn @ t), z @ turn


schur = general(
    "schur",
    lambda a: lapack.with_scipy("schur", (Spec(a.shape, a.dtype),) * 2, a),
    takes(2),
    infer=lambda a: (a, a),
    jvp=_schur_jvp,
)


def _infer_svd(a: Spec, full: bool) -> tuple[Spec, Spec, Spec]:
    lapack.check_matrices(a)
    (*stack, m, n), dtype = a.shape, lapack.linalg_dtype(a.dtype)
    k = min(m, n)
    return (
        Spec((*stack, m, m if full else k), dtype),
        Spec((*stack, k), lapack.real_dtype(dtype)),
        Spec((*stack, n if full else k, n), dtype),
    )


def singular_vectors(u: Array, s: Array) -> Array:
    """The columns of `u` or `v`, marked as ambiguous where the matrix does not determine them."""
    if type(u) is np.ndarray:
        return u
    s, (size, count), k = as_row(s), map(int, u.shape[-2:]), int(s.shape[-1])
    has_phase = u.dtype.kind == "c"
    ties = tied(s)
    if size > k or has_phase:
        ties = ties | (s <= rounding(s))
    spare = (np.arange(count) >= k) & bool(k and (has_phase or count > k + 1))
    return ambiguous(u, resized(ties, count), spare)


def _completed(du: Array, u: Array) -> Array:
    """`du`, followed by the least change that keeps the spare columns of `u` orthogonal."""
    k = du.shape[-1]
    if u.shape[-1] == k:
        return du
    return join([du, -(u[..., :k] @ (adjoint(du) @ u[..., k:]))], du.ndim - 1)


def _svd_jvp(tangents: Tangents, out: Result, a: Array, full: bool) -> Result:
    (da,), (whole_u, s, whole_vh), (m, n) = tangents, out, a.shape[-2:]
    k, whole_v = min(m, n), adjoint(whole_vh)
    u, v = singular_vectors(whole_u[..., :k], s), singular_vectors(whole_v[..., :k], s)
    s, pushed = as_row(s), da @ v
    rotated = adjoint(u) @ pushed
    stretch, sums = matrices.hermitian_part(rotated), s + swap_last(s)
    together = stretch * _inverse_gaps(s)
    apart = (rotated - stretch) * matrices.reciprocal_unless(sums <= 2 * rounding(s), sums)
    du, dv = u @ (together + apart), v @ (together - apart)
    if m > k:
        du = du + (pushed - u @ rotated) * matrices.reciprocal_unless(s <= rounding(s), s)
    if n > k:
        dv = dv + (adjoint(da) @ u - v @ adjoint(rotated)) * matrices.reciprocal_unless(
            s <= rounding(s), s
        )
    if u.dtype.kind == "c":
        fixed, tangent = (u, du) if m < n else (v, dv)
        turn = _phase_drift(fixed[..., :1, :], tangent[..., :1, :])
        du, dv = du - u * turn, dv - v * turn
    return _completed(du, whole_u), diagonal(rotated), adjoint(_completed(dv, whole_v))


svd = general(
    "svd",
    lambda a, full: tuple(np.linalg.svd(a, full)),
    takes(2, full=FLAG),
    infer=_infer_svd,
    jvp=_svd_jvp,
)


def _value_factors(values: Array, u: Array, v: Array, *, singular: bool) -> tuple[Array, Array]:
    values = values[..., 0, :]
    if not singular:
        v = eigenvectors(v, values)
        return conj(v), v
    top = as_row(values[..., :1])  # like any norm, they have a kink at the zero matrix
    slope = kinked(cast(top != 0, top.dtype), top)
    return conj(singular_vectors(u, values)) * slope, singular_vectors(v, values)


def _spectrum_jvp(
    tangents: Tangents, out: Array, a: Array, *factors: Array, singular: bool
) -> Array:
    left, right = _value_factors(out, *factors[1:], singular=singular)
    return matrices.column_sums(left * product(tangents[0], right))


def _spectrum_vjp(g: Array, wanted: Flags, out: Array, *inputs: Array, singular: bool) -> Result:
    left, right = _value_factors(out, *inputs[2:], singular=singular)
    return (product(left * g, swap_last(right)),)


# The row `values` of a decomposition of `a`, with a rule that never divides by their gaps.
spectrum = general(
    "spectrum",
    lambda a, values, u, v, singular: values,
    takes(2, 2, 2, 2, singular=FLAG),
    infer=lambda a, values, u, v, singular: values,
    jvp=_spectrum_jvp,
    vjp=_spectrum_vjp,
)


def eigenvalues(a: Array, w: Array, v: Array) -> Array:
    """The `w` of `eigh(a)`, cheap to differentiate."""
    return spectrum(a, as_row(w), v, v, singular=False)[..., 0, :]


def singular_values(a: Array, u: Array, s: Array, vh: Array) -> Array:
    """The `s` of `svd(a)`, cheap to differentiate."""
    k = s.shape[-1]
    return spectrum(a, as_row(s), u[..., :k], adjoint(vh[..., :k, :]), singular=True)[..., 0, :]


def _truncation_term(da: Array, u: Array, s: Array, v: Array, kept: Array) -> Array:
    """What dropping singular values that are not zero adds to a change of the matrix."""
    u, v = singular_vectors(u, s[..., 0, :]), singular_vectors(v, s[..., 0, :])
    rotated, other = adjoint(u) @ da @ v, swap_last(s)
    stretch, same_side = matrices.hermitian_part(rotated), kept == swap_last(kept)
    term = stretch * matrices.reciprocal_unless(same_side, where(kept, s - other, other - s))
    term = term - (rotated - stretch) * matrices.reciprocal_unless(same_side, s + other)
    return u @ (term * minimum(s, other)) @ adjoint(v)


def _pinv_jvp(tangents: Tangents, x: Array, a: Array, *factors: Array, truncates: bool) -> Array:
    """Golub and Pereyra's formula, grouped so that no product has as many columns as `a` rows."""
    da = tangents[0] + _truncation_term(tangents[0], *factors) if truncates else tangents[0]
    turned, xh = adjoint(da), adjoint(x)
    outside = turned - (turned @ a) @ x
    inside = turned @ xh
    return (x @ xh) @ outside + (inside - (x @ a) @ inside - x @ da) @ x


def _pinv(a: Data, u: Data, s: Any, v: Data, kept: Any, truncates: bool) -> Data:
    return (v * matrices.reciprocal_unless(~kept, s)) @ adjoint(u)


def _infer_pinv(a: Spec, u: Spec, s: Spec, v: Spec, kept: Spec, truncates: bool) -> Spec:
    return Spec((*kept.shape[:-2], a.shape[-1], a.shape[-2]), u.dtype)


# The pseudo-inverse of a tall `a` from its SVD, with a rule that holds at tied values.
pinv = general(
    "pinv", _pinv, takes(2, 2, 2, 2, 2, truncates=FLAG), infer=_infer_pinv, jvp=_pinv_jvp
)
