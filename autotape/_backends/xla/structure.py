"""Lowerings of the ops that move, index and reduce."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax

from autotape._backends.xla.arrays import JaxArray
from autotape._backends.xla.lowering import Emitter, converted, has_elements, lowers
from autotape._compiler.dimensions import dimension
from autotape._compiler.graph import Node
from autotape._core.shapes import reduced_shape
from autotape._core.types import Axes, Index, Shape
from autotape._ops import primitives as ops

lowers(ops.reshape)(lambda e, x, shape: lax.reshape(x, shape))
lowers(ops.transpose)(lambda e, x, axes: lax.transpose(x, axes))
lowers(dimension)(lambda e, size: jnp.asarray(size))


@lowers(ops.concatenate)
def _concatenate(e: Emitter, *parts: JaxArray, axis: int, sizes: Shape) -> JaxArray:
    return lax.concatenate([converted(part, e.out.dtype) for part in parts], axis)


@lowers(ops.roll)
def _roll(e: Emitter, x: JaxArray, shift: int, axis: int) -> JaxArray:
    cut = -shift % (x.shape[axis] or 1)
    halves = [lax.slice_in_dim(x, a, b, axis=axis) for a, b in ((cut, None), (0, cut))]
    return lax.concatenate(halves, axis)


@lowers(ops.windows, accepts=has_elements)
def _windows(e: Emitter, x: JaxArray, size: int, axis: int) -> JaxArray:
    positions = jnp.arange(e.out.shape[axis])[:, None] + jnp.arange(size)
    return jnp.moveaxis(jnp.take(x, positions, axis, mode="clip"), axis + 1, -1)


@lowers(ops.overlap_add, kinds="iufc", accepts=has_elements)
def _overlap_add(e: Emitter, x: JaxArray, axis: int) -> JaxArray:
    positions = jnp.arange(x.shape[axis])[:, None] + jnp.arange(x.shape[-1])
    total = jnp.zeros(e.out.shape, x.dtype).at[(*[slice(None)] * axis, positions)]
    return total.add(jnp.moveaxis(x, -1, axis + 1))


def _can_index(node: Node) -> bool:
    """JAX refuses to look in an empty axis, even at no positions."""
    return bool(math.prod(node.inputs[0].shape))


def _positions(e: Emitter, shape: Shape, arrays: JaxArray) -> tuple[JaxArray, ...]:
    """Index arrays without negative entries. Out of bounds, XLA would clamp them silently."""
    positions = []
    for array, size, value in zip(arrays, shape, e.node.inputs[-len(arrays) :]):
        array = converted(array, np.dtype(np.int64))
        seen = array if value.data is None else value.data.astype(np.int64)
        e.fail((seen < -size) | (seen >= size))
        positions.append(jnp.where(array < 0, array + size, array))
    return tuple(positions)


def _key(e: Emitter, shape: Shape, arrays: JaxArray, index: Index) -> tuple[JaxArray, ...]:
    if not index:
        return _positions(e, shape, arrays)
    items = [item for item in ops.spell_out(index, len(shape)) if item is not None]
    given = iter(_positions(e, tuple(n for n, x in zip(shape, items) if x == ops.AT), arrays))
    return tuple([next(given) if item == ops.AT else item for item in items])


@lowers(ops.getitem, accepts=_can_index)
def _getitem(e: Emitter, x: JaxArray, *arrays: JaxArray, index: Index) -> JaxArray:
    if arrays:
        return x.at[_key(e, x.shape, arrays, index)].get(mode="clip").reshape(e.out.shape)
    if not math.prod(e.out.shape):
        return jnp.zeros(e.out.shape, x.dtype)
    ranges, flipped = _ranges(x.shape, index)
    box = lax.slice(x, *[[getattr(r, part) for r in ranges] for part in ("start", "stop", "step")])
    return lax.reshape(lax.rev(box, flipped) if flipped else box, e.out.shape)


def _ranges(shape: Shape, index: Index) -> tuple[list[range], list[int]]:
    """What a basic index selects on each axis, ascending, and the axes on which it descends."""
    items = [item for item in ops.spell_out(index, len(shape)) if item is not None]
    chosen = [range(size)[item] for item, size in zip(items, shape)]
    ranges = [r if isinstance(r, range) else range(r, r + 1) for r in chosen]
    tight = [range(min(r[0], r[-1]), max(r[0], r[-1]) + 1, abs(r.step)) for r in ranges]
    return tight, [axis for axis, r in enumerate(ranges) if r.step < 0]


def _write_box(x: JaxArray, value: JaxArray, index: Index, adds: bool) -> JaxArray:
    ranges, flipped = _ranges(x.shape, index)
    value = lax.reshape(value, tuple(map(len, ranges)))
    value = lax.rev(value, flipped) if flipped else value
    starts = [r.start for r in ranges]
    if all(r.step == 1 for r in ranges) and not (adds and 4 * value.size >= x.size):
        if adds:
            value = lax.slice(x, starts, [r.stop for r in ranges]) + value
        return lax.dynamic_update_slice(x, value, starts)
    margins = [(r.start, size - r.stop, r.step - 1) for r, size in zip(ranges, x.shape)]
    padded = lax.pad(value, np.array(-0.0).astype(x.dtype), margins)  # x + -0.0 is always x
    if adds:
        return x | padded if x.dtype == bool else x + padded
    return lax.select(lax.pad(jnp.ones(value.shape, bool), False, margins), padded, x)


@lowers(ops.setitem, ops.add_at, accepts=_can_index)
def _write(e: Emitter, x: JaxArray, value: JaxArray, *arrays: JaxArray, index: Index) -> JaxArray:
    adds, region = e.node.op is ops.add_at, ops.indexed_shape(x.shape, arrays, index)
    value = jnp.broadcast_to(converted(value, x.dtype), region)
    if not arrays:
        return _write_box(x, value, index, adds) if value.size else x
    positions = _key(e, x.shape, arrays, index)
    if index:
        region = ops.indexed_shape(x.shape, arrays, tuple(x for x in index if x is not None))
        value = value.reshape(region)
    if adds:
        at = x.at[positions]
        return (at.max if x.dtype == bool else at.add)(value, mode="drop")
    order = jnp.arange(math.prod(lead := region[: len(region) - x.ndim + len(arrays)]))
    if order.size > 1 and not index:  # of the writes to one place NumPy keeps the last, and XLA any
        order = order.reshape(lead)
        last = jnp.zeros(x.shape[: len(arrays)], order.dtype).at[positions].max(order, mode="drop")
        survives = last.at[positions].get(mode="clip") == order
        positions = (jnp.where(survives, positions[0], x.shape[0]), *positions[1:])
    return x.at[positions].set(value, mode="drop")


@lowers(ops.reduce_sum)
def _sum(e: Emitter, x: JaxArray, axis: Axes, keepdims: bool) -> JaxArray:
    return jnp.sum(converted(x, e.out.dtype), axis, keepdims=keepdims)


@lowers(ops.reduce_max, ops.reduce_min, kinds="biuf")
def _extreme(e: Emitter, x: JaxArray, axis: Axes, keepdims: bool) -> JaxArray:
    result = getattr(jnp, e.node.op.name)(x, axis, keepdims=keepdims)
    if x.dtype.kind != "f":
        return result
    # XLA loses a NaN in its vectorised reductions for CPUs.
    return jnp.where(jnp.isnan(x).any(axis, keepdims=keepdims), np.nan, result)


@lowers(ops.euclidean_norm, kinds="fc")
def _norm(e: Emitter, x: JaxArray, axis: Axes, keepdims: bool) -> JaxArray:
    size, limits = abs(x), np.finfo(x.dtype)
    total = jnp.sum(size * size, axis)
    is_safe = (total > limits.tiny / limits.eps) & (total < np.inf)
    e.report(~is_safe & (size != 0).any(axis))
    return jnp.sqrt(total).reshape(reduced_shape(x.shape, axis, keepdims))


lowers(ops.nonzero, accepts=has_elements)(lambda e, mask, count: jnp.nonzero(mask, size=count))
lowers(ops.argmax, kinds="biuf")(lambda e, x, axis: jnp.argmax(x, axis))
lowers(ops.argmin, kinds="biuf")(lambda e, x, axis: jnp.argmin(x, axis))
lowers(ops.cumsum, kinds="iufc")(lambda e, x, axis: jnp.cumsum(x, axis, x.dtype))
lowers(ops.cumprod, kinds="iufc")(lambda e, x: jnp.cumprod(x, -1, x.dtype))
lowers(ops.prod, kinds="iufc")(lambda e, x: jnp.prod(x, -1, x.dtype))


@lowers(ops.argsort, kinds="biuf")
def _argsort(e: Emitter, x: JaxArray, stable: bool) -> JaxArray:
    order = jnp.argsort(x, stable=True)
    if not stable:  # only NumPy knows in which order it leaves ties
        ranked = jnp.take_along_axis(x, order, -1)
        e.report(~(ranked[..., :-1] < ranked[..., 1:]))
    return order


@lowers(
    ops.searchsorted,
    kinds="iuf",
    accepts=lambda node: len(node.inputs[0].shape) == 1 and has_elements(node),
)
def _searchsorted(e: Emitter, table: JaxArray, values: JaxArray, side: str) -> JaxArray:
    dtype = np.result_type(table.dtype, values.dtype)
    e.report(~(table[:-1] <= table[1:]))
    return jnp.searchsorted(converted(table, dtype), converted(values, dtype), side)
