"""Matrix products."""

import numpy as np

from autotape._backends.native.blas_calls import blas_layout, is_for_blas
from autotape._backends.native.emitter import Emitter, cast, compute, lowers
from autotape._backends.native.index_maps import along, broadcast, remap, turned
from autotape._backends.native.rules.reductions import reduce
from autotape._backends.native.schedule import Product
from autotape._backends.native.sources import Source, Strided, fresh
from autotape._backends.native.threads import PARTS
from autotape._compiler.graph import Node
from autotape._ops import primitives as ops

_WIDE = 256  # columns of a result, from which `a` is read many times
_PAGE = 4096
_CHUNK = 1024


@lowers(ops.matmul)
def _matmul(emitter: Emitter, node: Node, a: Source, b: Source) -> Source | None:
    shape, dtype = node.outputs[0].shape, node.outputs[0].dtype
    if dtype.kind == "b":
        return None
    (*stack, m, n), k = shape, a.shape[-1]
    a, b = emitter.stored(cast(a, dtype)), emitter.stored(cast(b, dtype))
    if k == 1:
        return compute(np.multiply, broadcast(a, shape), b)
    if m == 1 or n == 1 or dtype.kind != "f":  # bound by memory, or of integers
        return _as_sum(emitter, a, b, shape)
    if is_for_blas((m, n, k)):
        a, b = (x if blas_layout(x.shape, x.strides) else emitter.dense(x) for x in (a, b))
    elif not stack and k >= PARTS * _CHUNK and 8 * min(m, n) <= _CHUNK:
        return _by_chunks(emitter, a, b)
    elif n >= _WIDE and a.strides[-1] and not a.strides[-1] * dtype.itemsize % _PAGE:
        a = turned(emitter.spaced(turned(a)))
    return _product(emitter, broadcast(a, (*stack, m, k)), broadcast(b, (*stack, k, n)))


def _product(emitter: Emitter, a: Strided, b: Strided) -> Strided:
    out, reads = fresh((*a.shape[:-1], b.shape[-1]), a.dtype), {a.buffer: False, b.buffer: False}
    emitter.schedule.append(Product(reads, {out.buffer: False}, operands=[a, b, out]))
    return out


def _by_chunks(emitter: Emitter, a: Strided, b: Strided) -> Source:
    """A long sum as a stack of short ones, each of whose operands stay in cache and on one core."""
    (m, k), n = a.shape, b.shape[1]
    count, rest = divmod(k, _CHUNK)
    left = remap(a, (count, m, _CHUNK), [along(1), (0, ((0, _CHUNK), (2, 1)))])
    right = remap(b, (count, _CHUNK, n), [(0, ((0, _CHUNK), (1, 1))), along(2)])
    total = reduce(emitter, _product(emitter, left, right), [0], np.add, (m, n))
    if not rest:
        return total
    left = remap(a, (m, rest), [along(0), along(1, k - rest)])
    right = remap(b, (rest, n), [along(0, k - rest), along(1)])
    return compute(np.add, total, _product(emitter, left, right))


def _as_sum(emitter: Emitter, a: Strided, b: Strided, shape: tuple[int, ...]) -> Source:
    (*stack, m, n), k = shape, a.shape[-1]
    space, leading = (*stack, m, n, k), [*map(along, range(len(stack)))]
    row, column, inner = map(along, range(len(stack), len(space)))
    left = remap(broadcast(a, (*stack, m, k)), space, [*leading, row, inner])
    right = remap(broadcast(b, (*stack, k, n)), space, [*leading, inner, column])
    return reduce(emitter, compute(np.multiply, left, right), [len(space) - 1], np.add, shape)
