"""The words in which an op says what it takes.

Shape rules and backends trust their callers, and a saved function is no such caller. So an op
gives the least rank of each operand and a test for each parameter, and loading checks those. Its
shape rule then checks that the shapes fit together.
"""

import math
from collections.abc import Callable, Sequence
from types import EllipsisType

import numpy as np

from autotape._core import Op, Spec
from autotape._core.op import ParamTest, Takes
from autotape._core.shapes import UnknownDimension, broadcast_shapes
from autotape._core.types import Params

_MISSING = object()


def takes(
    *ranks: int | EllipsisType, fits: Callable[..., object] | None = None, **params: ParamTest
) -> Takes:
    """`takes(2, ..., lower=FLAG)` is a matrix, any further operands, and one parameter."""
    return Takes(tuple(rank for rank in ranks if rank is not ...), ... in ranks, params, fits)


def check(op: Op, operands: Sequence[Spec], params: Params) -> None:
    """Raise `ValueError` unless it is safe to infer the results of this call and to run it."""
    if op.takes is None:
        raise ValueError("a saved function cannot hold this op")
    ranks, is_variadic, tests, fits = op.takes
    if len(operands) < len(ranks) or (len(operands) > len(ranks) and not is_variadic):
        raise ValueError(f"it cannot take {len(operands)} operands")
    if any(x.ndim < rank for x, rank in zip(operands, ranks)):
        raise ValueError("an operand has too few axes")
    for name in {*params, *tests}:
        if name not in tests or not tests[name](params.get(name, _MISSING), operands):
            raise ValueError(f"its parameter {name!r} is unknown, missing or out of range")
    if fits and not fits(*operands, **params):
        raise ValueError("its operands and parameters do not fit together")


def of(*types: type) -> ParamTest:
    return lambda x, _: isinstance(x, types)


def among(*options: object) -> ParamTest:
    return lambda x, _: any(type(x) is type(option) and x == option for option in options)


def between(low: float, high: float) -> ParamTest:
    return lambda x, _: type(x) is int and low <= x <= high


def each(test: ParamTest) -> ParamTest:
    return lambda x, operands: type(x) is tuple and all(test(item, operands) for item in x)


def optional(test: ParamTest) -> ParamTest:
    return lambda x, operands: x is _MISSING or test(x, operands)


def is_size(x: object, _: object = None) -> bool:
    """An int, or the trip count of a loop. Arithmetic on a count could make it negative."""
    return not x.function if isinstance(x, UnknownDimension) else type(x) is int and 0 <= x < 2**62


def _is_axis(x: object, operands: Sequence[Spec]) -> bool:
    return type(x) is int and 0 <= x < operands[0].ndim


def _is_from_end(x: object, operands: Sequence[Spec]) -> bool:
    return type(x) is int and -operands[0].ndim <= x < 0


def _are_axes(x: tuple[int, ...], operands: Sequence[Spec]) -> object:
    return each(_is_axis)(x, operands) and list(x) == sorted(set(x))


AXIS, AXES, AXIS_FROM_END = _is_axis, _are_axes, _is_from_end  # of the first operand
SIZE, SHAPE, COUNT = is_size, each(is_size), between(0, math.inf)
WHOLE, REAL = between(-(2**63), 2**63 - 1), of(int, float, np.floating)
FLAG, TEXT, DTYPE = among(False, True, 0, 1), of(str), of(np.dtype)
ORDER = between(0, 64)  # of a derivative, which a kernel's time grows with
POWERS = each(lambda x, operands: REAL(x, operands) and abs(x) <= 64)


def keeps_shape(x: Spec, other: Spec) -> bool:
    """For an op that a pass replaces by its first operand."""
    return broadcast_shapes(x.shape, other.shape) == x.shape
