"""What a transform returns: a stand-in for a function, which binds and pickles as one does."""

import functools
import sys
from collections.abc import Callable
from types import FunctionType, MethodType
from typing import Any, ParamSpec

from autotape._core.adoption import ADOPTION
from autotape._core.types import Func, Nest

Options = ParamSpec("Options")


class Wrapper:
    """`maker(function, *options)` makes it again."""

    __wrapped__: Func

    def __init__(self, function: Func, maker: Func, options: tuple[object, ...]) -> None:
        functools.update_wrapper(self, function, updated=())
        self._recipe = maker, options

    def __call__(self, /, *args: object, **kwargs: object) -> Nest:
        raise NotImplementedError

    def __get__(self, instance: object, owner: object = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def _path(self) -> str | None:
        """Its dotted name in its module, if it decorates a definition there."""
        path = getattr(self, "__qualname__", "")
        found: Any = sys.modules.get(self.__module__)
        for part in path.split("."):
            found = getattr(found, part, None)
        while found is not self and hasattr(found, "__wrapped__"):
            found, path = found.__wrapped__, f"{path}.__wrapped__"
        return path if found is self else None

    @functools.cached_property
    def _undecorated(self) -> Func:
        """The function under a name that finds it, as the wrapper has taken its own."""
        f: Any = self.__wrapped__
        copy = FunctionType(f.__code__, f.__globals__, f.__name__, f.__defaults__, f.__closure__)
        copy.__kwdefaults__, copy.__module__ = f.__kwdefaults__, self.__module__
        copy.__qualname__ = f"{self._path()}._undecorated"
        return copy

    def __reduce__(self) -> Any:
        """By name, unless that is in a script: joblib's workers have another `__main__`."""
        function, path = self.__wrapped__, self._path()
        is_portable = isinstance(function, FunctionType | Wrapper)
        if path and not (self.__module__ == "__main__" and is_portable):
            return path
        if path and isinstance(function, FunctionType):
            function = self._undecorated
        return self._recipe[0], (function, *self._recipe[1])


class Transformed(Wrapper):
    def __init__(self, call: Func, function: Func, *recipe: Any) -> None:
        super().__init__(function, _transform, recipe)
        self._call = call

    def __call__(self, /, *args: object, **kwargs: object) -> Nest:
        if ADOPTION:
            return ADOPTION[0].around(self._call, self.__wrapped__, args, kwargs)
        return self._call(*args, **kwargs)

    def __repr__(self) -> str:
        return f"at.{getattr(self._recipe[1][0], '__name__', '')}({self.__wrapped__!r})"


def _transform(function: Func, maker: Func, args: Any, kwargs: Any) -> Func:
    return maker(function, *args, **kwargs)


def transform(maker: Callable[Options, Func]) -> Callable[Options, Func]:
    """Wrap the closures that `maker(function, ...)` returns."""
    first = maker.__code__.co_varnames[0]

    @functools.wraps(maker)
    def make(*args: Any, **kwargs: Any) -> Func:
        call = maker(*args, **kwargs)
        function = args[0] if args else kwargs.pop(first)
        return Transformed(call, function, make, args[1:], kwargs)

    return make


def whole(run: Callable[Options, Nest]) -> Callable[Options, Nest]:
    """For a transform that calls the function, its first argument, at once."""

    @functools.wraps(run)
    def call(*args: Any, **kwargs: Any) -> Nest:
        if ADOPTION:
            return ADOPTION[0].around(run, args[0] if args else run, args, kwargs)
        return run(*args, **kwargs)

    return call
