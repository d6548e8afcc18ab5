"""One generated function that tells which places no longer hold what they held."""

import operator
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from autotape._autodiff.names import READ
from autotape._autodiff.places import CELL, GLOBAL, MISSING, OWN, PART, VIEW, Place
from autotape._autodiff.walker import ATOMS, has_dict
from autotape._core import Tensor
from autotape._core.foreign import owner_of
from autotape._core.records import is_record
from autotape._core.types import is_a
from autotape._function.search import Search, is_flat

Path = tuple[Hashable, ...]  # how a place is reached; the same from trace to trace
IsLive = Callable[[Place, Path, object], bool]


def is_same(a: Any, b: Any) -> bool:
    """`repr` tells -0.0 from 0.0, and finds NaN equal to itself."""
    if a is b or type(a) is not type(b) or not is_a(a, ATOMS):
        return a is b
    return a == b if is_a(a, (str, bytes, int)) else repr(a) == repr(b)


def _parts(container: Any, with_values: bool) -> list[Any]:
    if not is_a(container, dict):
        return list(container)
    return [*container, *dict.values(container)] if with_values else list(container)


def _has_parts(container: object, parts: list[Any], with_values: bool) -> bool:
    now = _parts(container, with_values)
    is_alike = len(now) == len(parts)
    return is_alike and (all(map(operator.is_, now, parts)) or all(map(is_same, now, parts)))


def _has_bits(a: Any, b: Any) -> bool:
    a = np.asarray(a)
    if a.shape != b.shape or a.dtype != b.dtype:
        return False
    if a.itemsize not in (1, 2, 4, 8):
        return a.tobytes() == b.tobytes()
    return np.array_equal(a.view(f"u{a.itemsize}"), b.view(f"u{a.itemsize}"))


def is_spent(x: object) -> bool:
    """Whether `x` was left behind by a trace. Any use of it is an error, so all such are alike."""
    return type(x) is Tensor and (owner := owner_of(x)) is not None and not owner.open


def _counts_by_value(x: object) -> bool:
    """Whether another object of its type with the same contents would do as well."""
    if is_a(x, (list, tuple, dict, set, frozenset, slice, MethodType)):
        return True
    return hasattr(type(x), "__dataclass_fields__") and type(x).__eq__ is not object.__eq__


class Checks:
    """The function finds each object by its path from the arguments, and so keeps none alive.

    A line of it reads one place and tests it. All that comes from the user is in a constant.
    """

    def __init__(self, search: Search, leaves: Sequence[object], is_live: IsLive) -> None:
        self.paths: list[Path] = []  # of each line's place, or of its object
        self.labels: list[str] = []
        self.lines_of: dict[Hashable, int] = {}  # by the identity of a place
        self.live: dict[Hashable, str] = {}  # the variables of the places that may change
        self._lines: list[str] = []
        self._buffers: list[memoryview] = []  # of small arrays, which one comparison covers
        self._constants: dict[str, object] = {}
        self._known: dict[int, tuple[str, Path, str]] = {}  # an object's code, path and label
        for i, leaf in enumerate(leaves):
            if not is_a(leaf, (*ATOMS, np.ndarray, Tensor)):
                own = f"leaves[{i}]", (i,), type(leaf).__name__
                if (first := self._known.setdefault(id(leaf), own)) is not own and is_record(leaf):
                    self._add(own[1], own[2], f"{own[0]} is not {first[0]}")
        for identity, (place, value) in search.places.items():
            self._add_place(identity, place, value, is_live)
        self._add_absences(search)
        found = ", ".join(self.live.values())
        body = "".join(f"    {line}\n" for line in self._lines)
        source = f"def check(leaves, changed, is_written):\n{body}    return [{found}]"
        exec(compile(source, "<guards>", "exec"), self._constants)
        self._check: Any = self._constants.pop("check")
        self._lines, self._known, self._bytes = [], {}, b"".join(self._buffers)

    def run(self, leaves: Sequence[object]) -> tuple[list[int], list[Any]]:
        """The lines whose test fails, and the values in the live places."""
        changed: list[int] = []
        try:
            return changed, self._check(
                leaves, changed.append, b"".join(self._buffers) != self._bytes
            )
        except Exception as error:  # the place is gone
            assert error.__traceback__ and error.__traceback__.tb_next
            return [*changed, (error.__traceback__.tb_next.tb_lineno - 2)], []

    def _constant(self, x: object) -> str:
        self._constants[name := f"k{len(self._constants)}"] = x
        return name

    def _add(self, path: Path, label: str, failure: str) -> None:
        self._lines.append(f"if {failure}: changed({len(self._lines)})")
        self.paths.append(path)
        self.labels.append(label)

    def _object(self, x: object) -> tuple[str, Path, str]:
        if id(x) not in self._known:  # the function itself, a class or a module
            label = str(getattr(x, "__name__", type(x).__name__))
            self._known[id(x)] = self._constant(x), (None, id(x)), label
        return self._known[id(x)]

    def _add_place(self, identity: Hashable, place: Place, value: object, is_live: IsLive) -> None:
        owner, key, route = place
        code, path, label = self._object(owner)
        path = (path, key if is_a(key, ATOMS) else id(key))
        if route in (CELL, GLOBAL):
            label = str(key)
        elif route not in (VIEW, PART):
            is_item = route is not OWN and is_a(owner, (list, tuple, dict))
            label += f"[{key!r}]" if is_item and is_a(key, ATOMS) else f".{key}" * (not is_item)
        source = route.source if value is not MISSING else ""
        if route is CELL and value is not MISSING:
            source = f"{{0}}.__closure__[{owner.__code__.co_freevars.index(key)}].cell_contents"
        source = source or self._constant(route.get) + "({0}, {1})"
        variable = f"v{len(self._lines)}"
        first = f"({variable} := {source.format(code, self._constant(key))})"
        self.lines_of[identity] = len(self._lines)
        if is_live(place, path, value):
            self.live[identity] = variable
            failure = f"type({first}) is not {self._constant(type(value))}"
            if is_a(value, (np.ndarray, Tensor)):
                failure += f" or {self._other_spec(variable, value)}"
        else:
            failure = self._failure(first, variable, value)
            if not is_a(value, ATOMS):
                self._known.setdefault(id(value), (variable, path, label))
        self._add(path, label, failure)

    def _other_spec(self, x: str, value: Any) -> str:
        shape, dtype = map(self._constant, (value.shape, value.dtype))
        return f"{x}.shape != {shape} or ({x}.dtype is not {dtype} and {x}.dtype != {dtype})"

    def _failure(self, first: str, x: str, value: Any) -> str:
        """When a place that held `value` has changed. `first` reads it into the variable `x`."""
        k = self._constant
        if is_a(value, ATOMS):
            return f"{first} is not {(saved := k(value))} and not {k(is_same)}({x}, {saved})"
        if is_spent(value):
            return f"not {k(is_spent)}({first})"
        if id(value) in self._known:
            return f"{first} is not {self._known[id(value)][0]}"
        if not is_a(value, np.ndarray) and not _counts_by_value(value):
            is_weak = type(value).__weakrefoffset__ and not is_a(value, (Tensor, type, ModuleType))
            if is_weak:  # a dead reference gives `None`
                return f"{first} is not {k(weakref.ref(value))}() or {x} is None"
            return f"{first} is not {k(value)}"
        failure = f"type({first}) is not {k(type(value))}"
        if is_a(value, np.ndarray):
            if value.dtype == object:
                return f"{failure} or {x}.shape != {k(value.shape)}"
            # Strides decide whether a reshape of what is computed from it is a view.
            order = f" or {x}.strides != {k(value.strides)}" if value.ndim > 1 else ""
            if type(value) is not np.ndarray or value.nbytes >= 1 << 16:
                return f"{failure}{order} or not {k(_has_bits)}({x}, {k(np.array(value))})"
            other_kind = f"type({x}) is not {k(np.ndarray)} or {x}.dtype != {k(value.dtype)}"
            other_bits = f"{x}.tobytes() != {k(value.tobytes())}"
            failure = f"({first} is not {k(value)} and ({other_kind}{order} or {other_bits}))"
            if value.flags.c_contiguous and value.dtype.kind in "biufc":
                self._buffers.append(value.data)
                other_bits = f"is_written and {other_bits}"
            return f"{failure} or {other_bits} or {x}.shape != {k(value.shape)}"
        if is_a(value, dict) or (is_a(value, (list, tuple)) and is_flat(value)):
            flat = is_flat(value)
            return f"{failure} or not {k(_has_parts)}({x}, {k(_parts(value, flat))}, {flat})"
        return f"{failure} or len({x}) != {len(value)}" if is_a(value, (list, tuple)) else failure

    def _add_absences(self, search: Search) -> None:
        """An attribute that appears would hide a class's, or answer `hasattr` otherwise."""
        uses = search.names.attributes
        read = frozenset(name for name, use in uses.items() if use & READ or search.reflects)
        read = frozenset(name for name in read if name[:2] != "__")
        for x in search.holders():
            if has_dict(x) and not (is_a(x, FunctionType) and not vars(x)):
                code, path, label = self._object(x)
                own = f"{code}.__dict__"
                failure = f"len({own}) != {len(vars(x))}"
                if not (search.reflects and search.takes_all_of(x, search.names)):
                    absent = self._constant(read.difference(vars(x)))
                    failure += f" and not {own}.keys().isdisjoint({absent})"
                self._add(path, f"an attribute of {label}", failure)
