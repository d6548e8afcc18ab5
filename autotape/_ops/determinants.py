"""Determinants, with derivatives of every order that hold at singular matrices too."""

from contextlib import suppress

import numpy as np

from autotape._core import Spec
from autotape._core.shapes import broadcast_shapes
from autotape._core.types import Array, Cotangent, Data, Flags, Result, Tangents
from autotape._ops.elementwise import imag, nonzero_or_one
from autotape._ops.families import general
from autotape._ops.lapack import check_square, linalg_dtype, real_dtype
from autotape._ops.matrices import adjoint, as_matrix, largest, matrix_sums
from autotape._ops.parameters import takes
from autotape._ops.scans import products_of_others
from autotape._ops.solves import inv
from autotape._ops.structure import swap_last


def _cofactors_by_svd(a: Data, direction: object = None) -> Data:
    is_finite = np.isfinite(a).all((-2, -1), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(is_finite, a, 0))
    s, eye = s[..., None, :], np.eye(a.shape[-1], dtype=bool)
    if direction is None:
        core = eye * products_of_others(s)
    else:
        minors = np.where(eye, 0, products_of_others(np.where(eye, 1, s)))
        rotated = adjoint(u) @ direction @ adjoint(vh)
        core = eye * (minors @ np.diagonal(rotated, 0, -2, -1)[..., None])
        core = core - minors * swap_last(rotated)
    phase = as_matrix(np.sign(np.linalg.det(u) * np.linalg.det(vh)))
    return np.where(is_finite, phase * (u.conj() @ core @ vh.conj()), np.nan)


def _cofactors(a: Data, *directions: object) -> Data:
    if not directions:
        with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
            scale = as_matrix(np.linalg.det(a))
            result = scale * swap_last(np.linalg.inv(a))
            if (abs(scale) >= np.finfo(scale.dtype).tiny).all() and np.isfinite(result).all():
                return result
    if len(directions) < 2 or not a.size:
        return _cofactors_by_svd(a, *directions[:1])
    # They are affine in each row of `a`, so a difference along one row is exact.
    first, *others = directions
    scale = nonzero_or_one(largest(a)) / nonzero_or_one(largest(first))
    rows = np.eye(a.shape[-1], dtype=bool)[..., None]
    changes = (
        _cofactors(np.where(row, first * scale, a), *others)
        - _cofactors(np.where(row, 0, a), *others)
        for row in rows
    )
    return sum(changes) / scale


def _expanded_cofactors(a: Array, *directions: Array) -> Array:
    """A cofactor is linear in each row but its own. This takes `n` times the work of the kernel."""
    if len(directions) != 1 or a.shape[-1] > 8:
        return None
    scale = nonzero_or_one(largest(a)) / nonzero_or_one(largest(directions[0]))
    rows, each = np.eye(a.shape[-1], dtype=bool)[..., None], (..., None, slice(None), slice(None))
    changed = np.where(rows, (directions[0] * scale)[each], a[each])
    return np.sum(np.where(rows, 0, cofactors(changed)), -3) / scale


def _infer_cofactors(*operands: Spec) -> Spec:
    shape = broadcast_shapes(*[x.shape for x in operands])
    return Spec(shape, linalg_dtype(*[x.dtype for x in operands]))


def _varied(position: int, change: Array, a: Array, *directions: Array) -> Array:
    """A derivative of the determinant is symmetric in its directions: one rule serves all."""
    return cofactors(a, change, *[x for i, x in enumerate(directions, 1) if i != position])


# The matrix of cofactors of `a`, differentiated along each of the directions that follow.
cofactors = general(
    "cofactors",
    _cofactors,
    takes(2, ...),
    infer=_infer_cofactors,
    expansion=_expanded_cofactors,
    jvp=lambda tangents, out, *inputs: sum(
        _varied(i, t, *inputs) for i, t in enumerate(tangents) if t is not None
    ),
    vjp=lambda g, wanted, out, *inputs: [
        _varied(i, g, *inputs) if is_wanted else None for i, is_wanted in enumerate(wanted)
    ],
)


def _infer_det(a: Spec) -> Spec:
    check_square(a)
    return Spec(a.shape[:-2], linalg_dtype(a.dtype))


det = general(
    "det",
    np.linalg.det,
    takes(2),
    infer=_infer_det,
    jvp=lambda tangents, out, a: matrix_sums(cofactors(a) * tangents[0]),
    vjp=lambda g, wanted, out, a: (cofactors(a) * as_matrix(g),),
)


def _slogdet_jvp(tangents: Tangents, out: Result, a: Array) -> Result:
    change = matrix_sums(swap_last(inv(a)) * tangents[0])
    return imag(change) * out[0] * 1j if a.dtype.kind == "c" else None, change


def _slogdet_vjp(g: Cotangent, wanted: Flags, out: Result, a: Array) -> Result:
    of_sign, weight = g
    if of_sign is not None and a.dtype.kind == "c":
        weight = imag(of_sign * out[0]) * 1j + (0 if weight is None else weight)
    return (None if weight is None else swap_last(inv(a)) * as_matrix(weight),)


slogdet = general(
    "slogdet",
    lambda a: tuple(np.linalg.slogdet(a)),
    takes(2),
    infer=lambda a: (_infer_det(a), Spec(a.shape[:-2], real_dtype(a.dtype))),
    jvp=_slogdet_jvp,
    vjp=_slogdet_vjp,
)
