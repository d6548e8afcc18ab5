"""The names that Python code uses, and what it does with each.

Every name in a code object's tables counts as read, as a variable and as an attribute, unless each
instruction that mentions it is recognised as doing less. So what a new Python brings can only make
us watch more than we need.
"""

import dis
from collections.abc import Iterator, Sequence
from functools import lru_cache
from types import CodeType
from typing import NamedTuple

READ = 1
STORE = 2  # it is bound or deleted
CHANGE = 4  # it is the `x` of `x += 1`, `x[i] = y`, `d["x"] = y` or `out=x`
APPEND = 8  # it is the `x` of `x.append(y)`
IMPORT = 16  # it may be that of a module

Uses = dict[str, int]

_STORES = ("STORE_GLOBAL", "STORE_DEREF", "STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE")
_ADDING = frozenset({"append", "extend", "add"})
_REFLECTING = frozenset(
    "getattr hasattr vars dir globals eval exec __dict__ __getattribute__ attrgetter methodcaller "
    "getmembers asdict astuple".split()
)


class Names(NamedTuple):
    variables: Uses  # globals, builtins and closure cells
    attributes: Uses  # and strings, which may be keys, or attributes to `getattr`
    reflects: bool = False  # it may read attributes that it does not name
    writes: bool = False  # it may write into an array or a container, under any name


def merge(into: Uses, uses: Uses) -> None:
    for name, use in uses.items():
        into[name] = into.get(name, 0) | use


@lru_cache(maxsize=4096)
def names_in(code: CodeType, quickly: bool = False) -> Names:
    """Of `code` and the code nested in it. `quickly` takes every name to be read."""
    variables: Uses = {}
    attributes: Uses = {}
    reflects = False
    steps = [] if quickly else list(dis.get_instructions(code))
    steps = [step for step in steps if step.opname != "EXTENDED_ARG"]
    tables = {*code.co_names, *code.co_freevars}
    texts = set(_strings(code.co_consts))
    targets = _targets(steps)
    for i, step in enumerate(steps):
        name, kind = step.argval, step.opname
        if type(name) is not str:
            continue
        if any(word in kind for word in ("FAST", "CLOSURE", "CELL")):
            merge(variables, {name: 0} if name in code.co_freevars else {})  # nested code uses it
            continue
        use = _use(steps, i, targets)
        if "out" in texts and any(map(_names_keywords, steps[i + 1 : i + 2])):
            use |= CHANGE
        reflects |= name in _REFLECTING and not _names_its_attribute(steps[i:])
        if name in tables and not any(word in kind for word in ("ATTR", "METHOD", "CONST")):
            merge(variables, {name: use})
        if not any(word in kind for word in ("GLOBAL", "DEREF")):
            merge(attributes, {name: use})
    for name in tables - variables.keys() - attributes.keys():
        variables[name] = attributes[name] = READ if quickly else READ | IMPORT
        reflects |= name in _REFLECTING
    attributes |= dict.fromkeys(texts - attributes.keys(), READ)
    writes = "out" in texts or any(step.opname in _STORES[-2:] for step in steps)
    writes = writes or not {"pop", "update"}.isdisjoint(code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            nested = names_in(constant, quickly)
            merge(variables, nested.variables)
            merge(attributes, nested.attributes)
            reflects, writes = reflects or nested.reflects, writes or nested.writes
    return Names(variables, attributes, reflects, writes)


def _strings(constant: object) -> Iterator[str]:
    if isinstance(constant, str):
        yield constant
    elif isinstance(constant, tuple | frozenset):
        for part in constant:
            yield from _strings(part)


def _targets(steps: Sequence[dis.Instruction]) -> dict[tuple[int, int], int]:
    """The line and column where each target of an assignment starts, and its last column."""
    spans = [step.positions for step in steps if step.opname in _STORES]
    return {
        (at.lineno, at.col_offset): at.end_col_offset
        for at in spans
        if at and at.lineno and at.lineno == at.end_lineno and at.col_offset and at.end_col_offset
    }


def _use(steps: Sequence[dis.Instruction], i: int, targets: dict[tuple[int, int], int]) -> int:
    step, at = steps[i], steps[i].positions
    if step.opname.startswith(("STORE", "DELETE")):
        return STORE
    if not step.opname.startswith("LOAD"):
        return READ | IMPORT
    is_key = at and "CONST" in step.opname and _ends_a_target(at, targets)
    if at and at.lineno == at.end_lineno and (is_key or _start(step) in targets):
        return CHANGE
    # `log.append(x)` loads `append` next, and `logs["a"].append(x)` after a subscript.
    method = steps[min(i + 1 + ("CONST" in step.opname), len(steps) - 1)]
    is_adding = method.opname in ("LOAD_ATTR", "LOAD_METHOD") and method.argval in _ADDING
    return APPEND if is_adding else READ


def _names_keywords(step: dis.Instruction) -> bool:
    return step.opname == "KW_NAMES" or (step.opname == "LOAD_CONST" and step.argval == ("out",))


def _start(step: dis.Instruction) -> tuple[int, int]:
    at = step.positions
    return (at.lineno or 0, at.col_offset or 0) if at else (0, 0)


def _ends_a_target(at: dis.Positions, targets: dict[tuple[int, int], int]) -> bool:
    return any(
        line == at.lineno and end - 1 == at.end_col_offset for (line, _), end in targets.items()
    )


def _names_its_attribute(steps: Sequence[dis.Instruction]) -> bool:
    """Whether the steps start with a call such as `getattr(x.y, "z")`."""
    if steps[0].argval not in ("getattr", "hasattr"):
        return False
    rest = [step for step in steps[2:8] if step.opname != "LOAD_ATTR"]
    if len(rest) < 2 or rest[0].opname != "LOAD_CONST" or type(rest[0].argval) is not str:
        return False
    calls = [step for step in rest[1:3] if "CALL" in step.opname]
    return bool(calls) and _start(calls[0]) == _start(steps[0]) and "BINARY" not in rest[1].opname
