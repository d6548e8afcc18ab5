"""What an op will take and return, for those who cannot run it: traces, devices and executors."""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from autotape._core import Op, Tensor
from autotape._core.execute import shape_error
from autotape._core.foreign import is_weak
from autotape._core.shapes import spec_of
from autotape._core.types import Array, Arrays, DType, Params, Result, Values
from autotape._ops.elementwise import where

_PYTHON_TYPES = {"i": int, "f": float, "c": complex}


def weak_kind(x: Array) -> type | None:
    """`int`, `float` or `complex`, if `x` is such a Python number or stands for one in a trace."""
    if type(x) is Tensor:
        return _PYTHON_TYPES.get(x.dtype.kind) if is_weak(x) else None
    return type(x) if type(x) in (int, float, complex) else None


def adopted_dtypes(op: Op, operands: Arrays) -> list[DType | None]:
    """The dtype that NumPy gives each Python number in this op; `None` for the other operands."""
    kinds = list(map(weak_kind, operands))
    if not op.elementwise or len(operands) < 2 or not any(kinds):
        return [None] * len(operands)
    given = [kind or getattr(x, "dtype", np.dtype(bool)) for x, kind in zip(operands, kinds)]
    dtypes = _loop_dtypes(None if all(kinds) else op.ufunc, *given)
    return [dtype if kind else None for kind, dtype in zip(kinds, dtypes)]


@lru_cache(maxsize=1024, typed=True)  # `float` equals the dtype float64
def _loop_dtypes(ufunc: Any, *given: Any) -> Sequence[DType]:
    if ufunc is not None:
        return ufunc.resolve_dtypes((*given, *[None] * ufunc.nout))
    return [np.result_type(*[x() if isinstance(x, type) else x for x in given])] * len(given)


def number_for(op: Op, x: Any, dtype: DType) -> Result:
    """A Python number as a 0-d array. A ufunc may only compare an integer that does not fit."""
    try:
        return np.array(x, dtype)
    except OverflowError:
        if op.compares and dtype.kind in "iu":
            return np.array(math.inf if x > 0 else -math.inf)
        if op.ufunc is None and np.array(x).dtype.kind in "iu":
            # Before NumPy 2.5 np.where wraps it around, and since then it raises.
            return np.where(True, x, np.zeros((), dtype)) if op is where else np.array(x)
        raise


def typed(op: Op, values: Values) -> list[Any]:
    """The values, with each Python number in the dtype that NumPy would give it in this op."""
    values = [
        x if dtype is None or isinstance(x, Tensor) else number_for(op, x, dtype)[()]
        for x, dtype in zip(values, adopted_dtypes(op, values))
    ]
    return [x if hasattr(x, "dtype") else np.array(x)[()] for x in values]


def result_specs(op: Op, values: Values, params: Params) -> Result:
    """The spec, or the tuple of specs, for values that are `typed`."""
    try:
        return op.infer(*map(spec_of, values), **params)
    except np.linalg.LinAlgError:
        raise
    except ValueError as error:
        raise shape_error(op, values, error) from None
