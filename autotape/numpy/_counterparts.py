"""For each function, class or object of NumPy, SciPy and `math`, the one that takes tensors."""

import copy
import importlib
from collections.abc import Callable, Hashable
from types import BuiltinFunctionType, FunctionType, MethodType, ModuleType
from typing import Any, TypeVar

import numpy as np

from autotape._core.types import is_a
from autotape.numpy._twins import Twin, has_twin

T = TypeVar("T")
LIBRARIES = ("numpy", "scipy", "math", "cmath")

_STAND_INS: dict[int, tuple[object, object]] = {}  # by the id of the first, which this keeps alive
# For a class of a library's, what makes an instance of it fit for tensors.
CONVERSIONS: dict[type, Callable[[Any], object]] = {}
# For a package, what stands in for a function of its that has no rule.
FALLBACKS: dict[str, Callable[[FunctionType], object]] = {}
_NAMED = (FunctionType, BuiltinFunctionType, type, type(np.sum))


def stands_in_for(*originals: object) -> Callable[[T], T]:
    def register(ours: T) -> T:
        _STAND_INS.update({id(original): (original, ours) for original in originals})
        return ours

    return register


def reclassed(x: Any, kind: type) -> Any:
    """The same object under a subclass: they share their attributes."""
    twin = copy.copy(x)
    twin.__class__ = kind
    if getattr(x, "__dict__", None):
        twin.__dict__ = vars(x)
    return twin


def home_of(x: Any) -> str:
    """The name of the module that defines `x`, or its class. No code of `x`'s own is run."""
    if is_a(x, ModuleType):
        return str(vars(x).get("__name__"))
    if is_a(x, type):
        return str(type.__getattribute__(x, "__module__"))
    if is_a(x, np.ufunc):  # SciPy's do not say
        return getattr(x, "__module__", None) or "scipy.special"
    if type(x).__name__ == "SuperLU":  # nor does this
        return "scipy.sparse.linalg"
    if is_a(x, _NAMED):
        return str(x.__module__)
    own = object.__getattribute__(x, "__dict__") if callable(x) and type(x).__dictoffset__ else {}
    return str(own.get("__module__", type(x).__module__))


def is_of_a_library(x: object) -> bool:
    return home_of(x).partition(".")[0] in LIBRARIES


def _load_rules(home: str) -> None:
    """The mirror of each package of SciPy's registers its rules as it is imported."""
    library, package, *_ = f"{home}.".split(".")
    if library == "scipy" and package in importlib.import_module("autotape.scipy").__all__:
        importlib.import_module(f"autotape.scipy.{package}")


def counterpart(x: Any) -> Any:
    """`x` itself, if there is no other."""
    if is_a(x, MethodType | BuiltinFunctionType) and not is_a(x.__self__, ModuleType | None):
        owner = counterpart(x.__self__)
        return x if owner is x.__self__ else getattr(owner, x.__name__, x)
    if is_a(x, ModuleType) or not is_of_a_library(x):
        return x
    _load_rules(home := home_of(x))
    if id(x) in _STAND_INS:
        return _STAND_INS[id(x)][1]
    if type(x) in CONVERSIONS:
        return CONVERSIONS[type(x)](x)
    if is_a(x, type) or not callable(x) or not is_a(x, Hashable):
        return x
    if has_twin(x):
        return stands_in_for(x)(Twin(x))
    for package, fallback in FALLBACKS.items():
        if f"{home}.".startswith(f"{package}."):
            return stands_in_for(x)(fallback(x))
    return x
