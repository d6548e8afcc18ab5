"""The `cond` op."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from autotape._autodiff.transforms import pull_back, push_tangents
from autotape._compiler.control_ops.flags import settled
from autotape._compiler.control_ops.lists import filled, inexact, present, spread
from autotape._compiler.control_ops.mapping import Mapping, for_some, select
from autotape._compiler.control_ops.shared import check_alike, check_inputs, specs_of
from autotape._compiler.graph import GRAPH, Graph
from autotape._compiler.staging import Flat, stage
from autotape._core import Op, Spec
from autotape._core.execute import execute
from autotape._core.types import Array, Arrays, Flags, Result, Tangents
from autotape._ops import primitives as ops
from autotape._ops.cotangents import Masked
from autotape._ops.families import general
from autotape._ops.parameters import takes

_LIKE_RESULTS = "the branches of cond must give like results"


def branch(predicate: Array, if_true: Flat, if_false: Flat) -> list[Array]:
    staged = stage([if_true, if_false], [])
    true, false = staged.graphs
    check_alike(true.outputs, false.outputs, _LIKE_RESULTS)
    operands = predicate, *staged.state, *staged.constants
    return staged.commit(execute(cond, operands, {"true": true, "false": false}))


def _infer_cond(predicate: Spec, *operands: Spec, true: Graph, false: Graph) -> Result:
    check_alike([predicate], [Spec((), np.dtype(bool))], "a predicate must be one boolean")
    check_alike(true.outputs, false.outputs, _LIKE_RESULTS)
    check_inputs(true, operands)
    check_inputs(false, operands)
    return specs_of(true.outputs)


def _derivatives(
    predicate: Array,
    rule: Callable[[Graph], Arrays],
    flags: Flags,
    likes: Arrays,
    true: Graph,
    false: Graph,
) -> Iterable[tuple[Array, bool, bool]]:
    """Each derivative that `rule` gives for the branch taken, and whether either branch has it."""
    found = []

    def run(graph: Graph) -> list[Array]:
        terms = rule(graph)
        found.append(present(terms))
        return filled(flags, terms, likes)

    return zip(spread(flags, branch(predicate, lambda: run(true), lambda: run(false))), *found)


def _cond_vjp(
    g: Any, wanted: Flags, out: Any, predicate: Array, *xs: Array, **graphs: Graph
) -> Any:
    def pulled(graph: Graph) -> list[Array]:
        return pull_back(graph.replay, xs, wanted[1:], g)

    def cotangent(term: Array, if_true: bool, if_false: bool) -> Result:
        if if_true == if_false:
            return term if if_true else None
        return Masked(term, predicate if if_true else ops.logical_not(predicate))

    return None, *[cotangent(*x) for x in _derivatives(predicate, pulled, wanted[1:], xs, **graphs)]


def _cond_jvp(
    tangents: Tangents, out: Any, predicate: Array, *xs: Array, **graphs: Graph
) -> Result:
    def pushed(graph: Graph) -> list[Array]:
        return push_tangents(graph.replay, xs, tangents[1:])[1]

    found = _derivatives(predicate, pushed, inexact(out), out, **graphs)
    return tuple([term if if_true or if_false else None for term, if_true, if_false in found])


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
)
