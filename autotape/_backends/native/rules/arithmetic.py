"""Elementwise ops."""

import numpy as np

from autotape._backends.native import vector_math
from autotape._backends.native.emitter import Emitter, cast, compute, lowers
from autotape._backends.native.functions import FUNCTIONS, function_for, gap
from autotape._backends.native.index_maps import broadcast
from autotape._backends.native.schedule import Step
from autotape._backends.native.sources import Computed, Source, constant
from autotape._compiler.dimensions import dimension
from autotape._compiler.graph import Node
from autotape._compiler.guards import guard, require
from autotape._compiler.tracing import GuardFailed
from autotape._ops import primitives as ops


def elementwise(emitter: Emitter, node: Node, *operands: Source) -> Source | None:
    key = function_for(node.op)
    if key is None or node.params:
        return None
    function, out, dtype = FUNCTIONS[key], node.outputs[0], node.outputs[0].dtype
    if dtype.kind == "b" and key is not ops.where:
        dtype = np.result_type(*[x.dtype for x in operands])
        if dtype.kind == "f" and all(x.dtype.kind != "f" for x in operands):
            return None  # NumPy compares int64 with uint64 exactly
    if not function.supports(dtype):
        return None
    dtypes = [np.dtype(bool), dtype, dtype] if key is ops.where else [dtype] * len(operands)
    converted = [broadcast(cast(x, d), out.shape) for x, d in zip(operands, dtypes)]
    return Computed(key, converted, out.dtype, function.cost)


@lowers(ops.power)
def _power(emitter: Emitter, node: Node, x: Source, y: Source) -> Source | None:
    exponent, out = node.inputs[1], node.outputs[0]
    if exponent.shape or exponent.data not in (-2, -1, 0.5, 1, 2, 3, 4) or out.dtype.kind != "f":
        return elementwise(emitter, node, x, y)
    x, n = cast(x, out.dtype), float(exponent.data)
    if n < 0:
        x, n = compute(np.reciprocal, x), -n
    if n == 0.5:  # as NumPy does
        return compute(np.sqrt, x)
    square = compute(np.square, x)
    return (x, square, compute(np.multiply, square, x), compute(np.square, square))[int(n) - 1]


@lowers(ops.soft_share)
def _soft_share(emitter: Emitter, node: Node, x: Source, y: Source) -> Source:
    x, y = (broadcast(cast(z, node.outputs[0].dtype), node.outputs[0].shape) for z in (x, y))
    scaled = compute(np.multiply, compute(gap, x, y), node.params["rate"])
    return compute(vector_math.expit, scaled)


@lowers(ops.ambiguous)
def _first_operand(emitter: Emitter, node: Node, x: Source, *others: Source) -> Source:
    return broadcast(x, node.outputs[0].shape)


def _report_unless(emitter: Emitter, node: Node, is_fine: Source, *operands: np.bool_) -> None:
    """Python is called, to warn or to raise, only if there is something to say."""
    speak, end = Step(), Step()
    emitter.require(is_fine, speak)
    emitter.schedule.mark(Step(next=end))
    emitter.schedule.mark(speak)
    emitter.fallback(
        lambda: (node.op.kernel(*operands, **node.params), ())[1], [], [], node.op.name
    )
    emitter.schedule.mark(end)


@lowers(ops.warn_where, ops.refuse_where)
def _checked(emitter: Emitter, node: Node, x: Source, condition: Source) -> Source:
    _report_unless(
        emitter, node, compute(np.logical_not, condition, dtype=bool), np.False_, np.True_
    )
    return broadcast(x, node.outputs[0].shape)


@lowers(require)
def _require(emitter: Emitter, node: Node, condition: Source) -> Source:
    _report_unless(emitter, node, condition, np.False_)
    return condition


@lowers(guard)
def _guard(emitter: Emitter, node: Node, x: Source, expected: Source) -> Source:
    both_nan = compute(
        np.bitwise_and, compute(np.isnan, x, dtype=bool), compute(np.isnan, expected, dtype=bool)
    )
    emitter.require(
        compute(np.bitwise_or, compute(np.equal, x, expected, dtype=bool), both_nan), GuardFailed
    )
    return constant(np.True_)


lowers(ops.astype)(lambda emitter, node, x: cast(x, node.outputs[0].dtype))
lowers(dimension)(lambda emitter, node: constant(np.intp(node.params["size"])))
