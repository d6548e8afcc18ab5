"""Tensors in the places of numbers and arrays that change, for the length of one trace."""

import operator
import threading
from collections.abc import Collection, Hashable, Mapping
from typing import Any

import numpy as np

from autotape._autodiff.places import MISSING, VIEW, Place, item_route
from autotape._compiler.guards import GuardedTrace
from autotape._compiler.held import Held
from autotape._compiler.tracing import Symbol
from autotape._core import Tensor
from autotape._core.reading import refreshed
from autotape._core.tensor import data_of, wrap
from autotape._core.types import is_a
from autotape._core.views import as_array
from autotape._function.search import Search, search

Swap = tuple[Place, object, object]  # with its old and its new value

# Held from the search to the end of the trace, so that none takes another's stand-in for a value.
standing_in = threading.RLock()


def fixed_owners(found: Search) -> set[int]:
    """The ids of the objects in which nothing can be replaced. A tuple is, by replacing it."""
    places = found.places.values()
    owners = {id(place.owner): place.owner for place, _ in places}
    held = {id(value) for _, value in places}
    fixed = {id(value) for place, value in places if place.route is VIEW}
    for key, x in owners.items():
        is_opaque = str(type(x).__module__).startswith(("numpy", "scipy"))
        if is_opaque or (is_a(x, tuple) and key not in held):
            fixed.add(key)
    while more := {id(x) for at, x in places if is_a(x, tuple) and not can_set(at, fixed)} - fixed:
        fixed |= more
    return fixed


def can_set(place: Place, fixed: Collection[int]) -> bool:
    return id(place.owner) not in fixed and (bool(place.route.set) or is_a(place.owner, tuple))


def _set(place: Place, value: object) -> None:
    assert place.route.set
    place.route.set(place.owner, place.key, value)


def _swaps(found: Search, values: Mapping[Hashable, object]) -> list[Swap]:
    """What to set so that some places, by identity, hold other values."""

    def new(place: Place, old: Any) -> object:
        if place.identity in values or not is_a(old, tuple):
            return values.get(place.identity, old)
        items = [new(Place(old, i, item_route(old)), x) for i, x in enumerate(old)]
        return old if all(map(operator.is_, items, old)) else tuple.__new__(type(old), items)

    swaps = [(at, old, new(at, old)) for at, old in found.places.values() if at.route.set]
    return [(at, old, value) for at, old, value in swaps if value is not old]


def _stand_in(value: object) -> Tensor:
    if type(value) is Tensor:
        return wrap(data_of(refreshed(value)))
    tensor = wrap(Held(value))
    return as_array(tensor) if type(value) is np.ndarray else tensor


def _holds(place: Place, value: object) -> bool:
    try:
        return place.get() is value
    except LookupError:
        return False


def _contains(x: Any, tensor: Tensor) -> bool:
    return x is tensor or (is_a(x, tuple) and any(_contains(part, tensor) for part in x))


class StandIns:
    def __init__(self, found: Search, live: Collection[Hashable]) -> None:
        self._found = found
        self._replaced: list[object] = []
        self.originals: list[Any] = [found.places[identity][1] for identity in live]
        self.tensors = list(map(_stand_in, self.originals))
        self._swaps = _swaps(found, dict(zip(live, self.tensors)))

    def put_in(self) -> None:
        for place, _, new in self._swaps:
            _set(place, new)

    def take_out(self, trace: GuardedTrace) -> None:
        """Put back the originals, and make plain what the function has stored of them."""
        for place, old, new in self._swaps:
            if _holds(place, new):
                _set(place, old)
            else:
                self._replaced.append(new)
        originals = dict(zip(map(id, self.tensors), self.originals))
        found, plain = search(self._found.roots, with_results=True), {}
        for identity, (_, x) in found.places.items():
            data = data_of(x) if type(x) is Tensor else None
            if id(x) in originals:
                plain[identity] = originals[id(x)]
            elif type(data) is Symbol and data.owner is trace and trace.is_state(data.value):
                value = np.array(trace.example(data.value, "Storing"))[()]
                plain[identity] = value.item() if data.weak else value
        for place, _, new in _swaps(found, plain):
            _set(place, new)

    def was_replaced(self, i: int) -> bool:
        """Whether the function has put something else in the place of an original."""
        return any(_contains(new, self.tensors[i]) for new in self._replaced)

    def undo(self) -> None:
        """Give back its value to each place that the function has bound anew."""
        for place, value in self._found.places.values():
            if place.route.set and value is not MISSING and not _holds(place, value):
                _set(place, value)
