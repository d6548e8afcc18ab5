"""Ufuncs that are constant or linear between steps: rounding, remainders, bits and signs."""

import numpy as np

from autotape._core.types import Array, Data
from autotape._ops.elementwise import kinked, sign, where
from autotape._ops.families import elementwise, zero
from autotape._ops.parameters import FLAG, between, takes


def _expanded_round(x: Array, decimals: int) -> Array:
    if x.dtype.kind != "f" or abs(decimals) > 22:  # beyond, NumPy's power of ten is not exact
        return None
    scale = 10.0 ** abs(decimals)
    return rint(x * scale) / scale if decimals >= 0 else rint(x / scale) * scale


def _expanded_isclose(x: Array, y: Array, rtol: Array, atol: Array, equal_nan: bool) -> Array:
    y = y * 1.0
    is_close = (abs(x - y) <= atol + rtol * abs(y)) & np.isfinite(y) | (x == y)
    return is_close | np.isnan(x) & np.isnan(y) if equal_nan else is_close


rint, trunc = elementwise(np.rint), elementwise(np.trunc)
round_decimals = elementwise(
    "round",
    lambda x, decimals: np.round(x, decimals),
    takes(0, decimals=between(-400, 400)),
    expansion=_expanded_round,
)
floor_divide = elementwise(np.floor_divide, keeps_weak=True)
signbit, spacing = elementwise(np.signbit), elementwise(np.spacing)
exponent = elementwise("binary_exponent", lambda x: np.frexp(x)[1])
left_shift, right_shift = elementwise(np.left_shift), elementwise(np.right_shift)
gcd, lcm = elementwise(np.gcd), elementwise(np.lcm)
bitwise_count, logical_xor = elementwise(np.bitwise_count), elementwise(np.logical_xor)
isclose = elementwise(
    "isclose", np.isclose, takes(0, 0, 0, 0, equal_nan=FLAG), expansion=_expanded_isclose
)

remainder = elementwise(
    np.remainder,
    x=lambda g: g,
    y=lambda g, x, y: -(g * floor_divide(x, y)),
    jumps=True,
    keeps_weak=True,
)
# trunc(x / y) would be one too many where the quotient rounds up to a whole number.
fmod = elementwise(
    np.fmod, x=lambda g: g, y=lambda g, out, x, y: g * rint((out - x) / y), jumps=True
)
ldexp = elementwise(np.ldexp, x=lambda g, n: ldexp(g, n), n=zero)
nextafter = elementwise(np.nextafter, x=lambda g: g, toward=zero)
heaviside = elementwise(np.heaviside, x=zero, at_zero=lambda g, x: where(x == 0, g, 0), jumps=True)
copysign = elementwise(
    np.copysign, x=lambda g, out, x: g * kinked(sign(x) * sign(out), x), y=zero, jumps=True
)


def _from_parts(x: Data, y: Data) -> Data:
    result = np.empty(np.broadcast(x, y).shape, np.result_type(x, y, 1j))
    result.real, result.imag = x, y
    return result[()]


# Unlike x + 1j * y, this keeps an infinity or a NaN in one part out of the other.
from_parts = elementwise("complex_from_parts", _from_parts, x=lambda g: g, y=lambda g: g * 1j)
