"""Cotangents that a rule returns unfinished, because the sweep can finish them better."""

from dataclasses import dataclass

from autotape._core.types import Array, Cotangent, Index


@dataclass(slots=True)
class Masked:
    """`value` where `mask` holds and exactly zero elsewhere, even if `value` is NaN there."""

    value: Cotangent
    mask: Cotangent
    is_zeroed: bool = False  # `value` is already zero outside the mask
    is_soft: bool = False  # outside it `value` is zero or NaN, and a zero may have a derivative


@dataclass(slots=True)
class Scattered:
    """Zero, but for `value` added at an index."""

    value: Array
    arrays: tuple[Array, ...]
    index: Index


@dataclass(slots=True)
class Cleared:
    """`value` with zero at an index."""

    value: Array
    arrays: tuple[Array, ...]
    index: Index
