"""Choosing between floats by a mask. NumPy branches on each element, and often guesses wrong."""

import numpy as np

from autotape._core.shapes import shape_of
from autotape._core.types import Data, NDArray, Shape

_BITS = {np.dtype(np.float32): np.uint32, np.dtype(np.float64): np.uint64}


def _are_values_and_zero(x: Data, other: Data, shape: Shape) -> bool:
    if shape_of(x) != shape or x.dtype not in _BITS or shape_of(other):
        return False
    if type(other) is int:
        return other == 0
    return other == 0 and np.result_type(x, other) == x.dtype and not np.signbit(other)


def _kept(x: Data, mask: Data) -> Data:
    bits = _BITS[x.dtype]
    result = np.empty(x.shape, x.dtype)
    np.multiply(x.view(bits), mask, result.view(bits))
    return result


try:
    from autotape._kernels._selection import select as select
except ImportError:  # installed with no C compiler

    def select(mask: Data, x: Data, y: Data) -> NDArray | None:
        """To choose between a value and 0, multiply its bits."""
        is_mask = type(mask) is np.ndarray and mask.dtype == bool
        if is_mask and mask.size >= 512 and mask.flags.c_contiguous:
            if _are_values_and_zero(x, y, mask.shape):
                return _kept(x, mask)
            if _are_values_and_zero(y, x, mask.shape):
                return _kept(y, ~mask)
        return None
