"""Running NumPy's and SciPy's own Python on tensors, where we have no rule.

A borrowed function has the library's code, but globals of its own, in which each name gives its
switch or is borrowed in its turn. The library is left as it is. Where the code reaches compiled
code with a followed value, the usual error follows.
"""

import builtins
import copy
import functools
from collections.abc import Callable, Iterable, Sequence
from types import CellType, FunctionType, ModuleType
from typing import Any, TypeVar

from autotape._core import EscapeError, NoRuleError
from autotape._core.types import Func, is_a
from autotape.numpy._compiled import Unwrapped
from autotape.numpy._conversion import holds_tensor
from autotape.numpy._counterparts import (
    CONVERSIONS,
    FALLBACKS,
    counterpart,
    is_of_a_library,
    stands_in_for,
)
from autotape.numpy._dispatch import full_name, implements, no_rule
from autotape.numpy._switches import REAL_TYPE, SHADOWS, ModuleSwitch, switched

F = TypeVar("F", bound=Func)
_copies: dict[int, tuple[object, Any]] = {}  # by the id of the first, which this keeps alive


def _kept(original: object, make: Callable[[], Any]) -> Any:
    if id(original) not in _copies:
        _copies[id(original)] = original, make()
    return _copies[id(original)][1]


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
    return list(map(_with_own_tables, x)) if type(x) is list else _inside(x)


def is_borrowed(scope: object) -> bool:
    return type(scope) is _Globals


def _import(name: str, scope: Any = None, *details: Any) -> Any:
    return _inside(__import__(name, getattr(scope, "originals", scope), *details))


_BUILTINS = vars(builtins) | {"__import__": _import}


def _inside(x: Any) -> Any:
    """What borrowed code finds in place of `x`."""
    if is_a(x, ModuleType) and is_of_a_library(x):
        return _kept(x, lambda: ModuleSwitch(x, _inside))
    if type(ours := counterpart(x)) is Extended:
        return ours.for_tensors()
    if type(x) is FunctionType and is_of_a_library(x):
        return borrowed(x) if ours is x else ours
    if type(x) is type and ours is x and is_of_a_library(x) and _is_helper(x):
        return _kept(x, lambda: _subclass(x, _methods(x, borrowed)))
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
        cell.cell_contents = held if name == "__class__" else _inside(held)
    return ours


def _state_of(values: Iterable[Any]) -> list[object]:
    """What those of the values hold that stand in for a library's objects."""
    holders = [x for x in values if hasattr(type(x), "_stands_for")]
    return [part for x in holders for part in getattr(x, "__dict__", {}).values()]


class Extended:
    """A function or a method of a library's, for which `ours` takes over on followed values.

    With no `ours`, the function is borrowed.
    """

    def __init__(self, function: Any, ours: Func | None = None) -> None:
        self._function, self._ours = function, ours
        self.is_borrowed = ours is None
        functools.update_wrapper(self, function, updated=())

    def for_tensors(self) -> Func:
        return self._ours or borrowed(self._function)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        holds_state = holds_tensor(_state_of([*args, *kwargs.values()]))
        if not holds_state and (plain := Unwrapped(args, kwargs)).is_complete:
            return _for_tensors(plain.call(self._function))
        try:
            return self.for_tensors()(*args, **kwargs)
        except (EscapeError, NoRuleError) as error:
            if not self.is_borrowed and isinstance(error, NoRuleError):
                raise
            raise no_rule(full_name(self._function)) from error

    def __reduce__(self) -> Any:
        return counterpart, (self._function,)

    def __repr__(self) -> str:
        return f"<autotape's {self._function.__name__}>"


def extends(function: object) -> Callable[[F], F]:
    """Register what a function does with followed values. With others it is the library's own."""

    def register(ours: F) -> F:
        stands_in_for(function)(Extended(function, ours))
        return ours

    return register


def _borrowing(function: Any) -> Any:
    """NumPy's dispatcher is compiled, but the function that it wraps is not."""
    if type(function) is FunctionType:
        return Extended(function)
    inner = getattr(function, "__wrapped__", None)
    return Extended(function, borrowed(inner)) if type(inner) is FunctionType else function


def borrow_functions(*packages: str) -> None:
    """Those of the packages' functions that have no rule."""
    for package in packages:
        FALLBACKS[package] = _borrowing


def borrow_dispatched(function: Any) -> None:
    """For a function of NumPy's that asks its arguments first, and so needs no stand-in."""
    implements(function)(lambda *args, **kwargs: borrowed(function.__wrapped__)(*args, **kwargs))


def _converted(x: Any, kind: type) -> Any:
    twin = copy.copy(x)
    twin.__class__ = kind
    return twin


def _for_tensors(result: Any) -> Any:
    """What a library's function returns, fit to be given tensors later."""
    return CONVERSIONS[type(result)](result) if type(result) in CONVERSIONS else result


def _subclass(original: type, body: dict[str, Any]) -> type:
    """The original's instances pass for its own."""

    class Lenient(type(original)):  # type: ignore[misc]
        def __instancecheck__(cls, x: object) -> bool:
            return isinstance(x, original) if cls is ours else super().__instancecheck__(x)

    body |= {"__slots__": (), "__doc__": original.__doc__}
    body |= {"__module__": f"autotape.{original.__module__.partition('._')[0]}"}
    ours = Lenient(original.__name__, (original,), {"__hash__": original.__hash__} | body)
    return ours


def _stand_in(original: type, body: dict[str, Any]) -> type:
    ours = stands_in_for(original)(_subclass(original, body | {"_stands_for": original}))
    CONVERSIONS[original] = functools.partial(_converted, kind=ours)
    return ours


def _methods(original: type, convert: Callable[[FunctionType], Func]) -> dict[str, Any]:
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


def _method(function: Any, ours: Func | None = None) -> Func:
    extended = Extended(function, ours)
    return functools.wraps(function)(lambda *args, **kwargs: extended(*args, **kwargs))


def borrow_class(original: type, prepare: Func = lambda x: x) -> type:
    """All its methods are borrowed. `prepare` makes an argument fit for borrowed code."""

    def prepared(function: FunctionType) -> Func:
        return lambda *args, **kwargs: _inside(function)(
            *map(prepare, args), **{name: prepare(x) for name, x in kwargs.items()}
        )

    return _stand_in(original, _methods(original, lambda f: _method(f, prepared(f))))


class Substitute:
    """An object of ours in place of one of a library's, for which it passes in `isinstance`."""

    _stands_for: type = object
    __class__ = property(lambda self: self._stands_for)

    def __getattr__(self, name: str) -> Any:
        kind = self._stands_for.__name__
        raise AttributeError(f"a {kind} that is made from followed values has no {name!r}")


def extends_class(original: type, convert: Func, methods: Sequence[str]) -> Callable[[F], F]:
    """Register what makes an object of ours, in place of an instance, from followed values.

    An instance that is given a followed value later leaves the call to `convert(instance)`.
    """

    def delegated(name: str) -> Func:
        def call(self: object, *args: Any, **kwargs: Any) -> Any:
            return getattr(convert(self), name)(*args, **kwargs)

        return _method(getattr(original, name), call)

    def register(make: F) -> F:
        def new(cls: type, *args: Any, **kwargs: Any) -> Any:
            if cls is not ours or Unwrapped(args, kwargs).is_complete:
                return object.__new__(cls)
            (made := make(*args, **kwargs))._stands_for = original
            return made

        body = {"__new__": new, "__init__": _method(original.__init__)}  # type: ignore[misc]
        ours = _stand_in(original, body | {name: delegated(name) for name in methods})
        return make

    return register
