"""The `cond` op."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autotape._autodiff.transforms import push_tangents
from autotape._compiler.control_ops.flags import settled
from autotape._compiler.control_ops.lists import inexact, pick, spread
from autotape._compiler.control_ops.mapping import Mapping, for_some, select
from autotape._compiler.control_ops.packing import Packing, Terms, hazards_in
from autotape._compiler.control_ops.shared import (
    check_alike,
    check_inputs,
    specs_of,
    value_and_pull,
)
from autotape._compiler.graph import GRAPH, Graph, succeed
from autotape._compiler.staging import Flat, Staged, stage
from autotape._core import Op, Spec
from autotape._core.execute import execute
from autotape._core.shapes import spec_of
from autotape._core.types import Array, Arrays, Cotangent, Flags, Result, Tangents
from autotape._ops import primitives as ops
from autotape._ops.families import general
from autotape._ops.parameters import takes

_LIKE_RESULTS = "the branches of cond must give like results"


def branch(
    predicate: Array,
    if_true: Flat,
    if_false: Flat,
    operands: Arrays = (),
    parent: Graph | None = None,
) -> list[Array]:
    staged = stage([if_true, if_false], [*map(spec_of, operands)])
    if parent is not None:
        succeed(parent, staged.graphs[0], is_derived=True)
    return choose(predicate, staged, operands)


def choose(predicate: Array, staged: Staged, operands: Arrays = ()) -> list[Array]:
    true, false = staged.graphs
    check_alike(true.outputs, false.outputs, _LIKE_RESULTS)
    operands = predicate, *operands, *staged.state, *staged.constants
    return staged.commit(execute(cond, operands, {"true": true, "false": false}))


def _infer_cond(predicate: Spec, *operands: Spec, true: Graph, false: Graph) -> Result:
    check_alike([predicate], [Spec((), np.dtype(bool))], "a predicate must be one boolean")
    check_alike(true.outputs, false.outputs, _LIKE_RESULTS)
    check_inputs(true, operands)
    check_inputs(false, operands)
    return specs_of(true.outputs)


def _derivatives(
    predicate: Array,
    xs: Arrays,
    rule: Callable[[Graph, Arrays], tuple[Arrays, Terms]],
    likes: Arrays,
    true: Graph,
    false: Graph,
) -> list[Cotangent]:
    """What `rule` gives for the branch taken, after the branch's own results."""
    roomy, needed = Packing([None] * len(likes)), Packing([None] * len(likes))
    roomy.values[:] = roomy.masks[:] = inexact(likes)  # pruning drops what is not needed
    found = []

    def run(graph: Graph, *operands: Array) -> list[Array]:
        outputs, terms = rule(graph, operands)
        found.append(terms)
        return [*outputs, *roomy.pack(terms, likes)]

    packed = branch(predicate, partial(run, true), partial(run, false), xs, parent=true)
    results = roomy.unpack(packed[len(true.outputs) :])
    for terms in found * 2:  # a value in the second branch needs a mask for the first
        needed.include(terms, 0)
    flags = zip(results, needed.values, needed.masks)
    return [x if has_mask else x.value if has_value else None for x, has_value, has_mask in flags]


def _cond_vjp(
    g: Any, wanted: Flags, out: Any, predicate: Array, *xs: Array, hazards: int, **graphs: Graph
) -> Any:
    def pulled(graph: Graph, xs: Arrays) -> tuple[Arrays, Terms]:
        outputs, terms = value_and_pull(graph.replay, xs, wanted[1:], g, hazards)
        return outputs, pick(wanted[1:], terms)

    return spread(wanted, _derivatives(predicate, xs, pulled, pick(wanted[1:], xs), **graphs))


def _cond_jvp(
    tangents: Tangents, out: Any, predicate: Array, *xs: Array, hazards: int, **graphs: Graph
) -> Result:
    def pushed(graph: Graph, xs: Arrays) -> tuple[Arrays, Terms]:
        return push_tangents(graph.replay, xs, tangents[1:], hazards)

    return tuple(_derivatives(predicate, xs, pushed, out, **graphs))


def _cond_batch(
    op: Op, mapped: Flags, predicate: Array, *xs: Array, true: Graph, false: Graph
) -> Result:
    count = len(true.outputs)
    mapping = Mapping(mapped, [predicate, *xs], [False] * count)

    def together() -> list[Array]:
        return branch(
            predicate,
            lambda: mapping.call(true, mapped[1:], xs, assumed=0),
            lambda: mapping.call(false, mapped[1:], xs, assumed=count),
        )

    def if_any(taken: Array, graph: Graph) -> list[Array]:
        return branch(
            np.any(taken),
            lambda: for_some(taken, graph, mapped[1:], xs),
            lambda: [ops.zeros(Spec((mapping.size, *y.shape), y.dtype)) for y in graph.outputs],
        )

    if not mapped[0]:
        return mapping.finish(settled(together))
    pairs = zip(if_any(predicate, true), if_any(ops.logical_not(predicate), false))
    return tuple([select(predicate, *pair) for pair in pairs])


cond = general(
    "cond",
    lambda predicate, *xs, true, false: (true if predicate else false).run(*xs),
    takes(0, ..., true=GRAPH, false=GRAPH),
    infer=_infer_cond,
    jvp=_cond_jvp,
    vjp=_cond_vjp,
    batch=_cond_batch,
    takes_masks=True,
    hazards=hazards_in,
)
