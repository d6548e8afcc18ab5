"""Arithmetic on all pairs of short rows, as in `x[:, None, :] - y`.

NumPy restarts its inner loop for each pair, which costs several times the arithmetic. Repeating the
rows of one operand, into what becomes the result, leaves it long runs instead.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from autotape._core.op import Op
from autotape._core.shapes import Shape

_ARITHMETIC = frozenset({np.add, np.subtract, np.multiply, np.divide})
_SHORT_ROW, _MANY_ROWS = 32, 512


def kernel_for(op: Op, x: Any, y: Any) -> Callable[..., Any]:
    """The best kernel for a binary op on ndarrays with the shapes and dtypes of these."""
    if op.ufunc in _ARITHMETIC and x.dtype == y.dtype and x.dtype.kind in "fc":
        return _paired(op.ufunc, x.shape, y.shape) or op.kernel
    return op.kernel


@lru_cache(maxsize=256)
def _paired(ufunc: np.ufunc, *shapes: Shape) -> Callable[..., Any] | None:
    for which in (0, 1):
        lone, other = shapes[which], shapes[1 - which]  # `lone` has one row for all of the other's
        if len(other) < 2 or len(lone) < max(len(other), 3):
            continue
        count, width = other[-2:]
        is_paired = lone[-2:] == (1, width) and count > 1 and 1 < width <= _SHORT_ROW
        fills_result = all(m in (1, n) for m, n in zip(other[-3::-1], lone[-3::-1]))
        if is_paired and fills_result and math.prod(lone[:-1]) * count >= _MANY_ROWS:
            return partial(_by_repeating, ufunc, which)
    return None


def _by_repeating(ufunc: np.ufunc, which: int, x: Any, y: Any) -> Any:
    if not (x.flags.c_contiguous and y.flags.c_contiguous):  # the result has NumPy's layout
        return ufunc(x, y)
    result = y.repeat(x.shape[-2], -2) if which else x.repeat(y.shape[-2], -2)
    return ufunc(x, result, result) if which else ufunc(result, y, result)
