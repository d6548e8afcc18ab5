"""Checkpoints: a loop as a loop over segments, which are computed again when they are needed."""

import math

import numpy as np

from autotape._compiler.control_ops import COUNTER, changes, levels_in, loop, pick
from autotape._compiler.graph import Builder, Graph, Node, Value, constant
from autotape._compiler.unwinding.stacks import ONE
from autotape._compiler.unwinding.trimming import trimmed
from autotape._core.shapes import size_in_bytes
from autotape._ops import primitives as ops

_NO_BUDGET = 1 << 62


def _segment_length(node: Node, saved: float) -> int:
    """It balances what one segment saves against the checkpoints, of the state that is read."""
    body, passes, limit = (node.params[name] for name in ("body", "passes", "limit"))
    read = {x for y in body.nodes for x in y.inputs[y.op is ops.setitem :]}
    flags = [flag and not own for flag, own in zip(changes(body), passes)]
    state = sum(size_in_bytes(x) for x in pick(flags, body.inputs[1:]) if x in read)
    return min(max(round(math.sqrt(limit * state / saved)), 1), limit)


def segmented(node: Node, saved: float) -> tuple[list[Node], Node]:
    """A loop like `node`, which saves so many bytes an iteration, and the nodes that it needs."""
    body, passes = node.params["body"], node.params["passes"]
    length, levels = _segment_length(node, saved), levels_in(body, [0, *passes])
    size, varies = constant(np.intp(length)), changes(body)

    inside, state = Builder(), [Value(*x.spec) for x in body.outputs]
    segment, total, j, base = (Value(*COUNTER) for _ in range(4))
    start = inside.add(ops.multiply, segment, size)
    count = inside.add(ops.minimum, inside.add(ops.subtract, total, start), size)
    position, nexts = Node(ops.add, (base, j), {}, (body.inputs[0],)), list(state)
    for level in range(max(passes) + 1):  # each pass runs those before it again
        has = [own <= level for own in passes]
        nodes = [x for x in body.nodes if all(levels.get(y, 0) <= level for y in x.inputs)]
        inputs, outputs = pick(has, body.inputs[1:]), pick(has, body.outputs)
        params = {
            "body": Graph([j, *inputs, base], [position, *nodes], [*outputs, base]),
            "passes": (*pick(has, passes), 0),
            "limit": length,
            "budget": _NO_BUDGET,
        }
        results = inside.append(Node.inferred(loop, [count, *pick(has, state), start], params))
        for i, y in zip(pick(has, range(len(state))), results):
            if varies[i] and passes[i] == level:
                nexts[i] = y

    outside = Builder()
    whole = outside.add(ops.floor_divide, outside.add(ops.subtract, node.inputs[0], ONE), size)
    params = {
        "body": trimmed(Graph([segment, *state, total], inside.nodes, [*nexts, total])),
        "passes": (*passes, 0),
        "limit": -(-node.params["limit"] // length),
        "budget": _NO_BUDGET,
    }
    operands = outside.add(ops.add, whole, ONE), *node.inputs[1:], node.inputs[0]
    return outside.nodes, Node(loop, operands, params, (*node.outputs, Value(*COUNTER)))
