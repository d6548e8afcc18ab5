"""Finding which of a loop's values have a tangent, a cotangent or a batch axis.

A rule guesses "only those that start with one", stages the body, and starts again if the body gives
one to others. Giving every value one would be slower, and would make NaN of zero times infinity.
"""

from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")


class Unsettled(Exception):
    """What is being staged rests on a guess that has just been corrected."""


def settled(attempt: Callable[[], T]) -> T:
    while True:
        try:
            return attempt()
        except Unsettled:
            continue


class Guesses(list[bool]):
    """A flag for each value. They are only ever set, so they settle."""

    def include(self, found: Iterable[bool], assumed: int) -> None:
        """Set those in `found`. The present attempt depends on the first `assumed` of them."""
        before = self[:assumed]
        self[:] = [old or new for old, new in zip(self, found, strict=True)]
        if self[:assumed] != before:
            raise Unsettled
