"""Elementwise rules on large raw arrays, where each pass over memory costs more than Python."""

from collections.abc import Sequence

import numpy as np

from autotape._core import Op
from autotape._core.shapes import stretched_axes, unstretched
from autotape._core.types import Array, Arrays, Cotangent, NDArray, Params
from autotape._kernels.reductions import is_contraction, sum_of_products, total
from autotape._ops.linear import expand


def _summed(op: Op, g: NDArray, i: int, inputs: Arrays, params: Params) -> Array:
    """The cotangent of an operand that was broadcast, if there is a short way to it."""
    assert op.vjp
    axis = stretched_axes(g.shape, inputs[i].shape)
    if g.dtype.char == "e":  # the long way adds in float32
        return None
    if op.saves(1 << i) == (0, False):  # the slope is a constant
        return op.vjp(total(g, axis, True), 1 << i, None, inputs, params)[i]
    other = inputs[1 - i]
    if op.ufunc is np.multiply and type(other) is np.ndarray and is_contraction(g, other, axis):
        return sum_of_products(g, other, axis, True)
    return None


def pull_back_large(
    op: Op, g: NDArray, wanted: int, out: Array, inputs: Arrays, params: Params
) -> Sequence[Cotangent]:
    """A ufunc's rule, applied before a broadcast or after a sum where that spares a temporary."""
    assert op.vjp
    if 0 in g.strides:  # the gradient of a sum
        terms = op.vjp(unstretched(g), wanted, out, inputs, params)
        return [x if x is None or x.shape == g.shape else expand(x, g.shape) for x in terms]
    if op.ufunc is np.multiply and wanted == 3 and inputs[0] is inputs[1]:
        return [op.vjp(g, 1, out, inputs, params)[0]] * 2
    for i in (1, 0) if len(inputs) == 2 else ():
        is_stretched = wanted >> i & 1 and inputs[i].shape != g.shape
        if is_stretched and (term := _summed(op, g, i, inputs, params)) is not None:
            other = op.vjp(g, wanted & ~(1 << i), out, inputs, params)[1 - i]
            return (other, term) if i else (term, other)
    return op.vjp(g, wanted, out, inputs, params)
