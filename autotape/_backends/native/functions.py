"""The elementwise ops that have native code, and the dtypes for which they do."""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from autotape._backends.native import vector_math
from autotape._backends.native.ir import Val
from autotape._backends.native.vector_math import by_lane

COSTLY = 20  # from this cost on, a value is worth storing rather than computing twice


class Function(NamedTuple):
    emit: Callable[..., Val]  # from operands that all have one dtype
    kinds: str = "fiub"  # of that dtype
    cost: int = 1


def _extreme(relation: str) -> Callable[[Val, Val], Val]:
    return lambda x, y: (x.compare(relation, y) | x.compare("ne", x)).select(x, y)


def _absolute(x: Val) -> Val:
    return x.intrinsic("fabs") if x.dtype.kind == "f" else (x < 0).select(-x, x)


def _sign(x: Val) -> Val:
    return (x > 0).select(1, (x < 0).select(-1, x.compare("eq", 0).select(0, x)))


def _share(x: Val, y: Val) -> Val:
    return (x > y).select(1, x.compare("eq", y).select(x.like(0.5), 0))


def _gap(x: Val, y: Val) -> Val:
    """`x - y`, which is 0 for equal infinities too."""
    return x.compare("eq", y).select(0, x - y)


def _logaddexp(x: Val, y: Val) -> Val:
    return _extreme("gt")(x, y) + vector_math.log1p(vector_math.exp(-_absolute(_gap(x, y))))


def _binade(x: Val) -> Val:
    """The power of two at or below `x`, kept where it and its reciprocal are normal."""
    tiny = np.finfo(x.dtype).tiny
    x = (x > tiny).select((x < 1 / tiny).select(x, 1 / tiny), tiny)
    exponent = x.convert("bitcast", f"i{x.dtype.itemsize}") & -1 << np.finfo(x.dtype).nmant
    return exponent.convert("bitcast", x.dtype)


def _divmod(x: Val, y: Val) -> tuple[Val, Val]:
    """Python's rounding, and NumPy's zeros for a zero divisor. The processor would trap there."""
    is_zero, is_minus_one = y.compare("eq", 0), y.compare("eq", -1)
    divisor = (is_zero | is_minus_one).select(1, y)
    quotient, rest = x.binary("sdiv", divisor), x.binary("srem", divisor)
    rounds = rest.compare("ne", 0) & ((rest ^ y) < 0)
    quotient = is_minus_one.select(-x, quotient - rounds.cast(x.dtype))
    return is_zero.select(0, quotient), rounds.select(rest + y, rest)


def _as_bool(x: Val) -> Val:
    return x.compare("ne", 0)


def _transcendental(name: str) -> Function:
    vector = getattr(vector_math, name)
    return Function(lambda x: vector(x) if x.lanes > 1 else by_lane(name, x), "f", COSTLY)


FUNCTIONS: dict[str, Function] = {
    "add": Function(operator.add, "fiu"),
    "subtract": Function(operator.sub, "fiu"),
    "multiply": Function(operator.mul),
    "divide": Function(operator.truediv, "f", 3),
    "reciprocal": Function(lambda x: x.like(1) / x, "f", 3),
    "negative": Function(operator.neg, "fiu"),
    "square": Function(lambda x: x * x, "fiu"),
    "absolute": Function(_absolute, "fiu"),
    "sign": Function(_sign, "fiu", 3),
    "maximum": Function(_extreme("gt"), cost=2),
    "minimum": Function(_extreme("lt"), cost=2),
    "share": Function(_share, "f", 2),
    "gated": Function(lambda x, weight: weight.compare("eq", 0).select(0, x * weight), "f", 2),
    "where": Function(Val.select),
    "isnan": Function(lambda x: x.compare("ne", x)),
    "isinf": Function(lambda x: _absolute(x).compare("eq", math.inf), "f"),
    "isfinite": Function(lambda x: _absolute(x) < math.inf, "f"),
    "bitwise_and": Function(operator.and_, "iub"),
    "bitwise_or": Function(operator.or_, "iub"),
    "bitwise_xor": Function(operator.xor, "iub"),
    "invert": Function(lambda x: x ^ -1, "iub"),
    "logical_and": Function(lambda x, y: _as_bool(x) & _as_bool(y)),
    "logical_or": Function(lambda x, y: _as_bool(x) | _as_bool(y)),
    "logical_xor": Function(lambda x, y: _as_bool(x) ^ _as_bool(y)),
    "logical_not": Function(lambda x: x.compare("eq", 0)),
    "copysign": Function(lambda x, y: x.intrinsic("copysign", y), "f"),
    "sqrt": Function(lambda x: x.intrinsic("sqrt"), "f", 6),
    "sech_squared": Function(vector_math.sech_squared, "f", COSTLY),
    "tanh_slope": Function(lambda x, tanh: vector_math.sech_squared(x), "f", COSTLY),
    "logaddexp": Function(_logaddexp, "f", 2 * COSTLY),
    "floor_divide": Function(lambda x, y: _divmod(x, y)[0], "i", COSTLY),
    "remainder": Function(lambda x, y: _divmod(x, y)[1], "i", COSTLY),
    "gap": Function(_gap, "f", 2),
    "binade": Function(_binade, "f", 3),
    "expit": Function(vector_math.expit, "f", COSTLY),
}
for _name in ("real", "conjugate"):
    FUNCTIONS[_name] = Function(lambda x: x, "f")
for _name in ("floor", "ceil", "trunc", "rint"):
    FUNCTIONS[_name] = Function(operator.methodcaller("intrinsic", _name), "f")
for _name in ("exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "erf"):
    FUNCTIONS[_name] = _transcendental(_name)
for _name, _relation in {
    "equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt",
    "greater_equal": "ge",
}.items():  # fmt: skip
    FUNCTIONS[_name] = Function(partial(lambda relation, x, y: x.compare(relation, y), _relation))
for _name in (
    "power tan sinh cosh arcsin arccos arctan arctan2 arcsinh arccosh arctanh hypot cbrt exp2 log2 "
    "log10 erfc"
).split():
    _symbol = _name.replace("arc", "a").replace("power", "pow")
    FUNCTIONS[_name] = Function(partial(by_lane, _symbol), "f", 2 * COSTLY)
