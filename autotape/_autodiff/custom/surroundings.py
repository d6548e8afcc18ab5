"""Keeping what a rule reads from outside itself as it was when its function was called.

Closure cells and globals are rebound, in a copy of the rule and of the helpers that it names.
Objects, lists, dicts and other modules are shared with the caller, so a change to those can only be
reported.
"""

from collections.abc import Hashable, Iterable
from functools import partial
from types import CodeType, FunctionType
from typing import Any

import numpy as np

from autotape._autodiff.boundary import NUMBERS
from autotape._autodiff.closures import Names, names_in, no_names, rebound
from autotape._autodiff.walker import Container, Place, Walker
from autotape._core import StateError, Tensor
from autotape._core.library import is_installed
from autotape._core.reading import snapshot
from autotape._core.shapes import read_only
from autotape._core.types import Array

_DEPTH = 3  # of attributes and items that are looked through
_NO_NAMES = no_names()


class Surroundings(Walker):
    """Use it under a `Capture`, which keeps the value of each tensor that is met."""

    def __init__(self) -> None:
        super().__init__()
        self._shared: dict[Hashable, tuple[Place, Array]] = {}  # each with its first value
        self._functions: list[FunctionType] = []  # being rebound, outermost first
        self._names: list[Names] = []  # of all that were rebound

    def frozen(self, x: object, names: Names = _NO_NAMES) -> Any:
        """`x` as it is now, for code that uses `names`."""
        freeze = partial(self.frozen, names=names)
        if isinstance(x, np.ndarray):
            return read_only(x.copy())
        if type(x) is tuple:
            return tuple(map(freeze, x))
        if type(x) is partial:
            keywords = {name: freeze(value) for name, value in x.keywords.items()}
            return partial(freeze(x.func), *freeze(x.args), **keywords)
        if type(x) is FunctionType:
            return self._rebound(x)
        self.walk([x], names, _DEPTH)
        return x

    def note_argument(self, x: object) -> None:
        """Watch an object that a rule, frozen already, will be given."""
        for names in self._names:
            self.walk([x], names, _DEPTH)

    def _rebound(self, f: FunctionType) -> Any:
        callers = self._functions
        if f in callers:
            return f
        if callers and f.__globals__ is not callers[0].__globals__:
            self.walk([f], _NO_NAMES, _DEPTH)
            return f
        callers.append(f)
        self._names.append(names := names_in(f.__code__))
        copy = rebound(f, partial(self.frozen, names=names))
        callers.pop()
        return copy

    def names_of(self, function: FunctionType) -> Names | None:
        code, names = function.__code__, names_in(function.__code__)
        has_scratch_space = "[]" in names.stored or "out" in _keywords(code)
        # What installed packages keep is their own business, and changes as they are used.
        return None if has_scratch_space or is_installed(code.co_filename) else names

    def keys_of(self, container: Container, names: Names) -> Iterable[Hashable]:
        """Those that the code may read, and does not itself change."""
        if "[]" in names.stored or names.attributes & {"append", "extend", "pop", "update"}:
            return ()
        if isinstance(container, dict):
            return [key for key in names.strings if key in container]
        return range(len(container)) if len(container) <= 16 else ()

    def met(self, x: object) -> None:
        if isinstance(x, Tensor):
            snapshot(x)

    def found(self, place: Place, names: Names) -> bool:
        if place.key in (names.stores if isinstance(place.owner, FunctionType) else names.stored):
            return False
        if place.identity not in self._shared and isinstance(value := place.get(), NUMBERS):
            first = value.copy() if isinstance(value, np.ndarray) else value
            self._shared[place.identity] = place, first
        return True

    def check(self, name: str) -> None:
        for (owner, key, get, _), first in self._shared.values():
            try:
                now = get()
            except LookupError:
                continue  # the rule fails by itself if it needs this
            if not _is_unchanged(now, first):
                way = f"of a {type(owner).__name__}"
                if isinstance(owner, FunctionType):
                    way = f"through {owner.__name__}"
                raise StateError(
                    f"the rule of {name} reads {key!r} {way}, which has changed since the call. "
                    "Read it into a local variable during the call, and use that in the rule."
                )


def _keywords(code: CodeType) -> list[Any]:
    """Those of the calls in `code`, among other constants."""
    return [x for constant in code.co_consts if type(constant) is tuple for x in constant]


def _is_unchanged(now: Any, before: Any) -> bool:
    if isinstance(now, Tensor) or isinstance(before, Tensor):
        return now is before
    return (
        np.shape(now) == np.shape(before) and np.array(now).tobytes() == np.array(before).tobytes()
    )
