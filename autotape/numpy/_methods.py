"""The operators, methods and dispatch protocols of `Tensor`."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autotape._core import Op, Tensor
from autotape._core.execute import RAW_TYPES, execute
from autotape._core.hooks import FUNCTIONS
from autotape._core.rich import is_rich
from autotape._core.shapes import UnknownDimension
from autotape._core.types import Array, Func
from autotape._core.updates import Locks
from autotape._core.views import is_scalar
from autotape._ops import primitives as ops
from autotape.numpy import _elementwise, _products  # noqa: F401 (operators look up their functions)
from autotape.numpy._counterparts import counterpart
from autotape.numpy._dispatch import array_ufunc, call, store, without_rule
from autotape.numpy._indexing import get_item, set_item
from autotape.numpy._rich import are_free, goes_to_library

_ARITHMETIC = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "lshift": np.left_shift,
    "rshift": np.right_shift, "divmod": np.divmod,
}  # fmt: skip
_COMPARISONS = {
    "eq": np.equal, "ne": np.not_equal, "lt": np.less, "le": np.less_equal, "gt": np.greater,
    "ge": np.greater_equal,
}  # fmt: skip
_OPERANDS = RAW_TYPES | {Tensor}
_UNARY = {"neg": np.negative, "pos": np.positive, "abs": np.absolute, "invert": np.invert}

# Methods that are the NumPy function of the same name, applied to the tensor.
_FORWARDED = """
    all any argmax argmin argpartition argsort choose cumprod cumsum diagonal dot max mean min
    nonzero prod put ravel repeat round searchsorted squeeze std sum swapaxes take trace var
"""


def define(name: str, method: object) -> None:
    setattr(Tensor, name, method)


def method(function: Func) -> Func:
    """Make `function`, less a leading underscore in its name, a method of `Tensor`."""
    name = function.__name__
    define(name if name.endswith("__") else name.removeprefix("_"), function)
    return function


def _defers(other: object) -> bool:
    """Whether `other` is no number, or asks to handle the operator itself."""
    if type(other) in _OPERANDS or isinstance(other, Tensor | UnknownDimension):
        return False
    if hasattr(other, "__array_ufunc__"):
        return other.__array_ufunc__ is None
    if hasattr(other, "__dlpack__"):  # a plain array, such as JAX's, whose operators refuse tensors
        return False
    return other is None or isinstance(other, str) or getattr(other, "__array_priority__", 0) > 0


def _operator(name: str, ufunc: np.ufunc, reflected: bool) -> Callable[[Tensor, Any], Any]:
    op = FUNCTIONS[ufunc]  # NumPy's dispatch would cost as much as the rest of an op
    python = getattr(operator, f"__{name}__", divmod)

    def apply(self: Tensor, other: object) -> Array:
        operands = (other, self) if reflected else (self, other)
        if type(other) not in _OPERANDS:
            if type(other).__module__.startswith("scipy.sparse."):  # its own operators refuse us
                other = counterpart(other)
                return python(other, self) if reflected else python(self, other)
            if _defers(other):
                return NotImplemented
            if is_rich(type(other)) and goes_to_library([type(other)], operands):
                return without_rule(python, operands, {})
        return execute(op, operands) if type(op) is Op else op(*operands)

    return apply


def _in_place(name: str, ufunc: np.ufunc) -> Callable[[Tensor, Any], Any]:
    def apply(self: Tensor, other: object) -> Array:
        if type(other) not in _OPERANDS and is_rich(type(other)) and not is_scalar(self):
            return array_ufunc(self, ufunc, "__call__", self, other, out=(self,))
        if type(self) is Tensor:
            return update(self, other)
        with Locks([self]):  # type: ignore[list-item]
            return update(self, other)

    def update(self: Tensor, other: object) -> Array:
        result = getattr(self, name)(other)
        return result if result is NotImplemented or is_scalar(self) else store(self, result)

    return apply


def _applying(function: Any) -> Func:
    def apply(self: Tensor, *args: object, **kwargs: object) -> Array:
        if isinstance(function, np.ufunc):
            return array_ufunc(self, function, "__call__", self)
        return call(function, (self, *args), kwargs)

    apply.__name__, apply.__doc__ = function.__name__, f"As `np.{function.__name__}`."
    return apply


class _UfuncProtocol(property):
    """NumPy calls what it finds on the class. Arrays that are written in Python, such as masked
    ones, look on the instance, and for `None` leave `m * x` to the tensor."""

    __call__ = staticmethod(array_ufunc)


def _unless_followed(self: Tensor) -> Func | None:
    return partial(array_ufunc, self) if are_free([self]) else None


for _name, _ufunc in _ARITHMETIC.items():
    define(f"__{_name}__", _operator(_name, _ufunc, reflected=False))
    define(f"__r{_name}__", _operator(_name, _ufunc, reflected=True))
    if _ufunc.nout == 1:
        define(f"__i{_name}__", _in_place(f"__{_name}__", _ufunc))
for _name, _ufunc in _COMPARISONS.items():
    define(f"__{_name}__", _operator(_name, _ufunc, reflected=False))
for _name, _ufunc in _UNARY.items():
    define(f"__{_name}__", _applying(_ufunc))
for _name in _FORWARDED.split():
    define(_name, _applying(getattr(np, _name)))
for _name, _function in {"T": np.transpose, "mT": np.matrix_transpose}.items():
    define(_name, property(_applying(_function)))
define("__getitem__", get_item)
define("__setitem__", set_item)
define("__array_ufunc__", _UfuncProtocol(_unless_followed))
# pandas leaves `series * x` to a tensor that outranks a DataFrame. It can convert the others.
define("__pandas_priority__", property(lambda self: None if are_free([self]) else 5000))
_power = _operator("pow", np.power, reflected=False)


@method
def __array_function__(self: Tensor, function: Any, types: object, args: Any, kwargs: Any) -> Any:
    return call(function, args, kwargs)


@method
def __pow__(self: Tensor, other: object) -> Array:
    if type(other) in (int, float) and other == 2 and self.dtype.kind in "fc":
        return execute(ops.square, (self,))
    if type(other) is int and other == 2 and self.dtype == bool and not is_scalar(self):
        return execute(ops.square, (self,))  # as an ndarray does, which gives int8
    return _power(self, other)
