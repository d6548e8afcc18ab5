"""Vectors that their matrix does not determine, whose derivative warns if it is used.

Reverse mode visits only what is used. Forward mode computes every tangent, so an accumulator keeps
a mask of the ambiguous elements beside the tangent, and warns when something computes with them.
"""

import numpy as np

from autotape._core import Op
from autotape._core.types import Array, Arrays, Params, Tangents
from autotape._ops.elementwise import warn_where
from autotape._ops.families import elementwise, zero
from autotape._ops.linear import expand

_UNDETERMINED = (
    "a derivative went through eigenvectors or singular vectors that the matrix does not "
    "determine: their values are tied, they only complete a basis, or their phase is arbitrary. "
    "It is finite, but may be wrong; so may a second derivative of tied values. Separate the "
    "values, pass full_matrices=False, or use a function of the whole matrix, such as pinv, sqrtm "
    "or polar."
)


def warn_if_ambiguous(derivative: Array, mask: Array) -> Array:
    return derivative if mask is None else warn_where(derivative, mask, message=_UNDETERMINED)


# A zero cotangent proves nothing about a `tied` vector, since it is divided by a zero gap. It does
# about a `spare` one, which completes a basis.
ambiguous = elementwise(
    "doubted",  # as saved functions call it
    lambda x, tied, spare: np.broadcast_to(x, np.broadcast(x, tied, spare).shape),
    x=lambda g, tied, spare: warn_if_ambiguous(g, tied | (spare & (g != 0))),
    tied=zero,
    spare=zero,
    jvp=lambda tangents, out, inputs, params: tangents[0],
    ambiguous=lambda x, tied, spare: expand(tied | spare, x.shape),
)


def pass_ambiguity(
    op: Op, tangents: Tangents, masks: Arrays, operands: Arrays, params: Params
) -> tuple[list[Array], Array]:
    """The tangents to give to the JVP of `op`, and the ambiguous elements of its result."""
    if masks[0] is not None and op.rearranges:
        return list(tangents), op(masks[0], *operands[1:], **params)
    return list(map(warn_if_ambiguous, tangents, masks)), op.ambiguous and op.ambiguous(*operands)
