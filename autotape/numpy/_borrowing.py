"""Running NumPy's and SciPy's own Python on tensors, where we have no rule.

A borrowed function has the library's code, but globals of its own, in which each name gives its
switch or is borrowed in its turn. The library is left as it is. Where the code reaches compiled
code with a followed value, the usual error follows.
"""

import builtins
from collections.abc import Callable
from types import CellType, FunctionType, ModuleType
from typing import Any

from autotape._core.types import Func, is_a
from autotape.numpy._builtins import REAL_TYPE, SHADOWS
from autotape.numpy._counterparts import counterpart, is_of_a_library
from autotape.numpy._switches import ModuleSwitch, switched

_copies: dict[int, tuple[object, Any]] = {}  # by the id of the first, which this keeps alive


def _kept(original: object, make: Callable[[], Any]) -> Any:
    if id(original) not in _copies:
        _copies[id(original)] = original, make()
    return _copies[id(original)][1]


class Deferring:
    """A counterpart that leaves plain values to the library. Borrowed code goes past that."""

    def for_tensors(self) -> Func:
        raise NotImplementedError


class _Globals(dict[str, Any]):
    def __init__(self, originals: dict[str, Any]) -> None:
        super().__init__(
            SHADOWS, type=REAL_TYPE, __name__=originals["__name__"], __builtins__=_BUILTINS
        )
        self.originals = originals

    def __missing__(self, name: str) -> Any:
        return self.setdefault(name, _with_own_tables(self.originals[name]))


def _with_own_tables(x: Any) -> Any:
    """A table may be a cache, and the library's own must never hold a tensor.

    What one keeps for a namespace is compiled code for that namespace's own arrays.
    """
    if type(x) is dict:
        return {key: _with_own_tables(x[key]) for key in x if not is_a(key, ModuleType)}
    return list(map(_with_own_tables, x)) if type(x) is list else inside(x)


def is_borrowed(scope: object) -> bool:
    return type(scope) is _Globals


def _import(name: str, scope: Any = None, *details: Any) -> Any:
    return inside(__import__(name, getattr(scope, "originals", scope), *details))


_BUILTINS = vars(builtins) | {"__import__": _import}


def inside(x: Any) -> Any:
    """What borrowed code finds in place of `x`."""
    if is_a(x, ModuleType) and is_of_a_library(x):
        return _kept(x, lambda: ModuleSwitch(x, inside))
    if is_a(ours := counterpart(x), Deferring):
        return ours.for_tensors()
    if type(x) is FunctionType and is_of_a_library(x):
        return borrowed(x) if ours is x else ours
    if type(x) is type and ours is x and is_of_a_library(x) and _is_helper(x):
        return _kept(x, lambda: subclass_of(x, methods_of(x, borrowed)))
    return switched(x)


def _is_helper(kind: type) -> bool:
    """Whether a class is plain Python, with no base whose methods we could not borrow."""
    return kind.__bases__ == (object,) and type(vars(kind).get("__init__")) is FunctionType


def borrowed(f: FunctionType) -> FunctionType:
    if id(f) in _copies:
        return _copies[id(f)][1]
    scope = _kept(f.__globals__, lambda: _Globals(f.__globals__))
    cells = tuple(CellType() for _ in f.__closure__ or ())
    ours = FunctionType(f.__code__, scope, f.__name__, f.__defaults__, cells)
    ours.__kwdefaults__ = f.__kwdefaults__
    vars(ours).update(vars(f))
    _copies[id(f)] = f, ours
    for name, cell, old in zip(f.__code__.co_freevars, cells, f.__closure__ or ()):
        held = old.cell_contents
        cell.cell_contents = held if name == "__class__" else inside(held)
    return ours


def subclass_of(original: type, body: dict[str, Any]) -> type:
    """The original's instances pass for its own."""

    class Lenient(type(original)):  # type: ignore[misc]
        def __instancecheck__(cls, x: object) -> bool:
            return isinstance(x, original) if cls is ours else super().__instancecheck__(x)

    body |= {"__slots__": (), "__doc__": original.__doc__}
    body |= {"__module__": f"autotape.{original.__module__.partition('._')[0]}"}
    ours = Lenient(original.__name__, (original,), {"__hash__": original.__hash__} | body)
    return ours


def methods_of(original: type, convert: Callable[[FunctionType], Func]) -> dict[str, Any]:
    body = {}
    members = {name: x for base in reversed(original.__mro__) for name, x in vars(base).items()}
    for name, member in members.items():
        function: Any = (
            member.fget if type(member) is property else getattr(member, "__func__", member)
        )
        is_python = type(function) is FunctionType and is_of_a_library(function)
        if is_python and name not in ("__getstate__", "__setstate__"):
            wrap = member.getter if type(member) is property else type(member)
            body[name] = convert(function) if member is function else wrap(convert(function))
    return body
