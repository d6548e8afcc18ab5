"""The family of linear ops, and the two of them on which all batching and broadcasting rest."""

import math
from functools import lru_cache
from typing import Any

import numpy as np

from autotape._core import Op, ShapeError, Spec, Tensor
from autotape._core.execute import execute
from autotape._core.hooks import accelerator_of, beside
from autotape._core.op import Takes, declare, save_nothing
from autotape._core.orders import two_wide
from autotape._core.shapes import broadcast_shapes, is_known, is_one, shape_of
from autotape._core.types import Array, Arrays, Axes, Flags, Kernel, Result, Rule, Shape, Shaped
from autotape._ops.parameters import SHAPE, takes


def linear(name: str, kernel: Kernel, takes: Takes | None, *, transpose: Rule, **fields: Any) -> Op:
    """An op that is linear in its one input.

    `transpose(g, x, **params)` may use only the shape and dtype of `x`.
    """
    rules = {
        "vjp": lambda g, wanted, out, inputs, params: (transpose(g, inputs[0], **params),),
        "jvp": lambda tangents, out, inputs, params: op(tangents[0], **params),
    }
    op: Op = declare(name, kernel, takes, saves=save_nothing, **rules | fields)
    return op


def _infer_reshape(x: Spec, shape: Shape) -> Spec:
    # Products of a loop's trip count cannot be compared, but it can gain and lose unit axes.
    old, new = ([dim for dim in dims if not is_one(dim)] for dims in (x.shape, shape))
    is_kept = len(old) == len(new) and all(
        m is n or (type(m) is type(n) is int and m == n) for m, n in zip(old, new)
    )
    if not is_kept and math.prod(shape) != x.size:
        raise ShapeError(f"the elements do not fill shape {shape}")
    return Spec(shape, x.dtype)


reshape = linear(
    "reshape",
    lambda x, shape: np.asarray(x).reshape(shape)[()],
    takes(0, shape=SHAPE),
    transpose=lambda g, x, shape: reshape(g, shape=x.shape),
    infer=_infer_reshape,
    batch=lambda op, mapped, x, shape: op(x, shape=(x.shape[0], *shape)),
    rearranges=True,
)


@lru_cache(maxsize=1024)
def _stretching(shape: Shape, target: Shape, itemsize: int) -> Shape | None:
    """The strides with which an array in C order has the `target` shape, if it broadcasts to it."""
    if len(shape) > len(target) or any(m not in (1, n) for m, n in zip(shape[::-1], target[::-1])):
        return None
    strides = [itemsize * math.prod(shape[i + 1 :]) * (n > 1) for i, n in enumerate(shape)]
    return (0,) * (len(target) - len(shape)) + tuple(strides)


def _broadcast_to(x: Array, shape: Shape) -> Array:
    x = np.asarray(x)
    if x.ndim == 0 and shape:  # these are several times as fast as np.broadcast_to
        return np.ndarray(shape, x.dtype, x, 0, (0,) * len(shape))
    if (
        x.size
        and x.flags.c_contiguous
        and shape
        and (steps := _stretching(x.shape, shape, x.itemsize))
    ):
        return np.ndarray(shape, x.dtype, x, 0, steps)
    return np.broadcast_to(x, shape)[()]


def _infer_broadcast(x: Spec, shape: Shape) -> Spec:
    if broadcast_shapes(x.shape, shape) != shape:
        raise ShapeError(f"it does not broadcast to {shape}")
    return Spec(shape, x.dtype)


broadcast_to = linear(
    "broadcast_to",
    _broadcast_to,
    takes(0, shape=SHAPE),
    transpose=lambda g, x, shape: g,
    infer=_infer_broadcast,
    batch=lambda op, mapped, x, shape: op(with_rank(x, len(shape)), shape=(x.shape[0], *shape)),
    layout=lambda x, shape: _broadcast_to(x, two_wide(shape)),
    elementwise=True,
    reorders=True,
)


def expand(x: Array, shape: Shape) -> Array:
    """`x` broadcast to `shape`, which may have dimensions that only a trace knows."""
    if isinstance(x, Tensor) or not is_known(shape):
        return execute(broadcast_to, (x,), {"shape": shape})
    return _broadcast_to(x, shape)


def full(like: Shaped, value: complex) -> Array:
    """A constant with the shape and dtype of `like`, in one element of memory."""
    return expand(like.dtype.type(value), like.shape) if like.shape else like.dtype.type(value)


def zeros(like: Shaped) -> Array:
    return full(like, 0)


def zeros_beside(like: Shaped, other: Array) -> Array:
    """On the accelerator that `other` is on, if any."""
    if not accelerator_of(other):
        return zeros(like)
    return expand(beside(like.dtype.type(0), other), like.shape)


# Batching rules, and their parts. `mapped` says which operands have a batch axis.


def with_rank(x: Array, ndim: int) -> Array:
    """A batched `x` with unit axes after the batch axis, so that each example has `ndim` axes."""
    missing = ndim + 1 - x.ndim
    return reshape(x, shape=(x.shape[0], *[1] * missing, *x.shape[1:])) if missing else x


def align(mapped: Flags, operands: Arrays) -> list[Array]:
    """Reshape the batched operands so that broadcasting keeps the batch axis first."""
    ndim = max(len(shape_of(x)) - is_mapped for x, is_mapped in zip(operands, mapped))
    return [with_rank(x, ndim) if is_mapped else x for x, is_mapped in zip(operands, mapped)]


def batch_all(mapped: Flags, operands: Arrays) -> list[Array]:
    """The operands, with a batch axis broadcast onto those that have none."""
    size = operands[list(mapped).index(True)].shape[0]
    return [
        x if is_mapped else broadcast_to(x, shape=(size, *shape_of(x)))
        for x, is_mapped in zip(operands, mapped)
    ]


def over_leading_axes(op: Op, mapped: Flags, *operands: Array, **params: object) -> Result:
    """For an op that broadcasts over all but its last few axes."""
    return op(*align(mapped, operands), **params)


def shifting_axis(op: Op, mapped: Flags, x: Array, axis: int | Axes, **params: object) -> Result:
    """For an op on the non-negative `axis`, one or several, of one operand."""
    return op(x, axis=axis + 1 if isinstance(axis, int) else tuple(i + 1 for i in axis), **params)
