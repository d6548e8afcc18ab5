"""`with_length`: a graph in which one dimension is a number that is computed at run time.

Only saved functions of format 1 hold it, where it is the gradient of a `while_loop`.
"""

from functools import partial
from typing import Any

import numpy as np

from autotape._autodiff.batching import map_flat
from autotape._autodiff.pullbacks import pull_back
from autotape._autodiff.transforms import push_tangents
from autotape._compiler.control_ops.packing import Packing, hazards_in
from autotape._compiler.control_ops.shared import check_alike, check_inputs, specs_of
from autotape._compiler.dimensions import Dim, specialise
from autotape._compiler.graph import GRAPH, Graph
from autotape._compiler.staging import Flat, stage
from autotape._core import Op, Spec
from autotape._core.execute import execute
from autotape._core.shapes import spec_of
from autotape._core.types import Array, Cotangent, Flags, Result, Tangents
from autotape._ops import primitives as ops
from autotape._ops.families import general
from autotape._ops.parameters import of, takes


def _with_length(count: Array, length: Dim, function: Flat) -> list[Array]:
    """`function` may return derivatives: `None` or `Masked` ones among them."""
    packings = []

    def compact() -> list[Array]:
        packings.append(Packing(results := function()))
        return packings[-1].pack(results)

    staged = stage([compact], [])
    params = {"body": staged.graphs[0], "length": Binding(length)}
    return packings[-1].unpack(execute(with_length, (count, *staged.constants), params))


class Binding:
    """Marks the dimension that a `with_length` op gives a value, so that no other op does."""

    def __init__(self, dim: Dim) -> None:
        self.dim = dim

    def graph_for(self, body: Graph, count: Any) -> Graph:
        return specialise(body, {id(self.dim): int(count)})


def _infer_with_length(count: Spec, *specs: Spec, body: Graph, length: Binding) -> Result:
    check_alike([count], [spec_of(np.intp(0))], "a length must be one integer")
    check_inputs(body, specs)
    return specs_of(body.outputs)


def _keeps_length_inside(*specs: Spec, body: Graph, length: Binding) -> bool:
    return not any(dim is length.dim for x in (*specs, *specs_of(body.outputs)) for dim in x.shape)


def _length_vjp(
    g: Cotangent,
    wanted: Flags,
    out: Result,
    count: Array,
    *xs: Array,
    body: Graph,
    length: Binding,
    hazards: int,
) -> Result:
    pulled = partial(pull_back, body.replay, xs, wanted[1:], g, hazards)
    return None, *_with_length(count, length.dim, pulled)


def _length_jvp(
    tangents: Tangents,
    out: Result,
    count: Array,
    *xs: Array,
    body: Graph,
    length: Binding,
    hazards: int,
) -> Result:
    pushed = partial(push_tangents, body.replay, xs, tangents[1:], hazards)
    return tuple(_with_length(count, length.dim, lambda: pushed()[1]))


def _length_batch(
    op: Op, mapped: Flags, count: Array, *xs: Array, body: Graph, length: Binding
) -> Result:
    longest = ops.reduce_max(count, axis=(0,), keepdims=False) if mapped[0] else count

    def batched() -> list[Array]:
        return map_flat(lambda _, *xs: body.replay(*xs), mapped, [count, *xs])

    return tuple(_with_length(longest, length.dim, batched))


with_length: Op = general(
    "with_length",
    lambda count, *xs, body, length: length.graph_for(body, count).run(*xs),
    takes(0, ..., body=GRAPH, length=of(Binding), fits=_keeps_length_inside),
    infer=_infer_with_length,
    jvp=_length_jvp,
    vjp=_length_vjp,
    batch=_length_batch,
    takes_masks=True,
    hazards=hazards_in,
)
