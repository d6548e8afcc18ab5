"""The `scan` op."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autotape._autodiff.transforms import pull_back, push_tangents
from autotape._compiler.control_ops.flags import settled
from autotape._compiler.control_ops.lists import inexact, pick, split
from autotape._compiler.control_ops.mapping import Mapping
from autotape._compiler.control_ops.packing import Packing, hazards_in
from autotape._compiler.control_ops.shared import check_alike, check_inputs
from autotape._compiler.graph import GRAPH, Graph
from autotape._compiler.staging import stage
from autotape._core import Op, ShapeError, Spec
from autotape._core.execute import execute
from autotape._core.shapes import spec_of
from autotape._core.types import Array, Arrays, Data, Flags, Result, Tangents
from autotape._ops import primitives as ops
from autotape._ops.families import general
from autotape._ops.parameters import COUNT, FLAG, SIZE, takes

Body = Callable[[list[Array], list[Array]], tuple[Arrays, Arrays]]


def _row(x: Array) -> Spec:
    return Spec(x.shape[1:], x.dtype)


def loop(body: Body, carry: Arrays, xs: Arrays, length: object, reverse: bool = False) -> Result:
    """The last carry and the stacked results of `body(carry, row of xs)`.

    The op also stacks the carry that each iteration began with, which is all that its VJP needs.
    Pruning drops those stacks where nothing does.
    """

    def flat(*values: Array) -> list[Array]:
        new, ys = body(*split(values, len(carry)))
        return [*new, *ys]

    staged = stage([flat], [*map(spec_of, carry), *map(_row, xs)])
    (graph,), carried = staged.graphs, len(staged.state) + len(carry)
    graph = Graph(graph.inputs, graph.nodes, graph.outputs + graph.inputs[:carried])
    params = {"body": graph, "carried": carried, "scanned": len(xs), "length": length}
    operands = *staged.state, *carry, *xs, *staged.constants
    results = execute(scan, operands, {**params, "reverse": reverse})
    return split(staged.commit(results[: len(results) - carried]), len(carry))


def _scan(
    *operands: Data, body: Graph, carried: int, scanned: int, length: int, reverse: bool
) -> Result:
    carry, xs, constants = split(operands, carried, scanned)
    stacks = [np.empty((length, *y.shape), y.dtype) for y in body.outputs[carried:]]
    step = body.run
    for i in range(length)[:: -1 if reverse else 1]:
        results = step(*carry, *[x[i] for x in xs], *constants)
        carry = list(results[:carried])
        for stack, y in zip(stacks, results[carried:]):
            stack[i] = y
    return *carry, *stacks


def _infer_scan(
    *specs: Spec, body: Graph, carried: int, scanned: int, length: object, reverse: bool
) -> Result:
    carry, xs, constants = split(specs, carried, scanned)
    if any(x.shape[:1] != (length,) for x in xs):
        raise ShapeError(f"each scanned array must have {length} rows")
    check_inputs(body, [*carry, *map(_row, xs), *constants])
    check_alike(body.outputs[:carried], carry, "a loop must return a carry like the one it took")
    return *carry, *[Spec((length, *y.shape), y.dtype) for y in body.outputs[carried:]]


def _stacks_its_carry(*specs: Spec, body: Graph, carried: int, scanned: int, **_: object) -> bool:
    starts = body.outputs[max(len(body.outputs) - carried, carried) :]
    return carried + scanned <= len(specs) and starts == body.inputs[:carried]


def _dependent_carry(body: Graph, wanted: Flags, carried: int) -> list[bool]:
    """Which of the carried values come to depend on the `wanted` operands."""
    found = set(pick(wanted, body.inputs))
    while True:
        for node in body.nodes:
            if (node.op.vjp or node.op.jvp) and not found.isdisjoint(node.inputs):
                found.update(pick(inexact(node.outputs), node.outputs))
        reached = pick([y in found for y in body.outputs[:carried]], body.inputs)
        if found.issuperset(reached):
            return [x in found for x in body.inputs[:carried]]
        found.update(reached)


def _scan_vjp(
    g: Any, wanted: Flags, out: Any, *operands: Array, body: Graph, hazards: int, **p: Any
) -> Result:
    carry, xs, constants = split(operands, count := p["carried"], p["scanned"])
    sought = _dependent_carry(body, wanted, count) + list(wanted[count:])
    g_last, g_ys = split(g, count)
    g_last = [x if want else None for x, want in zip(g_last, sought)]
    carried, given = Packing(g_last, hazards), Packing(g_ys)
    stacked = Packing([None] * len(xs), hazards)
    summed = Packing([want or None for want in sought[count + len(xs) :]], hazards)
    reached = Packing([None] * len(constants))

    def backward(state: list[Array], rows: list[Array]) -> tuple[Arrays, Arrays]:
        g_carry, sums = split(state, carried.size)
        carry, x, g_y = split(rows, count, len(xs))
        gs = carried.unpack(g_carry) + given.unpack(g_y)
        found = pull_back(body.replay, carry + x + constants, sought, gs, hazards)
        g_carry, g_x, terms = split(found, count, len(xs))
        stacked.include(g_x, 0)
        reached.include(terms, 0)
        carried.include(g_carry)
        summed.include(terms)
        sums = [total + term for total, term in zip(sums, summed.pack(terms, constants))]
        return carried.pack(g_carry, carry) + sums, stacked.pack(g_x, x)

    def attempt() -> Result:
        carried.include(g_last, 0)
        start = carried.pack(g_last, carry) + summed.pack([None] * len(constants), constants)
        rows = [*out[len(out) - count :], *xs, *given.pack(g_ys)]
        return loop(backward, start, rows, p["length"], not p["reverse"])

    state, g_xs = settled(attempt)
    g_start, sums = split(state, carried.size)
    totals = [x if flag else None for x, flag in zip(summed.unpack(sums), reached.values)]
    found = carried.unpack(g_start) + stacked.unpack(g_xs) + totals
    return [term if want else None for term, want in zip(found, wanted)]


def _scan_jvp(
    tangents: Tangents, out: Any, *operands: Array, body: Graph, hazards: int, **p: Any
) -> Result:
    carry, xs, constants = split(operands, count := p["carried"], p["scanned"])
    t_start, t_xs, t_constants = split(tangents, count, len(xs))
    carried, given = Packing(t_start, hazards), Packing(t_xs)
    stacked = Packing([None] * (len(out) - count))

    def forward(state: list[Array], rows: list[Array]) -> tuple[Arrays, Arrays]:
        (carry, t_carry), (x, t_x) = split(state, count), split(rows, len(xs))
        ts = carried.unpack(t_carry) + given.unpack(t_x) + t_constants
        outputs, pushed = push_tangents(body.replay, carry + x + constants, ts, hazards)
        (carry, ys), (t_carry, t_ys) = split(outputs, count), split(pushed, count)
        stacked.include(t_ys, 0)
        carried.include(t_carry)
        return carry + carried.pack(t_carry, carry), stacked.pack(t_ys, ys)

    def attempt() -> Result:
        carried.include(t_start, 0)
        start, rows = carry + carried.pack(t_start, carry), xs + given.pack(t_xs)
        return loop(forward, start, rows, p["length"], p["reverse"])

    state, t_ys = settled(attempt)
    return *carried.unpack(state[count:]), *stacked.unpack(t_ys)


def _scan_batch(op: Op, mapped: Any, *operands: Array, body: Graph, **p: Any) -> Result:
    carry, xs, constants = split(operands, count := p["carried"], p["scanned"])
    mapping = Mapping(mapped, operands, mapped[:count] + [False] * (len(body.outputs) - count))
    xs = [ops.move_axis(x, 0, 1) if flag else x for x, flag in zip(xs, mapped[count:])]

    def batched(carry: list[Array], x: list[Array]) -> Result:
        flags = mapping.flags[:count] + mapped[count:]
        return split(mapping.call(body, flags, carry + x + constants, count), count)

    last, ys = settled(
        lambda: loop(batched, mapping.start(mapped, carry), xs, p["length"], p["reverse"])
    )
    ys = [ops.move_axis(y, 0, 1) if flag else y for y, flag in zip(ys, mapping.flags[count:])]
    return mapping.finish(last + ys)


scan = general(
    "scan",
    _scan,
    takes(
        ...,
        body=GRAPH,
        carried=COUNT,
        scanned=COUNT,
        length=SIZE,
        reverse=FLAG,
        fits=_stacks_its_carry,
    ),
    infer=_infer_scan,
    jvp=_scan_jvp,
    vjp=_scan_vjp,
    batch=_scan_batch,
    takes_masks=True,
    hazards=hazards_in,
)
