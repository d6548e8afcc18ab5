"""`float`, `type` and the other builtins, and NumPy's scalar types, in code that has switches."""

from typing import Any

import numpy as np

from autotape._core import Tensor
from autotape._core.context import is_transforming
from autotape._core.types import Array, ArrayLike, Func, is_a
from autotape._core.views import plain_class
from autotape._ops import primitives as ops
from autotape.numpy._coincidences import warn_if_equal
from autotape.numpy._conversion import array, holds_tensor
from autotape.numpy._counterparts import counterpart
from autotape.numpy._math import number
from autotape.numpy._rich import are_free
from autotape.numpy._substitutes import Substitute
from autotape.numpy._switches import (
    NUMBERS,
    class_switch,
    example_of,
    is_instance,
    original_of,
    originals_of,
    switch_to,
    switched,
)


def _float(x: ArrayLike = 0.0, /) -> Array:
    return float(x) if are_free([x]) else number(x)  # type: ignore[arg-type]


def _complex(*args: Any, **kwargs: Any) -> Array:
    if are_free(args) and are_free(kwargs.values()):
        return complex(*args, **kwargs)
    real, imag = (lambda real=0.0, imag=0.0: map(array, (real, imag)))(*args, **kwargs)
    if "c" in (real.dtype.kind, imag.dtype.kind):
        return number(real, complex) + 1j * number(imag, complex)
    return ops.from_parts(number(real), number(imag))


def _caster(kind: type) -> Func:
    def cast(*args: Any) -> Array:
        if len(args) == 2 and not are_free(args):
            args = (_complex(*args),)
        if not holds_tensor(args) or (are_free(args) and not np.ndim(array(args[0]))):
            return kind(*args)
        return ops.astype(array(args[0]), dtype=np.dtype(kind))

    return cast


def _hasattr(x: object, name: str, /) -> bool:
    """Code asks for `__len__` or `__iter__` to tell an array from a number."""
    is_protocol = type(x) is Tensor and name in ("__len__", "__iter__") and is_transforming()
    return hasattr(example_of(x) if is_protocol else x, name)  # type: ignore[arg-type]


def _type(*args: Any, **options: Any) -> Any:
    """So that `type(x) is float` still holds where `float` is a switch."""
    if len(args) != 1:
        return type(*args, **options)
    (x,) = args
    kind = plain_class(x) if type(x) is Tensor and is_transforming() else type(original_of(x))
    is_stand_in = "_stands_for" in vars(kind) or (is_a(x, Substitute) and x._stands_for)
    return switched((is_stand_in and x._stands_for) or kind)


for _kind in NUMBERS:
    class_switch(_kind, {float: _float, complex: _complex}.get(_kind) or _caster(_kind))
class_switch(type, _type)
# For code written to the Array API, which asks a type whether its values can be looked at.
REAL_TYPE = class_switch(type, lambda *args: Tensor if type(args[0]) is Tensor else _type(*args))


def _array_equal(a1: Array, a2: Array, equal_nan: bool = False) -> Array:
    warn_if_equal(a1, a2)
    return counterpart(np.array_equal)(a1, a2, equal_nan)


switch_to(_array_equal, np.array_equal)

# The builtins that such code finds among its globals.
SHADOWS = {
    "float": switched(float),
    "complex": switched(complex),
    "type": switched(type),
    "hasattr": _hasattr,
    "isinstance": is_instance,
    "issubclass": lambda kind, kinds, /: issubclass(original_of(kind), originals_of(kinds)),
}
