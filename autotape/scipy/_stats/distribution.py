"""Stand-ins for SciPy's distribution objects, which step in only when a tensor is involved."""

import pkgutil
from collections.abc import Mapping
from functools import cached_property, partial, wraps
from typing import Any

import scipy.stats

from autotape._core import ArgumentError
from autotape._core.types import ArrayLike, Func
from autotape.numpy._conversion import holds_tensor, tensor
from autotape.numpy._dispatch import REFUSALS, after_refusal
from autotape.numpy._result_orders import c_if_all_are, ordered
from autotape.numpy._rich import are_free

Methods = Mapping[str, Func]


class Distribution:
    """One of SciPy's distributions, some of whose methods are differentiable."""

    def __init__(self, name: str, methods: Methods) -> None:
        original = getattr(scipy.stats, name)
        methods = {key: ordered(method, c_if_all_are) for key, method in methods.items()}
        self._name, self._original, self._methods = name, original, methods
        self.__doc__ = original.__doc__
        for key, method in methods.items():
            setattr(self, key, _either(getattr(original, key), method))

    def __call__(self, *args: object, **kwargs: object) -> "Frozen":
        return Frozen(self, args, kwargs)

    freeze = __call__
    # For `isinstance`, by which SciPy's functions tell the kinds of distribution apart.
    __class__ = property(lambda self: type(self._original))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_original"), name)

    def __reduce__(self) -> Any:
        return pkgutil.resolve_name, (f"autotape.scipy.stats:{self._name}",)


def _either(theirs: Any, ours: Any) -> Any:
    @wraps(theirs)
    def method(*args: Any, **kwargs: Any) -> Any:
        if not holds_tensor([*args, *kwargs.values()]):
            return theirs(*args, **kwargs)
        try:
            return ours(*args, **kwargs)
        except REFUSALS as error:
            return after_refusal(error, theirs, args, kwargs)

    return method


class Frozen:
    """A distribution with its parameters."""

    _stands_for = None  # no one class of SciPy's

    def __init__(self, family: Distribution, args: Any, kwargs: Mapping[str, Any]) -> None:
        # Copies, so that a later write to a parameter leaves the distribution as it was.
        self._family, self._args = family, [_snapshot(x) for x in args]
        self._kwargs = {name: _snapshot(x) for name, x in kwargs.items()}
        self._plain = not holds_tensor([*args, *kwargs.values()])
        if self._plain:
            self._original  # noqa: B018 (SciPy checks the arguments here)

    @cached_property
    def _original(self) -> Any:
        return self._family._original(*self._args, **self._kwargs)

    def _call(self, name: str, /, *point: object, **named: object) -> Any:
        """The point may come by SciPy's name for it: `x`, `k` or `q`."""
        given = [*point, *named.values()]
        if self._plain and not holds_tensor(given):
            return getattr(self._original, name)(*point, **named)
        if len(given) != 1 or not named.keys() <= set("xkq"):
            raise ArgumentError(f"{name} of a frozen distribution takes one argument, the point")
        parameters = {key: value for key, value in self._kwargs.items() if key != "seed"}
        try:
            return self._family._methods[name](*given, *self._args, **parameters)
        except REFUSALS as error:
            if not are_free([*self._args, *parameters.values()]):
                raise
            return after_refusal(error, getattr(self._original, name), point, named)

    def __getattr__(self, name: str) -> Any:
        if name in object.__getattribute__(self, "_family")._methods:
            return partial(self._call, name)
        if name.startswith("__"):
            raise AttributeError(name)
        return getattr(self._original, name)


def _snapshot(x: ArrayLike) -> Any:
    return tensor(x) if holds_tensor(x) else x
