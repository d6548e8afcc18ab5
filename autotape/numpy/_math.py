"""`math` and `cmath` on tensors, with their errors.

Those that give a whole number or a truth, such as `floor`, work on tensors as they are.
"""

import cmath
import functools
import importlib
import math
import operator
from collections.abc import Iterable
from typing import Any

import numpy as np

from autotape._core import EscapeError, Tensor
from autotape._core.foreign import is_foreign
from autotape._core.reading import decided, read
from autotape._core.tensor import data_of
from autotape._core.types import Array, ArrayLike, Func
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, holds_tensor
from autotape.numpy._counterparts import stands_in_for
from autotape.numpy._rich import are_free

_TOTAL = (
    math.fabs, math.atan, math.asinh, math.tanh, math.erf, math.erfc, math.cbrt, math.degrees,
    math.radians, math.atan2, math.copysign, math.nextafter,
)  # fmt: skip
_PARTIAL = (
    math.sin, math.cos, math.tan, math.asin, math.acos, math.sinh, math.cosh, math.acosh,
    math.atanh, math.exp, math.exp2, math.expm1, math.log2, math.log10, math.log1p, math.sqrt,
    math.gamma, math.lgamma, math.fmod,
)  # fmt: skip
_QUESTIONS = math.isnan, math.isinf, math.isfinite


def number(x: ArrayLike, kind: type = float) -> Array:
    """As `float(x)` or `complex(x)`, but a tensor stays one."""
    if not isinstance(x, Tensor):
        return kind(x)
    if x.shape or x.dtype.kind == "c":
        kind(np.zeros(x.shape, x.dtype))  # for NumPy's error or warning
        x = ops.reshape(x if kind is complex else ops.real(x), shape=())
    return ops.identity(x) if x.dtype == kind else ops.astype(x, dtype=np.dtype(kind))


def _operand(x: ArrayLike, kind: type) -> Array:
    is_fit = type(x) is Tensor and not x.shape and x.dtype == kind
    return x if is_fit else number(x, kind)


def _define(theirs: Func, ours: Func, is_partial: bool = False, kind: type = float) -> None:
    """A partial function raises where NumPy's would give NaN or an infinity."""

    @stands_in_for(theirs)
    @functools.wraps(theirs)
    def call(*args: ArrayLike, **options: ArrayLike) -> Any:
        if are_free(args) and are_free(options.values()):
            return theirs(*args, **options)
        inputs = [_operand(x, kind) for x in args]
        if not is_partial:
            return ours(*inputs, **options)
        values = [data_of(read(x)) if isinstance(x, Tensor) else x for x in inputs]
        if not any(map(is_foreign, values)):
            theirs(*values)
            return ours(*inputs)
        return _checked(theirs, ours(*inputs), inputs)


def _checked(function: Func, result: Array, inputs: list[Array]) -> Array:
    """The code may catch the error, so a trace takes it for a branch where it can."""
    message = f"{function.__module__}.{function.__name__} is outside its domain or its range"
    failed = functools.reduce(operator.and_, map(np.isfinite, inputs), ~np.isfinite(result))
    try:
        if not decided(failed, bool, for_all=True):
            return result
    except EscapeError:
        return ops.refuse_where(result, failed, message=message)
    is_pole = (abs(inputs[0]) == 1) | (inputs[0] == 0) | (function is math.lgamma)
    overflows = decided(np.all(np.isinf(result) & np.logical_not(is_pole)), bool, for_all=True)
    raise OverflowError(message) if overflows else ValueError(message)


def _on_arrays(function: Func) -> Func:
    """NumPy's function of the same name, or else SciPy's, which loads on first use."""
    name = function.__name__.replace("lgamma", "gammaln")
    special = functools.partial(importlib.import_module, "scipy.special")
    return getattr(np, name, lambda x: getattr(special(), name)(x))


def _answer(function: Func) -> Func:
    return lambda x: bool(_on_arrays(function)(x))


def _log(x: Array, base: Array = None) -> Array:
    return np.log(x) if base is None else np.log(x) / np.log(base)


def _is_close(a: Array, b: Array, *, rel_tol: float = 1e-9, abs_tol: float = 0.0) -> bool:
    a, b = array(a), array(b)
    if not np.isfinite(a) & np.isfinite(b):
        return bool(a == b)
    return bool(abs(a - b) <= np.maximum(rel_tol * np.maximum(abs(a), abs(b)), abs_tol))


def _frexp(x: Array) -> tuple[Array, int]:
    fraction, exponent = np.frexp(x)
    return fraction, int(exponent)


for _function in _TOTAL + _PARTIAL:
    _define(_function, _on_arrays(_function), _function in _PARTIAL)
    if hasattr(cmath, _function.__name__):
        _define(getattr(cmath, _function.__name__), _on_arrays(_function), True, complex)
for _module, _kind in ((math, float), (cmath, complex)):
    _define(_module.log, _log, True, _kind)
    _define(_module.isclose, _is_close, kind=_kind)
    for _function in _QUESTIONS:
        _define(getattr(_module, _function.__name__), _answer(_function), kind=_kind)
_define(math.hypot, lambda *legs: functools.reduce(np.hypot, legs, 0.0))
_define(math.ulp, lambda x: np.spacing(abs(x)))
_define(math.pow, np.power, True)
_define(math.remainder, lambda x, y: x - np.rint(x / y) * y, True)
_define(math.modf, np.modf)
_define(math.frexp, _frexp)
_define(math.ldexp, lambda x, i: np.ldexp(x, int(i)))
_define(cmath.phase, np.angle, kind=complex)
_define(cmath.polar, lambda z: (abs(z), np.angle(z)), kind=complex)
_define(cmath.rect, lambda r, angle: r * np.exp(1j * angle))
for _name in {"fmax", "fmin"} & {*dir(math)}:
    _define(getattr(math, _name), getattr(np, _name))
if hasattr(math, "fma"):
    _define(math.fma, lambda x, y, z: x * y + z)


def _over_sequences(theirs: Func, ours: Func) -> None:
    @stands_in_for(theirs)
    @functools.wraps(theirs)
    def call(*iterables: Iterable[ArrayLike]) -> Any:
        lists = [list(items) for items in iterables]
        if not holds_tensor(lists) or are_free(lists):
            return theirs(*lists)
        return ours(*[ops.cast(array(items), float) for items in lists])


def _exact_sum(x: Array) -> Array:
    """Each addition's rounding error is found, and the errors are added last."""
    total, errors = x[0], 0.0
    for term in x[1:]:
        before, total = total, total + term
        a, b, rounded = map(ops.stop_gradient, (before, term, total))
        errors = errors + ((a - (rounded - (rounded - a))) + (b - (rounded - a)))
    return total + ops.where(np.isfinite(total), errors, 0.0)


_over_sequences(math.fsum, _exact_sum)
_over_sequences(math.dist, lambda p, q: np.linalg.norm(p - q))
if hasattr(math, "sumprod"):
    _over_sequences(math.sumprod, operator.matmul)
