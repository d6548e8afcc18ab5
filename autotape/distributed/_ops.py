"""The collectives as ops, each on any number of arrays at once.

`what` describes the call, for ranks to compare. `ranks` is the size of the job.
"""

from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from autotape._core import Op, Spec, StateError
from autotape._core.op import declare
from autotape._core.types import (
    Array,
    Arrays,
    Cotangent,
    Flags,
    Func,
    NDArray,
    Params,
    Result,
    Tangents,
)
from autotape._ops.elementwise import where
from autotape._ops.indexing import getitem
from autotape._ops.linear import batch_all, zeros
from autotape._ops.structure import move_axis
from autotape.distributed._world import agree, rank, size, world

_BUCKET_BYTES = 1 << 20  # above this, a message of its own costs less than packing would
# Open MPI counts in 32-bit integers, and so refuses 2 GiB. This counts the parts of all ranks.
_MESSAGE_BYTES = 1 << 28
_name = cache(str)  # NumPy takes microseconds to name a dtype


def _buckets(arrays: Arrays) -> Iterator[list[int]]:
    """Groups of positions, whose arrays have one dtype and travel as one message."""
    filling: dict[Any, tuple[list[int], int]] = {}
    for i, x in enumerate(arrays):
        members, used = filling.get(x.dtype, ([], 0))
        if x.nbytes >= _BUCKET_BYTES:
            yield [i]
        elif used + x.nbytes > _BUCKET_BYTES:
            yield members
            filling[x.dtype] = [i], x.nbytes
        else:
            members.append(i)
            filling[x.dtype] = members, used + x.nbytes
    yield from (members for members, _ in filling.values())


def _in_pieces(send: Func, flat: NDArray, params: Params) -> NDArray:
    step = max(_MESSAGE_BYTES // (size() * flat.itemsize), 1)
    first = send(flat[:step], **params)
    if flat.size <= step:
        return first
    whole = np.empty((*first.shape[:-1], flat.size), first.dtype)
    whole[..., :step] = first
    for start in range(step, flat.size, step):
        whole[..., start : start + step] = send(flat[start : start + step], **params)
    return whole


def _kernel(send: Func) -> Func:
    """`send` takes a flat array, and returns a new one whose last axis is as long."""

    def kernel(*operands: object, what: str, ranks: int, **params: object) -> tuple[Any, ...]:
        if ranks != size():
            raise StateError(f"this function was traced for {ranks} ranks, and runs on {size()}")
        arrays = [np.asarray(x) for x in operands]
        if ranks > 1:
            agree(f"calls {what} on {', '.join(f'{_name(x.dtype)}{x.shape}' for x in arrays)}")
        results: list[Any] = [None] * len(arrays)
        for members in _buckets(arrays):
            parts = [arrays[i].ravel() for i in members]
            flat = np.concatenate(parts) if parts[1:] else parts[0]
            got, start = _in_pieces(send, flat, params), 0
            for i, part in zip(members, parts):
                piece, start = got[..., start : start + part.size], start + part.size
                results[i] = piece.reshape(got.shape[:-1] + arrays[i].shape)[()]
        return tuple(results)

    return kernel


def _sum(flat: Any) -> Any:
    if world() is None:
        return flat.copy()
    sent = flat.astype(np.float32) if flat.dtype == np.float16 else flat  # MPI has no half type
    world().Allreduce(sent, total := np.empty_like(sent))
    return total.astype(flat.dtype, copy=False)


def _share(flat: Any, root: int) -> Any:
    shared = flat.copy() if rank() == root else np.empty_like(flat)
    if world() is not None:
        world().Bcast(shared.view(np.uint8), root)
    return shared


def _stack(flat: Any) -> Any:
    if world() is None:
        return flat[None].copy()
    stacked = np.empty((size(), flat.size), flat.dtype)
    world().Allgather(flat.view(np.uint8), stacked.view(np.uint8))
    return stacked


def _collective(name: str, send: Any, own_part: Callable[..., Array], stacks: bool = False) -> Op:
    """Each is linear. Its transpose sums over ranks, of which this rank keeps `own_part`."""

    def infer(*specs: Spec, ranks: int, **params: object) -> tuple[Spec, ...]:
        return tuple(Spec((ranks, *x.shape), x.dtype) for x in specs) if stacks else specs

    def batch(op: Op, mapped: Flags, *operands: Array, **params: Any) -> tuple[Array, ...]:
        results = op(*batch_all(mapped, operands), **params)
        return tuple(move_axis(x, 1, 0) for x in results) if stacks else results

    # Zeros stand in for what is missing, because another rank may have it.
    def jvp(tangents: Tangents, out: Result, inputs: Arrays, params: Params) -> Result:
        filled = [zeros(x) if t is None else t for t, x in zip(tangents, inputs)]
        results = op(*filled, **{**params, "what": f"the tangent of {params['what']}"})
        return tuple(t if t.dtype.kind in "fc" else None for t in results)

    def vjp(g: Cotangent, wanted: int, out: Result, inputs: Arrays, params: Params) -> Any:
        filled = [zeros(y) if term is None else term for term, y in zip(g, out)]
        what = f"the gradient of {params['what']}"
        totals = all_reduce(*filled, what=what, ranks=params["ranks"])
        return [own_part(x, params) if wanted >> i & 1 else None for i, x in enumerate(totals)]

    op: Op = declare(
        name,
        _kernel(send),
        None,
        infer=infer,
        batch=batch,
        vjp=vjp,
        jvp=jvp,
        saves=lambda wanted: (0, True),
        effect=True,
    )
    return op


all_reduce = _collective("all_reduce", _sum, lambda x, params: x)
# The other ranks get zeros rather than nothing, so that all take the same path from here on.
broadcast = _collective(
    "broadcast", _share, lambda x, params: where(rank() == params["root"], x, 0)
)
all_gather = _collective(
    "all_gather", _stack, lambda x, params: getitem(x, index=(rank(),)), stacks=True
)
