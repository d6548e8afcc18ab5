"""Elementwise kernels that beat NumPy's own on large arrays, or that NumPy lacks."""

import math
from collections.abc import Callable
from functools import lru_cache, partial

import numpy as np
from numpy.lib.introspect import opt_func_info

from autotape._core.shapes import shape_of
from autotape._core.types import Data, NDArray, Shape, Shaped
from autotape._kernels.selection import select

LARGE = 1 << 15  # elements, from which a pass over memory costs more than the Python around it

_HAS_VECTOR_COSH = any(
    not loop["current"].startswith("baseline")
    for loop in opt_func_info("^cosh$").get("cosh", {}).values()
)
_SHORT_ROW, _MANY_ROWS = 32, 512


def for_pairs_of_rows(ufunc: np.ufunc, x: Shaped, y: Shaped) -> Callable[..., NDArray] | None:
    """For all pairs of short rows, as in `x[:, None, :] - y`, on each of which NumPy would restart.

    Repeating the rows of one operand, into what becomes the result, leaves it long runs instead.
    """
    shapes = shape_of(x), shape_of(y)
    which = _repeated_operand(*shapes) if len(shapes[0]) > 2 or len(shapes[1]) > 2 else None
    if which is None or x.dtype != y.dtype or x.dtype.kind not in "fc":
        return None
    return partial(_by_repeating, ufunc, which)


@lru_cache(maxsize=256)
def _repeated_operand(*shapes: Shape) -> int | None:
    for which in (0, 1):
        lone, other = shapes[which], shapes[1 - which]  # `lone` has one row for all of the other's
        if len(other) < 2 or len(lone) < max(len(other), 3):
            continue
        count, width = other[-2:]
        is_paired = lone[-2:] == (1, width) and count > 1 and 1 < width <= _SHORT_ROW
        fills_result = all(m in (1, n) for m, n in zip(other[-3::-1], lone[-3::-1]))
        if is_paired and fills_result and math.prod(lone[:-1]) * count >= _MANY_ROWS:
            return which
    return None


def _by_repeating(ufunc: np.ufunc, which: int, x: NDArray, y: NDArray) -> NDArray:
    if not (x.flags.c_contiguous and y.flags.c_contiguous):  # the result has NumPy's layout
        return ufunc(x, y)
    result = y.repeat(x.shape[-2], -2) if which else x.repeat(y.shape[-2], -2)
    return ufunc(x, result, result) if which else ufunc(result, y, result)


def power(x: Data, y: Data) -> Data:
    """NumPy has quick routes up to the square; beyond it, `pow` costs twenty products."""
    if type(x) is not np.ndarray or x.size < 512 or x.dtype.char not in "fd" or np.ndim(y):
        return np.power(x, y)
    if y not in (3, 4) or np.result_type(x, y) != x.dtype:
        return np.power(x, y)
    result = x * x
    result *= x if y == 3 else result
    return result


@np.errstate(all="ignore")
def sech_squared(x: Data) -> Data:
    if x.size < 256 or x.dtype.kind != "f":
        return np.square(1 / np.cosh(x))
    if _HAS_VECTOR_COSH:
        result = np.cosh(x)
        return np.square(np.reciprocal(result, result), result)
    result = np.exp(x)
    result += np.reciprocal(result)
    return np.square(np.divide(2, result, result), result)


def tanh_slope(x: Data, tanh: Data) -> Data:
    """`1 - tanh**2`, which is cheap, but for the elements where it would lose over five bits."""
    if x.shape != tanh.shape:  # only one of them is batched, or was broadcast
        x, tanh = np.broadcast_arrays(x, tanh)
    if x.size < 4096 or x.dtype.char not in "fd":
        return sech_squared(x)
    slope = np.square(tanh)
    is_tail = np.subtract(1, slope, slope) < 1 / 32
    if 8 * np.count_nonzero(is_tail) > x.size:
        return sech_squared(x)
    tails = np.flatnonzero(is_tail)
    slope.put(tails, sech_squared(x.take(tails)))
    return slope


def where(condition: Data, x: Data, y: Data) -> Data:
    if (result := select(condition, x, y)) is not None:
        return result
    return np.asarray(np.where(condition, x, y))[()]


def share(x: Data, y: Data) -> Data:
    dtype = np.result_type(x, y, np.float16)
    wins, ties = np.greater(x, y), np.equal(x, y)
    return (wins + ties * dtype.type(0.5) if np.count_nonzero(ties) else wins).astype(dtype)


def spared(x: Data, counts: Data) -> Data:
    is_nan = np.isnan(x)
    if np.count_nonzero(is_nan) or np.broadcast(x, counts).shape != is_nan.shape:
        return np.where(is_nan & np.logical_not(counts), 0, x)[()]
    return x


def gated(x: Data, weight: Data) -> Data:
    result = np.multiply(x, weight)
    # `where` is several times as slow as a product, and is needed only if that made a NaN.
    return np.where(weight == 0, 0, result)[()] if np.count_nonzero(np.isnan(result)) else result
