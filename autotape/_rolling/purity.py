"""Which of the libraries' functions do nothing but give a result."""

import inspect
from types import ModuleType
from typing import Any

import numpy as np

from autotape._core import Op, Tensor
from autotape._core.types import is_a
from autotape.numpy._counterparts import counterpart, home_of
from autotape.numpy._switches import original_of
from autotape.numpy._twins import Twin

_PURE_MODULES = (
    "math", "cmath", "numpy.linalg", "scipy.special", "scipy.linalg", "scipy.interpolate",
    "scipy.stats", "autotape.nn", "autotape.numpy", "autotape.scipy", "autotape._compiler.control",
    "autotape._autodiff.transforms", "autotape._autodiff.batching",
)  # fmt: skip
_WITH_PURE_METHODS = "scipy.stats", "autotape.scipy._stats", "autotape.random"


def library_function(function: Any) -> Any:
    """NumPy's own, for ours and for a switch."""
    return function.__wrapped__ if type(function := original_of(function)) is Twin else function


def is_pure(function: Any) -> bool:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if is_a(function, np.ufunc | Op) or is_a(owner, np.ufunc) or isinstance(owner, Tensor):
        return True
    if is_a(owner, np.ndarray | np.generic):
        return hasattr(Tensor, name)
    if owner is not None and not is_a(owner, ModuleType):
        return name == "dot" or (
            name not in ("rvs", "seed") and home_of(owner).startswith(_WITH_PURE_METHODS)
        )
    if is_a(function, type):
        return issubclass(function, (np.number, np.bool, np.finfo, np.iinfo, np.dtype))
    home = home_of(function)
    is_known = home.startswith(_PURE_MODULES) or counterpart(function) is not function
    return is_known and not home.startswith("scipy.io") and not _draws(function)


def _draws(function: Any) -> bool:
    code = getattr(inspect.unwrap(function), "__code__", None)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
    return not {"rng", "random_state", "seed", "file"}.isdisjoint(names)
