"""Lowerings of branches and loops, which carry the status with them."""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
from jax import lax

from autotape._backends.xla.arrays import JaxArray
from autotape._backends.xla.lowering import FINE, Emitter, lowers
from autotape._compiler.control_ops import changes, cond, loop, pick, spread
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


@lowers(loop)
def _loop(e: Emitter, count: JaxArray, *start: JaxArray, body: Graph, **_: object) -> JaxArray:
    varies = changes(body)

    def step(i: JaxArray, status: JaxArray, changing: list[JaxArray]) -> JaxArray:
        state = [x if y is None else y for x, y in zip(start, spread(varies, changing))]
        status, results = _call(e, body, status, [i, *state])
        return i + 1, jnp.asarray(status), pick(varies, results)

    def goes_on(state: Sequence[JaxArray]) -> JaxArray:
        # After an error the state means nothing, and might never end the loop.
        return (state[0] < count) & (state[1] == FINE) & (state[2] if varies[0] else start)[0]

    first = jnp.zeros_like(count), jnp.asarray(e.status), pick(varies, start)
    length, going = (x.data for x in e.node.inputs[:2])
    if length is not None and going and not varies[0]:  # so JAX can differentiate it in reverse
        last = lax.scan(lambda state, _: (step(*state), None), first, length=max(length, 0))[0]
    else:
        last = lax.while_loop(goes_on, lambda state: step(*state), first)
    e.status = last[1]
    return tuple([x if y is None else y for x, y in zip(start, spread(varies, last[2]))])
