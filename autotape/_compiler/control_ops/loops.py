"""The `loop` op, which every loop in a graph is.

`loop(count, going, *state)` applies `body(i, going, *state)`, which gives the next `(going,
*state)`, for `i` in `range(count)` and while `going` holds. What the body only reads is state that
it returns unchanged.

Each part of the state belongs to a *pass*. Pass 0 is the loop as written, and each further pass
goes over the same iterations in the opposite direction. It may read the state that earlier passes
had in the same iteration. So the VJP of a loop with k passes is one with 2k, whose body is the VJP
of the body, and no rule deals with a stack. `unwinding` adds those, when a graph is compiled.
"""

import weakref
from collections.abc import Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from autotape._autodiff.transforms import push_tangents
from autotape._compiler.control_ops.branches import cond
from autotape._compiler.control_ops.flags import settled
from autotape._compiler.control_ops.lists import inexact, pick, split
from autotape._compiler.control_ops.mapping import Mapping, for_some, select
from autotape._compiler.control_ops.packing import Packing, hazards_in
from autotape._compiler.control_ops.shared import check_alike, check_inputs, value_and_pull
from autotape._compiler.graph import GRAPH, Graph, Node, Value, substituted, succeed
from autotape._compiler.staging import Flat, Staged, stage
from autotape._core import Op, Spec
from autotape._core.execute import execute
from autotape._core.hooks import hooks
from autotape._core.shapes import spec_of
from autotape._core.types import Array, Arrays, Data, Flags, Result, Rule, Tangents
from autotape._ops.families import STEEP, general
from autotape._ops.parameters import COUNT, SIZE, between, each, takes
from autotape._ops.structure import identity

COUNTER = Spec((), np.dtype(np.intp))
ENDLESS = np.intp(np.iinfo(np.intp).max)  # the count of a `while`
DEFAULT_BUDGET = 1 << 30
BUDGET = ContextVar("autotape.loop_memory", default=DEFAULT_BUDGET)
_FLAG = Spec((), np.dtype(bool))


def repeat(count: Array, body: Flat, state: Arrays, **options: Any) -> list[Array]:
    """The last state, which begins with `going`."""
    return iterate(count, stage([body], [COUNTER, *map(spec_of, state)]), state, **options)


def iterate(
    count: Array,
    staged: Staged,
    state: Arrays,
    limit: Any = None,
    budget: int | None = None,
    passes: Sequence[int] = (),
    parent: Graph | None = None,
) -> list[Array]:
    """`limit` bounds the count. Past `budget` bytes of saved values, a gradient recomputes."""
    (graph,), operands = staged.graphs, [*state, *staged.state, *staged.constants]
    changing = len(graph.outputs)
    body = Graph(graph.inputs, graph.nodes, graph.outputs + graph.inputs[1 + changing :])
    params = {
        "body": body if parent is None else succeed(parent, body, is_derived=True),
        "passes": (*passes, *[0] * (len(operands) - len(passes))),
        "limit": limit,
        "budget": BUDGET.get() if budget is None else budget,
    }
    results = execute(loop, (count, *operands), params)
    return staged.commit(_kept(body, operands, results)[:changing])


def changes(body: Graph) -> list[bool]:
    """Which parts of the state a body does not just pass on."""
    return [new is not old for old, new in zip(body.inputs[1:], body.outputs)]


def _kept(body: Graph, old: Sequence[Any], new: Sequence[Any]) -> list[Any]:
    return [y if differs else x for x, y, differs in zip(old, new, changes(body))]


_runners = weakref.WeakKeyDictionary[Graph, dict[Any, Rule]]()


def _loop(count: Data, *state: Data, body: Graph, **params: Any) -> Result:
    if type(body) is not Graph:  # a backend has compiled it, after unwinding
        for i in range(count):
            if not state[0]:
                break
            state = body.run(np.intp(i), *state)
        return tuple(state)
    known, key = _runners.setdefault(body, {}), tuple(params.values())
    if key not in known:
        inputs = [Value(*x.spec) for x in body.inputs]
        copy = Graph(body.inputs, body.nodes, body.outputs)  # or `body` would keep itself alive
        node = Node.inferred(loop, inputs, {"body": copy, **params})
        known[key] = hooks.compiled(Graph(inputs, [node], list(node.outputs)))
    return known[key](count, *state)


def _infer_loop(count: Spec, *state: Spec, body: Graph, **params: object) -> Result:
    check_alike([count, state[0]], [COUNTER, _FLAG], "a loop needs a count and a condition")
    check_inputs(body, [count, *state])
    check_alike(body.outputs, state, "a loop must return a state like the one it took")
    return state


def levels_in(graph: Graph, given: Sequence[int]) -> dict[Value, int]:
    """For each value but the constants, the highest of the inputs' levels that it depends on."""
    levels = dict(zip(graph.inputs, given, strict=True))
    for node in graph.nodes:
        level = max([levels.get(x, 0) for x in node.inputs], default=0)
        levels.update(dict.fromkeys(node.outputs, level))
    return levels


def _is_in_order(count: Spec, *state: Spec, body: Graph, passes: Any, **params: object) -> bool:
    """Whether no pass reads a later one."""
    levels = levels_in(body, [0, *passes])
    pairs = zip(body.outputs, passes, strict=True)
    return not passes[0] and all(levels.get(y, 0) <= own for y, own in pairs)


def _spread(graph: Graph, found: set[Value]) -> set[Value]:
    """`found`, with all that has a derivative with respect to it."""
    for node in graph.nodes:
        if (node.op.vjp or node.op.jvp) and not found.isdisjoint(node.inputs):
            found.update(pick(inexact(node.outputs), node.outputs))
    return found


def _dependent(body: Graph, wanted: Flags) -> set[Value]:
    """The values that come to depend on the `wanted` state."""
    found = set(pick(wanted, state := body.inputs[1:]))
    while True:
        _spread(body, found)
        if found.issuperset(reached := pick([y in found for y in body.outputs], state)):
            return found
        found.update(reached)


def _handing_on(graph: Graph, active: set[Value]) -> Graph:
    """`graph`, in which inner loops and branches hand on the arrays that they read.

    An array's cotangent then goes through them and is added to in place, where each would
    otherwise start one of its own from zeros.
    """
    nodes, latest = [], dict[Value, Value]()
    for original in graph.nodes:
        node = substituted(original, latest)
        read = [x in active and bool(x.shape) for x in original.inputs[1:]]
        if node.op is loop:
            read = [flag and not x for flag, x in zip(read, changes(node.params["body"]))]
            latest.update(pick(read, [*zip(original.inputs[1:], node.outputs)]))
        elif node.op is cond and any(read):
            copies = [Value(*x.spec) for x in pick(read, node.inputs[1:])]
            graphs = {name: _widened(sub, read) for name, sub in node.subgraphs()}
            node = Node(cond, node.inputs, graphs, (*node.outputs, *copies))
            latest.update(zip(pick(read, original.inputs[1:]), copies))
        nodes.append(node)
    return Graph(graph.inputs, nodes, [latest.get(y, y) for y in graph.outputs])


def _widened(branch: Graph, read: Flags) -> Graph:
    wide = Graph(branch.inputs, branch.nodes, branch.outputs + pick(read, branch.inputs))
    return _handing_on(wide, _spread(wide, set(pick(read, wide.inputs))))


def _with_derivatives(
    count: Array,
    state: Arrays,
    given: Tangents,
    rule: Rule,
    own_passes: Sequence[int],
    body: Graph,
    passes: Sequence[int],
    hazards: int,
    **bounds: Any,
) -> list[Any]:
    """The last derivatives, when `rule(i, state, derivatives)` gives the next of both."""
    carried = Packing(given, hazards)

    def joint(i: Array, *values: Array) -> list[Array]:
        xs, packed = split(values, len(state))
        outputs, terms = rule(i, xs, carried.unpack(packed))
        carried.include(terms)
        return _kept(body, xs, outputs) + carried.pack(terms, xs)

    def attempt() -> list[Array]:
        carried.include(given, 0)
        every = [*passes, *pick(carried.values, own_passes), *pick(carried.masks, own_passes)]
        start = [*state, *carried.pack(given, state)]
        return repeat(count, joint, start, passes=every, parent=body, **bounds)

    return carried.unpack(settled(attempt)[len(state) :])


def _loop_jvp(tangents: Tangents, out: Any, count: Array, *state: Array, **params: Any) -> Result:
    body, hazards = params["body"], params["hazards"]

    def pushed(i: Array, xs: Arrays, ts: Tangents) -> Any:
        outputs, terms = push_tangents(partial(body.replay, i), xs, ts, hazards)
        return outputs, _kept(body, ts, terms)

    params["hazards"] = STEEP  # an infinite slope may yet come, so masks are kept
    return tuple(_with_derivatives(count, state, tangents[1:], pushed, params["passes"], **params))


def _loop_vjp(g: Any, wanted: Flags, out: Any, count: Array, *state: Array, **params: Any) -> Any:
    body, hazards, passes = params["body"], params["hazards"], params["passes"]
    active = _dependent(body, wanted[1:])
    sought, threaded = [x in active for x in body.inputs[1:]], _handing_on(body, active)

    def pulled(i: Array, xs: Arrays, gs: Arrays) -> Any:
        return value_and_pull(partial(threaded.replay, i), xs, sought, gs, hazards)

    given = [x if flag else None for x, flag in zip(g, sought)]
    mirrored = [2 * max(passes) + 1 - own for own in passes]
    found = _with_derivatives(count, state, given, pulled, mirrored, **params)
    return [term if want else None for term, want in zip([None, *found], wanted)]


def _loop_batch(
    op: Op, mapped: Any, count: Array, *state: Array, body: Graph, passes: Any, **bounds: Any
) -> Result:
    mapping, size = Mapping(mapped, [count, *state], mapped[1:]), len(state)
    flags = mapping.flags

    def together(i: Array, *xs: Array) -> list[Array]:
        return _kept(body, xs, mapping.call(body, [False, *flags], [i, *xs], size))

    def apart(i: Array, _: Array, *xs: Array) -> list[Array]:
        """Examples that have stopped keep their state."""
        taken = xs[0] & (i < count)
        new = zip(for_some(taken, body, [False, *flags], [i, *xs]), xs, changes(body))
        ys = [select(taken, y, x) if differs else x for y, x, differs in new]
        return [np.any(ys[0] & (i + 1 < count)), *ys]

    def attempt() -> list[Array]:
        if not (mapped[0] or flags[0]):
            start = mapping.start(mapped[1:], state)
            return repeat(count, together, start, passes=passes, **bounds)
        flags.include([True, *changes(body)[1:]], 0)
        start = mapping.start(mapped[1:], state)
        longest, any_goes = np.max(count, initial=0), np.any(start[0] & (count > 0))
        return repeat(longest, apart, [any_goes, *start], passes=(0, *passes), **bounds)[1:]

    results = zip(settled(attempt), state)  # none may be an operand itself
    return mapping.finish([identity(y) if y is x else y for y, x in results])


loop: Op = general(
    "loop",
    _loop,
    takes(
        0,
        0,
        ...,
        body=GRAPH,
        passes=each(between(0, 1 << 10)),
        limit=lambda x, operands: x is None or SIZE(x),
        budget=COUNT,
        fits=_is_in_order,
    ),
    infer=_infer_loop,
    jvp=_loop_jvp,
    vjp=_loop_vjp,
    batch=_loop_batch,
    takes_masks=True,
    hazards=hazards_in,
)
