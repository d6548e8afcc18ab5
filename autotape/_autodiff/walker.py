"""Finding the Python state that some functions can read, through the objects that they name."""

import builtins
import contextlib
import math
import threading
import weakref
from collections import deque
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import partial
from types import BuiltinMethodType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any, TypeAlias

import numpy as np

from autotape._autodiff.names import READ, Names, names_in
from autotape._autodiff.places import CELL, GLOBAL, OWN, PART, SLOT, VIEW, Place, item_route
from autotape._autodiff.wrappers import Wrapper
from autotape._core import Tensor
from autotape._core.library import is_library_class, is_library_file, is_library_module
from autotape._core.types import is_a
from autotape.numpy._switches import Switch, original_of

ATOMS = (bool, int, float, complex, str, bytes, range, np.generic, type(None))

Container: TypeAlias = list[object] | tuple[object, ...] | dict[Hashable, object]
Step: TypeAlias = tuple[object, Names, float]  # an object, the names to follow, and how far

_PARTS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    BuiltinMethodType: ("__self__",),
    partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    slice: ("start", "stop", "step"),
}
# Python calls special methods unnamed, but these only to make an object, or to show or end one.
CONSTRUCTORS = frozenset({"__new__", "__init__", "__post_init__"})
_UNCALLED = frozenset("__repr__ __str__ __del__ __getstate__ __reduce__ __annotate_func__".split())


def has_dict(x: object) -> bool:
    return (bool(type(x).__dictoffset__) and hasattr(x, "__dict__")) or is_a(x, threading.local)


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

    def found(self, place: Place, value: object, use: int, names: Names) -> bool:
        """See a place, perhaps not for the first time; return whether to go on to its value."""
        raise NotImplementedError

    def met(self, x: object) -> bool:
        """See each object on the way; return whether to look inside."""
        return True

    def takes_all_of(self, x: object, names: Names) -> bool:
        """Whether to follow the attributes of `x` that no function names."""
        return names.reflects

    def is_wrapped(self, x: object) -> bool:
        """Whether to follow something that a library's object or closure holds, as `grad`'s."""
        return False

    def is_quick(self, function: FunctionType) -> bool:
        """Whether to take all the names of a function to be read, rather than look closely."""
        return False

    def walk(self, roots: Iterable[object], names: Names, depth: float = math.inf) -> None:
        pending = [(x, names, depth) for x in roots]
        while True:
            opened, is_settled = 0, True
            while pending or opened < len(self._holders):
                batch = [step for step in pending if self._is_new(*step)]
                pending = [following for step in batch for following in self._inside(*step)]
                is_settled = is_settled and not (batch and opened)
                if not pending:
                    holders, opened = self._holders[opened:], len(self._holders)
                    pending = [step for holder in holders for step in self._members(*holder)]
            if is_settled:  # or else the functions found since may name more of an object
                return

    def _key(self, x: object, names: Names, depth: float) -> Hashable:
        return (
            (id(x.__func__), id(x.__self__)) if type(x) is MethodType else id(x),
            id(names),
            depth,
        )

    def _is_new(self, x: object, names: Names, depth: float) -> bool:
        if (key := self._key(x, names, depth)) in self._seen:
            return False
        self._seen[key] = x
        return not is_a(x, ATOMS) and self.met(x) and depth > 0

    def _through(self, place: Place, use: int, names: Names, depth: float) -> Iterator[Step]:
        if self.found(place, value := place.get(), use, names) and not is_a(value, ATOMS):
            yield value, names, depth

    def _inside(self, x: Any, names: Names, depth: float) -> Iterator[Step]:
        if is_a(x, Switch):  # in adopted code, while a transform runs
            yield original_of(x), names, depth
            return
        if is_a(x, Wrapper):
            yield from self._through(Place(x, "__wrapped__", OWN), READ, names, depth)
        elif is_a(x, FunctionType):
            yield from self._function(x, None, names, depth)
        elif is_a(x, MethodType) and is_a(x.__func__, FunctionType):
            for part in _PARTS[MethodType]:
                self.found(Place(x, part, PART), getattr(x, part), READ, names)
            yield from self._function(x.__func__, x.__self__, names, depth)
            return
        elif is_a(x, (list, tuple, dict)):
            route = item_route(x)
            for key in self.keys_of(x, names):
                use = names.attributes.get(key, READ) if type(key) is str else READ
                yield from self._through(Place(x, key, route), use, names, depth - 1)
        elif read := _reader(x):
            yield from self._through(Place(x, read, VIEW), READ, names, depth)
        for kind, parts in _PARTS.items():
            for part in parts if is_a(x, kind) else ():
                yield from self._through(Place(x, part, PART), READ, names, depth)
        if is_a(x, ModuleType):
            is_holder = not is_library_module(x)
        else:
            is_holder = has_dict(x) or not is_library_class(type(x))
        if is_holder and not is_a(x, Tensor):
            self._holders.append((x, names, depth))

    def _function(
        self, f: FunctionType, instance: object, names: Names, depth: float
    ) -> Iterator[Step]:
        code, scope = f.__code__, f.__globals__
        if is_library_file(code.co_filename):
            for place in [Place(f, name, CELL) for name in code.co_freevars]:
                if self.is_wrapped(place.get()):
                    yield from self._through(place, READ, names, depth)
            yield instance, names, depth
        elif followed := self.names_of(f):
            uses = names_in(code, self.is_quick(f)).variables
            if "globals" in uses or "eval" in uses or "exec" in uses:
                uses = {name: READ for name in list(scope) if name[:2] != "__"} | uses
            for name, use in sorted(uses.items()):
                route = CELL if name in code.co_freevars else GLOBAL
                if route is CELL or name in scope or not hasattr(builtins, name):
                    yield from self._through(Place(f, name, route), use, followed, depth - 1)
            for name in ("__code__", "__defaults__", "__kwdefaults__"):
                if getattr(f, name):
                    yield from self._through(Place(f, name, SLOT), READ, followed, depth - 1)
            yield instance, followed, depth

    def _members(self, x: object, names: Names, depth: float) -> Iterator[Step]:
        yield from self._own_members(x, names, depth)
        yield from self._class_members(x, names, depth)

    def _own_members(self, x: object, names: Names, depth: float) -> Iterator[Step]:
        if is_a(x, type) or not has_dict(x):
            return
        own = dict(vars(x))
        uses = {name: names.attributes[name] for name in names.attributes.keys() & own.keys()}
        if self.takes_all_of(x, names):
            uses = {name: READ for name in own if str(name)[:2] != "__"} | uses
        if is_library_class(type(x)) and not is_a(x, (ModuleType, Wrapper)):
            uses |= {name: READ for name, value in own.items() if self.is_wrapped(value)}
        if is_a(x, FunctionType):  # where `functools` keeps the user's functions
            uses |= {"__wrapped__": READ, "registry": READ}
        for name in filter(uses.get, own):
            yield from self._through(Place(x, name, OWN), uses[name], names, depth - 1)

    def _class_members(self, x: Any, names: Names, depth: float) -> Iterator[Step]:
        """What the functions may take from a class, or from the class of an object."""
        is_class, takes_all = is_a(x, type), self.takes_all_of(x, names)
        for cls in (*x.__mro__, *type(x).__mro__) if is_class else type(x).__mro__:
            for name, member in [] if is_library_class(cls) else list(vars(cls).items()):
                use = names.attributes.get(name, 0)
                if name[:2] != "__":
                    use = use or READ * (takes_all and name != "_abc_impl")
                elif self.calls_unnamed(x, name, member):
                    use = READ
                if use and is_a(member, MemberDescriptorType) and not is_class:
                    yield from self._through(Place(x, name, SLOT), use, names, depth - 1)
                elif use:
                    for step in self._through(Place(cls, name, OWN), use, names, depth - 1):
                        member = member.fget if is_a(member, property) else member
                        yield self.bound(member, x, step, depth)

    def calls_unnamed(self, x: object, name: str, member: object) -> bool:
        """Whether Python may use a special member of `x`'s class for code that does not name it."""
        is_made = is_a(x, type) or name not in CONSTRUCTORS
        return is_made and name not in _UNCALLED and (callable(member) or is_a(member, classmethod))

    def bound(self, member: object, x: object, step: Step, depth: float) -> Step:
        """The step to a member of a class: a method brings its own names to `x`."""
        return (MethodType(member, x), step[1], depth) if type(member) is FunctionType else step


def _present_value(variable: ContextVar[object]) -> list[object]:
    return [variable.get(None)]


def _referent(reference: weakref.ref[Any]) -> list[object]:
    return [reference()]


def _elements(array: Any) -> list[object]:
    return list(np.asarray(array).flat)


def _reader(x: Any) -> Any:
    """A function that gives the contents of a library's container, as a new list, dict or bytes."""
    if is_a(x, np.ndarray):
        return _elements if x.dtype == object else None
    if is_a(x, ContextVar):
        return _present_value
    if is_a(x, weakref.ref):
        return _referent
    if is_a(x, Tensor):
        return None
    with contextlib.suppress(TypeError, ValueError, BufferError), memoryview(x):
        return bytes
    if is_a(x, (set, frozenset, deque)) or is_library_class(type(x)):
        return dict if is_a(x, Mapping) else list if is_a(x, Collection) else None
    return None
