"""The elementwise ops that have native code, and the dtypes for which they do."""

import inspect
import math
import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from autotape._backends.native import composed_math, stepwise, vector_math
from autotape._backends.native.ir import Val
from autotape._backends.native.jit import resolves
from autotape._backends.native.special import from_scipy
from autotape._backends.native.vector_math import by_lane, libm_symbol
from autotape._core import Op
from autotape._core.types import DType
from autotape._ops import primitives as ops

Key: TypeAlias = Op | Callable[..., object]  # an op, its ufunc, or a function that rules share

COSTLY = 20  # from this cost on, a value is worth storing rather than computing twice


class Function(NamedTuple):
    emit: Callable[..., Val]  # from operands that all have one dtype
    kinds: str = "fiub"  # of that dtype
    cost: int = 1
    libm: str | None = None  # the function of the C library that it may call
    is_by_lane: bool = False  # it calls one for each element

    def supports(self, dtype: DType) -> bool:
        """A C library may have a function only in its headers, as Windows has `hypotf`."""
        is_linked = self.libm is None or resolves(libm_symbol(self.libm, dtype))
        return dtype.kind in self.kinds and is_linked


def _extreme(relation: str) -> Callable[[Val, Val], Val]:
    return lambda x, y: (x.compare(relation, y) | x.compare("ne", x)).select(x, y)


def _absolute(x: Val) -> Val:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else (x < 0).select(-x, x)


def _sign(x: Val) -> Val:
    return (x > 0).select(1, (x < 0).select(-1, x.compare("eq", 0).select(0, x)))


def _share(x: Val, y: Val) -> Val:
    return (x > y).select(1, x.compare("eq", y).select(x.like(0.5), 0))


def gap(x: Val, y: Val) -> Val:
    """`x - y`, which is 0 for equal infinities too."""
    return x.compare("eq", y).select(0, x - y)


def _logaddexp(x: Val, y: Val) -> Val:
    return _extreme("gt")(x, y) + vector_math.log1p(vector_math.exp(-_absolute(gap(x, y))))


def binade(x: Val) -> Val:
    """The power of two at or below `x`, kept where it and its reciprocal are normal."""
    tiny = np.finfo(x.dtype).tiny
    x = (x > tiny).select((x < 1 / tiny).select(x, 1 / tiny), tiny)
    exponent = x.convert("bitcast", f"i{x.dtype.itemsize}") & -1 << np.finfo(x.dtype).nmant
    return exponent.convert("bitcast", x.dtype)


def _logaddexp2(x: Val, y: Val) -> Val:
    rest = vector_math.log1p(by_lane("exp2", -_absolute(gap(x, y))))
    return _extreme("gt")(x, y) + rest * (1 / math.log(2))


def _heaviside(x: Val, at_zero: Val) -> Val:
    return (x > 0).select(1, (x < 0).select(0, x.compare("eq", 0).select(at_zero, x)))


def _signbit(x: Val) -> Val:
    return (x.like(1).intrinsic("copysign", x) if x.dtype.kind == "f" else x) < 0


def _arcsin_slope(x: Val) -> Val:
    return x.like(1) / ((x.like(1) - x).intrinsic("sqrt") * (x + 1).intrinsic("sqrt"))


def _rounding(name: str) -> Function:
    return Function(lambda x: x.intrinsic(name) if x.dtype.kind == "f" else x)


def _as_bool(x: Val) -> Val:
    return x.compare("ne", 0)


def _transcendental(ufunc: np.ufunc) -> Function:
    """Our own code for vectors where we have it, and else the C library's."""
    symbol = (name := ufunc.__name__).replace("arc", "a").replace("power", "pow")
    vector = getattr(vector_math, name, None) or getattr(composed_math, name, None)

    def emit(*xs: Val) -> Val:
        return vector(*xs) if vector and xs[0].lanes > 1 else by_lane(symbol, *xs)

    return Function(
        emit, "f", COSTLY * (1 if hasattr(vector_math, name) else 2), symbol, not vector
    )


FUNCTIONS: dict[Key, Function] = {
    np.add: Function(lambda x, y: x | y if x.dtype.kind == "b" else x + y),
    np.subtract: Function(operator.sub, "fiu"),
    np.multiply: Function(operator.mul),
    np.divide: Function(operator.truediv, "f", 3),
    np.reciprocal: Function(lambda x: x.like(1) / x, "f", 3),
    np.negative: Function(operator.neg, "fiu"),
    np.square: Function(lambda x: x * x, "fiu"),
    np.absolute: Function(_absolute, "fiu"),
    ops.real_sign: Function(_sign, "fiu", 3),
    np.maximum: Function(_extreme("gt"), cost=2),
    np.minimum: Function(_extreme("lt"), cost=2),
    ops.share: Function(_share, "f", 2),
    ops.gated: Function(lambda x, weight: weight.compare("eq", 0).select(0, x * weight), "f", 2),
    ops.spared: Function(
        lambda x, counts: (x.compare("ne", x) & counts.compare("eq", 0)).select(0, x), "f", 2
    ),
    ops.where: Function(Val.select),
    np.isnan: Function(lambda x: x.compare("ne", x)),
    np.isinf: Function(lambda x: _absolute(x).compare("eq", math.inf), "f"),
    np.isfinite: Function(lambda x: _absolute(x) < math.inf, "f"),
    np.bitwise_and: Function(operator.and_, "iub"),
    np.bitwise_or: Function(operator.or_, "iub"),
    np.bitwise_xor: Function(operator.xor, "iub"),
    np.invert: Function(lambda x: x ^ -1, "iub"),
    np.logical_and: Function(lambda x, y: _as_bool(x) & _as_bool(y)),
    np.logical_or: Function(lambda x, y: _as_bool(x) | _as_bool(y)),
    np.logical_xor: Function(lambda x, y: _as_bool(x) ^ _as_bool(y)),
    np.logical_not: Function(lambda x: x.compare("eq", 0)),
    np.copysign: Function(lambda x, y: x.intrinsic("copysign", y), "f"),
    np.sqrt: Function(lambda x: x.intrinsic("sqrt"), "f", 6),
    ops.sech_squared: Function(vector_math.sech_squared, "f", COSTLY),
    ops.tanh_slope: Function(lambda x, tanh: vector_math.sech_squared(x), "f", COSTLY),
    np.logaddexp: Function(_logaddexp, "f", 2 * COSTLY),
    np.logaddexp2: Function(_logaddexp2, "f", 3 * COSTLY, "exp2"),
    ops.cosine: Function(lambda x, y, length: x / length, "f", 3),
    ops.arcsin_slope: Function(_arcsin_slope, "f", COSTLY),
    ops.imag: Function(lambda x: x.like(0)),
    np.heaviside: Function(_heaviside, "f", 3),
    np.signbit: Function(_signbit, cost=2),
    np.floor_divide: Function(stepwise.floor_divide, "fiu", COSTLY, "fmod"),
    np.remainder: Function(stepwise.remainder, "fiu", COSTLY, "fmod"),
    np.fmod: Function(stepwise.fmod, "fiu", COSTLY, "fmod"),
    np.left_shift: Function(stepwise.left_shift, "iu", 2),
    np.right_shift: Function(stepwise.right_shift, "iu", 2),
    np.ldexp: Function(stepwise.ldexp, "f", COSTLY, "ldexp"),
    stepwise.whole_power: Function(stepwise.whole_power, "iu", COSTLY),
    gap: Function(gap, "f", 2),
    binade: Function(binade, "f", 3),
    vector_math.expit: Function(vector_math.expit, "f", COSTLY),
}
FUNCTIONS[ops.real] = FUNCTIONS[np.conjugate] = Function(lambda x: x)
_ufunc: np.ufunc
for _ufunc in (np.floor, np.ceil, np.trunc, np.rint):
    FUNCTIONS[_ufunc] = _rounding(_ufunc.__name__)
for _ufunc, _relation in {
    np.equal: "eq", np.not_equal: "ne", np.less: "lt", np.less_equal: "le", np.greater: "gt",
    np.greater_equal: "ge",
}.items():  # fmt: skip
    FUNCTIONS[_ufunc] = Function(partial(lambda relation, x, y: x.compare(relation, y), _relation))
for _ufunc in (
    np.exp, np.expm1, np.log, np.log1p, np.tanh, np.sin, np.cos,
    np.power, np.tan, np.sinh, np.cosh, np.arcsin, np.arccos, np.arctan, np.arctan2, np.arcsinh,
    np.arccosh, np.arctanh, np.hypot, np.cbrt, np.exp2, np.log2, np.log10, np.nextafter,
):  # fmt: skip
    FUNCTIONS[_ufunc] = _transcendental(_ufunc)


def function_for(op: Op) -> Key | None:
    """The key of the op's native code, if it has any."""
    if op.ufunc and op.ufunc not in FUNCTIONS and not hasattr(np, op.ufunc.__name__):
        from scipy import special  # it is slow to import, and so comes late

        erf, erfc, expit = map(inspect.unwrap, (special.erf, special.erfc, special.expit))
        FUNCTIONS.update({erf: _transcendental(erf), erfc: _transcendental(erfc)})
        FUNCTIONS[expit] = FUNCTIONS[vector_math.expit]
        if op.ufunc not in FUNCTIONS and (emit := from_scipy(op.ufunc)):
            FUNCTIONS[op.ufunc] = Function(emit, "f", 2 * COSTLY, is_by_lane=True)
    return key if (key := op.ufunc or op) in FUNCTIONS else None


def name_of(key: Key) -> str:
    return key.name if isinstance(key, Op) else key.__name__
