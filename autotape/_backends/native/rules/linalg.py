"""Linear algebra, where a call of LAPACK from Python would cost as much as its arithmetic."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from autotape._backends.native import linalg, triangles
from autotape._backends.native.blas_calls import getrf
from autotape._backends.native.emitter import Emitter, cast, compute, lowers
from autotape._backends.native.index_maps import along, broadcast, remap, reshaped, turned
from autotape._backends.native.schedule import Direct
from autotape._backends.native.sources import Source, Strided, constant, fresh
from autotape._backends.native.stacks import StackKernel, stack_kernel
from autotape._compiler.graph import Node, Value
from autotape._kernels.blas import routine
from autotape._ops import primitives as ops

MAX_ORDER = 16
_MOST_WORK = 1 << 27  # beyond it, LAPACK gains more by its threads than the call costs
_WIDE = 64


def _small(
    function: Callable[..., None], emitter: Emitter, node: Node, *operands: Source
) -> Sequence[Source] | None:
    if operands[0].shape[-1] > MAX_ORDER:
        return None
    stack = np.broadcast_shapes(*[x.shape[:-2] for x in operands])
    matrices = [broadcast(emitter.stored(x), (*stack, *x.shape[-2:])) for x in operands]
    results = [fresh((*stack, *(y.shape[len(stack) :] or (1, 1))), y.dtype) for y in node.outputs]
    kernel = stack_kernel(function, matrices + results)
    return emitter.direct(kernel, matrices, node.outputs, node.op.name, np.linalg.LinAlgError)


def _work(a: Source, x: Source | Value) -> int:
    """About twice the multiplications for one matrix."""
    return a.shape[-1] * math.prod(x.shape[-2:])


def _in_place(
    emitter: Emitter, node: Node, kernel: StackKernel, given: Sequence[Strided], *changed: Strided
) -> None:
    views, work = [*given, *changed], changed[0].size * changed[0].shape[-2]
    reads, writes = ({x.buffer: False for x in xs} for xs in (views, changed))
    emitter.schedule.append(
        Direct(reads, writes, None, np.linalg.LinAlgError, kernel, views, node.op.name, work)
    )


def _by_tiles(
    function: Callable[..., None], emitter: Emitter, node: Node, given: Sequence[Source], x: Strided
) -> None:
    views = [broadcast(emitter.stored(y), (*x.shape[:-2], *y.shape[-2:])) for y in given]
    _in_place(emitter, node, stack_kernel(function, [*views, x]), views, x)


def _solved(
    function: Callable[..., None],
    emitter: Emitter,
    node: Node,
    b: Source,
    a: Source,
    *swaps: Source,
) -> Source:
    out = node.outputs[0]
    x = broadcast(cast(b, out.dtype), out.shape)
    x = emitter.spaced(x) if out.shape[-1] >= _WIDE else emitter.copy(x)
    _by_tiles(function, emitter, node, [cast(a, out.dtype), *swaps], x)
    return x


@lowers(ops.solve_triangular)
def _triangular(
    emitter: Emitter, node: Node, a: Source, b: Source
) -> Sequence[Source] | Source | None:
    is_lower = node.params["lower"]
    if a.shape[-1] <= MAX_ORDER:
        return _small(linalg.solve_lower if is_lower else linalg.solve_upper, emitter, node, a, b)
    if _work(a, node.outputs[0]) > _MOST_WORK:
        return None
    return _solved(
        triangles.solve_lower if is_lower else triangles.solve_upper, emitter, node, b, a
    )


@lowers(ops.solve_factored)
def _factored(
    emitter: Emitter, node: Node, a: Source, b: Source, packed: Source, swaps: Source
) -> Source | None:
    if a.shape[-1] <= MAX_ORDER or _work(a, node.outputs[0]) > _MOST_WORK:
        return None
    emitter.require(compute(np.less, cast(swaps, np.uint64), a.shape[-1], dtype=bool), IndexError)
    function = triangles.solve_transposed if node.params["transposed"] else triangles.solve_factored
    return _solved(function, emitter, node, b, packed, swaps)


@lowers(ops.cholesky)
def _cholesky(emitter: Emitter, node: Node, a: Source) -> Sequence[Source] | Source | None:
    if a.shape[-1] <= MAX_ORDER:
        return _small(linalg.cholesky, emitter, node, a)
    if _work(a, a) > _MOST_WORK:
        return None
    upper, dtype = emitter.spaced(turned(cast(a, np.float64))), node.outputs[0].dtype
    _by_tiles(triangles.cholesky, emitter, node, [], upper)
    numbers, last = constant(np.arange(a.shape[-1])), len(a.shape) - 1
    row, column = (remap(numbers, a.shape, [along(axis)]) for axis in (last - 1, last))
    is_kept, zero = compute(np.less_equal, column, row, dtype=bool), constant(dtype.type(0))
    return compute(ops.where, is_kept, cast(turned(upper), dtype), zero, dtype=dtype)


@lowers(ops.lu)
def _lu(emitter: Emitter, node: Node, a: Source) -> Sequence[Source] | None:
    if min(a.shape[-2:]) == 1:
        return None
    packed, swaps = node.outputs
    columns = turned(emitter.spaced(turned(cast(a, packed.dtype))))
    rows = fresh(
        (*swaps.shape[:-1], 1, swaps.shape[-1]), np.dtype(routine("getrf", packed.dtype).integer)
    )
    _in_place(emitter, node, stack_kernel(getrf, [columns, rows]), [], columns, rows)
    return columns, cast(compute(np.subtract, reshaped(rows, swaps.shape), 1), swaps.dtype)


@lowers(ops.cofactors)
def _cofactors(emitter: Emitter, node: Node, *operands: Source) -> Sequence[Source] | None:
    return _small(linalg.cofactors, emitter, node, *operands) if len(operands) == 1 else None


lowers(ops.solve)(partial(_small, linalg.solve))
lowers(ops.inv)(partial(_small, linalg.inv))
lowers(ops.det)(partial(_small, linalg.det))
lowers(ops.slogdet)(partial(_small, linalg.slogdet))
