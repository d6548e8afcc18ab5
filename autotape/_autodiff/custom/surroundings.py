"""Keeping what a rule reads from outside itself as it was when its function was called.

Closure cells and globals are rebound, in a copy of the rule and of the helpers that it names.
Objects, lists, dicts and other modules are shared with the caller, so a change to those can only be
reported.
"""

from collections.abc import Hashable, Iterable
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from autotape._autodiff.boundary import NUMBERS
from autotape._autodiff.closures import rebound
from autotape._autodiff.names import READ, Names, names_in
from autotape._autodiff.places import VIEW, Place
from autotape._autodiff.walker import Container, Walker
from autotape._core import StateError, Tensor, warn
from autotape._core.library import is_installed
from autotape._core.reading import snapshot
from autotape._core.shapes import read_only
from autotape._core.types import Array, is_a

_DEPTH = 6  # of attributes and items that are looked through
_SHORT = 256  # of a container whose items are all watched
_NO_NAMES = Names({}, {})


class Surroundings(Walker):
    """Use it under a `Capture`, which keeps the value of each tensor that is met."""

    def __init__(self) -> None:
        super().__init__()
        # Each with its first value, and whether a change to it is sure to matter.
        self._shared: dict[Hashable, tuple[Place, Array, bool]] = {}
        self._functions: list[FunctionType] = []  # being rebound, outermost first
        self._names: list[Names] = []  # of all that were rebound

    def frozen(self, x: object, names: Names = _NO_NAMES) -> Any:
        """`x` as it is now, for code that uses `names`."""
        freeze = partial(self.frozen, names=names)
        if is_a(x, np.ndarray):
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
        # What installed packages keep is their own business, and changes as they are used.
        code = function.__code__
        return None if is_installed(code.co_filename) else names_in(code)

    def keys_of(self, container: Container, names: Names) -> Iterable[Hashable]:
        """Of a long one, only those that the code names."""
        if not isinstance(container, dict):
            return range(len(container) if len(container) <= _SHORT else 0)
        keys = container if len(container) <= _SHORT else names.attributes
        return [key for key in keys if key in container]

    def met(self, x: object) -> bool:
        if isinstance(x, Tensor):
            snapshot(x)
        return True

    def found(self, place: Place, value: object, use: int, names: Names) -> bool:
        if place.route is VIEW or (use != READ and isinstance(value, (*NUMBERS, list, dict))):
            return False  # the rule's own tally, log or scratch space
        if place.identity not in self._shared and isinstance(value, NUMBERS):
            first = value.copy() if is_a(value, np.ndarray) else value
            is_named = place.key in names.attributes or place.key in names.variables
            is_named |= isinstance(place.owner, list | tuple) and len(place.owner) <= 16
            self._shared[place.identity] = place, first, is_named and not names.writes
        return True

    def check(self, name: str) -> None:
        for place, first, is_certain in self._shared.values():
            try:
                now = place.get()
            except LookupError:
                continue  # the rule fails by itself if it needs this
            if not _is_unchanged(now, first):
                way = f"of a {type(place.owner).__name__}"
                if isinstance(place.owner, FunctionType):
                    way = f"through {place.owner.__name__}"
                message = (
                    f"the rule of {name} {'reads' if is_certain else 'may read'} {place.key!r} "
                    f"{way}, which has changed since the call. Read it into a local variable "
                    "during the call, and use that in the rule."
                )
                if is_certain:
                    raise StateError(message)
                warn(message)


def _is_unchanged(now: Any, before: Any) -> bool:
    if isinstance(now, Tensor) or isinstance(before, Tensor):
        return now is before
    return (
        np.shape(now) == np.shape(before) and np.array(now).tobytes() == np.array(before).tobytes()
    )
