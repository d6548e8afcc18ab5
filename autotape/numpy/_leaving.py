"""The methods by which a value leaves autotape: as NumPy data, a Python number or text."""

import operator
import sys
from collections.abc import Callable
from types import FrameType, SimpleNamespace
from typing import Any

import numpy as np

from autotape._core import Tensor
from autotape._core.adoption import ADOPTION, is_adopted
from autotape._core.cures import TO_ARRAY
from autotape._core.following import check_deliberate_escape
from autotape._core.foreign import Answer, Foreign, concrete, is_foreign
from autotape._core.reading import decided, plain_data, read
from autotape._core.shapes import read_only
from autotape._core.tensor import data_of, node_if_any
from autotape._core.types import Array, Data, DTypeLike, Func, NDArray
from autotape.numpy._borrowing import is_borrowed
from autotape.numpy._coincidences import warn_if_equal
from autotape.numpy._math import number
from autotape.numpy._methods import define, method
from autotape.numpy._rich import are_free


@method
def _numpy(self: Tensor) -> NDArray:
    """A NumPy copy of the value, which no derivative flows through."""
    tensor = read(self)
    check_deliberate_escape(node_if_any(tensor))
    return np.array(concrete(tensor, ".numpy()"))[()]


def _has_switches(caller: FrameType) -> bool:
    return is_borrowed(caller.f_globals) or is_adopted(caller)


def _comparing(compare: Func) -> Func:
    def method(a: Array, b: Array, /) -> Array:
        if ADOPTION and is_adopted(caller := sys._getframe(1)):
            warn_if_equal(a, b, caller.f_code.co_consts)
        return compare(a, b)

    return method


define("__eq__", _comparing(Tensor.__eq__))
define("__ne__", _comparing(Tensor.__ne__))


def _is_kept(tensor: Tensor) -> bool:
    """Whether the caller of a method is adopted, and a plain number would lose something."""
    return tensor.dtype.kind in "fc" and _has_switches(sys._getframe(2)) and not are_free([tensor])


def _number(x: Tensor) -> Any:
    return number(x, complex if x.dtype.kind == "c" else float)


def _listed(x: Tensor) -> Any:
    return [_listed(row) for row in x] if x.shape else _number(x)


@method
def _item(self: Tensor, *index: Any) -> complex:
    """One element as a Python number. In adopted code, it keeps its derivative."""
    if _is_kept(self):
        place = np.arange(self.size).reshape(self.shape).item(*index)
        return _number(self.ravel()[place])
    return plain_data(self, ".item()").item(*index)


@method
def _tolist(self: Tensor) -> object:
    """The value as nested lists of Python numbers. In adopted code, they keep their derivatives."""
    if _is_kept(self):
        return _listed(self)
    return plain_data(self, ".tolist()").tolist()


@method
def __array__(self: Tensor, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray:
    data = plain_data(self, TO_ARRAY)
    return read_only(np.asarray(data, dtype)) if copy is False else np.array(data, dtype)


def _for_jax(self: Tensor) -> Callable[[], object]:
    """JAX's operators would claim a tensor that passes for an ndarray, and then refuse it.

    They ask this first, and leave an object that they do not know to its reflected operator.
    """
    if self.__class__ is type(self):
        raise AttributeError("__jax_array__")
    return lambda: SimpleNamespace(__array__=self.__array__)


define("__jax_array__", property(_for_jax))


@method
def __float__(self: Tensor) -> float:
    return float(plain_data(self, "float()"))


@method
def __complex__(self: Tensor) -> complex:
    return complex(plain_data(self, "complex()"))


def _decide(tensor: Tensor, kind: Callable[[Data], Answer]) -> Answer:
    """Libraries check their arguments with `if`, which would keep them all out of `vmap`."""
    return decided(tensor, kind, is_foreign(tensor) and _has_switches(sys._getframe(2)))


@method
def __bool__(self: Tensor) -> bool:
    return _decide(self, bool)


@method
def __int__(self: Tensor) -> int:
    return _decide(self, int)


@method
def __index__(self: Tensor) -> int:
    if self.dtype.kind not in "iu" or self.shape:
        raise TypeError("only integer scalar tensors can be used as an index")
    return _decide(self, operator.index)


def shown(tensor: Tensor) -> Data:
    data = data_of(read(tensor))
    return data.shown() if isinstance(data, Foreign) else data


@method
def __repr__(self: Tensor) -> str:
    data, name = shown(self), type(self).__name__
    if not isinstance(data, Foreign):
        data = np.array2string(np.asarray(data), separator=", ", prefix=f"{name}(")
    return f"{name}({data}, dtype={self.dtype})"


@method
def __str__(self: Tensor) -> str:
    return str(shown(self))


@method
def __format__(self: Tensor, spec: str) -> str:
    data = shown(self)
    return str(data) if isinstance(data, Foreign) else format(data, spec)
