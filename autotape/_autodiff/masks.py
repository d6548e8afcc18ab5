"""Elements that `where`, an index or a write discards contribute exactly 0.

A zero cotangent would not silence an infinite slope behind them; a mask does. It travels back
through ops that work on elements or move them, as far as there are such slopes (`needs_mask`).
"""

from collections.abc import Callable, Sequence

import numpy as np

from autotape._core import Op, Spec
from autotape._core.shapes import same_shape, shape_of
from autotape._core.types import Array, Cotangent, Shaped
from autotape._ops import primitives as ops
from autotape._ops.cotangents import Cleared, Masked, Scattered


def unmasked(term: Cotangent) -> Cotangent:
    if type(term) is not Masked:
        return term
    return term.value if term.is_zeroed else ops.where(term.mask, term.value, 0)


def flags_like(x: Shaped) -> Spec:
    return Spec(x.shape, np.dtype(bool))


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
        return [x if x is None else Masked(unmasked(x), _as_flags(used), True) for x, used in pairs]
    if isinstance(g.mask, np.ndarray | np.generic) and g.mask.all():
        return vjp(g.value)
    is_zeroed = g.is_zeroed and op.saves(wanted) == (0, False)
    return [x if x is None else _narrowed(x, g.mask, is_zeroed) for x in vjp(g.value)]


def _as_flags(used: Cotangent) -> Cotangent:
    return used.value & used.mask if type(used) is Masked else used


def _narrowed(term: Cotangent, mask: Array, is_zeroed: bool) -> Masked:
    if type(term) is Masked:
        return Masked(term.value, term.mask & mask)
    return Masked(term, mask, is_zeroed)
