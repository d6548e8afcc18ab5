"""Derivatives, with their masks, as the plain arrays that cross the boundary of a graph."""

from collections.abc import Sequence

import numpy as np

from autotape._autodiff.masks import flags_like, spread_mask
from autotape._compiler.control_ops.flags import Guesses
from autotape._compiler.control_ops.lists import pick, present, split, spread
from autotape._compiler.graph import Graph, walk
from autotape._core.types import Array, Arrays, Cotangent, Shaped
from autotape._ops import primitives as ops
from autotape._ops.cotangents import Masked
from autotape._ops.families import STEEP, TAME

Terms = Sequence[Cotangent]


def hazards_in(*operands: Array, **params: object) -> int:
    """Those of the graphs that an op carries."""
    found = 0
    for node in (x for graph in params.values() if type(graph) is Graph for x in walk(graph)):
        if node.op.elementwise and node.op.hazards:
            found |= node.op.hazards(*[x.data for x in node.inputs])
    return found


class Packing:
    """Which of some derivatives have a value and which a mask. An absent one is all masked."""

    def __init__(self, terms: Terms, hazards: int = STEEP) -> None:
        self.with_masks = bool(hazards & ~TAME)
        self.values = Guesses(present(terms))
        self.masks = Guesses([False] * len(terms))
        self.include(terms, 0)

    def include(self, terms: Terms, assumed: int | None = None) -> None:
        """Make room for `terms` too. The present attempt depends on the first `assumed` places."""
        assumed = len(terms) if assumed is None else assumed
        has_value = [flag or x is not None for flag, x in zip(self.values, terms)]
        needs_mask = [x is None or type(x) is Masked for x in terms]
        has_mask = [self.with_masks and a and b for a, b in zip(has_value, needs_mask)]
        try:
            self.values.include(has_value, assumed)
        finally:
            self.masks.include(has_mask, assumed)

    @property
    def size(self) -> int:
        return sum(self.values) + sum(self.masks)

    def pack(self, terms: Terms, likes: Sequence[Shaped] | None = None) -> list[Array]:
        """`likes` give the shapes of the terms that are absent."""
        pairs = list(zip(terms, likes or terms))
        values = [
            ops.zeros(y) if x is None else ops.unmasked(x) for x, y in pick(self.values, pairs)
        ]
        return values + [_mask(*pair) for pair in pick(self.masks, pairs)]

    def unpack(self, arrays: Arrays) -> list[Cotangent]:
        values, masks = split(arrays, sum(self.values))
        pairs = zip(spread(self.values, values), spread(self.masks, masks))
        return [x if mask is None else Masked(x, mask, True, True) for x, mask in pairs]


def _mask(term: Cotangent, like: Shaped) -> Array:
    if type(term) is not Masked:
        return ops.full(flags_like(like), term is not None)
    return ops.cast(spread_mask(term), np.dtype(bool))
