"""Lowerings of branches and loops, which carry the status with them."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import lax

from autotape._backends.xla.arrays import JaxArray
from autotape._backends.xla.lowering import FINE, Emitter, lowers
from autotape._compiler.control_ops import cond, scan, while_loop
from autotape._compiler.graph import Graph


def _call(
    outer: Emitter, graph: Graph, status: JaxArray, operands: Sequence[JaxArray]
) -> tuple[JaxArray, list[JaxArray]]:
    inner = type(outer)(status)
    results = inner.run(graph, operands)
    return inner.status, results


@lowers(cond)
def _cond(
    e: Emitter, predicate: JaxArray, *operands: JaxArray, true: Graph, false: Graph
) -> JaxArray:
    def branch(graph: Graph) -> Callable[[], JaxArray]:
        return lambda: _call(e, graph, e.status, operands)

    e.status, results = lax.cond(predicate, branch(true), branch(false))
    return tuple(results)


@lowers(scan)
def _scan(
    e: Emitter,
    *operands: JaxArray,
    body: Graph,
    carried: int,
    scanned: int,
    length: int,
    reverse: bool,
) -> JaxArray:
    xs, constants = operands[carried : carried + scanned], operands[carried + scanned :]

    def step(state: Sequence[JaxArray], row: JaxArray) -> JaxArray:
        status, results = _call(e, body, state[0], [*state[1], *row, *constants])
        return (status, results[:carried]), results[carried:]

    start = jnp.asarray(e.status), list(operands[:carried])
    (e.status, carry), ys = lax.scan(step, start, xs, length, reverse)
    return *carry, *ys


@lowers(while_loop)
def _while_loop(
    e: Emitter, *operands: JaxArray, test: Graph, body: Graph, counter: int
) -> JaxArray:
    carry, constants = list(operands[: len(body.outputs)]), operands[len(body.outputs) :]

    def tested(status: JaxArray, carry: list[JaxArray]) -> JaxArray:
        status, (goes_on,) = _call(e, test, status, [*carry, *constants])
        # After an error the state means nothing, and might never end the loop.
        return goes_on & (status == FINE), jnp.asarray(status), carry

    def step(state: Sequence[JaxArray]) -> JaxArray:
        return tested(*_call(e, body, state[1], [*state[2], *constants]))

    _, e.status, carry = lax.while_loop(lambda state: state[0], step, tested(e.status, carry))
    return tuple(carry)
