"""The roots of polynomials, whose coefficients lie along the last axis, highest power first."""

import numpy as np

from autotape._core import Spec
from autotape._core.types import Array, Data, Tangents
from autotape._ops.elementwise import warn_where
from autotape._ops.families import general
from autotape._ops.lapack import epsilon
from autotape._ops.matrices import magnitude, reciprocal_unless
from autotape._ops.parameters import SIZE, takes

_REPEATED = (
    "the polynomial has a repeated root, or nearly so, which has no derivative; the result is "
    "finite, but may be wrong. Divide out the repeated factor, or work with the coefficients."
)


def _infer(p: Spec, count: int) -> Spec:
    return Spec((*p.shape[:-1], count), np.result_type(p.dtype, np.complex64))


def _roots(p: Data, count: int) -> Data:
    shape, dtype = _infer(p, count)
    result = np.full(shape, np.nan, dtype)  # in a batch, some may have a lower degree
    for row in np.ndindex(shape[:-1]):
        found = np.roots(p[row])
        result[row][: len(found)] = found
    return result


def _jvp(tangents: Tangents, out: Array, p: Array, count: int) -> Array:
    """A root moves so that the polynomial stays zero there.

    This also holds for the zero coefficients that `np.roots` strips before it finds eigenvalues.
    """
    change = value = slope = bend = size = 0
    for i in range(p.shape[-1]):
        change = change * out + tangents[0][..., i : i + 1]
        bend = bend * out + slope
        slope = slope * out + value
        value = value * out + p[..., i : i + 1]
        size = size * magnitude(out) + magnitude(p[..., i : i + 1])
    # Rounding moves a root by about epsilon * size / slope, which must leave its slope alone.
    is_repeated = magnitude(slope) <= 10 * np.sqrt(epsilon(p) * size) * np.sqrt(magnitude(bend))
    change = change * -reciprocal_unless(slope == 0, slope)
    return warn_where(change, is_repeated, message=_REPEATED)


roots = general("roots", _roots, takes(1, count=SIZE), infer=_infer, jvp=_jvp)
