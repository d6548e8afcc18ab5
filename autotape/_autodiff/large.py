"""Elementwise rules on large raw cotangents, where each pass over memory costs more than Python."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape._core.shapes import unstretched
from autotape._ops.cotangents import Masked
from autotape._ops.elementwise import multiply, subtract
from autotape._ops.reductions import fit, is_contraction, stretched_axes, sum_of_products
from autotape._ops.structure import expand


def large_vjp(op: Any, step: Any, g: Any, wanted: int) -> Sequence[Any]:
    """`op.vjp` on what `step` saved, with fewer temporaries of the full size."""
    shape, given = g.shape, (step.out, step.inputs, step.params)
    if 0 in g.strides and op.ufunc:  # the gradient of a sum: broadcast after the rule, not before
        return [_spread(x, shape) for x in op.vjp(unstretched(g), wanted, *given)]
    for i in (1, 0) if op is multiply or op is subtract else ():
        if wanted >> i & 1 and step.nodes[i].shape != shape:
            terms = list(op.vjp(g, wanted & ~(1 << i), *given))
            terms[i] = _summed(step, g, i)
            return terms
    return op.vjp(g, wanted, *given)


def _spread(term: Any, shape: tuple[int, ...]) -> Any:
    if type(term) is Masked:
        return Masked(_spread(term.value, shape), term.mask)
    return term if term is None or np.shape(term) == shape else expand(term, shape)


def _summed(step: Any, g: Any, i: int) -> Any:
    """The cotangent of an operand that was broadcast, if possible without spelling it out first."""
    node, other = step.nodes[i], step.inputs[1 - i]
    if step.op is subtract:
        g = fit(g, node)
    elif is_contraction(g, other, axis := stretched_axes(g.shape, node.shape)):
        return sum_of_products(g, other, axis, False).reshape(node.shape)
    return step.op.vjp(g, 1 << i, None, step.inputs, step.params)[i]
