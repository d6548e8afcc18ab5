"""Tensors that adopted code kept past a transform give way to what a plain call would have left."""

import operator
import sys
import weakref
from collections.abc import Callable, Iterable, Sequence
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from autotape._adoption import caches
from autotape._adoption.holdings import CACHE, holdings, is_container, is_stand_in, wrapped_by
from autotape._core import Tensor
from autotape._core.following import links_of
from autotape._core.foreign import Foreign
from autotape._core.library import is_installed
from autotape._core.reading import refreshed
from autotape._core.tensor import data_of, node_if_any
from autotape._core.types import Data, is_a
from autotape._core.views import as_view, is_scalar
from autotape.numpy._counterparts import home_of
from autotape.numpy._inspecting import root_of
from autotape.numpy._substitutes import Substitute


class Census:
    """The tensors that one outermost transform has made."""

    def __init__(self) -> None:
        self._made: list[weakref.ref[Tensor]] = []
        self._sweep_at = 1024

    def add(self, tensor: Tensor) -> None:
        self._made.append(weakref.ref(tensor))
        if len(self._made) > self._sweep_at:
            self._made = [ref for ref in self._made if ref() is not None]
            self._sweep_at = 1024 + 2 * len(self._made)

    def leftovers(self, results: Iterable[object]) -> dict[int, weakref.ref[Tensor]]:
        """Those that are alive, are none of the results, and that no tape has a use for."""
        returned = set(map(id, results))
        alive = [x for x in map(operator.call, self._made) if x is not None]
        return {id(x): weakref.ref(x) for x in alive if id(x) not in returned and _is_spent(x)}


def _is_spent(x: Tensor) -> bool:
    links = links_of(node_if_any(x))
    return all(link.recorder.discarded or not link.recorder.follows(link) for link in links)


class _Replacer:
    def __init__(self, leftovers: dict[int, weakref.ref[Tensor]]) -> None:
        self.leftovers = leftovers
        self._objects: dict[int, tuple[object, object]] = {}
        self._roots: dict[int, tuple[weakref.ref[Tensor], Data]] = {}

    def is_leftover(self, x: object) -> bool:
        return type(x) is Tensor and id(x) in self.leftovers and self.leftovers[id(x)]() is x

    def is_done(self) -> bool:
        self._objects.clear()
        return all(ref() is None for ref in self.leftovers.values())

    def replacement(self, x: Any) -> Any:
        if is_a(x, tuple) and caches.holds(x, self.is_leftover):
            return getattr(x, "_make", type(x))(map(self.replacement, x))
        if is_a(x, Substitute):
            if id(x) not in self._objects:
                self._objects[id(x)] = x, x._without_tensors(self.replacement)
            return self._objects[id(x)][1]
        if not self.is_leftover(x):
            return x
        root = root_of(x)
        if id(root) not in self._roots or self._roots[id(root)][0]() is not root:
            data = data_of(refreshed(root))
            data = data.left_behind() if isinstance(data, Foreign) else data
            self._roots[id(root)] = weakref.ref(root), None if data is None else np.array(data)
        if (whole := self._roots[id(root)][1]) is None:
            return x
        return whole[()] if is_scalar(x) else as_view(x, whole)  # views stay views


def replace(
    leftovers: dict[int, weakref.ref[Tensor]],
    roots: Sequence[object],
    modules: Iterable[ModuleType],
    is_adopted: Callable[[object], bool],
) -> None:
    """Search from `roots`, and then the `modules`, until none is left.

    Only what adopted code owns is changed: its modules, functions, objects and their containers.
    """
    replacer, roots = _Replacer(leftovers), [*roots, *_globals_of(roots)]
    owned = set(map(id, roots)) if is_adopted(roots[0]) else set()

    def enters(x: object) -> bool:
        if type(x) is CACHE and caches.holds(caches.entries(x), replacer.is_leftover):
            x.cache_clear()
        if is_a(x, FunctionType):
            return bool(x.__closure__ or x.__defaults__ or vars(x))
        home = sys.modules.get(home_of(x))
        is_strangers = is_installed(getattr(home, "__file__", None) or "") and not is_adopted(x)
        return not is_strangers or is_stand_in(x) or is_container(x) or bool(wrapped_by(x))

    for start in (roots, list(modules)):
        for place, value in holdings(start, enters):
            inner = wrapped_by(value)
            is_candidate = (
                type(value) is Tensor or is_container(value) or is_stand_in(value) or inner
            )
            if is_candidate and (id(place.owner) in owned or is_adopted(place.owner)):
                owned.update(map(id, [value, *filter(is_stand_in, inner)]))
                if place.route.set and (new := replacer.replacement(value)) is not value:
                    place.route.set(place.owner, place.key, new)
        value = place = None  # type: ignore[assignment]
        if replacer.is_done():
            return


def _globals_of(roots: Sequence[object]) -> list[object]:
    """What the user's own functions among the roots name."""
    functions = [f for f in roots if is_a(f, FunctionType)]
    return [
        f.__globals__[name]
        for f in functions
        if not is_installed(f.__code__.co_filename)
        for name in f.__code__.co_names
        if name in f.__globals__ and not is_a(f.__globals__[name], ModuleType)
    ]
