"""Whole powers, which are an error for a negative exponent."""

import numpy as np

from autotape._backends.native.emitter import RULES, Emitter, cast, compute, lowers
from autotape._backends.native.index_maps import broadcast
from autotape._backends.native.rules import arithmetic  # noqa: F401 (its rule for floats)
from autotape._backends.native.sources import Source
from autotape._backends.native.stepwise import whole_power
from autotape._compiler.graph import Builder, Graph, Node, Value, constant
from autotape._ops import primitives as ops

_NEGATIVE = "Integers to negative integer powers are not allowed."
_of_floats = RULES[ops.power]


def _not_negative(emitter: Emitter, x: Source) -> Source:
    builder, value = Builder(), Value(x.shape, x.dtype)
    is_negative = builder.add(ops.less, value, constant(x.dtype.type(0)))
    checked = builder.add(ops.refuse_where, value, is_negative, message=_NEGATIVE)
    return emitter.block(Graph([value], builder.nodes, [checked]), [emitter.stored(x)])[0]


@lowers(ops.power)
def _power(emitter: Emitter, node: Node, x: Source, y: Source) -> Source | None:
    exponent, out = node.inputs[1], node.outputs[0]
    if out.dtype.kind == "f":
        return _of_floats(emitter, node, x, y)
    x = broadcast(cast(x, out.dtype), out.shape)
    if not exponent.shape and exponent.data == 2:
        return compute(np.square, x)
    if y.dtype.kind == "i" and (exponent.data is None or np.any(exponent.data < 0)):
        y = _not_negative(emitter, y)
    return compute(whole_power, x, cast(y, out.dtype))
