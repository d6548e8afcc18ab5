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
from autotape._core import Op
from autotape._ops import primitives as ops

_WIDE = 256  # columns of a result, from which `a` is read many times
_PAGE = 4096
_CHUNK = 1024


# `a @ b + x`, which spares a pass over the result. Only this backend's graphs have it.
product_plus = Op(
    "product_plus",
    lambda a, b, x: a @ b + x,
    None,
    infer=lambda a, b, x: ops.matmul.infer(a, b),
    batch=ops.over_leading_axes,
)


@lowers(ops.matmul, product_plus)
def _matmul(emitter: Emitter, node: Node, a: Source, b: Source, *addend: Source) -> Source | None:
    shape, dtype = node.outputs[0].shape, node.outputs[0].dtype
    if dtype.kind == "b":
        return None
    (*stack, m, n), k = shape, a.shape[-1]
    a, b = emitter.stored(cast(a, dtype)), emitter.stored(cast(b, dtype))
    result: Source
    if k == 1:
        result = compute(np.multiply, broadcast(a, shape), b)
    elif m == 1 or n == 1 or dtype.kind != "f":  # bound by memory, or of integers
        result = _as_sum(emitter, a, b, shape)
    elif is_for_blas((m, n, k)):
        a, b = (x if blas_layout(x.shape, x.strides) else emitter.dense(x) for x in (a, b))
        result = _product(emitter, a, b)
    elif not stack and k >= PARTS * _CHUNK and 8 * min(m, n) <= _CHUNK:
        result = _by_chunks(emitter, a, b)
    else:
        if n >= _WIDE and a.strides[-1] and not a.strides[-1] * dtype.itemsize % _PAGE:
            a = turned(emitter.spaced(turned(a)))
        if all(isinstance(x, Strided) and x.strides[-1:] == (1,) for x in addend):
            return _product(emitter, a, b, *addend)
        result = _product(emitter, a, b)
    return compute(np.add, result, *addend) if addend else result


def _product(emitter: Emitter, a: Strided, b: Strided, *addend: Source) -> Strided:
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (broadcast(x, (*stack, *x.shape[-2:])) for x in (a, b))
    out = fresh((*a.shape[:-1], b.shape[-1]), a.dtype)
    others = [broadcast(x, out.shape) for x in addend]
    reads = {x.buffer: False for x in (a, b, *others)}
    emitter.schedule.append(Product(reads, {out.buffer: False}, operands=[a, b, out, *others]))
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
