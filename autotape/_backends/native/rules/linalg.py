"""Linear algebra on matrices so small that a call of LAPACK from Python would cost more."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from autotape._backends.native import linalg
from autotape._backends.native.emitter import Emitter, lowers
from autotape._backends.native.index_maps import broadcast
from autotape._backends.native.sources import Source, fresh
from autotape._backends.native.stacks import stack_kernel
from autotape._compiler.graph import Node
from autotape._ops import primitives as ops

MAX_ORDER = 16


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


@lowers(ops.solve_triangular)
def _triangular(emitter: Emitter, node: Node, a: Source, b: Source) -> Sequence[Source] | None:
    function = linalg.solve_lower if node.params["lower"] else linalg.solve_upper
    return _small(function, emitter, node, a, b)


@lowers(ops.cofactors)
def _cofactors(emitter: Emitter, node: Node, *operands: Source) -> Sequence[Source] | None:
    return _small(linalg.cofactors, emitter, node, *operands) if len(operands) == 1 else None


lowers(ops.solve)(partial(_small, linalg.solve))
lowers(ops.inv)(partial(_small, linalg.inv))
lowers(ops.det)(partial(_small, linalg.det))
lowers(ops.slogdet)(partial(_small, linalg.slogdet))
lowers(ops.cholesky)(partial(_small, linalg.cholesky))
