"""NumPy's and SciPy's functions as `autotape.numpy` and `autotape.scipy` offer them."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape._core.context import current
from autotape._core.hooks import FUNCTIONS
from autotape._core.rich import is_rich
from autotape._core.types import ArrayLike, is_a
from autotape.numpy._conversion import as_mutable, constant, holds_tensor, operand, yielded
from autotape.numpy._dispatch import array_ufunc, call, lookup

# They have no derivative, but what they make is often filled in afterwards.
_CREATORS = {
    np.eye, np.identity, np.arange, np.tri, np.indices, np.fromfunction, np.fft.fftfreq,
    np.fft.rfftfreq, np.bartlett, np.blackman, np.hamming, np.hanning, np.kaiser,
}  # fmt: skip
# They run the user's code, which may bring tensors in even if no argument is one.
_CALLERS = {np.apply_along_axis, np.apply_over_axes, np.fromiter, np.piecewise}
_CONVERTERS = {np.array, np.asarray, np.asanyarray}


def has_twin(function: object) -> bool:
    implemented = lookup(function) if isinstance(function, np.ufunc) else FUNCTIONS.get(function)
    return bool(implemented) or function in _CREATORS


class Twin:
    """A library function that also finds tensors inside lists, and makes writable tensors."""

    def __init__(self, function: Any) -> None:
        self._function = function
        functools.update_wrapper(self, function, updated=())

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function = self._function
        kwargs.pop("like", None)  # it could only ask for tensors, which is what we make
        if function in _CONVERTERS and args:
            args = yielded(args[0]), *args[1:]
        if function in _CALLERS and current().active:
            return as_tensors(call(function, args, kwargs), [*args, *kwargs.values()])
        if not holds_tensor(args) and not holds_tensor(tuple(kwargs.values())):
            return as_tensors(function(*args, **kwargs), [*args, *kwargs.values()])
        if not isinstance(function, np.ufunc):
            result = call(function, args, kwargs)
            return as_tensors(result, ()) if function in _CREATORS else result
        inputs = [x if is_rich(type(x)) else operand(x) for x in args[: function.nin]]
        if kwargs or len(args) != function.nin:
            return function(*inputs, *args[function.nin :], **kwargs)
        return array_ufunc(None, function, "__call__", *inputs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._function, name)
        if name not in ("reduce", "accumulate", "reduceat", "outer"):
            return found
        return lambda *args, **kwargs: found(*map(_unlisted, args), **kwargs)

    def __reduce__(self) -> Any:
        return Twin, (self._function,)

    def __repr__(self) -> str:
        return f"<autotape's {self._function.__name__}>"


def _unlisted(x: ArrayLike) -> Any:
    return operand(x) if holds_tensor(x) else x


def map_results(convert: Callable[[Any], Any], result: object) -> Any:
    """`convert` on a function's result, or on each in a list, tuple or named tuple of them."""
    if not isinstance(result, tuple | list):
        return convert(result)
    items = [map_results(convert, item) for item in result]
    return getattr(result, "_make", type(result))(items)


def as_tensors(result: object, arguments: Sequence[object]) -> Any:
    """Turn new arrays of floats into tensors, so that followed values can be written into them."""

    def one(x: ArrayLike) -> Any:
        if type(x) is not np.ndarray or x.dtype.kind not in "fc" or not x.dtype.isnative:
            return x
        if any(is_a(given, np.ndarray) and np.may_share_memory(given, x) for given in arguments):
            return x
        # With a base, it may be a view of some other buffer, or be read-only.
        return as_mutable(constant(x if x.base is None else x.copy("K")))

    return map_results(one, result)
