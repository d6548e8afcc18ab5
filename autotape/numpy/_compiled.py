"""Calling compiled code with tensors that have no derivative to lose.

Such code may fill an array that it is given, and would fill a copy of a tensor.
"""

import sys
from collections.abc import Mapping, Sequence
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from autotape._core import Tensor
from autotape._core.following import is_followed, is_followed_elsewhere
from autotape._core.foreign import Foreign
from autotape._core.library import user_line
from autotape._core.reading import read
from autotape._core.tensor import data_of, node_if_any
from autotape._core.types import Data, Func, is_a
from autotape._core.views import is_scalar
from autotape.numpy._counterparts import home_of
from autotape.numpy._dispatch import full_name, no_rule, store

_TAKE_TENSORS = {*sys.stdlib_module_names, "None", "autotape", "numpy", "jaxlib", "optree"}


def fixed_value(x: Tensor) -> Data:
    """Its NumPy data, or `None` if it is followed, batched or depends on a trace's inputs."""
    node = node_if_any(x := read(x))
    if is_followed(node) or is_followed_elsewhere(node):
        return None
    return data.constant() if isinstance(data := data_of(x), Foreign) else data


class Unwrapped:
    """The arguments of a call, with an ndarray for each tensor if all of them are fixed."""

    def __init__(self, args: Sequence[object], kwargs: Mapping[str, object]) -> None:
        self.is_complete = True
        self._lent: dict[int, tuple[Tensor, Data, Data]] = {}
        self._args, self._kwargs = self._plain(tuple(args)), self._plain(dict(kwargs))

    def _plain(self, x: Any) -> Any:
        if type(x) is dict:
            return {key: self._plain(item) for key, item in x.items()} if self._holds(x) else x
        if type(x) in (list, tuple):
            return type(x)(map(self._plain, x)) if self._holds(x) else x
        if not isinstance(x, Tensor) or not self.is_complete:
            return x
        if id(x) not in self._lent:
            if (data := fixed_value(x)) is None:
                self.is_complete = False
                return x
            self._lent[id(x)] = x, data, np.array(data)[() if is_scalar(x) else ...]
        return self._lent[id(x)][2]

    def _holds(self, x: Any) -> bool:
        if type(x) in (dict, list, tuple):
            return any(map(self._holds, x.values() if type(x) is dict else x))
        return isinstance(x, Tensor)

    def call(self, function: Func) -> Any:
        """What the function writes goes back into the tensors."""
        result = function(*self._args, **self._kwargs)
        for tensor, before, after in self._lent.values():
            if not np.array_equal(before, after, equal_nan=True):
                store(tensor, after.copy())
            if result is after:
                result = tensor
        return result


def is_compiled(x: Any) -> bool:
    """Whether it is a function of an extension module's, or of Numba's."""
    if not callable(x) or is_a(x, type | np.ufunc):
        return False
    is_python = type(getattr(type(x), "__call__", None)) is FunctionType  # noqa: B004
    home = home_of(x if type(x) is BuiltinFunctionType else type(x))
    return not is_python and home.partition(".")[0] not in _TAKE_TENSORS


def on_plain_values(function: Any) -> Func:
    def call(*args: object, **kwargs: object) -> Any:
        if (arguments := Unwrapped(args, kwargs)).is_complete:
            return arguments.call(function)
        try:
            return function(*args, **kwargs)  # it may be Python that was compiled as it stood
        except TypeError as error:
            raise no_rule(f"The compiled {full_name(function)}, at {user_line()},") from error

    return call
