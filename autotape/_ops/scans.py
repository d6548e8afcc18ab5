"""Running sums, and products along the last axis. No rule divides, so zeros are no special case."""

import numpy as np

from autotape._core import Spec
from autotape._core.shapes import broadcast_shapes
from autotape._core.types import Array, Data, Flags, Result, Tangents
from autotape._ops.families import general
from autotape._ops.indexing import flip, getitem
from autotape._ops.joining import join
from autotape._ops.linear import full, linear, shifting_axis
from autotape._ops.parameters import AXIS, takes
from autotape._ops.reductions import reduce_sum
from autotape._ops.structure import roll


def _delayed(x: Array, first: int) -> Array:
    """Each element's predecessor."""
    start = full(Spec((*x.shape[:-1], 1), x.dtype), first)
    return getitem(join([start, x], x.ndim - 1), index=(..., slice(-1)))


cumsum = linear(
    "cumsum",
    lambda x, axis: np.add.accumulate(x, axis, x.dtype),
    takes(1, axis=AXIS),
    keeps_nan=True,
    transpose=lambda g, x, axis: flip(cumsum(flip(g, axis), axis=axis), axis),
    infer=lambda x, axis: Spec(x.shape, x.dtype),
    batch=shifting_axis,
    layout=np.cumsum,
)


def _recurrence(a: Data, b: Data) -> Data:
    shape, dtype = np.broadcast(a, b).shape, np.result_type(a, b)
    a, y = (np.full(shape, x, dtype) for x in (a, b))
    a[..., :1] = 1
    try:
        with np.errstate(all="raise"):
            scale = a.cumprod(-1)
            return scale * (y / scale).cumsum(-1)
    except FloatingPointError:  # a zero, or a product out of range: double the reach instead
        reach = 1
        with np.errstate(all="ignore"):
            while reach < shape[-1]:
                y[..., reach:] += a[..., reach:] * y[..., :-reach]
                a[..., reach:] *= a[..., :-reach]
                reach *= 2
        return y


def _backwards(a: Array, g: Array) -> Array:
    """The transpose of `recurrence(a, ·)`."""
    return flip(recurrence(roll(flip(a), shift=1, axis=a.ndim - 1), flip(g)))


def _recurrence_jvp(tangents: Tangents, out: Array, a: Array, b: Array) -> Array:
    da, db = tangents
    if da is not None:
        db = da * _delayed(out, 0) if db is None else da * _delayed(out, 0) + db
    return recurrence(a, db)


def _recurrence_vjp(g: Array, wanted: Flags, out: Array, a: Array, b: Array) -> Result:
    carried = _backwards(a, g)
    return carried * _delayed(out, 0) if wanted[0] else None, carried if wanted[1] else None


# y[0] = b[0] and y[i] = a[i] * y[i - 1] + b[i].
recurrence = general(
    "linear_recurrence",
    _recurrence,
    takes(0, 0),
    infer=lambda a, b: Spec(broadcast_shapes(a.shape, b.shape), np.result_type(a.dtype, b.dtype)),
    jvp=_recurrence_jvp,
    vjp=_recurrence_vjp,
)

cumprod = general(
    "cumprod",
    lambda x: np.multiply.accumulate(x, -1, x.dtype),
    takes(1),
    infer=lambda x: Spec(x.shape, x.dtype),
    jvp=lambda tangents, out, x: recurrence(x, tangents[0] * _delayed(out, 1)),
    vjp=lambda g, wanted, out, x: (_backwards(x, g) * _delayed(out, 1),),
)


def products_of_others(x: Array) -> Array:
    """The product of all the other elements."""
    return cumprod(_delayed(x, 1)) * flip(cumprod(_delayed(flip(x), 1)))


prod = general(
    "prod",
    lambda x: np.multiply.reduce(x, -1, x.dtype),
    takes(1),
    infer=lambda x: Spec(x.shape[:-1], x.dtype),
    jvp=lambda t, out, x: reduce_sum(
        t[0] * products_of_others(x), axis=(x.ndim - 1,), keepdims=False
    ),
    vjp=lambda g, wanted, out, x: (getitem(g, index=(..., None)) * products_of_others(x),),
)
