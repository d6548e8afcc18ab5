"""The memory order of the results of functions that we compose otherwise than the library does.

A function that is not here lays its result out as the library's does, which a test checks.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from autotape._core import Tensor
from autotape._core.orders import C_ORDER, UNKNOWN, as_ufunc, order_by, order_of, set_order
from autotape._core.types import Array, Func, Order
from autotape._core.views import view_of
from autotape._ops import primitives as ops

_Policy: TypeAlias = Callable[[Sequence[Any]], Order]  # from the arguments


def _arrays(arguments: Sequence[Any]) -> list[Array]:
    nested = [_arrays(x) if type(x) in (list, tuple) else [x] for x in arguments]
    return [x for part in nested for x in part if isinstance(x, Tensor | np.ndarray)]


def kept_order(x: Array) -> Order:
    """That of `x.copy("K")`."""
    return order_of(x) and order_by(np.empty_like, [x], {})


def _as_the_first(arguments: Sequence[Any]) -> Order:
    return kept_order(arguments[0]) if np.ndim(arguments[0]) > 1 else C_ORDER


def c_if_all_are(arguments: Sequence[Any]) -> Order:
    return UNKNOWN if any(map(order_of, _arrays(arguments))) else C_ORDER


def _c(arguments: Sequence[Any]) -> Order:
    return C_ORDER


def _unknown(arguments: Sequence[Any]) -> Order:
    return UNKNOWN


def _as_a_ufunc(arguments: Sequence[Any]) -> Order:
    arrays = _arrays(arguments)
    return order_by(as_ufunc, arrays, {}) if any(map(order_of, arrays)) else C_ORDER


_NAMES: dict[_Policy, str] = {
    _c: "argpartition argsort compress interp pinv take tensordot",
    _as_the_first: "fftshift ifftshift nan_to_num partition sort sort_complex",
    _as_a_ufunc: "clip log_softmax softmax",
    c_if_all_are: """
        accumulate cholesky choose cumprod cumulative_prod cumulative_sum gradient inner insert
        logsumexp matrix_power matvec median nancumprod nanmedian nanprod pad polyval prod reduce
        reduceat select solve unwrap vecmat
    """,
    _unknown: """
        argwhere eig eigvals histogram2d histogramdd lexsort logspace nanpercentile nanquantile
        percentile quantile unique vecdot
    """,
}
_POLICIES = {name: policy for policy, names in _NAMES.items() for name in names.split()}


def in_order(x: Array, order: Order) -> Array:
    """A new result, as NumPy would have laid it out."""
    if order == order_of(x):
        return x
    if order == C_ORDER:
        return ops.copy(x, order="C")
    if not isinstance(x, Tensor):
        return x
    return set_order(ops.identity(x) if view_of(x) else x, order)


def policy_of(function: Any) -> _Policy | None:
    if type(function) is tuple:  # a method of ufuncs
        return _POLICIES.get(function[1])
    if isinstance(function, np.ufunc):
        return _POLICIES.get(function.__name__)
    module = getattr(function, "__module__", None) or ""
    if module.startswith("scipy.special"):
        return _POLICIES.get(function.__name__, _unknown)
    # SciPy's other layouts are mostly LAPACK's, and change between its versions.
    return _unknown if module.startswith("scipy.") else _POLICIES.get(function.__name__)


def ordered(implementation: Func, policy: _Policy | None) -> Func:
    """`implementation`, with its results in the order that `policy` gives."""
    if policy is None:
        return implementation

    def arrange(x: Any, arguments: Sequence[Any]) -> Any:
        if isinstance(x, tuple | list):
            return getattr(x, "_make", type(x))([arrange(item, arguments) for item in x])
        if type(x) is not Tensor or x.ndim < 2 or any(x is given for given in arguments):
            return x
        return in_order(x, policy(arguments))

    @functools.wraps(implementation)
    def apply(*args: Any, **kwargs: Any) -> Any:
        return arrange(implementation(*args, **kwargs), (*args, *kwargs.values()))

    return apply
