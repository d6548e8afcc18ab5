"""Finding the Python state that some functions can read, through the objects that they name."""

import math
import operator
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import NamedTuple, TypeAlias

import numpy as np

from autotape._autodiff.closures import MISSING, Names, cell_value, names_in
from autotape._core.library import is_library_class, is_library_file, is_library_module

ATOMS = (bool, int, float, complex, str, bytes, np.generic)
_CONSTRUCTORS = frozenset({"__new__", "__init__", "__post_init__"})


Container: TypeAlias = list[object] | tuple[object, ...] | dict[Hashable, object]
Step: TypeAlias = tuple[object, Names, float]  # an object, the names to follow, and how far


class Place(NamedTuple):
    """Somewhere that a value is kept."""

    owner: object  # the function that names it, or the module, class, object or container it is in
    key: Hashable  # its name or position there
    get: Callable[[], object]
    identity: Hashable  # equal for all the ways to reach it


class Walker:
    """Follows an attribute only if a function names it: a model's `forward`, not its `__init__`.

    Library code is not read. Subclasses say how far to go.
    """

    def __init__(self) -> None:
        self._seen: dict[Hashable, object] = {}  # holding each object keeps its id its own
        self._holders: list[Step] = []

    def names_of(self, function: FunctionType) -> Names | None:
        """The names to follow from what a function reads, or `None` to pass it by."""
        raise NotImplementedError

    def keys_of(self, container: Container, names: Names) -> Iterable[Hashable]:
        raise NotImplementedError

    def found(self, place: Place, names: Names) -> bool:
        """See a place, perhaps not for the first time; return whether to go on to its value."""
        raise NotImplementedError

    def wrapped_in(self, contents: Iterable[object]) -> Iterable[object]:
        """What to follow of all that a library's object or closure holds, such as `grad`'s."""
        return ()

    def met(self, x: object) -> None:
        """See each object on the way."""

    def walk(self, roots: Iterable[object], names: Names, depth: float = math.inf) -> None:
        pending = [(x, names, depth) for x in roots]
        while batch := [step for step in pending if self._is_new(*step)]:
            pending = [following for step in batch for following in self._inside(*step)]
            # Functions that were found since may name more of an object.
            pending += [following for step in self._holders for following in self._members(*step)]

    def _is_new(self, x: object, names: Names, depth: float) -> bool:
        key = (id(x.__func__), id(x.__self__)) if type(x) is MethodType else id(x), id(names), depth
        if isinstance(x, ATOMS) or key in self._seen:
            return False
        self._seen[key] = x
        self.met(x)
        return depth > 0

    def _through(self, places: Iterable[Place], names: Names, depth: float) -> Iterator[Step]:
        return ((x.get(), names, depth - 1) for x in places if self.found(x, names))

    def _inside(self, x: object, names: Names, depth: float) -> Iterator[Step]:
        parts: Iterable[object] = ()
        if isinstance(x, FunctionType):
            yield from self._function(x, None, names, depth)
        elif isinstance(x, MethodType) and isinstance(x.__func__, FunctionType):
            yield from self._function(x.__func__, x.__self__, names, depth)
        elif isinstance(x, MethodType):
            parts = x.__func__, x.__self__
        elif isinstance(x, partial):
            parts = x.func, *x.args, *x.keywords.values()
        elif isinstance(x, staticmethod | classmethod):
            parts = (x.__func__,)
        elif isinstance(x, ModuleType):
            self._holders += [] if is_library_module(x) else [(x, names, depth)]
        else:
            if isinstance(x, list | tuple | dict):
                keys = self.keys_of(x, names)
                items = [
                    Place(x, key, partial(operator.getitem, x, key), (id(x), key)) for key in keys
                ]
                yield from self._through(items, names, depth)
            if hasattr(x, "__dict__") or not is_library_class(type(x)):
                self._holders.append((x, names, depth))
            if is_library_class(type(x)) and not isinstance(x, type):
                parts = self.wrapped_in(list(getattr(x, "__dict__", {}).values()))
        yield from ((part, names, depth) for part in parts)

    def _function(
        self, f: FunctionType, instance: object, names: Names, depth: float
    ) -> Iterator[Step]:
        code, scope, cells = f.__code__, f.__globals__, f.__closure__ or ()
        if is_library_file(code.co_filename):
            parts = *self.wrapped_in(map(cell_value, cells)), instance
            yield from ((x, names, depth) for x in parts)
        elif followed := self.names_of(f):
            places = [
                Place(f, name, partial(cell_value, cell), id(cell))
                for name, cell in zip(code.co_freevars, cells)
            ]
            for name in names_in(code).globals & scope.keys():
                places.append(Place(f, name, partial(scope.get, name, MISSING), (id(scope), name)))
            for name in ("__defaults__", "__kwdefaults__"):
                if getattr(f, name):
                    places.append(Place(f, name, partial(getattr, f, name), (id(f), name)))
            yield from self._through(places, followed, depth)
            yield instance, followed, depth

    def _members(self, x: object, names: Names, depth: float) -> Iterator[Step]:
        """What the functions may take from a module, a class or an object."""
        own, is_class = getattr(x, "__dict__", {}), isinstance(x, type)
        named = () if is_class else (names.attributes | {"__wrapped__"}) & own.keys()
        places = [
            Place(x, name, partial(own.get, name, MISSING), (id(own), name)) for name in named
        ]
        for cls in (x if isinstance(x, type) else type(x)).__mro__:
            for name, member in [] if is_library_class(cls) else list(vars(cls).items()):
                is_special = name[:2] == "__" and (is_class or name not in _CONSTRUCTORS)
                if name not in names.attributes and not (is_special and callable(member)):
                    continue
                member = member.fget if isinstance(member, property) else member
                if isinstance(member, FunctionType):
                    yield MethodType(member, x), names, depth
                elif isinstance(member, MemberDescriptorType) or not hasattr(member, "__get__"):
                    places.append(Place(x, name, partial(getattr, x, name, MISSING), (id(x), name)))
                else:
                    yield member, names, depth
        yield from self._through(places, names, depth)
