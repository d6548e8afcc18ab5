"""Normalisation, dropout and attention."""

from typing import Any

import numpy as np

from autotape import random
from autotape._core import ArgumentError, ShapeError, Tensor
from autotape._core.hooks import beside
from autotape._core.types import Array, ArrayLike, AxisLike
from autotape._ops.elementwise import where
from autotape._ops.structure import cast, swap_last
from autotape.nn._activations import floats, softmax, widened
from autotape.numpy._conversion import array, operand


def layer_norm(
    x: Array, scale: Array = None, offset: Any = None, axis: AxisLike = -1, eps: float = 1e-5
) -> Array:
    """`x` with mean 0 and variance 1 along `axis`, then times `scale`, plus `offset`."""
    x = floats(x)
    wide = widened(x)
    centred = wide - np.mean(wide, axis=axis, keepdims=True)
    variance = np.mean(centred**2, axis=axis, keepdims=True)
    y = cast(centred * (1 / np.sqrt(variance + eps)), x.dtype)
    y = y if scale is None else y * operand(scale)
    return y if offset is None else y + operand(offset)


def dropout(
    x: ArrayLike, rate: Any, training: bool = True, generator: random.Generator | None = None
) -> Array:
    """`x` with each element zeroed with probability `rate`, and the rest scaled to keep the mean.

    The draw comes from `generator`, or else from `at.random`. Unless `training`, `x` is unchanged.
    """
    x = floats(x)
    if not isinstance(rate, Tensor) and not 0 <= rate <= 1:
        raise ArgumentError(f"the dropout rate must be from 0 to 1, not {rate}")
    if not training:
        return x
    kept = (generator or random).bernoulli(x.shape, beside(1 - rate, x))
    return where(kept, x / cast(where(rate < 1, 1 - rate, 1), x.dtype), 0)


def attention(
    query: Any,
    key: Any,
    value: Any,
    mask: ArrayLike | None = None,
    *,
    bias: ArrayLike | None = None,
    causal: bool = False,
    scale: ArrayLike | None = None,
) -> Array:
    """`softmax(scale * query @ key.mT + bias) @ value`, with batches and heads on leading axes.

    The shapes are `(..., queries, depth)`, `(..., keys, depth)` and `(..., keys, width)`. `scale`
    defaults to `depth ** -0.5`. A query sees the keys where `mask`, which broadcasts to
    `(..., queries, keys)`, is true; with `causal`, query `i` sees none after key `i`. A query that
    sees no key gives zeros.
    """
    q, k, v = floats(query), floats(key), floats(value)
    if min(q.ndim, k.ndim, v.ndim) < 2 or q.shape[-1] != k.shape[-1] or k.shape[-2] != v.shape[-2]:
        raise ShapeError(
            "attention needs shapes (..., queries, depth), (..., keys, depth) and "
            f"(..., keys, width), not {q.shape}, {k.shape} and {v.shape}"
        )
    scale = int(q.shape[-1]) ** -0.5 if scale is None else cast(floats(scale), q.dtype)
    scores = (q * scale) @ swap_last(k)
    if bias is not None:
        scores = scores + operand(bias)
    earlier = np.tri(int(q.shape[-2]), int(k.shape[-2]), dtype=bool) if causal else None
    if mask is None:
        return softmax(scores if earlier is None else where(earlier, scores, -np.inf)) @ v
    mask = array(mask)
    if mask.dtype != bool:
        raise ArgumentError(f"a mask holds booleans, not {mask.dtype}; pass scores as `bias`")
    mask = np.atleast_1d(mask) if earlier is None else mask & earlier
    sees_any = np.any(mask, axis=-1, keepdims=True)
    hidden = cast(where(sees_any, -np.inf, 0), scores.dtype)
    return where(sees_any, softmax(where(mask, scores, hidden)) @ v, 0)
