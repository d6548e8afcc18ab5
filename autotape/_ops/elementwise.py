"""Arithmetic, comparisons, selection and the most common functions of one element."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape._core.errors import ArgumentError, warn
from autotape._core.op import Op
from autotape._core.shapes import Array, Shape, Spec, broadcast_shapes, dtype_of, shape_of
from autotape._core.tensor import Tensor
from autotape._ops.cotangents import Masked
from autotape._ops.families import elementwise, zero
from autotape._ops.structure import cast

_BITS = {np.dtype(np.float32): np.uint32, np.dtype(np.float64): np.uint64}

# On NumPy scalars, the operators are ten times as fast as their ufuncs.
add = elementwise(np.add, operator.add, x=lambda g: g, y=lambda g: g)
subtract = elementwise(np.subtract, operator.sub, x=lambda g: g, y=lambda g: -g)
multiply = elementwise(np.multiply, operator.mul, x=lambda g, y: g * y, y=lambda g, x: g * x)
divide = elementwise(
    np.divide, operator.truediv, x=lambda g, y: g / y, y=lambda g, out, y: -(g / y * out)
)
negative = elementwise(np.negative, operator.neg, x=lambda g: -g)
# `g` is often a broadcast, and so cheap to double; but a scaled loss is near the top of float16.
square = elementwise(np.square, x=lambda g, x: g * x * 2 if x.dtype.char == "e" else g * 2 * x)
sqrt = elementwise(np.sqrt, x=lambda g, out: g / out * 0.5)


def _power_base(g: Array, x: Array, y: Array) -> Array:
    if isinstance(y, int | float):
        return g * (y * (power(x, y - 1) if y > 3 else x ** (y - 1))) if y else None
    y = cast(y, np.result_type(x, y))
    # x**-1 may be infinite, and is needed only for a derivative in `y` as well.
    is_flat = equal(y, 0) & (x == 0) if isinstance(y, Tensor) else y == 0
    return g * y * x ** where(is_flat, 1, y - 1)


def _power_exponent(g: Array, out: Array, x: Array) -> Array:
    return g * out * log(cast(nonzero_or_one(x), out.dtype))


def _power(x: Any, y: Any) -> Any:
    """NumPy has quick routes up to the square; beyond it, `pow` costs twenty products."""
    if type(x) is not np.ndarray or x.size < 512 or x.dtype.char not in "fd" or np.ndim(y):
        return np.power(x, y)
    if y not in (3, 4) or np.result_type(x, y) != x.dtype:
        return np.power(x, y)
    result = x * x
    result *= x if y == 3 else result
    return result


power = elementwise(np.power, _power, x=_power_base, y=_power_exponent)

exp = elementwise(np.exp, x=lambda g, out: g * out)
expm1 = elementwise(np.expm1, x=lambda g, x: g * exp(x))
log = elementwise(np.log, x=lambda g, x: g / x)
log1p = elementwise(np.log1p, x=lambda g, x: g / (1 + x))
sin = elementwise(np.sin, x=lambda g, x: g * cos(x))
cos = elementwise(np.cos, x=lambda g, x: -(g * sin(x)))


@np.errstate(all="ignore")
def _sech_squared(x: Any) -> Any:
    if x.size < 256 or x.dtype.kind != "f":
        return np.square(1 / np.cosh(x))
    result = np.exp(x)  # NumPy vectorises exp on more processors than it does cosh
    result += 1 / result
    return np.square(np.divide(2, result, result), result)


def _tanh_slope(x: Any, tanh: Any) -> Any:
    """`1 - tanh**2`, which is cheap, but for the elements where it would lose over five bits."""
    if x.shape != tanh.shape:  # only one of them is batched, or was broadcast
        x, tanh = np.broadcast_arrays(x, tanh)
    if x.size < 4096 or x.dtype.char not in "fd":
        return _sech_squared(x)
    slope = np.square(tanh)
    is_tail = np.subtract(1, slope, slope) < 1 / 32
    if 8 * np.count_nonzero(is_tail) > x.size:
        return _sech_squared(x)
    tails = np.flatnonzero(is_tail)
    slope.put(tails, _sech_squared(x.take(tails)))
    return slope


tanh = elementwise(np.tanh, x=lambda g, out, x: g * tanh_slope(x, out))
sech_squared = elementwise(
    "sech_squared", _sech_squared, x=lambda g, out, x: g * out * tanh(x) * -2
)
# As `sech_squared`. `tanh` is that of `x`, passed only so as not to compute it again.
tanh_slope = elementwise(
    "tanh_slope", _tanh_slope, x=lambda g, out, tanh: g * out * tanh * -2, tanh=zero
)

equal, not_equal = elementwise(np.equal), elementwise(np.not_equal)
less, less_equal = elementwise(np.less), elementwise(np.less_equal)
greater, greater_equal = elementwise(np.greater), elementwise(np.greater_equal)
logical_and, logical_or = elementwise(np.logical_and), elementwise(np.logical_or)
logical_not, invert = elementwise(np.logical_not), elementwise(np.invert)
bitwise_and, bitwise_or = elementwise(np.bitwise_and), elementwise(np.bitwise_or)
bitwise_xor = elementwise(np.bitwise_xor)
isnan, isinf, isfinite = elementwise(np.isnan), elementwise(np.isinf), elementwise(np.isfinite)
floor, ceil = elementwise(np.floor), elementwise(np.ceil)


def _are_values_and_zero(x: Any, other: Any, shape: Shape) -> bool:
    if shape_of(x) != shape or x.dtype not in _BITS or shape_of(other):
        return False
    return other == 0 and np.result_type(x, other) == x.dtype and not np.signbit(other)


def _kept(x: Any, mask: Any) -> Any:
    bits = _BITS[x.dtype]
    result = np.empty(x.shape, x.dtype)
    np.multiply(x.view(bits), mask, result.view(bits))
    return result


def _where(condition: Any, x: Any, y: Any) -> Any:
    """NumPy branches on each element. To choose between a value and 0, multiply its bits."""
    is_mask = type(condition) is np.ndarray and condition.dtype == bool
    if is_mask and condition.size >= 4096 and condition.flags.c_contiguous:
        if _are_values_and_zero(x, y, condition.shape):
            return _kept(x, condition)
        if _are_values_and_zero(y, x, condition.shape):
            return _kept(y, ~condition)
    return np.asarray(np.where(condition, x, y))[()]


where = elementwise(
    "where",
    _where,
    condition=zero,
    x=lambda g, condition: Masked(g, condition),
    y=lambda g, condition: Masked(g, logical_not(condition)),
)
where.jvp = lambda tangents, out, inputs, params: where(
    inputs[0], *[0 if tangent is None else tangent for tangent in tangents[1:]]
)


def nonzero_or_one(x: Array) -> Array:
    return where(x == 0, 1, x)


def _check(name: str, report: Callable[[str], None]) -> Op:
    """An op that passes `x` on, and reports `message` if `condition` holds anywhere."""

    def kernel(x: Any, condition: Any, message: str) -> Any:
        if np.any(condition):
            report(message)
        return np.broadcast_to(x, np.broadcast(x, condition).shape)[()]

    op = elementwise(name, kernel, x=lambda g, message: g, condition=None)
    op.infer = lambda x, mask, message: Spec(broadcast_shapes(x.shape, mask.shape), x.dtype)
    return op


def _refuse(message: str) -> None:
    raise ArgumentError(message)


# Rules and functions cannot branch on values; these check some, even when batched or compiled.
warn_where, refuse_where = _check("warn_where", warn), _check("refuse_where", _refuse)

_KINK = (
    "a second derivative was taken at a kink, as of abs, norm or std, where the first is 0 by "
    "convention. If the result is squared, it is smooth and this derivative is wrong: write the "
    "sum of squares directly."
)

# `slope`, the derivative of something with a kink where `x` is 0: to differentiate it there warns.
kinked = elementwise(
    "kinked",
    lambda slope, x: slope,
    slope=lambda g: g,
    x=lambda g, x: warn_where(where(False, g, 0), x == 0, message=_KINK),
)


def rests_at_its_edge(op: Op, is_edge: Callable[[Array], Array]) -> None:
    """Where the slope is infinite, let an input that does not move give a tangent of 0, not NaN.

    Such an input was clipped to the edge of the domain, or touches it and so makes a kink.
    """
    steep: Any = op.jvp

    def jvp(tangents: Any, out: Array, inputs: Any, params: Any) -> Array:
        (t,), (x,) = tangents, inputs
        rests = is_edge(x) & (t == 0)
        return kinked(where(rests, 0, steep(tangents, out, inputs, params)), where(rests, t, 1))

    op.jvp = jvp


rests_at_its_edge(sqrt, lambda x: x == 0)

# Taking the real part to fit a real output or input makes one rule serve both modes here too.
conjugate = elementwise(np.conjugate, x=lambda g: conjugate(g))
real = elementwise("real", lambda x: x.real, x=lambda g: g)
imag = elementwise("imag", lambda x: x.imag, x=lambda g: g * -1j)


def conj(x: Array) -> Array:
    """The conjugate, at no cost for real values."""
    return conjugate(x) if dtype_of(x).kind == "c" else x


def _turn(g: Array, unit: Array, x: Array) -> Array:
    return where(x == 0, 0, (g - conjugate(g) * unit * unit) / (2 * absolute(x)))


_real_sign = elementwise("sign", np.sign)
_complex_sign = elementwise("complex_sign", np.sign, x=lambda g, out, x: _turn(g, out, x))
_complex_sign.vjp = lambda g, wanted, out, inputs, params: (_turn(g, conjugate(out), *inputs),)


def sign(x: Array) -> Array:
    return _complex_sign(x) if dtype_of(x).kind == "c" else _real_sign(x)


absolute = elementwise(np.absolute, x=lambda g, x: g * kinked(conj(sign(x)), x))


def _share(x: Any, y: Any) -> Any:
    dtype = np.result_type(x, y, np.float16)
    wins, ties = np.greater(x, y), np.equal(x, y)
    return (wins + ties * dtype.type(0.5) if ties.any() else wins).astype(dtype)


def _gated(x: Any, weight: Any) -> Any:
    result = np.multiply(x, weight)
    # `where` is several times as slow as a product, and is needed only if that made a NaN.
    return np.where(weight == 0, 0, result)[()] if np.isnan(result).any() else result


share = elementwise("share", _share)  # 1 where x > y, a half where they tie, otherwise 0
# `x * weight` for a piecewise constant `weight`, whose zeros silence even an infinite `x`.
gated = elementwise("gated", _gated, x=lambda g, weight: gated(g, weight), weight=zero)
maximum = elementwise(
    np.maximum, x=lambda g, x, y: gated(g, share(x, y)), y=lambda g, x, y: gated(g, share(y, x))
)
minimum = elementwise(
    np.minimum, x=lambda g, x, y: gated(g, share(y, x)), y=lambda g, x, y: gated(g, share(x, y))
)
