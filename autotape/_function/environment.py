"""The Python state that a trace may have baked in: globals, closure cells and default arguments."""

from collections.abc import Callable, Hashable, Iterable
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

import numpy as np

from autotape._autodiff.closures import Names, names_in, no_names
from autotape._autodiff.walker import ATOMS, Container, Place, Walker
from autotape._core.library import is_installed
from autotape._function.draws import GENERATORS, MAKERS, Draws

_INSTALLED_LIMIT = 64  # functions, nearest first; a plotting library has thousands
_DEPTH = 6  # of the lists, tuples and dicts whose contents are compared

# Whether something is what a value was. With the flag, a container may have been used as a log or
# a tally since: its length and its integers may differ.
Check = Callable[[Any, bool], bool]


class _Guard(NamedTuple):
    name: str
    get: Callable[[], Any]
    fixed: Any  # the value, if being that very object is enough
    check: Check
    is_log: bool = False


def _unchanged(value: Any, depth: int = _DEPTH) -> Check:
    kind = type(value)
    if isinstance(value, ATOMS):  # `repr` tells -0.0 from 0.0, and finds NaN equal to itself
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


def _contents(x: object) -> Any:
    return [part for item in list(x.items()) for part in item] if isinstance(x, dict) else x


def _same_bits(a: Any, b: Any) -> bool:
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.nbytes < 1 << 16 or a.itemsize not in (1, 2, 4, 8):
        return a.tobytes() == b.tobytes()
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}"))


class _Search(Walker):
    """An object may be passed to any function, so the names that any of them uses are followed."""

    def __init__(self, roots: Iterable[object]) -> None:
        super().__init__()
        self.places: dict[Hashable, _Guard] = {}
        self.counters: dict[Hashable, bool] = {}  # whether all that is done to it is to count
        self.generators: list[object] = []
        self.names_a_maker = False
        self._names, self._installed = no_names(), set[FunctionType]()
        self.walk(roots, self._names)

    def names_of(self, function: FunctionType) -> Names | None:
        code = function.__code__
        if is_installed(code.co_filename) and function not in self._installed:
            if len(self._installed) >= _INSTALLED_LIMIT:
                return None
            self._installed.add(function)
        self._names.attributes.update(names_in(code).attributes)
        self.names_a_maker |= not MAKERS.isdisjoint(code.co_names)
        return self._names

    def keys_of(self, container: Container, names: Names) -> Iterable[Hashable]:
        items = container.items() if isinstance(container, dict) else enumerate(container)
        return [key for key, x in list(items) if not isinstance(x, ATOMS)]

    def wrapped_in(self, contents: Iterable[object]) -> Iterable[object]:
        return [x for x in contents if callable(x) or type(x) is tuple]

    def met(self, x: object) -> None:
        if isinstance(x, GENERATORS):
            self.generators.append(x)

    def found(self, place: Place, names: Names) -> bool:
        owner, name, get, identity = place
        if isinstance(owner, FunctionType | ModuleType):
            counts = isinstance(owner, FunctionType) and name in names_in(owner.__code__).counters
            self.counters[identity] = counts and self.counters.get(identity, True)
            if identity not in self.places:
                is_mutable = isinstance(value := get(), np.ndarray | list | tuple | dict)
                label = f"{owner.__name__}.{name}" if isinstance(owner, ModuleType) else str(name)
                label = "a default argument" if label.endswith("defaults__") else label
                fixed = object() if is_mutable else value
                self.places[identity] = _Guard(label, get, fixed, _unchanged(value))
        return True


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
