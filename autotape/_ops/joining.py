"""Concatenation."""

import itertools
from typing import Any

import numpy as np

from autotape._core import ShapeError, Spec
from autotape._core.op import declare, save_nothing
from autotape._core.shapes import shape_of
from autotape._core.types import Array, Arrays, Params, Result, Shape, Tangents
from autotape._ops.indexing import getitem
from autotape._ops.linear import batch_all, zeros
from autotape._ops.parameters import AXIS, SHAPE, takes


def _infer_concatenate(*parts: Spec, axis: int, sizes: Shape) -> Spec:
    before, after = parts[0].shape[:axis], parts[0].shape[axis + 1 :]
    if any(part.shape != (*before, size, *after) for part, size in zip(parts, sizes)):
        raise ShapeError(f"they must agree on every axis but {axis}")
    return Spec((*before, sum(sizes), *after), np.result_type(*{part.dtype for part in parts}))


def _concatenate_vjp(g: Array, wanted: int, out: Any, inputs: Any, params: Params) -> Result:
    whole = (slice(None),) * params["axis"]
    edges = itertools.pairwise(itertools.accumulate(params["sizes"], initial=0))
    return [
        getitem(g, index=(*whole, slice(*edge))) if wanted >> i & 1 else None
        for i, edge in enumerate(edges)
    ]


def _concatenate_jvp(tangents: Tangents, out: Array, inputs: Any, params: Params) -> Array:
    filled = [zeros(Spec(x.shape, out.dtype)) if t is None else t for t, x in zip(tangents, inputs)]
    return concatenate(*filled, **params)


concatenate = declare(
    "concatenate",
    lambda *parts, axis, sizes: np.concatenate(parts, axis),
    takes(1, ..., axis=AXIS, sizes=SHAPE, fits=lambda *xs, axis, sizes: len(sizes) == len(xs)),
    infer=_infer_concatenate,
    batch=lambda op, mapped, *parts, axis, sizes: join(batch_all(mapped, parts), axis + 1),
    vjp=_concatenate_vjp,
    jvp=_concatenate_jvp,
    saves=save_nothing,
    layout=lambda *parts, axis, sizes: np.concatenate(parts, axis),
    routes=True,
    allocates=True,
)


def join(parts: Arrays, axis: int) -> Array:
    """Concatenate along a non-negative axis."""
    if any(len(shape_of(part)) <= axis for part in parts):
        shapes = ", ".join(str(shape_of(part)) for part in parts)
        raise ShapeError(f"cannot concatenate shapes {shapes} along axis {axis}")
    return concatenate(*parts, axis=axis, sizes=tuple(part.shape[axis] for part in parts))
