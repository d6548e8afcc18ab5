"""Cotangents that a rule returns unfinished, because the sweep can finish them better."""

from autotape._core.types import Array, Cotangent, Index


class Masked:
    """`value` where `mask` holds and exactly zero elsewhere, even if `value` is NaN there."""

    __slots__ = ("is_soft", "is_zeroed", "mask", "value")

    def __init__(
        self, value: Cotangent, mask: Cotangent, is_zeroed: bool = False, is_soft: bool = False
    ) -> None:
        self.value, self.mask = value, mask
        self.is_zeroed = is_zeroed  # `value` is already zero outside the mask
        self.is_soft = is_soft  # outside it `value` is zero or NaN; a zero may have a derivative


class _AtIndex:
    __slots__ = ("arrays", "index", "value")

    def __init__(self, value: Array, arrays: tuple[Array, ...], index: Index) -> None:
        self.value, self.arrays, self.index = value, arrays, index


class Scattered(_AtIndex):
    """Zero, but for `value` added at an index."""

    __slots__ = ()


class Cleared(_AtIndex):
    """`value` with zero at an index."""

    __slots__ = ()
