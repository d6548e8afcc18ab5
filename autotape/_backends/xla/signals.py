"""Lowerings of recurrences and convolutions."""

import math

import jax
import jax.numpy as jnp
import jax.scipy.signal as signal
from jax import lax

from autotape._backends.xla.arrays import JaxArray
from autotape._backends.xla.lowering import Emitter, converted, has_elements, lowers
from autotape._core.types import Shape
from autotape._ops import primitives as ops


@lowers(ops.recurrence, kinds="fc", accepts=has_elements)
def _recurrence(e: Emitter, a: JaxArray, b: JaxArray) -> JaxArray:
    def composed(first: JaxArray, then: JaxArray) -> JaxArray:
        return first[0] * then[0], first[1] * then[0] + then[1]

    a, b = (jnp.broadcast_to(converted(x, e.out.dtype), e.out.shape) for x in (a, b))
    result = lax.associative_scan(composed, (a, b), axis=b.ndim - 1)[1]
    e.report(~jnp.isfinite(result))  # the products of `a` alone may have overflowed
    return result


@lowers(ops.convolve, kinds="fc", accepts=has_elements)
def _convolve(
    e: Emitter, x: JaxArray, y: JaxArray, starts: Shape, lengths: Shape, method: str
) -> JaxArray:
    count, lead = len(lengths), e.out.shape[: -len(lengths)]
    x, y = (
        jnp.broadcast_to(converted(z, e.out.dtype), lead + z.shape[-count:]).reshape(
            math.prod(lead), *z.shape[-count:]
        )
        for z in (x, y)
    )
    e.report(~jnp.isfinite(x).all() | ~jnp.isfinite(y).all())  # the padding would spread a NaN
    # `signal.convolve` wants one operand to be the larger along every axis.
    spans = [n + m - 1 for n, m in zip(x.shape[1:], y.shape[1:])]
    x = jnp.pad(x, [(0, 0), *[(0, m) for m in y.shape[1:]]])
    full = jax.vmap(lambda x, y: signal.convolve(x, y, precision="highest"))(x, y)
    full = full[:, *map(slice, spans)]
    margins = [(-at, at + n - span, 0) for at, n, span in zip(starts, lengths, spans)]
    return lax.pad(full, jnp.zeros((), full.dtype), [(0, 0, 0), *margins]).reshape(e.out.shape)
