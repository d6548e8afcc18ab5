"""All the places whose values a call may read. It errs on the side of too many."""

import io
import math
import operator
import os
import pickle
import sys
from argparse import Namespace
from collections import Counter, deque
from collections.abc import Collection, Hashable, Iterable, Sequence
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from autotape._autodiff.names import APPEND, CHANGE, IMPORT, READ, Names, merge, names_in
from autotape._autodiff.places import CELL, GLOBAL, OWN, SLOT, VIEW, Place
from autotape._autodiff.walker import ATOMS, CONSTRUCTORS, Container, Step, Walker, has_dict
from autotape._core import Tensor
from autotape._core.library import is_installed, is_library_class
from autotape._core.types import is_a
from autotape._function.draws import GENERATORS

PACKAGE_LIMIT = 500  # functions of one installed package; a plotting library has thousands
_SHORT = 64  # the items of a longer container of numbers and strings are checked as one
_CODE = (FunctionType, type, ModuleType)
_COMPARISONS = frozenset("__eq__ __hash__ __lt__ __le__ __gt__ __ge__".split())


class _TooLarge(Exception):
    """An installed package has too much code to read."""


def _package(module: object) -> str:
    return str(module).partition(".")[0]


def is_flat(x: Any) -> bool:
    """Whether a container is checked as one value."""
    parts = dict.values(x) if is_a(x, dict) else x
    return len(x) > _SHORT and all(is_a(part, ATOMS) for part in parts)


def _is_only_written(value: Any, use: int) -> bool:
    """Whether what the code does to a place makes it a tally, a log or a mere result."""
    if use & READ or (use & APPEND and not is_a(value, (list, deque, set))):
        return False
    if use & CHANGE and is_a(value, (list, dict)):
        return all(is_a(x, ATOMS) for x in (value.values() if is_a(value, dict) else value))
    return not use & CHANGE or is_a(value, (*ATOMS, np.ndarray))


class _Pickler(pickle.Pickler):
    def reducer_override(self, x: object) -> Any:
        is_known_by_id = x is not int and is_a(x, (Tensor, *GENERATORS))
        return (int, (id(x),)) if is_known_by_id else NotImplemented


def contents(x: object) -> bytes:
    """The state of an object whose code we do not read, as its own class describes it."""
    file = io.BytesIO()
    _Pickler(file, pickle.HIGHEST_PROTOCOL).dump(x)
    return file.getvalue()


class Search(Walker):
    """An object may be passed to any function, so the names that any of them uses are followed."""

    def __init__(
        self,
        roots: Sequence[object],
        unread: set[str],
        with_results: bool,
        also_read: Iterable[str],
    ) -> None:
        super().__init__()
        self.roots = roots
        self.places: dict[Hashable, tuple[Place, object]] = {}  # each after those of its owner
        self.tallies: set[Hashable] = set()  # places that are not inputs, if the call changes them
        self.objects: list[Any] = []
        self.hidden: list[str] = []  # the classes of objects whose state cannot be seen
        self.names = Names({}, dict.fromkeys(also_read, READ))
        self.reflects = False
        self._unread, self._with_results = unread, with_results
        self._functions: dict[str, set[FunctionType]] = {}  # by package; the caller's is first
        self._reflecting: set[str] = set()
        self._instances: Counter[type] = Counter()

    def run(self) -> None:
        roots: list[Any] = list(self.roots)
        while roots:
            self.walk(roots, self.names)
            roots = [x for x in map(sys.modules.get, self.module_names()) if x is not None]
            if not self.names.attributes.keys().isdisjoint({"environ", "getenv"}):
                roots.append(os.environ)
            roots = [x for x in roots if self._key(x, self.names, math.inf) not in self._seen]

    def module_names(self) -> list[str]:
        """Of all that the functions could import."""
        uses = self.names.attributes
        imported = sorted(name for name, use in uses.items() if use & IMPORT)
        scopes = [f.__globals__ for functions in self._functions.values() for f in functions]
        paths = [home.split(".") for scope in scopes if (home := scope.get("__package__"))]
        parents = sorted({".".join(path[: i + 1]) for path in paths for i in range(len(path))})
        names = [*imported, *[f"{x}.{name}" for x in parents for name in imported]]
        if "" in uses and imported:  # from . import x
            names += parents
        if self.is_named(("modules", "import_module", "__import__")):
            names += sorted(uses)
            if "__name__" in self.names.variables:
                names += [scope.get("__name__", "") for scope in scopes]
        return names

    def holders(self) -> list[Any]:
        """The modules, classes and objects whose attributes are followed."""
        objects: list[Any] = [x for x, _, _ in self._holders]
        classes = [cls for x in objects for cls in (x if is_a(x, type) else type(x)).__mro__]
        objects = [x for x in objects if not is_a(x, type)]
        return objects + [cls for cls in dict.fromkeys(classes) if not is_library_class(cls)]

    def functions(self) -> list[FunctionType]:
        """The user's."""
        return [f for functions in self._functions.values() for f in functions]

    def is_named(self, names: Iterable[str]) -> bool:
        return any(x in self.names.variables or x in self.names.attributes for x in names)

    def names_of(self, function: FunctionType) -> Names | None:
        package = _package(function.__globals__.get("__name__"))
        if package in self._unread:
            return None
        (functions := self._functions.setdefault(package, set())).add(function)
        names = names_in(function.__code__, is_other := self.is_quick(function))
        if is_other and len(functions) > PACKAGE_LIMIT:
            raise _TooLarge(package)
        merge(self.names.variables, names.variables)
        merge(self.names.attributes, names.attributes)
        if names.reflects and is_other:
            self._reflecting.add(package)
        self.reflects |= names.reflects and not is_other
        return self.names

    def is_quick(self, function: FunctionType) -> bool:
        """Whether it belongs to an installed package other than the caller's."""
        package = _package(function.__globals__.get("__name__"))
        is_callers = package == next(iter(self._functions), package)
        return not is_callers and is_installed(function.__code__.co_filename)

    def keys_of(self, container: Container, names: Names) -> Iterable[Hashable]:
        if is_flat(container):
            return ()
        return list(container) if isinstance(container, dict) else range(len(container))

    def is_wrapped(self, x: object) -> bool:
        return callable(x) or type(x) is tuple

    def takes_all_of(self, x: Any, names: Names) -> bool:
        cls = x if is_a(x, type) else type(x)
        home = _package(vars(x).get("__name__") if is_a(x, ModuleType) else cls.__module__)
        if home in ("numpy", "scipy"):  # their code is not read, and their objects are data
            return not is_a(x, GENERATORS)
        if home == "autotape" or is_a(x, FunctionType):
            return False
        if is_a(x, ModuleType) and is_installed(str(vars(x).get("__file__"))):
            return self.reflects and home == next(iter(self._functions), None)
        if is_library_class(cls) and not is_a(x, (ModuleType, SimpleNamespace, Namespace)):
            return False
        bases = {home, *(_package(base.__module__) for base in cls.__mro__)}
        return self.reflects or not bases.isdisjoint(self._reflecting | self._unread)

    def calls_unnamed(self, x: object, name: str, member: object) -> bool:
        is_made = is_a(x, type) or self.is_named(("type", "replace"))
        if name in CONSTRUCTORS:
            return is_made or "__class__" in self.names.attributes
        code = getattr(member, "__code__", None)
        if name in _COMPARISONS and code and code.co_filename == "<string>":
            return is_made or self._instances[type(x)] > 1  # a dataclass's, which names each field
        return name == "__match_args__" or super().calls_unnamed(x, name, member)

    def bound(self, member: object, x: object, step: Step, depth: float) -> Step:
        return step

    def met(self, x: Any) -> bool:
        self.objects.append(x)
        self._instances[type(x)] += 1
        self.reflects |= is_a(x, (operator.attrgetter, operator.methodcaller))
        cls = x if is_a(x, type) else type(x)
        is_compiled = not has_dict(x) and not hasattr(cls, "__slots__") and not is_a(x, _CODE)
        is_foreign = is_compiled and not is_library_class(cls)
        if not is_foreign and _package(cls.__module__) not in self._unread:
            return True
        if x is not cls:
            try:
                self.found(place := Place(x, contents, VIEW), place.get(), READ, self.names)
            except Exception:  # what pickling raises is up to the class
                if is_foreign and not callable(x):
                    self.hidden.append(cls.__name__)
                return not is_foreign
        return False

    def found(self, place: Place, value: object, use: int, names: Names) -> bool:
        owner, key, route = place
        if route is CELL and key == "__class__":  # for `super()`, which makes no object
            return False
        if is_a(value, ModuleType) and is_a(owner, ModuleType) and key not in names.attributes:
            return False  # `getattr` on a module is not taken to lead to all that it imports
        if _is_only_written(value, use) and not self._with_results:
            # Code reads a name only by naming it, but a key in many ways.
            is_named = route in (CELL, GLOBAL) or (route in (OWN, SLOT) and not self.reflects)
            if is_named:
                return False
            if place.identity not in self.places:
                self.tallies.add(place.identity)
        else:
            self.tallies.discard(place.identity)
        # Other packages do not replace their own functions, and each guard costs time.
        is_code = route is not CELL and (key == "__code__" or is_a(value, _CODE))
        if not (is_code and is_a(owner, FunctionType) and self.is_quick(owner)):
            self.places.setdefault(place.identity, (place, value))
        return True


def search(
    roots: Sequence[object], with_results: bool = False, also_read: Collection[str] = ()
) -> Search:
    """`with_results`: also the places that the code only writes to.

    `also_read` are attributes to follow although no function may name them.
    """
    unread: set[str] = set()
    while True:
        try:
            (found := Search(roots, unread, with_results, also_read)).run()
            return found
        except _TooLarge as package:
            unread.add(str(package))
