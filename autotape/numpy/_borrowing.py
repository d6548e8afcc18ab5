"""Running NumPy's and SciPy's own Python on tensors, where we have no rule.

A borrowed function has the library's code, but globals of its own, in which each name gives its
switch or is borrowed in its turn. The library is left as it is. Where the code reaches compiled
code with a followed value, the usual error follows.
"""

import builtins
import copy
import functools
from collections.abc import Callable, Sequence
from types import CellType, FunctionType, ModuleType
from typing import Any

from autotape._core import EscapeError, NoRuleError
from autotape._core.types import Func, is_a
from autotape.numpy._counterparts import (
    CONVERSIONS,
    FALLBACKS,
    counterpart,
    is_of_a_library,
    stands_in_for,
)
from autotape.numpy._dispatch import full_name, implements
from autotape.numpy._rich import are_free
from autotape.numpy._switches import SHADOWS, ModuleSwitch, switched

_copies: dict[int, tuple[object, Any]] = {}  # by the id of the first, which this keeps alive


def _kept(original: object, make: Callable[[], Any]) -> Any:
    if id(original) not in _copies:
        _copies[id(original)] = original, make()
    return _copies[id(original)][1]


class _Globals(dict[str, Any]):
    def __init__(self, originals: dict[str, Any]) -> None:
        super().__init__(SHADOWS, __name__=originals["__name__"], __builtins__=_BUILTINS)
        self.originals = originals

    def __missing__(self, name: str) -> Any:
        found = self.originals[name]
        # A dictionary may be a cache, and the library's own must never hold a tensor.
        self[name] = found = dict(found) if type(found) is dict else _inside(found)
        return found


def _import(name: str, scope: Any = None, *details: Any) -> Any:
    return _inside(__import__(name, getattr(scope, "originals", scope), *details))


_BUILTINS = vars(builtins) | {"__import__": _import}


def _inside(x: Any) -> Any:
    """What borrowed code finds in place of `x`."""
    if is_a(x, ModuleType) and is_of_a_library(x):
        return _kept(x, lambda: ModuleSwitch(x, _inside))
    if type(x) is FunctionType and is_of_a_library(x):
        ours = counterpart(x)
        return _borrowed(x) if ours is x or type(ours) is Borrowed else ours
    return switched(x)


def _borrowed(f: FunctionType) -> FunctionType:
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
        cell.cell_contents = held if name == "__class__" else _inside(held)
    return ours


def _parts(x: object) -> Sequence[object]:
    if hasattr(type(x), "_stands_for"):
        return list(vars(x).values())
    return [part for item in x for part in _parts(item)] if type(x) in (list, tuple) else [x]


class Borrowed:
    """A function or a method of a library's, which is borrowed if it is given a followed value."""

    def __init__(self, function: FunctionType) -> None:
        self._function = function
        functools.update_wrapper(self, function, updated=())

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if are_free(_parts([*args, *kwargs.values()])):
            return self._function(*args, **kwargs)
        try:
            return _borrowed(self._function)(*args, **kwargs)
        except EscapeError as error:
            raise NoRuleError(
                f"{full_name(self._function)} has no derivative rule for this call. Rewrite it "
                "with other functions, give it a rule with at.custom_gradient, or pass x.numpy() "
                "to leave it out of the derivative."
            ) from error

    def __reduce__(self) -> Any:
        return counterpart, (self._function,)

    def __repr__(self) -> str:
        return f"<autotape's {self._function.__name__}>"


def borrow_functions(*packages: str) -> None:
    """Those of the packages' functions that have no rule."""
    for package in packages:
        FALLBACKS[package] = lambda f: Borrowed(f) if type(f) is FunctionType else f


def borrow_dispatched(function: Any) -> None:
    """For a function of NumPy's that asks its arguments first, and so needs no stand-in."""
    implements(function)(lambda *args, **kwargs: _borrowed(function.__wrapped__)(*args, **kwargs))


def converted(x: Any, kind: type) -> Any:
    """A shallow copy of `x` as an instance of `kind`, a subclass with the same slots."""
    twin = copy.copy(x)
    twin.__class__ = kind
    return twin


def stand_in_class(original: type) -> Callable[[type], Any]:
    """Register a subclass of `original`, whose instances the original's then pass for."""

    def register(ours: type) -> Any:
        class Lenient(type(ours)):  # type: ignore[misc]
            def __instancecheck__(cls, x: object) -> bool:
                return isinstance(x, original) if cls is final else super().__instancecheck__(x)

        body = {"__slots__": (), "_stands_for": original, "__doc__": ours.__doc__}
        body["__module__"] = f"autotape.{original.__module__.partition('._')[0]}"
        final = Lenient(original.__name__, (ours,), body)
        CONVERSIONS[original] = functools.partial(converted, kind=final)
        return stands_in_for(original)(final)

    return register


def _method(function: Any) -> Func:
    borrowed = Borrowed(function)

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        result = borrowed(*args, **kwargs)
        return CONVERSIONS[type(result)](result) if type(result) in CONVERSIONS else result

    return call


def borrow_class(original: type) -> type:
    """Register a subclass whose methods are all borrowed."""
    body: dict[str, Any] = {"__slots__": (), "__doc__": original.__doc__}
    members = {name: x for base in reversed(original.__mro__) for name, x in vars(base).items()}
    for name, member in members.items():
        function = member.fget if type(member) is property else getattr(member, "__func__", member)
        is_python = type(function) is FunctionType and is_of_a_library(function)
        if is_python and name not in ("__getstate__", "__setstate__"):
            call = _method(function)
            body[name] = call if member is function else type(member)(call)
    body.setdefault("__hash__", original.__hash__)
    return stand_in_class(original)(type(original)(original.__name__, (original,), body))
