"""Functions and classes that are the library's own until a followed value reaches them."""

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import FunctionType
from typing import Any, TypeVar

from autotape._core import EscapeError, NoRuleError, Tensor
from autotape._core.execute import RAW_TYPES
from autotape._core.types import Func, is_a
from autotape.numpy._borrowing import Deferring, borrowed, inside, methods_of, subclass_of
from autotape.numpy._compiled import Unwrapped
from autotape.numpy._counterparts import (
    CONVERSIONS,
    FALLBACKS,
    counterpart,
    reclassed,
    stands_in_for,
)
from autotape.numpy._dispatch import full_name, implements, no_rule

F = TypeVar("F", bound=Func)


def _state_of(values: Iterable[Any]) -> list[object]:
    """The tensors in those of the values that stand in for a library's objects."""
    state: list[object] = []
    for x in values:
        if hasattr(type(x), "_stands_for"):
            state += [part for part in getattr(x, "__dict__", {}).values() if is_a(part, Tensor)]
        elif type(x) in (list, tuple) and not RAW_TYPES.issuperset(map(type, x)):
            state += _state_of(x)
    return state


def unwrapped(args: Sequence[object], kwargs: Mapping[str, object]) -> Unwrapped | None:
    """The arguments as the library's own code can take them, if it can."""
    if _state_of([*args, *kwargs.values()]):
        return None
    return plain if (plain := Unwrapped(args, kwargs)).is_complete else None


class Extended(Deferring):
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
        if plain := unwrapped(args, kwargs):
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


def _for_tensors(result: Any) -> Any:
    """What a library's function returns, fit to be given tensors later."""
    return CONVERSIONS[type(result)](result) if type(result) in CONVERSIONS else result


def _stand_in(original: type, body: dict[str, Any]) -> type:
    ours = stands_in_for(original)(subclass_of(original, body | {"_stands_for": original}))
    CONVERSIONS[original] = functools.partial(reclassed, kind=ours)
    return ours


def _method(function: Any, ours: Func | None = None) -> Func:
    extended = Extended(function, ours)
    return functools.wraps(function)(lambda *args, **kwargs: extended(*args, **kwargs))


def borrow_class(original: type, prepare: Func = lambda x: x) -> type:
    """All its methods are borrowed. `prepare` makes an argument fit for borrowed code."""

    def prepared(function: FunctionType) -> Func:
        return lambda *args, **kwargs: inside(function)(
            *map(prepare, args), **{name: prepare(x) for name, x in kwargs.items()}
        )

    return _stand_in(original, methods_of(original, lambda f: _method(f, prepared(f))))


def extends_class(
    original: type, convert: Func, methods: Sequence[str], always: Callable[[], bool] = bool
) -> Callable[[F], F]:
    """Register what makes an object of ours, in place of an instance, from followed values.

    An instance that is given a followed value later leaves the call to `convert(instance)`. While
    `always()` holds, plain values make one of ours too.
    """

    def delegated(name: str) -> Func:
        def call(self: object, *args: Any, **kwargs: Any) -> Any:
            return getattr(convert(self), name)(*args, **kwargs)

        return _method(getattr(original, name), call)

    def register(make: F) -> F:
        def new(cls: type, *args: Any, **kwargs: Any) -> Any:
            if cls is not ours or (unwrapped(args, kwargs) and not (args and always())):
                return original.__new__(cls)  # type: ignore[call-overload]
            (made := make(*args, **kwargs))._stands_for = original
            return made

        body = {"__new__": new, "__init__": _method(original.__init__)}  # type: ignore[misc]
        ours = _stand_in(original, body | {name: delegated(name) for name in methods})
        return make

    return register
