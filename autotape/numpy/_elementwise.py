"""NumPy's elementwise functions that are not an op of their own."""

import math
from typing import Any

import numpy as np

from autotape._core import ArgumentError, EscapeError, Tensor
from autotape._core.types import Array, ArrayLike, DTypeLike, is_a
from autotape._core.views import is_scalar, view
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, as_mutable, operand
from autotape.numpy._dispatch import implements, promoted, store
from autotape.numpy._indexing import changed_at, get_item, nonzero


def inexact(x: ArrayLike) -> Array:
    """`x` as an array, in float64 if it holds integers or booleans."""
    x = array(x)
    return x if x.dtype.kind in "fc" else ops.cast(x, float)


implements(np.positive)(ops.identity)
implements(np.sign)(ops.sign)
implements(np.fabs)(lambda x: ops.absolute(*promoted(np.fabs, x)))
implements(np.float_power)(lambda x, y: ops.power(*promoted(np.float_power, x, y)))
implements(np.deg2rad, np.radians)(lambda x: promoted(np.deg2rad, x)[0] * (math.pi / 180))
implements(np.rad2deg, np.degrees)(lambda x: promoted(np.rad2deg, x)[0] * (180 / math.pi))
implements(np.divmod)(lambda x, y: (ops.floor_divide(x, y), ops.remainder(x, y)))
implements(np.sinc)(lambda x: ops.sinc(inexact(x), order=0))
implements(np.i0)(lambda x: ops.i0(inexact(x), order=0))
implements(np.fix)(lambda x: ops.trunc(array(x)))


@implements(np.round, np.around)
def round(a: ArrayLike, decimals: int = 0) -> Array:
    return ops.round_decimals(array(a), decimals=int(decimals))


@implements(np.modf)
def modf(x: ArrayLike) -> tuple[Array, Array]:
    (x,) = promoted(np.modf, x)
    return ops.fmod(ops.where(ops.isinf(x), ops.sign(x), x), 1), ops.trunc(x)


@implements(np.frexp)
def frexp(x: ArrayLike) -> tuple[Array, Array]:
    exponent = ops.exponent(x)
    return ops.ldexp(x, -exponent), exponent


def _without_nan(x: ArrayLike, y: ArrayLike) -> tuple[Array, Array]:
    x, y = operand(x), operand(y)
    return ops.where(ops.isnan(x), y, x), ops.where(ops.isnan(y), x, y)


implements(np.fmax)(lambda x, y: ops.maximum(*_without_nan(x, y)))
implements(np.fmin)(lambda x, y: ops.minimum(*_without_nan(x, y)))


@implements(np.clip)
def clip(
    a: ArrayLike,
    a_min: ArrayLike | None = None,
    a_max: ArrayLike | None = None,
    *,
    min: Any = None,
    max: Any = None,
    dtype: DTypeLike | None = None,
) -> Array:
    if (min is not None or max is not None) and (a_min is not None or a_max is not None):
        raise ArgumentError("give the bounds as `a_min` and `a_max` or as `min` and `max`")
    low, high = a_min if min is None else min, a_max if max is None else max
    a = array(a)
    if a.dtype.kind in "iu":  # a Python integer may lie beyond the dtype
        low = None if type(low) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(a.dtype).max else high
    for bound, is_beyond, hold in ((low, ops.less, ops.maximum), (high, ops.greater, ops.minimum)):
        if bound is not None:
            bound = operand(bound)
            # The mask gives a clipped element exactly 0, even if the slope after it is infinite.
            a = ops.where(is_beyond(a, bound), bound, hold(a, bound))
    if low is None and high is None:
        a = ops.identity(a)
    return a if dtype is None else ops.cast(a, dtype)


@implements(np.nan_to_num)
def nan_to_num(
    x: Array, copy: bool = True, nan: object = 0.0, posinf: object = None, neginf: object = None
) -> Array:
    x = array(x)
    if x.dtype.kind not in "fc":
        return ops.identity(x) if copy else x

    def finite(part: Array) -> Array:
        limits = np.finfo(part.dtype)
        for found, value in (
            (ops.isnan(part), nan),
            (part == np.inf, limits.max if posinf is None else posinf),
            (part == -np.inf, limits.min if neginf is None else neginf),
        ):
            part = ops.where(found, ops.cast(operand(value), part.dtype), part)
        return part

    if x.dtype.kind == "c":
        result = ops.from_parts(finite(ops.real(x)), finite(ops.imag(x)))
    else:
        result = finite(x)
    return result if copy else store(x, result)


def _part(z: Array, read: Any, write: Any) -> Array:
    return read(z) if isinstance(z, Tensor) and is_scalar(z) else view(z, read, write)


@implements(np.real)
def real(val: ArrayLike) -> Array:
    z = array(val)
    if z.dtype.kind != "c":
        return z if type(z) is Tensor else ops.identity(z)
    return _part(z, ops.real, lambda old, new: ops.from_parts(new, ops.imag(old)))


@implements(np.imag)
def imag(val: ArrayLike) -> Array:
    z = array(val)
    if z.dtype.kind != "c":
        return _part(z, ops.imag, None)
    return _part(z, ops.imag, lambda old, new: ops.from_parts(ops.real(old), new))


@implements(np.real_if_close)
def real_if_close(a: ArrayLike, tol: float = 100) -> Array:
    a = array(a)
    if a.dtype.kind != "c":
        return a
    bound = tol * np.finfo(a.dtype).eps if tol > 1 else tol
    return real(a) if np.all(abs(ops.stop_gradient(ops.imag(a))) < bound) else a


@implements(np.angle)
def angle(z: ArrayLike, deg: bool = False) -> Array:
    z = array(z)
    if z.dtype.kind == "c":
        radians = ops.arctan2(ops.imag(z), ops.real(z))
    else:
        radians = ops.arctan2(0, ops.stop_gradient(z))  # a step, also at 0
    return radians * (180 / math.pi) if deg else radians


@implements(np.where)
def where(condition: ArrayLike, x: ArrayLike | None = None, y: ArrayLike | None = None, /) -> Array:
    condition = ops.cast(array(condition), bool)
    if x is None and y is None:
        return nonzero(condition)
    if x is None or y is None:
        raise ArgumentError("either both or neither of x and y should be given")
    if is_a(x, str) or is_a(y, str):  # a tensor cannot hold the result
        return np.where(np.asarray(condition), x, y)
    return as_mutable(ops.where(condition, operand(x), operand(y)))


@implements(np.select)
def select(condlist: Any, choicelist: Any, default: Any = 0) -> Array:
    conditions, choices = [array(c) for c in condlist], [operand(x) for x in choicelist]
    if len(conditions) != len(choices) or not choices:
        raise ArgumentError("select needs one choice for each condition, and at least one")
    if any(condition.dtype != bool for condition in conditions):
        raise ArgumentError("the conditions of select must be boolean")
    result = operand(default)
    result = ops.cast(result, np.result_type(*[getattr(x, "dtype", x) for x in (result, *choices)]))
    for condition, choice in zip(conditions[::-1], choices[::-1]):
        result = ops.where(condition, choice, result)
    return result


@implements(np.choose)
def choose(a: Array, choices: Array, mode: str = "raise") -> Array:
    a, choices = array(a), [operand(x) for x in choices]
    if a.dtype.kind not in "biu" or mode not in ("raise", "wrap", "clip"):
        raise ArgumentError("choose needs integer indices, and mode 'raise', 'wrap' or 'clip'")
    a, count = ops.cast(a, np.intp), len(choices)
    if mode == "raise":
        a = ops.refuse_where(a, (a < 0) | (a >= count), message="an index names no choice")
    else:
        a = a % count if mode == "wrap" else clip(a, 0, count - 1)
    return select([a == i for i in range(count)], choices, False)


@implements(np.piecewise)
def piecewise(x: ArrayLike, condlist: Any, funclist: Any, *args: object, **kw: object) -> Array:
    x, conditions = array(x), ops.cast(array(condlist), bool)
    if conditions.ndim == 0 or (conditions.ndim == 1 and x.ndim):
        conditions = conditions[None]
    masks = [ops.reshape(ops.expand(mask, x.shape), shape=(x.size,)) for mask in conditions]
    if len(funclist) == len(masks) + 1:
        masks.append(~np.any(np.stack(masks), axis=0))
    if len(funclist) != len(masks):
        raise ArgumentError("piecewise needs a function for each condition, and at most one more")
    flat = ops.reshape(x, shape=(x.size,))
    result = ops.zeros(flat)
    for mask, piece in zip(masks, funclist):
        if not callable(piece):
            result = changed_at(ops.setitem, result, mask, piece)
            continue
        try:
            chosen = nonzero(mask)
        except EscapeError:
            # Examples select different numbers of elements, so the piece sees them all. NaN in
            # place of the others exposes a piece that does not work element by element.
            own = ops.where(mask, flat, np.nan) if x.dtype.kind in "fc" else flat
            result = ops.where(mask, ops.cast(operand(piece(own, *args, **kw)), x.dtype), result)
        else:
            if chosen[0].size:
                values = piece(get_item(flat, chosen), *args, **kw)
                result = changed_at(ops.setitem, result, chosen, values)
    return ops.reshape(result, shape=x.shape)
