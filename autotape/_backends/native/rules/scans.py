"""Ops that walk along one axis: running sums and products, and searches."""

import operator
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from autotape._backends.native.emitter import Emitter, cast, lowers
from autotape._backends.native.index_maps import along, broadcast, remap, transposed
from autotape._backends.native.ir import Val
from autotape._backends.native.sources import Source, Strided, fresh
from autotape._backends.native.stacks import Matrix, each, stack_kernel
from autotape._compiler.graph import Node
from autotape._ops import primitives as ops

_CACHED = 1 << 14  # elements; in a larger array, only a walk along the last axis is quick


def _columns(x: Strided, axis: int = -1) -> Strided:
    """A stack of matrices of one column, which lies along `axis`."""
    axes = list(range(len(x.shape)))
    axes.append(axes.pop(axis))
    x = transposed(x, axes)
    return remap(x, (*x.shape, 1), [*map(along, range(len(axes)))])


def _run(step: Callable[..., Val], *matrices: Matrix) -> None:
    """`total = step(total, *elements)`. An output of one element ends as the last total."""
    *operands, out = matrices
    length, keeps_all = operands[0].shape[0], out.shape[0] > 1

    def advance(i: Val, totals: list[Val]) -> list[Val]:
        total = step(totals[0], *[x.load(i) for x in operands])
        out.store(i if keeps_all else 0, 0, total)
        return [total]

    out.store(0, 0, first := operands[-1].load(0))
    if length > 1:
        out.code.repeat(1, length, advance, [first])


def _running(
    function: Callable[..., None], emitter: Emitter, node: Node, *operands: Source
) -> Sequence[Source] | None:
    out, axis = node.outputs[0], node.params.get("axis", -1)
    shape = np.broadcast_shapes(*[x.shape for x in operands])
    if out.dtype.kind == "b" or not shape:
        return None
    if axis % len(shape) < len(shape) - 1 and operands[0].size > _CACHED:
        return None
    stored = [broadcast(emitter.stored(cast(x, out.dtype)), shape) for x in operands]
    result = fresh(shape if node.op is not ops.prod else (*out.shape, 1), out.dtype)
    kernel = stack_kernel(function, [_columns(x, axis) for x in (*stored, result)])
    return emitter.direct(kernel, stored, node.outputs, node.op.name)


def _precedes(x: Val, y: Val) -> Val:
    """In the order of `np.sort`, which puts NaN last."""
    return (x < y) | (y.compare("ne", y) & x.compare("eq", x))


def _search(is_passed: Callable[[Val, Val], Val], table: Matrix, xs: Matrix, out: Matrix) -> None:
    code, length = table.code, table.shape[0]

    def find(i: Val | int) -> None:
        def halve(_: Val, state: list[Val]) -> list[Val]:
            start, count = state
            half = count.binary("lshr", 1)
            return [
                is_passed(table.load(start + half), x).select(start + half, start),
                count - half,
            ]

        x, whole = xs.load(i), [code.literal(0), code.literal(length)]
        start, _ = code.repeat(0, length.bit_length(), halve, whole)
        out.store(i, 0, start + is_passed(table.load(start), x).cast(start.dtype))

    each(code, 0, xs.shape[0], find)


_SEARCHES = {
    "left": partial(_search, _precedes),
    "right": partial(_search, lambda entry, x: _precedes(x, entry) ^ 1),
}


@lowers(ops.searchsorted)
def _searchsorted(emitter: Emitter, node: Node, *operands: Source) -> Sequence[Source] | None:
    out, dtype = node.outputs[0], np.result_type(*[x.dtype for x in operands])
    if operands[1].size > _CACHED:  # NumPy starts from its last answer, which suits sorted values
        return None
    stored = [
        broadcast(emitter.stored(cast(x, dtype)), (*out.shape[:-1], x.shape[-1])) for x in operands
    ]
    views = [_columns(x) for x in (*stored, fresh(out.shape, out.dtype))]
    kernel = stack_kernel(_SEARCHES[node.params["side"]], views)
    return emitter.direct(kernel, stored, node.outputs, node.op.name)


lowers(ops.cumsum)(partial(_running, partial(_run, operator.add)))
lowers(ops.cumprod, ops.prod)(partial(_running, partial(_run, operator.mul)))
lowers(ops.recurrence)(partial(_running, partial(_run, lambda total, a, b: a * total + b)))
