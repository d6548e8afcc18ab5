"""Elementwise rules on large raw arrays, where each pass over memory costs more than Python."""

from collections.abc import Callable, Sequence

import numpy as np

from autotape._core.shapes import stretched_axes, unstretched
from autotape._core.types import Array, Arrays, Cotangent, NDArray, Params, Saves, Vjp
from autotape._kernels.elementwise import LARGE
from autotape._kernels.reductions import is_contraction, sum_of_products, total
from autotape._ops.linear import expand


def sparing_passes(vjp: Vjp, saves: Callable[[int], Saves], ufunc: np.ufunc) -> Vjp:
    """The same rule, applied before a broadcast or after a sum where that spares a temporary."""

    def summed(g: NDArray, i: int, inputs: Arrays, params: Params) -> Array:
        """The cotangent of an operand that was broadcast, if there is a short way to it."""
        axis = stretched_axes(g.shape, inputs[i].shape)
        if g.dtype.char == "e":  # the long way adds in float32
            return None
        if saves(1 << i) == (0, False):  # the slope is a constant
            return vjp(total(g, axis, True), 1 << i, None, inputs, params)[i]
        other = inputs[1 - i]
        if ufunc is np.multiply and type(other) is np.ndarray and is_contraction(g, other, axis):
            return sum_of_products(g, other, axis, True)
        return None

    def rule(
        g: Cotangent, wanted: int, out: Array, inputs: Arrays, params: Params
    ) -> Sequence[Cotangent]:
        if type(g) is not np.ndarray or g.size < LARGE:
            return vjp(g, wanted, out, inputs, params)
        if 0 in g.strides:  # the gradient of a sum
            terms = vjp(unstretched(g), wanted, out, inputs, params)
            return [x if x is None or x.shape == g.shape else expand(x, g.shape) for x in terms]
        if ufunc is np.multiply and wanted == 3 and inputs[0] is inputs[1]:
            return [vjp(g, 1, out, inputs, params)[0]] * 2
        for i in (1, 0) if len(inputs) == 2 else ():
            is_stretched = wanted >> i & 1 and inputs[i].shape != g.shape
            if is_stretched and (term := summed(g, i, inputs, params)) is not None:
                other = vjp(g, wanted & ~(1 << i), out, inputs, params)[1 - i]
                return (other, term) if i else (term, other)
        return vjp(g, wanted, out, inputs, params)

    return rule
