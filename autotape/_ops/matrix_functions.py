"""Functions of whole matrices. No rule uses eigenvectors, so all hold at tied values."""

from typing import Any

import numpy as np

from autotape._core import Spec
from autotape._core.shapes import broadcast_shapes
from autotape._core.types import Array, Data, Tangents
from autotape._ops.elementwise import nonzero_or_one, warn_where
from autotape._ops.equations import sylvester
from autotape._ops.families import general
from autotape._ops.joining import join
from autotape._ops.lapack import with_scipy
from autotape._ops.linear import expand, zeros
from autotape._ops.matrices import adjoint, as_row, column_sums, hermitian_part, largest
from autotape._ops.parameters import REAL, among, optional, takes
from autotape._ops.solves import infer_square, solve
from autotape._ops.spectra import rounding, svd
from autotape._ops.structure import stop_gradient, swap_last

_DEFICIENT = (
    "the matrix has too low a rank to determine its polar factor, so the derivative of that "
    "factor may be wrong. Add a small multiple of the identity, or use svdvals."
)


def _infer(a: Spec, name: str, **options: object) -> Spec:
    shape, dtype = infer_square(a)
    return Spec(shape, dtype if name == "expm" else np.result_type(dtype, 1j))


def _kernel(a: Data, name: str, **options: object) -> Any:
    if name == "expm":
        from scipy.linalg import expm

        return np.asarray(expm(a), a.dtype)
    return with_scipy(name, _infer(a, name), a, **options)


def _size(a: Array) -> Array:
    return nonzero_or_one(largest(a))


def frechet(a: Array, direction: Array, **params: object) -> Array:
    """The derivative along `direction`: a corner of the function of a block triangular matrix."""
    shape, n = broadcast_shapes(a.shape, direction.shape), a.shape[-1]
    corner = expand(direction / _size(direction) * _size(a), shape)
    block, axis = expand(a, shape), len(shape) - 1
    blocks = join([join([block, corner], axis), join([zeros(block), block], axis)], axis - 1)
    return matrix_function(blocks, **params)[..., :n, n:] / _size(a) * _size(direction)


def _derivative(a: Array, out: Array, direction: Array, name: str, **options: Any) -> Array:
    if name == "expm":
        return frechet(a, direction, name=name)
    root = out if name == "sqrtm" else matrix_function(a, name="sqrtm")
    change = sylvester(root, root, direction)
    # The others go through the root, whose eigenvalues rounding cannot carry across the branch cut.
    if name == "logm":
        return frechet(root, change, name=name) * 2
    return change if name == "sqrtm" else frechet(root, change, name=name, t=2 * options["t"])


# SciPy's function `name`. All but "expm" may be complex for a real matrix, so here they always are.
matrix_function = general(
    "matrix_function",
    _kernel,
    takes(2, name=among("expm", "logm", "sqrtm", "fractional_matrix_power"), t=optional(REAL)),
    infer=_infer,
    jvp=lambda tangents, out, a, **params: _derivative(a, out, tangents[0], **params),
    vjp=lambda g, wanted, out, a, **params: (
        _derivative(swap_last(a), swap_last(out), g, **params),
    ),
)


def _polar(a: Data) -> Data:
    u, _, vh = np.linalg.svd(a, full_matrices=False)
    return u @ vh


def _polar_jvp(tangents: Tangents, u: Array, a: Array) -> Array:
    stretch, rotated = hermitian_part(adjoint(u) @ a), adjoint(u) @ tangents[0]
    turn = sylvester(stretch, stretch, rotated - adjoint(rotated))
    du = u @ (turn - hermitian_part(turn))
    s = as_row(svd(stop_gradient(a), full=False)[1])
    free = int(a.dtype.kind != "c" and a.shape[-2] == a.shape[-1])  # orthogonality fixes one column
    du = warn_where(du, column_sums(swap_last(s <= rounding(s))) > free, message=_DEFICIENT)
    if a.shape[-2] == a.shape[-1]:
        return du
    return du + adjoint(solve(stretch, adjoint(tangents[0] - u @ rotated)))


# The nearest matrix with orthonormal columns to a tall `a`.
polar = general("polar", _polar, takes(2), infer=lambda a: a, jvp=_polar_jvp)
