"""Vectors that their matrix does not determine, whose derivative warns if it is used.

Reverse mode visits only what is used. Forward mode computes every tangent, so an accumulator keeps
a mask of the doubtful elements beside the tangent, and warns when something computes with them.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape._core.op import Op, Params
from autotape._core.shapes import Array
from autotape._ops.elementwise import warn_where
from autotape._ops.families import elementwise, zero
from autotape._ops.indexing import getitem
from autotape._ops.structure import expand

_UNDETERMINED = (
    "a derivative went through eigenvectors or singular vectors that the matrix does not "
    "determine: their values are tied, they only complete a basis, or their phase is arbitrary. "
    "It is finite, but may be wrong; so may a second derivative of tied values. Separate the "
    "values, pass full_matrices=False, or use a function of the whole matrix, such as pinv, sqrtm "
    "or polar."
)


def warn_if_ambiguous(derivative: Array, doubt: Array) -> Array:
    return derivative if doubt is None else warn_where(derivative, doubt, message=_UNDETERMINED)


# A zero cotangent proves nothing about a `tied` vector, since it is divided by a zero gap. It does
# about a `spare` one, which completes a basis.
doubted = elementwise(
    "doubted",
    lambda x, tied, spare: np.broadcast_to(x, np.broadcast(x, tied, spare).shape),
    x=lambda g, tied, spare: warn_if_ambiguous(g, tied | (spare & (g != 0))),
    tied=zero,
    spare=zero,
)
doubted.jvp = lambda tangents, out, inputs, params: tangents[0]


def pass_ambiguity(
    op: Op, tangents: Sequence[Any], doubts: Sequence[Any], operands: Sequence[Any], params: Params
) -> tuple[list[Any], Array]:
    """The tangents to give to the JVP of `op`, and the doubtful elements of its result."""
    if doubts[0] is not None and (op is getitem or op.layout == "rearranges"):
        return list(tangents), op(doubts[0], *operands[1:], **params)
    doubt = expand(operands[1] | operands[2], operands[0].shape) if op is doubted else None
    return list(map(warn_if_ambiguous, tangents, doubts)), doubt
