"""A Python integer that a rolled loop has computed, in the code that Python runs after it.

With an array it is an operand of the graph. Anything else gets the integer itself, behind a guard.
"""

import math
import operator
from typing import Any

import numpy as np

from autotape._core import Tensor
from autotape._core.foreign import is_weak, owner_of
from autotape._core.tensor import data_of
from autotape._core.types import Array, Func, is_a
from autotape.numpy._conversion import Deferred


class Count(Deferred):
    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor
        self._known: int | None = None

    def _is_traced(self) -> bool:
        owner = owner_of(self._tensor)
        return self._known is None and owner is not None and owner.open

    def as_operand(self) -> Array:
        return self._tensor if self._is_traced() else self.__index__()

    def __index__(self) -> int:
        if self._known is None:
            x = self._tensor
            self._known = int(x if self._is_traced() else data_of(x).left_behind())
        return self._known

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return int

    def __getattr__(self, name: str) -> Any:
        if not hasattr(0, name):
            raise AttributeError(name)
        return getattr(self.__index__(), name)

    def __reduce_ex__(self, protocol: object) -> Any:
        return int, (self.__index__(),)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self.__index__(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return getattr(ufunc, method)(*map(for_graph, inputs), **options)


def _binary(function: Func, is_reflected: bool) -> Func:
    def apply(self: Count, other: Any) -> Any:
        is_array = is_a(other, Tensor | np.ndarray | np.generic) and not is_weak(other)
        ours = self.as_operand() if is_array else operator.index(self)
        return function(other, ours) if is_reflected else function(ours, other)

    return apply


def _unary(function: Func) -> Func:
    return lambda self, *args: function(operator.index(self), *args)


for _name in "add sub mul truediv floordiv mod divmod pow lshift rshift and or xor".split():
    _operator = getattr(operator, f"__{_name}__", divmod)
    setattr(Count, f"__{_name}__", _binary(_operator, False))
    setattr(Count, f"__r{_name}__", _binary(_operator, True))
for _name in "eq ne lt le gt ge".split():
    setattr(Count, f"__{_name}__", _binary(getattr(operator, _name), False))
_function: Any
for _function in (
    int, float, complex, bool, str, repr, format, hash, abs, round, operator.neg, operator.pos,
    operator.invert, math.floor, math.ceil, math.trunc,
):  # fmt: skip
    setattr(Count, f"__{_function.__name__}__", _unary(_function))


def for_python(x: Any) -> Any:
    """A variable's value after a loop. A truth value has no stand-in, so it is guarded at once."""
    if type(x) in (tuple, list):
        items = list(map(for_python, x))
        return x if all(map(operator.is_, items, x)) else type(x)(items)
    if type(x) is not Tensor or not is_weak(x) or x.dtype.kind not in "bi":
        return x
    return bool(x) if x.dtype == bool else Count(x)


def for_graph(x: Any) -> Any:
    return x.as_operand() if type(x) is Count else x
