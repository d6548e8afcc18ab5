"""Arithmetic, comparisons, selection and the most common functions of one element."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autotape._core import Op, Spec, Tensor, warn
from autotape._core.errors import DataError
from autotape._core.shapes import broadcast_shapes, dtype_of, shape_of
from autotape._core.tensor import data_of
from autotape._core.types import (
    Array,
    Arrays,
    Cotangent,
    Data,
    Kernel,
    Params,
    Rule,
    Tangents,
    is_a,
)
from autotape._kernels import elementwise as kernels
from autotape._ops.cotangents import Masked
from autotape._ops.families import (
    OVERFLOW,
    POLE,
    STEEP,
    Rules,
    elementwise,
    overflow,
    pole,
    steep,
    zero,
)
from autotape._ops.linear import expand
from autotape._ops.parameters import TEXT, keeps_shape, takes
from autotape._ops.structure import cast

_NUMBERS = int | float | np.integer | np.floating
_PLAIN = {"is_cheap": True, "keeps_nan": True, "keeps_weak": True}


def _arithmetic(ufunc: np.ufunc, kernel: Kernel, x: Rule, y: Rule, **traits: Any) -> Op:
    """On NumPy scalars, Python's operator is ten times as fast as the ufunc."""
    tuned = partial(kernels.for_pairs_of_rows, ufunc)
    return elementwise(ufunc, kernel, x=x, y=y, tuned=tuned, **_PLAIN, **traits)


add = _arithmetic(np.add, operator.add, x=lambda g: g, y=lambda g: g)
subtract = _arithmetic(np.subtract, operator.sub, x=lambda g: g, y=lambda g: -g)
multiply = _arithmetic(
    np.multiply,
    operator.mul,
    x=lambda g, y: g * y,
    y=lambda g, x: g * x,
    flat=lambda i, wanted, out, *factors: None if wanted == 3 else factors[1 - i],
    turns=lambda x, y: x if data_of(x) is data_of(y) else None,
    bilinear=True,
)
divide = _arithmetic(
    np.divide,
    operator.truediv,
    x=lambda g, y: g / y,
    y=lambda g, out, y: -(g / y * out),
    hazards=lambda x, y: 0 if is_a(y, _NUMBERS) and y else POLE,
    flat=lambda i, wanted, out, x, y: not_equal(out, 0) | isinf(y) if wanted == 2 else None,
)
negative = elementwise(np.negative, operator.neg, x=lambda g: -g, **_PLAIN)
# `g` is often a broadcast, and so cheap to double; but a scaled loss is near the top of float16.
square = elementwise(
    np.square,
    x=lambda g, x: g * x * 2 if x.dtype.char == "e" else g * 2 * x,
    turns=lambda x: x,
    **_PLAIN,
)


def _power_base(g: Array, x: Array, y: Array) -> Array:
    if is_a(y, int | float):
        return g * (y * (power(x, y - 1) if y > 3 else x ** (y - 1))) if y else None
    y = cast(y, np.result_type(x, y))
    # x**-1 may be infinite, and is needed only for a derivative in `y` as well.
    is_flat = equal(y, 0) & (x == 0) if isinstance(y, Tensor) else y == 0
    return g * y * x ** where(is_flat, 1, y - 1)


def _power_hazards(x: Array, y: Array) -> int:
    if not is_a(y, _NUMBERS):
        return STEEP | POLE | OVERFLOW
    return POLE if y < 0 else STEEP if y % 1 else 0


power = elementwise(
    np.power,
    kernels.power,
    x=_power_base,
    y=lambda g, out, x: g * out * log(cast(nonzero_or_one(x), out.dtype)),
    tuned=lambda x, y: None if shape_of(y) else kernels.power,
    hazards=_power_hazards,
    turns=lambda x, y: x if is_a(y, _NUMBERS) and y % 2 == 0 and y >= 0 else None,
    keeps_weak=True,
)

exp = elementwise(np.exp, x=lambda g, out: g * out, hazards=overflow)
expm1 = elementwise(np.expm1, x=lambda g, x: g * exp(x), hazards=overflow)
log = elementwise(np.log, x=lambda g, x: g / x, hazards=pole)
log1p = elementwise(np.log1p, x=lambda g, x: g / (1 + x), hazards=pole)
sin = elementwise(np.sin, x=lambda g, x: g * cos(x))
cos = elementwise(np.cos, x=lambda g, x: -(g * sin(x)))


tanh = elementwise(np.tanh, x=lambda g, out, x: g * tanh_slope(x, out), activation=True)
sech_squared = elementwise(
    "sech_squared", kernels.sech_squared, x=lambda g, out, x: g * out * tanh(x) * -2
)
# As `sech_squared`. `tanh` is that of `x`, passed only so as not to compute it again.
tanh_slope = elementwise(
    "tanh_slope",
    kernels.tanh_slope,
    x=lambda g, out, tanh: g * out * tanh * -2,
    tanh=zero,
    allocates=True,
)

equal, not_equal, less, less_equal, greater, greater_equal = (
    elementwise(ufunc, compares=True, is_cheap=True)
    for ufunc in (np.equal, np.not_equal, np.less, np.less_equal, np.greater, np.greater_equal)
)
logical_and, logical_or = elementwise(np.logical_and), elementwise(np.logical_or)
logical_not, invert = elementwise(np.logical_not), elementwise(np.invert)
bitwise_and, bitwise_or = elementwise(np.bitwise_and), elementwise(np.bitwise_or)
bitwise_xor = elementwise(np.bitwise_xor)
isnan, isinf, isfinite = elementwise(np.isnan), elementwise(np.isinf), elementwise(np.isfinite)
floor, ceil = elementwise(np.floor), elementwise(np.ceil)


where = elementwise(
    "where",
    kernels.where,
    condition=zero,
    x=lambda g, condition: Masked(g, condition),
    y=lambda g, condition: Masked(g, logical_not(condition)),
    jvp=lambda tangents, out, inputs, params: where(
        inputs[0], *[0 if tangent is None else tangent for tangent in tangents[1:]]
    ),
    flat=lambda i, wanted, out, condition, x, y: condition if i == 1 else logical_not(condition),
    allocates=True,
    is_cheap=True,
    keeps_nan=True,
)


def _spared_rule(g: Array, x: Array, counts: Array) -> Masked:
    return Masked(g, equal(x, x) | counts)


# `x`, with 0 for each NaN outside the mask `counts`. Other elements keep their derivatives.
spared = elementwise(
    "spared",
    kernels.spared,
    x=_spared_rule,
    counts=zero,
    jvp=lambda tangents, out, inputs, params: unmasked(_spared_rule(tangents[0], *inputs)),
)


def unmasked(term: Cotangent) -> Cotangent:
    if type(term) is not Masked:
        return term
    if term.is_zeroed:
        return term.value
    return spared(term.value, term.mask) if term.is_soft else where(term.mask, term.value, 0)


def nonzero_or_one(x: Array) -> Array:
    return where(x == 0, 1, x)


def _check(name: str, report: Callable[[str], None]) -> Op:
    """An op that passes `x` on, and reports `message` if `condition` holds anywhere."""

    def kernel(x: Data, condition: Data, message: str) -> Data:
        if np.count_nonzero(condition):
            report(message)
        return expand(x, np.broadcast(x, condition).shape)

    return elementwise(
        name,
        kernel,
        takes(0, 0, message=TEXT),
        x=lambda g, message: g,
        condition=None,
        infer=lambda x, mask, message: Spec(broadcast_shapes(x.shape, mask.shape), x.dtype),
    )


def _refuse(message: str) -> None:
    raise DataError(message)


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
    takes(0, 0, fits=keeps_shape),
    slope=lambda g: g,
    x=lambda g, x: warn_where(where(False, g, 0), x == 0, message=_KINK),
    marker=True,
)


def with_edge(ufunc: np.ufunc, is_edge: Callable[[Array], Array], x: Rule) -> Op:
    """Where the slope is infinite, let an input that does not move give a tangent of 0, not NaN.

    Such an input was clipped to the edge of the domain, or touches it and so makes a kink.
    """
    moving = Rules(ufunc.__name__, {"x": x}).total

    def jvp(tangents: Tangents, out: Array, inputs: Arrays, params: Params) -> Array:
        (t,), (x,) = tangents, inputs
        rests = is_edge(x) & (t == 0)
        return kinked(where(rests, 0, moving(tangents, out, inputs, params)), where(rests, t, 1))

    return elementwise(ufunc, x=x, jvp=jvp, hazards=steep, keeps_nan=True)


sqrt = with_edge(np.sqrt, lambda x: x == 0, x=lambda g, out: g / out * 0.5)

# Taking the real part to fit a real output or input makes one rule serve both modes here too.
conjugate = elementwise(np.conjugate, x=lambda g: conjugate(g))
real = elementwise("real", lambda x: x.real, x=lambda g: g)
imag = elementwise("imag", lambda x: x.imag, x=lambda g: g * -1j)


def conj(x: Array) -> Array:
    """The conjugate, at no cost for real values."""
    return conjugate(x) if dtype_of(x).kind == "c" else x


def _turn(g: Array, unit: Array, x: Array) -> Array:
    return where(x == 0, 0, (g - conjugate(g) * unit * unit) / (2 * absolute(x)))


real_sign = elementwise("sign", np.sign)
complex_sign = elementwise(
    "complex_sign",
    np.sign,
    x=lambda g, out, x: _turn(g, out, x),
    vjp=lambda g, wanted, out, inputs, params: (_turn(g, conjugate(out), *inputs),),
)


def sign(x: Array) -> Array:
    return complex_sign(x) if dtype_of(x).kind == "c" else real_sign(x)


absolute = elementwise(
    np.absolute,
    x=lambda g, x: g * kinked(conj(sign(x)), x),
    turns=lambda x: x,
    is_cheap=True,
    keeps_weak=True,
)


# 1 where x > y, a half where they tie, otherwise 0.
share = elementwise("share", kernels.share, takes(0, 0))
# `x * weight` for a piecewise constant `weight`, whose zeros silence even an infinite `x`.
gated = elementwise(
    "gated", kernels.gated, x=lambda g, weight: gated(g, weight), weight=zero, keeps_nan=True
)
maximum = elementwise(
    np.maximum,
    x=lambda g, x, y: gated(g, share(x, y)),
    y=lambda g, x, y: gated(g, share(y, x)),
    flat=lambda i, wanted, out, *xs: logical_not(less(xs[i], xs[1 - i])),
    is_cheap=True,
    activation=True,
)
minimum = elementwise(
    np.minimum,
    x=lambda g, x, y: gated(g, share(y, x)),
    y=lambda g, x, y: gated(g, share(x, y)),
    flat=lambda i, wanted, out, *xs: logical_not(greater(xs[i], xs[1 - i])),
    is_cheap=True,
)
