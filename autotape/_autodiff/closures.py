"""The values that a Python function reads from its closure cells and its globals."""

import dis
from collections import Counter
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CellType, CodeType, FunctionType
from typing import Any, NamedTuple

MISSING = object()


class Names(NamedTuple):
    globals: frozenset[str]
    attributes: set[str]
    counters: frozenset[str]  # read only in statements like `calls += 1`
    stores: Counter[str]
    stored: frozenset[str]  # the attributes that it sets, and "[]" if it sets an item
    strings: frozenset[str]


def no_names() -> Names:
    return Names(frozenset(), set(), frozenset(), Counter(), frozenset(), frozenset())


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _instructions(constant)


@lru_cache(maxsize=4096)
def names_in(code: CodeType) -> Names:
    """The names that `code`, or code nested in it, uses."""
    steps = list(_instructions(code))

    def named_by(*opnames: str) -> list[str]:
        return [step.argval for step in steps if step.opname in opnames]

    counts = Counter(
        load.argval
        for load, constant, change, store in zip(steps, steps[1:], steps[2:], steps[3:])
        if constant.opname in ("LOAD_CONST", "LOAD_SMALL_INT")
        and change.opname == "BINARY_OP"
        and store.opname in ("STORE_GLOBAL", "STORE_DEREF")
        and load.argval == store.argval
    )
    loads = Counter(named_by("LOAD_GLOBAL", "LOAD_DEREF"))
    return Names(
        frozenset(named_by("LOAD_GLOBAL")),
        set(named_by("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")),
        frozenset(name for name, count in counts.items() if count == loads[name]),
        Counter(named_by("STORE_GLOBAL", "STORE_DEREF")),
        frozenset(named_by("STORE_ATTR") + ["[]" for _ in named_by("STORE_SUBSCR")]),
        frozenset(x for x in named_by("LOAD_CONST") if isinstance(x, str)),
    )


def cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def rebound(function: object, change: Callable[[Any], Any]) -> Any:
    """A copy of `function` that sees `change(value)` for each outside value it only reads."""
    if type(function) is not FunctionType:
        return function
    code, names = function.__code__, names_in(function.__code__)
    cells = [
        cell if names.stores[name] or (x := cell_value(cell)) is MISSING else CellType(change(x))
        for name, cell in zip(code.co_freevars, function.__closure__ or ())
    ]
    scope = function.__globals__
    if not any(names.stores[name] for name in names.stores.keys() - code.co_freevars):
        scope = scope | {name: change(scope[name]) for name in names.globals & scope.keys()}
    defaults = function.__defaults__ and tuple(map(change, function.__defaults__))
    copy = FunctionType(code, scope, function.__name__, defaults, tuple(cells))
    copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
    return copy
