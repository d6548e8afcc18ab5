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
_OF_DISTRIBUTIONS = "pdf logpdf pmf logpmf cdf logcdf sf logsf ppf isf mean var std".split()


def library_function(function: Any) -> Any:
    """NumPy's own, for ours and for a switch."""
    return function.__wrapped__ if type(function := original_of(function)) is Twin else function


def is_pure(function: Any) -> bool:
    owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
    if is_a(ufunc := function if owner is None else owner, np.ufunc):
        return any("O" not in types for types in ufunc.types)  # or else it is the user's code
    if is_a(function, Op) or isinstance(owner, Tensor):
        return True
    if is_a(owner, np.ndarray | np.generic):
        return hasattr(Tensor, name)
    if owner is not None and not is_a(owner, ModuleType):
        if home_of(owner).startswith(("scipy.stats", "autotape.scipy._stats")):
            return name in _OF_DISTRIBUTIONS
        is_draw = home_of(owner).startswith("autotape.random") and name != "seed"
        return is_draw or name == "dot" or (name == "_replace" and is_a(owner, tuple))
    if is_a(function, type):
        return issubclass(function, (np.number, np.bool, np.finfo, np.iinfo, np.dtype))
    home = home_of(function)
    is_known = home.startswith(_PURE_MODULES) or counterpart(function) is not function
    return is_known and not home.startswith("scipy.io") and not _draws(function)


def _draws(function: Any) -> bool:
    code = getattr(inspect.unwrap(function), "__code__", None)
    names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount] if code else ()
    return not {"rng", "random_state", "seed", "file"}.isdisjoint(names)
