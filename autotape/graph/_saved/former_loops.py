"""The ops `scan` and `while_loop` of format 1. Loading checks one, and makes a `loop` of it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape._compiler.control_ops import (
    COUNTER,
    check_alike,
    check_inputs,
    repeat_while,
    scan,
    split,
)
from autotape._compiler.graph import GRAPH, Graph, Node, Value, substituted
from autotape._compiler.tracing import trace_flat
from autotape._core import Op, ShapeError, Spec
from autotape._core.types import Array, Params, Result
from autotape._ops.parameters import COUNT, FLAG, SIZE, takes

_LIKE_STATE = "a loop must return a carry like the one it took"


def _scan(*operands: Array, body: Graph, carried: int, scanned: int, **order: Any) -> list[Array]:
    carry, xs, constants = split(operands, carried, scanned)

    def step(carry: list[Array], rows: list[Array]) -> Result:
        return split(body.replay(*carry, *rows, *constants), carried)

    last, ys = scan(step, carry, xs, **order)
    return last + ys


def _infer_scan(
    *specs: Spec, body: Graph, carried: int, scanned: int, length: object, reverse: bool
) -> Result:
    carry, xs, constants = split(specs, carried, scanned)
    if any(x.shape[:1] != (length,) for x in xs):
        raise ShapeError(f"each scanned array must have {length} rows")
    check_inputs(body, [*carry, *[Spec(x.shape[1:], x.dtype) for x in xs], *constants])
    check_alike(body.outputs[:carried], carry, _LIKE_STATE)
    return *carry, *[Spec((length, *y.shape), y.dtype) for y in body.outputs[carried:]]


def _stacks_its_carry(*specs: Spec, body: Graph, carried: int, scanned: int, **_: object) -> bool:
    starts = body.outputs[max(len(body.outputs) - carried, carried) :]
    return carried + scanned <= len(specs) and starts == body.inputs[:carried]


def _while(*operands: Array, test: Graph, body: Graph, counter: int) -> list[Array]:
    carry, constants = split(operands, len(body.outputs))
    return repeat_while(
        lambda *xs: test.replay(*xs, *constants)[0], lambda *xs: body.replay(*xs, *constants), carry
    )


def _infer_while(*specs: Spec, test: Graph, body: Graph, counter: int) -> Result:
    check_inputs(test, specs)
    check_inputs(body, specs)
    check_alike(test.outputs, [Spec((), np.dtype(bool))], "a condition must be one boolean")
    check_alike(body.outputs, carry := specs[: len(body.outputs)], _LIKE_STATE)
    return carry


def _has_counter(*specs: Spec, test: Graph, body: Graph, counter: int) -> bool:
    return counter < len(body.outputs) and body.outputs[counter].spec == COUNTER


_SCAN = takes(
    ..., body=GRAPH, carried=COUNT, scanned=COUNT, length=SIZE, reverse=FLAG, fits=_stacks_its_carry
)
_WHILE = takes(..., test=GRAPH, body=GRAPH, counter=COUNT, fits=_has_counter)
FORMER_LOOPS = {
    "scan": Op("scan", _scan, _SCAN, infer=_infer_scan, batch=NotImplemented),
    "while_loop": Op("while_loop", _while, _WHILE, infer=_infer_while, batch=NotImplemented),
}


def rewritten(op: Op, inputs: Sequence[Value], params: Params) -> tuple[list[Node], list[Value]]:
    """The nodes that take the place of one of these, and its results."""
    graph = trace_flat(lambda *operands: op.kernel(*operands, **params), inputs)
    given = dict(zip(graph.inputs, inputs))
    return [substituted(x, given) for x in graph.nodes], [given.get(y, y) for y in graph.outputs]
