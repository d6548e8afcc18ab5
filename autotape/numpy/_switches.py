"""Names for code that was not written for autotape: ours under a transform, and else the original.

A switch compares, hashes, prints and pickles as its original does.
"""

import builtins
import copyreg
import functools
import importlib
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape._core import Tensor
from autotape._core.context import is_transforming
from autotape._core.types import Func, is_a
from autotape._core.views import plain_class
from autotape.numpy._compiled import is_compiled, on_plain_values
from autotape.numpy._counterparts import CONVERSIONS, counterpart, is_of_a_library

NUMBERS: set[type] = {float, complex, *(np.dtype(code).type for code in "efdgFDG")}
_own = object.__getattribute__
_OPERATORS = """getitem len iter bool neg pos abs repr str dir add radd sub rsub mul rmul truediv
    rtruediv floordiv mod pow matmul rmatmul setitem contains lt le gt ge iadd isub imul itruediv"""


def _pickled_as(original: object) -> Any:
    return operator.getitem, ((original,), 0)


class Switch:
    """For a function or an object. `find()` gives ours."""

    __slots__ = ("find", "original")

    def __new__(cls, original: object, find: Callable[[], Any]) -> "Switch":
        kind: Any = type(original)
        return object.__new__(_switch_class(kind))

    def __init__(self, original: object, find: Callable[[], Any]) -> None:
        object.__setattr__(self, "original", original)
        object.__setattr__(self, "find", find)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return _chosen(self)(*args, **kwargs)

    def __getattribute__(self, name: str) -> Any:
        if name == "__reduce_ex__":
            return lambda protocol: _pickled_as(original_of(self))
        return getattr(original_of(self) if name[:2] == "__" else _chosen(self), name)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(original_of(self), name, value)

    def __get__(self, instance: object, owner: object = None) -> Any:
        original = original_of(self)
        bind = getattr(type(original), "__get__", None)
        if bind is None or (bound := bind(original, instance, owner)) is original:
            return self
        return types.MethodType(self, bound.__self__) if type(bound) is types.MethodType else bound

    def __eq__(self, other: object) -> Any:
        return original_of(self) == original_of(other)

    def __ne__(self, other: object) -> Any:
        return original_of(self) != original_of(other)

    def __hash__(self) -> int:
        return hash(original_of(self))


def _chosen(switch: Switch) -> Any:
    return _own(switch, "find")() if is_transforming() else _own(switch, "original")


def _forward(name: str) -> Func:
    function = getattr(builtins, name, None) or getattr(operator, name.removeprefix("r"))
    if name[0] == "r" and name != "repr":
        return lambda self, other: function(other, _chosen(self))
    return lambda self, *others: function(_chosen(self), *others)


@functools.cache
def _switch_class(kind: type) -> type[Switch]:
    """With just the operators that the class has, since ABCs such as `Iterable` go by them."""
    names = [name for name in _OPERATORS.split() if hasattr(kind, f"__{name}__")]
    body = {f"__{name}__": _forward(name) for name in names}
    return type("Switch", (Switch,), body | {"__slots__": ()})


class ModuleSwitch:
    """For a module. `convert` gives what its attributes become."""

    __slots__ = ("convert", "original")

    def __init__(self, original: types.ModuleType, convert: Callable[[Any], Any]) -> None:
        object.__setattr__(self, "original", original)
        object.__setattr__(self, "convert", convert)

    def __getattribute__(self, name: str) -> Any:
        module = _own(self, "original")
        if name not in vars(module) and f"autotape:{module.__name__}.{name}" in sys.modules:
            importlib.import_module(
                f"{module.__name__}.{name}"
            )  # as a function's `import` meant to
        return _own(self, "convert")(getattr(module, name))

    def __setattr__(self, name: str, value: object) -> None:
        setattr(original_of(self), name, original_of(value))

    def __delattr__(self, name: str) -> None:
        delattr(original_of(self), name)

    __eq__, __hash__, __repr__ = Switch.__eq__, Switch.__hash__, lambda x: repr(original_of(x))


class ClassSwitch(type):
    """For a class. It is a class itself, as `match` and `dtype=` need."""

    def __new__(
        cls, name: str, bases: tuple[type, ...], body: dict[str, Any], **options: Any
    ) -> Any:
        """A subclass of a switch is one of the original."""
        bases = tuple(map(original_of, bases))
        return types.new_class(name, bases, options, lambda namespace: namespace.update(body))

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        original, ours = _classes[id(cls)]
        return (ours if original is type or is_transforming() else original)(*args, **kwargs)

    def __getattribute__(cls, name: str) -> Any:
        original, ours = _classes[id(cls)]
        if name in ("dtype", "__numpy_dtype__") and original in NUMBERS:
            return np.dtype(original)
        chosen = ours if is_a(ours, type) and is_transforming() else original
        if name == "__new__":
            return lambda kind, *args: original.__new__(chosen if kind is cls else kind, *args)
        return getattr(original if name[:2] == "__" else chosen, name)

    def __instancecheck__(cls, x: object) -> bool:
        return is_instance(x, original_of(cls))

    def __subclasscheck__(cls, other: type) -> bool:
        return issubclass(original_of(other), original_of(cls))

    def __getitem__(cls, key: object) -> Any:
        return original_of(cls)[key]

    def __or__(cls, other: Any) -> Any:
        return original_of(cls) | original_of(other)

    def __ror__(cls, other: Any) -> Any:
        return original_of(other) | original_of(cls)

    __eq__, __hash__, __repr__ = Switch.__eq__, Switch.__hash__, ModuleSwitch.__repr__


copyreg.pickle(ClassSwitch, lambda cls: _pickled_as(original_of(cls)))
_classes: dict[int, tuple[Any, Any]] = {}  # by a switch's id, its original and ours
_switches: dict[int, tuple[object, object]] = {}  # by an original's id, it and its switch


def original_of(x: Any) -> Any:
    kind = type(x)
    if issubclass(kind, Switch) or kind is ModuleSwitch:
        return _own(x, "original")
    return _classes[id(x)][0] if kind is ClassSwitch else x


def class_switch(original: type, ours: Func) -> Any:
    # NumPy would take a subclass of its own scalar type for a dtype of another kind.
    bases = (original,) if original in (float, complex) else ()
    switch = type.__new__(ClassSwitch, original.__name__, bases, {})
    _classes[id(switch)] = original, ours
    _switches.setdefault(id(original), (original, switch))
    return switch


def switched(x: Any) -> Any:
    """The switch for `x`, or `x` itself if tensors need no other."""
    if (known := _switches.get(id(x))) is not None:
        return known[1]
    if is_compiled(x) and counterpart(x) is x:
        plain = on_plain_values(x)
        return _switches.setdefault(id(x), (x, Switch(x, lambda: plain)))[1]
    is_method = type(x) in (types.MethodType, types.BuiltinMethodType)
    if not is_of_a_library(x) and not (is_method and is_of_a_library(x.__self__)):
        return x
    if is_a(x, types.ModuleType):
        result: Any = ModuleSwitch(x, switched)
    elif (ours := counterpart(x)) is x or x is np.ndarray:
        return x
    elif is_a(x, type):
        return class_switch(x, ours)
    elif type(x) in CONVERSIONS or (is_method and not is_a(x.__self__, types.ModuleType)):
        return Switch(x, lambda: counterpart(x))  # the object may change, or be dropped
    else:
        result = Switch(x, lambda: ours)
    return _switches.setdefault(id(x), (x, result))[1]


def originals_of(kinds: Any) -> Any:
    return tuple(map(originals_of, kinds)) if type(kinds) is tuple else original_of(kinds)


def is_instance(x: object, kinds: Any, /) -> bool:
    """Even a tensor that nothing follows passes for what the code would have had in its place."""
    kinds = originals_of(kinds)
    if type(x) is not Tensor or not is_transforming():
        return isinstance(original_of(x), kinds)
    names_tensor = isinstance(x, kinds) and not isinstance(np.empty(0), kinds)
    return names_tensor or isinstance(example_of(x), kinds)


def example_of(x: Tensor) -> object:
    return np.empty(0) if plain_class(x) is np.ndarray else x.dtype.type(0)


def switch_to(ours: Func, original: object) -> None:
    """For a function that differs from its counterpart in such code."""
    _switches[id(original)] = original, Switch(original, lambda: ours)
