"""The elements of a sweep that contribute exactly 0; `hazards.py` has the principle.

A zero cotangent would not silence an infinite slope behind it; a mask does. It travels back
through ops that work on elements or move them, as far as there are such slopes (`needs_mask`).
"""

from collections.abc import Callable, Sequence

import numpy as np

from autotape._autodiff.hazards import nonzero
from autotape._core import Op, Spec
from autotape._core.shapes import same_shape, shape_of
from autotape._core.types import Array, Cotangent, Shaped, is_a
from autotape._ops import primitives as ops
from autotape._ops.cotangents import Cleared, Masked, Scattered
from autotape._ops.elementwise import unmasked

_RAW, _BOOL = (np.ndarray, np.generic), np.dtype(bool)


def flags_like(x: Shaped) -> Spec:
    return Spec(x.shape, _BOOL)


def spread_mask(term: Masked) -> Cotangent:
    """The mask, with the shape of the value."""
    if type(term.value) is Scattered or same_shape(shape_of(term.mask), term.value.shape):
        return term.mask
    return ops.expand(term.mask, term.value.shape)


def with_mask(term: Scattered | Cleared) -> Masked:
    """Mask the elements that were not read, or that were overwritten."""
    used = np.True_ if type(term) is Scattered else ops.full(flags_like(term.value), True)
    return Masked(term, type(term)(used, term.arrays, term.index), True)


def pull_back_masked(
    op: Op, wanted: int, vjp: Callable[[Array], Sequence[Cotangent]], g: Masked
) -> Sequence[Cotangent]:
    if not op.elementwise:  # the mask goes where the elements go
        pairs = zip(vjp(unmasked(g)), vjp(spread_mask(g)))
        return [
            x if x is None else Masked(unmasked(x), _as_flags(used), True, g.is_soft)
            for x, used in pairs
        ]
    if is_a(g.mask, _RAW) and np.count_nonzero(g.mask) == g.mask.size:
        return vjp(g.value)
    is_zeroed = g.is_zeroed and op.saves(wanted) == (0, False)
    return [x if x is None else narrowed(x, g.mask, is_zeroed, g.is_soft) for x in vjp(g.value)]


def _as_flags(used: Cotangent) -> Cotangent:
    return used.value & used.mask if type(used) is Masked else used


def narrowed(term: Cotangent, mask: Array, is_zeroed: bool, is_soft: bool) -> Masked:
    if type(term) is not Masked:
        return Masked(term, mask, is_zeroed, is_soft)
    is_soft = is_soft or term.is_soft
    return Masked(unmasked(term) if is_soft else term.value, term.mask & mask, False, is_soft)


def masked_seed(seed: Cotangent) -> Cotangent:
    """A zero in a user's seed, such as a Jacobian's, leaves that element out."""
    if type(seed) is Masked or not seed.shape or (mask := nonzero(seed)) is None:
        return seed
    return Masked(seed, mask, True, True)
