"""Flat lists of values, and the flags that pick among them."""

from collections.abc import Sequence

from autotape._core.types import Array, Arrays, Flags


def split(values: Sequence[object], *counts: int) -> list[list[Array]]:
    remaining = iter(values)
    return [*[[next(remaining) for _ in range(count)] for count in counts], list(remaining)]


def inexact(values: Arrays) -> list[bool]:
    return [x.dtype.kind in "fc" for x in values]


def present(values: Sequence[object]) -> list[bool]:
    return [x is not None for x in values]


def pick(flags: Flags, values: Sequence[object]) -> list[Array]:
    return [x for flag, x in zip(flags, values) if flag]


def spread(flags: Flags, values: Sequence[object]) -> list[Array]:
    """The inverse of `pick`, with `None` in the gaps."""
    remaining = iter(values)
    return [next(remaining) if flag else None for flag in flags]
