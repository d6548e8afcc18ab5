"""Branches and loops, as jumps between the steps of one schedule."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from autotape._backends.native.emitter import Emitter, compute, lowers
from autotape._backends.native.routines import LOCAL_BYTES, Body
from autotape._backends.native.rules.stacks import STACKS, Level, house_in_frames, is_pop
from autotape._backends.native.schedule import Direct, Fallback, Step
from autotape._backends.native.sources import Buffer, Source, Strided, constant, fresh
from autotape._compiler.control_ops import changes, cond, loop, pick
from autotape._compiler.graph import Graph, Node, Value, walk
from autotape._compiler.unwinding.stacks import pop, push
from autotape._core import Spec
from autotape._core.shapes import size_in_bytes
from autotape._core.types import Flags
from autotape._ops import primitives as ops

_SMALL = 64  # elements; such an operand gets a buffer of its own, which may live in registers


@contextmanager
def _region(emitter: Emitter) -> Iterator[Step]:
    """Steps that may run any number of times: what they store means nothing after them."""
    outer, emitter.stores = emitter.stores, {}
    yield emitter.schedule.mark()
    emitter.stores = outer


def _is_at(source: Source, x: Strided) -> bool:
    return isinstance(source, Strided) and source.is_whole and source.buffer is x.buffer


def _advance(emitter: Emitter, state: Sequence[Strided], values: Sequence[Source]) -> None:
    """Assign all the state at once: a buffer is written only when no new value still reads it."""
    pending = [(x, new) for x, new in zip(state, values) if not _is_at(new, x)]
    while pending:
        for i, (x, new) in enumerate(pending):
            others = pending[:i] + pending[i + 1 :]
            is_safe = new.reads.get(x.buffer, True) and x.size == 1  # vectors may overlap
            if (is_safe or x.buffer not in new.reads) and all(
                x.buffer not in y.reads for _, y in others
            ):
                emitter.assign(x, new)
                pending = others
                break
        else:
            i = next(
                i
                for i, (_, y) in enumerate(pending)
                if any(x.buffer in y.reads for x, _ in pending)
            )
            pending[i] = pending[i][0], emitter.copy(pending[i][1])


def _origin(graph: Graph, value: Value) -> int | None:
    """The input that `value` is, after changes that can be made in place."""
    for node in reversed(graph.nodes):
        if value in node.outputs:
            place = node.outputs.index(value)
            if node.op is cond:
                found = [_origin(x, x.outputs[place]) for _, x in node.subgraphs()]
                place = next((i for i in found if i is not None), -1)
            if node.op.in_place or node.op is loop or (node.op is cond and place >= 0):
                value = node.inputs[place + (not node.op.in_place)]
    return graph.inputs.index(value) if value in graph.inputs else None


@lowers(cond, any_dtype=True)
def _cond(emitter: Emitter, node: Node, predicate: Source, *given: Source) -> Sequence[Source]:
    operands, predicate = list(map(emitter.stored, given)), emitter.copy(predicate)
    branches, results, owned = [node.params["true"], node.params["false"]], [], set[int]()
    for place, value in enumerate(node.outputs):
        result = None
        for i in (
            {_origin(x, x.outputs[place]) for x in branches} - {None, *owned} if value.shape else ()
        ):
            assert i is not None
            if result := result or emitter.claim(i + 1, given[i]):
                owned.add(i)
                break
        results.append(result or fresh(value.shape, value.dtype))
    borrowed = [x for i, x in enumerate(operands) if i not in owned]
    otherwise, end = Step(), Step()
    emitter.require(predicate, otherwise)
    for graph, following in zip(branches, (otherwise, end)):
        with _region(emitter):
            _advance(emitter, results, emitter.block(graph, operands, borrowed))
        emitter.schedule.mark(Step(next=end))
        emitter.schedule.mark(following)
    return results


def _can_free(body: Graph) -> bool:
    """Whether an iteration pushes, and nothing that it pushes outlives it."""
    old = {*body.inputs, *[node.outputs[0] for node in body.nodes if node.op is pop]}
    is_kept = any(y.dtype == STACKS.dtype and y not in old for y in body.outputs)
    return not is_kept and any(node.op is push for node in walk(body))


class _Swap(NamedTuple):
    """Its two operands trade their memory."""

    parts: int = 1

    def emit(self, code: Body) -> None:
        for cell, pointer in zip(code.cells, code.pointers[::-1]):
            code.point(cell, pointer)


def _trades(
    state: Sequence[Strided], values: Sequence[Source], own: Flags, older: Collection[Buffer]
) -> dict[int, Buffer]:
    """The parts of the state that can take over the memory of their next value, and that memory."""
    found: dict[int, Buffer] = {}
    for k, new in enumerate(values):
        if own[k] and isinstance(new, Strided) and new.is_whole and not _is_at(new, state[k]):
            is_free = new.buffer.data is None and new.buffer not in found.values()
            found |= {k: new.buffer} if is_free else {}
    while True:  # older memory is free only if it gets other memory in return
        free = {state[k].buffer for k in found}
        if not (stuck := [k for k, b in found.items() if b in older and b not in free]):
            return found
        del found[stuck[0]]


def _trade(emitter: Emitter, state: Sequence[Strided], trades: dict[int, Buffer]) -> None:
    pending = dict(trades)
    for k in trades:
        own, new = state[k].buffer, pending.pop(k)
        own.moves = new.moves = True
        if new is not own:
            pair = [Strided(buffer, (buffer.size,)) for buffer in (own, new)]
            touched = dict.fromkeys((own, new), False)
            emitter.schedule.append(Direct(touched, touched, kernel=_Swap(), operands=pair))
            pending = {j: new if buffer is own else buffer for j, buffer in pending.items()}


def _entered(emitter: Emitter, body: Graph, k: int, start: Source) -> Any:
    """The memory for one part of the state. A product would copy a right factor each time."""
    name = body.inputs[k + 1]
    if body.outputs[k] is not name:
        return emitter.claim(k + 1, start) or emitter.copy(start)
    is_factor = any(node.op is ops.matmul and node.inputs[1] is name for node in body.nodes)
    return emitter.dense(start) if is_factor or start.size <= _SMALL else emitter.stored(start)


@lowers(loop, any_dtype=True)
def _loop(emitter: Emitter, node: Node, count: Source, *start: Source) -> Sequence[Source]:
    body, schedule = node.params["body"], emitter.schedule
    varies, count = changes(body), emitter.stored(count)
    # A large array that is made anew in each iteration has memory that only this loop sees.
    own = [
        differs and size_in_bytes(y) > LOCAL_BYTES and _origin(body, y) != k
        for k, (y, differs) in enumerate(zip(body.outputs, varies), 1)
    ]
    state: list[Any] = [
        None if own[k] else _entered(emitter, body, k, x) for k, x in enumerate(start)
    ]
    top, after, end = schedule.mark(), Step(), Step()
    state = [y or emitter.copy(x) for x, y in zip(start, state)]
    i, frees = emitter.copy(constant(np.intp(0))), _can_free(body)
    level = emitter.direct(Level(False), [], [Spec((2,), i.dtype)], "") if frees else []
    with _region(emitter) as head:
        goes_on = compute(np.bitwise_and, compute(np.less, i, count, dtype=bool), state[0])
        emitter.require(goes_on, after)
        schedule.mark()
        first, borrowed = len(schedule.steps), [i, count, *pick([not x for x in varies], state)]
        values = emitter.block(body, [i, *state], borrowed)
        # Python finds an array by the place that was planned for it.
        can_move = not any(
            type(x) is Fallback and x.reads | x.writes for x in schedule.steps[first:]
        )
        older = {x.buffer for x in state}
        frames = {b for x in schedule.steps[first:] if is_pop(x) for b in x.writes}
        trades = _trades(state, values, own, older | frames) if can_move else {}
        rest = [differs and k not in trades for k, differs in enumerate(varies)]
        _advance(emitter, [*pick(rest, state), i], [*pick(rest, values), compute(np.add, i, 1)])
        _trade(emitter, state, trades)
        if can_move:
            house_in_frames(schedule.steps, first, older)
        if frees:
            emitter.direct(Level(True), level, [], "")
        schedule.cycles.append((head, schedule.mark(Step(next=head))))
    schedule.mark(after)
    results = [emitter.copy(x) if k in trades else x for k, x in enumerate(state)]
    top.writes = end.writes = {
        b: False for k, new in trades.items() for b in (state[k].buffer, new)
    }
    schedule.wholes.append((top, schedule.mark(end)))
    return results
