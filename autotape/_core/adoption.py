"""What the layers below `at.adopt` tell it and ask it."""

from collections.abc import Mapping, Sequence
from types import FrameType
from typing import Any, Protocol

from autotape._core.types import Array, Func, Nest, Result


class Adoption(Protocol):
    def enter(self, holder: object) -> None:
        """A scope that transforms has opened."""

    def leave(self, holder: object) -> None:
        """Some scope has closed."""

    def around(
        self, run: Func, function: Func, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Nest:
        """`run(*args, **kwargs)`, which is one whole transform of the user's `function`."""

    def made(self, result: Result) -> None:
        """A tensor is new, or each of a tuple is."""

    def with_data(self, function: Func) -> Func:
        """`function`, fit to be called with arguments that are not differentiated."""

    def covers(self, namespace: Mapping[str, Any]) -> bool:
        """Whether code with these globals is adopted."""


# Empty while nothing is adopted, so that the rest pay one test of a list.
ADOPTION: list[Adoption] = []


def is_adopted(frame: FrameType) -> bool:
    return any(adoption.covers(frame.f_globals) for adoption in ADOPTION)


def counted(tensor: Array) -> Array:
    """A new tensor that did not come from `execute`, once the adoption knows of it."""
    for adoption in ADOPTION:
        adoption.made(tensor)
    return tensor
