"""Forward mode's masks of the elements that move with the inputs; see `hazards.py`.

`None` stands for all of them. An element that has overflowed does not move, as it stays infinite.
"""

import functools
import operator
from collections.abc import Callable

import numpy as np

from autotape._autodiff.hazards import may_be, nonzero, off_poles, spared
from autotape._core import Op, Spec
from autotape._core.types import Array, Arrays, Params, Tangents
from autotape._ops import primitives as ops
from autotape._ops.families import OVERFLOW


def _both(a: Array, b: Array) -> Array:
    return b if a is None else a if b is None else a & b


def _either(a: Array, b: Array) -> Array:
    return a if a is b else a | b


def routed(
    op: Op, tangents: Tangents, masks: Arrays, out: Array, xs: Arrays, params: Params
) -> Array:
    """The mask of an op that only moves or adds elements."""
    assert op.jvp
    if masks[0] is None and (op.rearranges or len(xs) == 1):
        return None
    flags = [
        t if t is None else ops.expand(np.True_ if mask is None else mask, t.shape)
        for t, mask in zip(tangents, masks)
    ]
    return nonzero(op.jvp(flags, Spec(out.shape, np.dtype(bool)), xs, params))


def push_elementwise(
    op: Op,
    jvp: Callable[[Tangents], Array],
    tangents: Tangents,
    masks: Arrays,
    hazards: int,
    out: Array,
    xs: Arrays,
) -> tuple[Array, Array]:
    """The tangent of the result, and its mask."""
    tangent = jvp(tangents)
    if tangent is None:
        return None, None
    wanted, places = 0, []
    for i, t in enumerate(tangents):
        if t is not None:
            wanted |= 1 << i
            places.append(i)
    slopes, counts = {}, []
    for i in places:
        slopes[i] = op.flat and nonzero(op.flat(i, wanted, out, *xs))
        if (mask := _both(masks[i], slopes[i])) is not None:
            counts.append(mask)
    if hazards and counts and op.saves(wanted) != (0, False) and may_be(np.isnan, tangent):
        tangent = None
        for i in places:
            term = jvp([t if j == i else None for j, t in enumerate(tangents)])
            mask = masks[i]
            if mask is not None and hazards & OVERFLOW:  # an infinite result keeps its NaN
                mask = mask | (ops.not_equal(tangents[i], 0) & ~ops.isfinite(out))
            if term is not None:
                term = spared(term, _both(mask, slopes[i]))
                tangent = term if tangent is None else tangent + term
    moves = functools.reduce(_either, counts) if len(counts) == len(places) else None
    if op.turns and (sloped := nonzero(op.turns(*xs))) is not None:
        moves = _both(moves, sloped | ops.not_equal(tangent, 0))
    if hazards & OVERFLOW and may_be(np.isinf, out):
        moves = _both(moves, _is_not_stuck(op, masks, out, xs))
    return tangent, moves


def _is_not_stuck(op: Op, masks: Arrays, out: Array, xs: Arrays) -> Array:
    """Stuck is an infinity that is an overflow, or that comes from one."""
    causes = [ops.isinf(x) & ~mask for x, mask in zip(xs, masks) if mask is not None]
    if op.hazards and (is_regular := off_poles(op, xs)) is not None:
        causes.append(functools.reduce(operator.and_, map(ops.isfinite, xs), is_regular))
    return ~(ops.isinf(out) & functools.reduce(operator.or_, causes)) if causes else None
