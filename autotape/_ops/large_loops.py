"""Faster ways to run NumPy's own elementwise loops on large arrays, with the same results."""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from autotape._core.op import Op
from autotape._core.shapes import Shape, shape_of, size_in_bytes
from autotape._kernels.threads import share

LARGE = 1 << 15  # elements, from which a pass over memory costs more than the Python around it

_ARITHMETIC = frozenset({np.add, np.subtract, np.multiply, np.divide})
_SHORT_ROW, _MANY_ROWS = 32, 512

_CHEAP = "absolute add divide multiply negative reciprocal sqrt square subtract"
_COSTLY = """
    arccos arccosh arcsin arcsinh arctan arctan2 arctanh cbrt cos cosh exp exp2 expm1 hypot log
    log10 log1p log2 logaddexp logaddexp2 sin sinh tan tanh
"""
_STREAMED = 3 << 20  # bytes
_MAPPED = 32 << 20  # from here on, new memory comes as untouched pages of zeros

# The bytes from which a ufunc takes about a millisecond, and so is worth waking threads for.
_SHARED_FROM = {getattr(np, name): _STREAMED for name in _CHEAP.split()}
_SHARED_FROM |= {getattr(np, name): _STREAMED // 2 for name in _COSTLY.split()}


def is_worth_sharing(ufunc: Any, x: Any) -> bool:
    """For an operand, or anything else with its shape and dtype."""
    if not shape_of(x) or ufunc not in _SHARED_FROM or x.dtype.char not in "fd":
        return False
    return size_in_bytes(x) >= _SHARED_FROM[ufunc]


def shared(ufunc: Any, *operands: Any, out: Any = None) -> Any:
    """`ufunc` on several threads. `out` may be an operand, but may not otherwise overlap one."""
    shape, dtype = np.broadcast(*operands).shape, np.result_type(*operands)
    is_c_ordered = all(x.flags.c_contiguous for x in operands if type(x) is np.ndarray)
    if dtype.kind != "f" or (out is None and not is_c_ordered):  # the layout is NumPy's to choose
        return ufunc(*operands, out=out)
    if out is None:
        out = np.empty(shape, dtype)
    is_cut = [len(shape_of(x)) == len(shape) and len(x) > 1 for x in operands]

    def job(part: slice) -> None:
        ufunc(*[x[part] if cut else x for x, cut in zip(operands, is_cut)], out[part])

    share(job, shape[0])
    return out


def new_zeros(shape: Shape, dtype: np.dtype[Any]) -> Any:
    if not _STREAMED <= math.prod(shape) * dtype.itemsize < _MAPPED:
        return np.zeros(shape, dtype)
    zeros = np.empty(shape, dtype)
    memory = zeros.reshape(-1).view(np.uint8)
    share(lambda part: memory[part].fill(0), memory.size)
    return zeros


def kernel_for(op: Op, *operands: Any) -> Callable[..., Any]:
    """The best kernel for operands with these shapes and dtypes."""
    ufunc, shapes = op.ufunc, [shape_of(x) for x in operands]
    if ufunc in _ARITHMETIC and (paired := _paired(ufunc, *shapes)):
        x, y = operands
        return paired if x.dtype == y.dtype and x.dtype.kind in "fc" else op.kernel
    for x in operands:
        if is_worth_sharing(ufunc, x):
            return partial(shared, ufunc)
    return op.kernel


@lru_cache(maxsize=256)
def _paired(ufunc: np.ufunc, *shapes: Shape) -> Callable[..., Any] | None:
    """For all pairs of short rows, as in `x[:, None, :] - y`, on each of which NumPy would restart.

    Repeating the rows of one operand, into what becomes the result, leaves it long runs instead.
    """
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
