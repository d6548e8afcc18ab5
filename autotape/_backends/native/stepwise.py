"""LLVM IR for quotients, remainders, shifts and whole powers, with NumPy's results at the edges."""

import numpy as np

from autotape._backends.native.ir import BOOL, INDEX, Val
from autotape._backends.native.vector_math import by_lane, libm_symbol


def _truncated(x: Val, y: Val) -> tuple[Val, Val]:
    """C's rounding, and NumPy's zeros for a zero divisor. The processor would trap there."""
    is_zero, sign = y.compare("eq", 0), "s" if x.dtype.kind == "i" else "u"
    is_minus_one = y.compare("eq", -1) if sign == "s" else is_zero
    divisor = (is_zero | is_minus_one).select(1, y)
    quotient = is_minus_one.select(-x, x.binary(f"{sign}div", divisor))
    return is_zero.select(0, quotient), x.binary(f"{sign}rem", divisor)


def fmod(x: Val, y: Val) -> Val:
    return by_lane("fmod", x, y) if x.dtype.kind == "f" else _truncated(x, y)[1]


def _rounds_down(rest: Val, y: Val) -> Val:
    return rest.compare("ne", 0) & ((rest < 0) ^ (y < 0))


def remainder(x: Val, y: Val) -> Val:
    rest = fmod(x, y)
    rest = _rounds_down(rest, y).select(rest + y, rest)
    return rest.intrinsic("copysign", y) if x.dtype.kind == "f" else rest


def floor_divide(x: Val, y: Val) -> Val:
    if x.dtype.kind != "f":
        quotient, rest = _truncated(x, y)
        return quotient - _rounds_down(rest, y).cast(x.dtype)
    rest, plain = fmod(x, y), x / y
    quotient = (x - rest) / y - _rounds_down(rest, y).cast(x.dtype)  # whole, but for its rounding
    whole = quotient.intrinsic("floor")
    whole = (quotient - whole > 0.5).select(whole + 1, whole)
    return y.compare("eq", 0).select(plain, whole.intrinsic("copysign", plain))


def _is_within(count: Val) -> Val:
    return count.cast(np.dtype(f"u{count.dtype.itemsize}")) < 8 * count.dtype.itemsize


def left_shift(x: Val, count: Val) -> Val:
    return _is_within(count).select(x.binary("shl", count), 0)


def right_shift(x: Val, count: Val) -> Val:
    if x.dtype.kind == "u":
        return _is_within(count).select(x.binary("lshr", count), 0)
    return x.binary("ashr", _is_within(count).select(count, 8 * x.dtype.itemsize - 1))


def whole_power(x: Val, exponent: Val) -> Val:
    """By squaring, once for each bit of the largest exponent."""
    code, bits = x.code, x.code.literal(1)
    for i in range(x.lanes):
        bits = bits | exponent.lane(i).cast(INDEX)

    def step(_: Val, state: list[Val]) -> list[Val]:
        power, base, rest = state
        power = (rest & 1).compare("ne", 0).select(power * base, power)
        return [power, base * base, rest.binary("lshr", 1)]

    unused = bits.call("llvm.ctlz.i64", code.literal(0, BOOL))
    return code.repeat(unused, 64, step, [x.like(1), x, exponent])[0]


def ldexp(x: Val, exponent: Val) -> Val:
    """The exponent comes as a float, like every other operand."""
    exponent = (exponent > 9999).select(9999, (exponent < -9999).select(-9999, exponent))
    whole, name = exponent.cast(np.dtype(np.int32)), libm_symbol("ldexp", x.dtype)
    return x.code.vector([x.lane(i).call(name, whole.lane(i)) for i in range(x.lanes)])
