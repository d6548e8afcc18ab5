"""Ops that rearrange elements."""

import numpy as np

from autotape._backends.native.emitter import Emitter, cast, lowers
from autotape._backends.native.index_maps import along, broadcast, remap, reshaped, transposed
from autotape._backends.native.sources import Patched, Source, Strided, constant, fresh
from autotape._compiler.graph import Node
from autotape._core import Op, Spec
from autotape._ops import primitives as ops

# Two arrays of one shape, side by side along a new last axis. Only this backend's graphs have it.
paired = Op(
    "paired",
    lambda x, y: np.stack([x, y], -1),
    None,
    infer=lambda x, y: Spec((*x.shape, 2), x.dtype),
    batch=ops.over_leading_axes,
    routes=True,
)


@lowers(paired)
def _paired(emitter: Emitter, node: Node, *parts: Source) -> Source:
    """Unlike those of a concatenation, its stores can join the loop that computes both parts."""
    out, shape = fresh(node.outputs[0].shape, parts[0].dtype), parts[0].shape
    for i, part in enumerate(parts):
        place = remap(out, shape, [*map(along, range(len(shape))), (i, ())])
        ready = out.buffer.ready
        emitter.assign(place, part, alone=False)
        out.buffer.ready = max(out.buffer.ready, ready)  # the second may have moved further up
    return out


@lowers(ops.reshape)
def _reshape(emitter: Emitter, node: Node, x: Source) -> Source:
    shape = node.outputs[0].shape
    return reshaped(x, shape) or Strided(emitter.dense(x).buffer, shape)


@lowers(ops.roll)
def _roll(emitter: Emitter, node: Node, x: Source) -> Source:
    axis = node.params["axis"]
    size = x.shape[axis]
    shift = node.params["shift"] % size

    def moved(start: int) -> Source:
        return remap(x, x.shape, [along(i, start * (i == axis)) for i in range(len(x.shape))])

    return Patched(moved(-shift), moved(size - shift), {axis: range(shift)}) if shift else x


@lowers(ops.concatenate)
def _concatenate(emitter: Emitter, node: Node, *parts: Source) -> Source:
    out, axis, start = fresh(node.outputs[0].shape, node.outputs[0].dtype), node.params["axis"], 0
    for part in parts:
        place = [along(i, start * (i == axis)) for i in range(len(out.shape))]
        emitter.assign(remap(out, part.shape, place), cast(part, out.dtype))
        start += part.shape[axis]
    return out


@lowers(ops.windows)
def _windows(emitter: Emitter, node: Node, x: Source) -> Source:
    axis, rank = node.params["axis"], len(x.shape)
    rows = [(0, ((i, 1), (rank, 1))) if i == axis else along(i) for i in range(rank)]
    return remap(emitter.stored(x), node.outputs[0].shape, rows)


@lowers(ops.overlap_add)
def _overlap_add(emitter: Emitter, node: Node, x: Source) -> Source | None:
    if x.dtype.kind == "b":
        return None
    out = emitter.copy(broadcast(constant(x.dtype.type(0)), node.outputs[0].shape))
    axis, last = node.params["axis"], len(out.shape)
    rows = [(0, ((i, 1), (last, 1))) if i == axis else along(i) for i in range(last)]
    order = [*range(axis), last, *range(axis, last)]  # the lanes of a vector never overlap
    emitter.assign(transposed(remap(out, x.shape, rows), order), transposed(x, order), np.add)
    return out


lowers(ops.broadcast_to)(lambda emitter, node, x: broadcast(x, node.outputs[0].shape))
lowers(ops.transpose)(lambda emitter, node, x: transposed(x, node.params["axes"]))
