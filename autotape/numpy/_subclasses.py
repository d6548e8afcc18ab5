"""`x.view(cls)`, for a subclass of ndarray that only adds attributes and methods."""

import functools
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from autotape._core import NoRuleError, Tensor
from autotape._core.types import Array, DTypeLike
from autotape.numpy._conversion import Deferred

# A subclass with one of these computes in its own way, which a tensor would not.
_ARITHMETIC = {name for name, x in vars(NDArrayOperatorsMixin).items() if callable(x)}
_ARITHMETIC |= {"__array_ufunc__", "__array_function__"}
_NOT_COPIED = {"__new__", "__init__", "__dict__", "__weakref__", "__slots__", "__module__"}


def _bare(x: Any) -> Any:
    if type(x) in (list, tuple):
        return type(x)(map(_bare, x))
    return x.as_operand() if isinstance(x, _Dressed) else x


class _Dressed(Deferred, NDArrayOperatorsMixin):
    """It has the subclass's attributes. What is computed from it is a tensor, which has none."""

    _subclass: type
    __class__ = property(lambda self: self._subclass)

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def as_operand(self) -> Array:
        return self._tensor

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._tensor, name)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self._tensor, dtype)

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        return self.__array_function__(getattr(ufunc, method), (), inputs, options)

    def __array_function__(self, function: Any, types: object, args: Any, kwargs: Any) -> Any:
        return function(*_bare(args), **{name: _bare(x) for name, x in kwargs.items()})

    def __len__(self) -> int:
        return len(self._tensor)

    def __bool__(self) -> bool:
        return bool(self._tensor)

    def __getitem__(self, key: object) -> Array:
        return self._tensor[key]

    def __setitem__(self, key: object, value: Array) -> None:
        self._tensor[key] = _bare(value)


@functools.cache
def _dressed_class(subclass: type) -> type:
    bases = [base for base in reversed(subclass.__mro__) if base not in np.ndarray.__mro__]
    members = {name: x for base in bases for name, x in vars(base).items()}
    if own := members.keys() & _ARITHMETIC:
        raise NoRuleError(
            f"a {subclass.__name__} has its own {min(own)}, so a followed value cannot be viewed "
            "as one. Compute with plain arrays."
        )
    body = {name: x for name, x in members.items() if name not in _NOT_COPIED}
    return type(subclass.__name__, (_Dressed,), body | {"_subclass": subclass})


def viewed_as(tensor: Tensor, subclass: type) -> Any:
    dressed = _dressed_class(subclass)(tensor)
    if finalize := getattr(type(dressed), "__array_finalize__", None):
        finalize(dressed, tensor)
    return dressed
