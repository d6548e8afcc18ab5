"""The syntax tree of a running function, and its code with each loop offered for rolling."""

import __future__

import ast
import copy
import linecache
import re
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from autotape._rolling.offering import Offering
from autotape._rolling.syntax import Definition, Liveness, Loop

_LOOP_WORDS = re.compile(r"^\s*(for|while)\b|\bfor\b.+\bin\b")
_FUTURE_ANNOTATIONS = __future__.annotations.compiler_flag

MakeSite = Callable[[Loop, Liveness, str], object]


class Source(NamedTuple):
    definition: Definition
    statement: ast.stmt  # of the module, around it


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for inner in code.co_consts:
        yield from _codes(inner) if type(inner) is CodeType else ()


def _compiled(body: list[ast.stmt], file: str, flags: int) -> CodeType:
    with warnings.catch_warnings(action="ignore"):  # they were given at the import
        flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
        return compile(ast.Module(body, []), file, "exec", flags, dont_inherit=True)


@lru_cache(maxsize=64)
def _parsed(text: str) -> list[ast.stmt]:
    with warnings.catch_warnings(action="ignore"):
        return ast.parse(text).body


@lru_cache(maxsize=64)
def _all_codes(text: str, file: str, flags: int) -> set[CodeType]:
    return set(_codes(_compiled(_parsed(text), file, flags)))


def _first_line(node: Any) -> int:
    return min(x.lineno for x in (node, *getattr(node, "decorator_list", ())))


def _defines(node: ast.AST, code: CodeType) -> bool:
    is_function = isinstance(node, ast.FunctionDef | ast.Lambda)
    name = getattr(node, "name", "<lambda>")
    return is_function and name == code.co_name and _first_line(node) == code.co_firstlineno


def source_of(function: FunctionType) -> Source | None:
    """Only if the text compiles to the code that is running: files are edited after import."""
    code = _converted_from.get(function.__code__, function.__code__)
    text = "".join(linecache.getlines(code.co_filename, function.__globals__))
    return _source_in(text, code, code.co_filename)


@lru_cache(maxsize=1024)
def _source_in(text: str, code: CodeType, file: str) -> Source | None:
    flags, line = code.co_flags & _FUTURE_ANNOTATIONS, code.co_firstlineno
    try:
        around = [x for x in _parsed(text) if _first_line(x) <= line <= (x.end_lineno or 0)]
        found = [Source(y, x) for x in around for y in ast.walk(x) if _defines(y, code)]  # type: ignore[arg-type]
        if len(found) != 1:
            return None
        # A notebook compiles each statement alone, which can give other code.
        is_alone = code in _codes(_compiled([found[0].statement], file, flags))
        return found[0] if is_alone or code in _all_codes(text, file, flags) else None
    except (SyntaxError, ValueError):
        return None


def _with_sites(code: CodeType, sites: Mapping[str, object]) -> CodeType:
    constants = [
        _with_sites(x, sites) if type(x) is CodeType else sites.get(x, x) if type(x) is str else x
        for x in code.co_consts
    ]
    return code.replace(co_consts=tuple(constants))


@lru_cache(maxsize=1024)
def _converted(source: Source, code: CodeType, make: MakeSite) -> CodeType | None:
    statement, file = copy.deepcopy(source.statement), code.co_filename
    originals = dict(zip(ast.walk(statement), ast.walk(source.statement)))
    offering = Offering(originals, lambda loop, liveness: make(loop, liveness, file))
    module = _compiled([offering.visit(statement)], file, code.co_flags & _FUTURE_ANNOTATIONS)
    by_place = {(x.co_qualname, x.co_firstlineno): x for x in _codes(code)}
    new = _with_sites(module, offering.sites)
    pairs = [(x, by_place.get((x.co_qualname, x.co_firstlineno))) for x in _codes(new)]
    _converted_from.update({x: old for x, old in pairs if old and x.co_name[0] != "<"})
    found = [x for x, old in pairs if old is code and x.co_freevars == code.co_freevars]
    return found[0] if len(found) == 1 else None


def _may_loop(code: CodeType, scope: dict[str, Any]) -> bool:
    """A look at the text, so that most functions are never parsed."""
    last = max(line or 0 for x in _codes(code) for *_, line in x.co_lines())
    lines = linecache.getlines(code.co_filename, scope)[code.co_firstlineno - 1 : last]
    return code.co_name[0] != "<" and any(map(_LOOP_WORDS.search, lines))


_lock = threading.Lock()
_users = Counter[FunctionType]()
_originals: dict[FunctionType, CodeType] = {}
_converted_from: dict[CodeType, CodeType] = {}  # for the closures that converted code has made


@contextmanager
def offering_loops(
    functions: Iterable[FunctionType], make: MakeSite
) -> Iterator[list[FunctionType]]:
    """In the block the functions have other code, which does the same unless it is being traced.

    It gives those that seem to have loops, and whose source cannot be trusted.
    """
    changed, unread = [], []
    try:
        with _lock:
            for function in functions:
                code = function.__code__
                if function not in _users and code not in _converted_from:
                    if not _may_loop(code, function.__globals__):
                        continue
                    source = source_of(function)
                    if not source or not (new := _converted(source, code, make)):
                        unread.append(function)
                        continue
                    _originals[function], function.__code__ = code, new
                if function in _originals:
                    _users[function] += 1
                    changed.append(function)
        yield unread
    finally:
        with _lock:
            for function in changed:
                _users[function] -= 1
                if not _users[function]:
                    del _users[function]
                    original = _originals.pop(function)
                    if function.__code__ in _converted_from:  # unless the user has replaced it
                        function.__code__ = original
