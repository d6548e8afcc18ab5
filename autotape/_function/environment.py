"""The Python state that a trace may have baked in: globals, closure cells and default arguments."""

import functools
import sys
import sysconfig
from collections.abc import Callable, Iterable
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from autotape._autodiff.closures import MISSING, cell_value, names_in
from autotape._function.draws import GENERATORS, MAKERS, Draws

_LIBRARIES = frozenset({"autotape", "numpy", "scipy", "jax", "optree", *sys.stdlib_module_names})
_BY_VALUE = (bool, int, float, complex, str, bytes, np.generic)
_CONSTRUCTORS = frozenset({"__new__", "__init__", "__post_init__"})
_INSTALLED = sysconfig.get_path("purelib"), sysconfig.get_path("platlib")
_INSTALLED_LIMIT = 64  # functions, nearest first; a plotting library has thousands
_DEPTH = 6  # of the lists, tuples and dicts whose contents are compared

# Whether something is what a value was. With the flag, a container may have been used as a log or
# a tally since: its length and its integers may differ.
Check = Callable[[Any, bool], bool]


class _Place(NamedTuple):
    name: str
    get: Callable[[], Any]
    fixed: Any  # the value, if being that very object is enough
    check: Check
    is_log: bool = False


def _is_library(module_name: Any) -> bool:
    return str(module_name).partition(".")[0] in _LIBRARIES


def _unchanged(value: Any, depth: int = _DEPTH) -> Check:
    kind = type(value)
    if isinstance(value, _BY_VALUE):  # `repr` tells -0.0 from 0.0, and finds NaN equal to itself
        return lambda x, is_log: (
            x is value or (type(x) is kind and ((is_log and kind is int) or repr(x) == repr(value)))
        )
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        saved = np.array(value)
        return lambda x, is_log: type(x) is kind and _same_bits(np.asarray(x), saved)
    if not isinstance(value, list | tuple | dict) or not depth:
        return lambda x, is_log: x is value
    checks = [_unchanged(item, depth - 1) for item in _contents(value)]

    def same_contents(x: Any, is_log: bool) -> bool:
        if type(x) is not kind or (len(x) != length and not is_log):
            return False
        return all(check(item, is_log) for check, item in zip(checks, _contents(x)))

    length = len(value)
    return same_contents


def _contents(x: Any) -> Any:
    return [part for item in list(x.items()) for part in item] if isinstance(x, dict) else x


def _same_bits(a: Any, b: Any) -> bool:
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.nbytes < 1 << 16 or a.itemsize not in (1, 2, 4, 8):
        return a.tobytes() == b.tobytes()
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}"))


class _Search:
    """Finds the functions that some objects lead to, and the places that those read.

    An attribute is followed only if one of the functions names it, so that a model's `forward` is
    found and its `__init__` is not.
    """

    def __init__(self, roots: Iterable[Any]) -> None:
        self.places: dict[Any, _Place] = {}
        self.counters: dict[Any, bool] = {}  # whether all that is done to the place is to count
        self.generators: list[Any] = []
        self.attributes: set[str] = set()
        self.names_a_maker = False
        self._holders: list[Any] = []
        self._installed = 0
        self._pending, seen = list(roots), dict[int, Any]()
        while unseen := {id(x): x for x in self._pending if id(x) not in seen}:
            self._pending = []
            seen |= unseen
            for x in unseen.values():
                self._visit(x)
            for holder in self._holders:
                self._pending.extend(self._members(holder))

    def _watch(self, key: Any, name: str, get: Callable[[], Any], counts: bool = False) -> None:
        self.counters[key] = counts and self.counters.get(key, True)
        if key not in self.places:
            self._pending.append(value := get())
            is_mutable = isinstance(value, np.ndarray | list | tuple | dict)
            self.places[key] = _Place(
                name, get, object() if is_mutable else value, _unchanged(value)
            )

    def _visit(self, x: Any) -> None:
        if isinstance(x, _BY_VALUE):
            return
        if isinstance(x, GENERATORS):
            self.generators.append(x)
        elif isinstance(x, FunctionType):
            self._visit_function(x)
        elif isinstance(x, MethodType):
            self._pending += x.__func__, x.__self__
        elif isinstance(x, functools.partial):
            self._pending += x.func, x.args, x.keywords
        elif isinstance(x, property):
            self._pending.append(x.fget)
        elif isinstance(x, staticmethod | classmethod):
            self._pending.append(x.__func__)
        elif isinstance(x, ModuleType):
            self._holders += [] if _is_library(x.__name__) else [x]
        else:
            if isinstance(x, list | tuple | dict):
                self._pending += x.values() if isinstance(x, dict) else x
            if not _is_library((x if isinstance(x, type) else type(x)).__module__):
                self._holders.append(x)
            elif not isinstance(x, type):  # perhaps a wrapper, such as `custom_jvp`
                self._pending += filter(callable, list(getattr(x, "__dict__", {}).values()))

    def _members(self, holder: Any) -> list[Any]:
        """What the functions found so far may take from a module, a class or an object."""
        own = getattr(holder, "__dict__", {})
        if isinstance(holder, ModuleType):
            for name in self.attributes & own.keys():
                get = functools.partial(own.get, name, MISSING)
                self._watch((id(own), name), f"{holder.__name__}.{name}", get)
            return []
        is_class = isinstance(holder, type)
        classes = (holder if is_class else type(holder)).__mro__
        tables = [own, *[vars(cls) for cls in classes if not _is_library(cls.__module__)]]
        return [
            member
            for table in tables
            for name, member in list(table.items())
            if name in self.attributes
            or name == "__wrapped__"
            or (callable(member) and name[:2] == "__" and (is_class or name not in _CONSTRUCTORS))
        ]

    def _visit_function(self, function: FunctionType) -> None:
        code, scope, cells = function.__code__, function.__globals__, function.__closure__ or ()
        if _is_library(scope.get("__name__")):  # perhaps a wrapper, such as `grad`'s
            self._pending += [x for x in map(cell_value, cells) if callable(x) or type(x) is tuple]
            return
        if code.co_filename.startswith(_INSTALLED):
            self._installed += 1
            if self._installed > _INSTALLED_LIMIT:
                return
        names = names_in(code)
        self.attributes |= names.attributes
        self.names_a_maker |= not MAKERS.isdisjoint(code.co_names)
        for name, cell in zip(code.co_freevars, cells):
            self._watch(id(cell), name, functools.partial(cell_value, cell), name in names.counters)
        for name in names.globals & scope.keys():
            get = functools.partial(scope.get, name, MISSING)
            self._watch((id(scope), name), name, get, name in names.counters)
        for kind in ("__defaults__", "__kwdefaults__"):
            if defaults := getattr(function, kind):
                self._watch(id(defaults), "a default argument", lambda x=defaults: x)  # type: ignore[misc]


class Environment:
    """What some functions, and the functions that they name, read from outside. Make it first."""

    def __init__(self, roots: Iterable[Any]) -> None:
        search = _Search(roots)
        self._places = [place for key, place in search.places.items() if not search.counters[key]]
        self.draws = Draws(search.generators, search.names_a_maker)

    def finish(self) -> None:
        """Call it after tracing.

        What the function itself appended to or counted in is its side effect, not its input.
        """
        for i, place in enumerate(self._places):
            if isinstance(x := place.get(), list | dict) and not place.check(x, False):
                self._places[i] = place._replace(is_log=True)

    def changed(self) -> str | None:
        """The name of something that is no longer what it was."""
        for name, get, fixed, check, is_log in self._places:
            if (x := get()) is not fixed and not check(x, is_log):
                return name
        return None
