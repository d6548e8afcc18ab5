"""Rules on large raw arrays, where each pass over memory costs more than Python."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from autotape._core.shapes import unstretched
from autotape._kernels.reductions import is_contraction, sum_of_products
from autotape._ops.cotangents import Masked, Scattered
from autotape._ops.elementwise import add, multiply, subtract
from autotape._ops.large_loops import is_worth_sharing, shared
from autotape._ops.reductions import fit, keep_dims, reduce_max, reduce_min, stretched_axes
from autotape._ops.structure import expand

EXTREMES = reduce_max, reduce_min


class _Shared(np.ndarray):
    """What a rule is given in place of an array, so that its ufuncs run on several threads."""

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        operands = list(map(_plain, inputs))
        if method == "__call__" and not options and any(is_worth_sharing(ufunc, x) for x in inputs):
            return shared(ufunc, *operands)
        if "out" in options:
            options["out"] = tuple(map(_plain, options["out"]))
        return getattr(ufunc, method)(*operands, **options)


def _plain(x: Any) -> Any:
    return x.view(np.ndarray) if type(x) is _Shared else x


def _on_threads(vjp: Any, g: Any, wanted: int, out: Any, inputs: Any, params: Any) -> list[Any]:
    g, out, *inputs = (x.view(_Shared) if type(x) is np.ndarray else x for x in (g, out, *inputs))
    return list(map(_plain, vjp(g, wanted, out, inputs, params)))


def elementwise_vjp(op: Any, step: Any, g: Any, wanted: int) -> Sequence[Any]:
    """`op.vjp` on what `step` saved, with fewer temporaries of the full size."""
    shape, vjp, given = g.shape, op.vjp, (step.out, step.inputs, step.params)
    if op is not add and is_worth_sharing(op.ufunc, g):
        vjp = partial(_on_threads, vjp)
    if 0 in g.strides and op.ufunc:  # the gradient of a sum: broadcast after the rule, not before
        return [_spread(x, shape) for x in vjp(unstretched(g), wanted, *given)]
    for i in (1, 0) if op is multiply or op is subtract else ():
        if wanted >> i & 1 and step.nodes[i].shape != shape:
            terms = list(vjp(g, wanted & ~(1 << i), *given))
            terms[i] = _summed(step, g, i)
            return terms
    return vjp(g, wanted, *given)


def _spread(term: Any, shape: tuple[int, ...]) -> Any:
    if type(term) is Masked:
        return Masked(_spread(term.value, shape), term.mask)
    return term if term is None or np.shape(term) == shape else expand(term, shape)


def _summed(step: Any, g: Any, i: int) -> Any:
    """The cotangent of an operand that was broadcast: the rule is linear, so sum before it."""
    node, other = step.nodes[i], step.inputs[1 - i]
    axis = stretched_axes(g.shape, node.shape)
    if step.op is subtract:
        g = fit(g, node)
    elif is_contraction(g, other, axis):
        return sum_of_products(g, other, axis, True)
    return step.op.vjp(g, 1 << i, None, step.inputs, step.params)[i]


def extreme_vjp(step: Any, g: Any) -> Sequence[Any]:
    """Without ties, the cotangent of `max` or `min` goes to one element of each row."""
    (x,), out, params = step.inputs, step.out, step.params
    if x.ndim > 1 and x.size >= 32 * out.size and not np.isnan(out).any():
        is_chosen = x == keep_dims(out, x.shape, **params)
        if np.count_nonzero(is_chosen) == out.size:
            places = np.unravel_index(np.flatnonzero(is_chosen), x.shape)
            shares = expand(keep_dims(g, x.shape, **params), x.shape)[places]
            return (Scattered(shares, places, ()),)
    return step.op.vjp(g, 1, out, step.inputs, params)
