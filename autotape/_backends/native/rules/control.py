"""Branches and loops, as jumps between the steps of one schedule."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from autotape._backends.native.emitter import Emitter, compute, lowers
from autotape._backends.native.rules.stacks import STACKS, Level
from autotape._backends.native.schedule import Step
from autotape._backends.native.sources import Source, Strided, constant, fresh
from autotape._compiler.control_ops import changes, cond, loop, pick
from autotape._compiler.graph import Graph, Node, Value, walk
from autotape._compiler.unwinding.stacks import pop, push
from autotape._core import Spec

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


@lowers(loop, any_dtype=True)
def _loop(emitter: Emitter, node: Node, count: Source, *start: Source) -> Sequence[Source]:
    body = node.params["body"]
    varies, count = changes(body), emitter.stored(count)
    state = [
        (emitter.claim(k, x) or emitter.copy(x))
        if differs
        else (emitter.dense if x.size <= _SMALL else emitter.stored)(x)
        for k, (x, differs) in enumerate(zip(start, varies), 1)
    ]
    borrowed = [count, *pick([not x for x in varies], state)]
    frees, top, after, end = _can_free(body), Step(), Step(), Step()
    emitter.schedule.mark(top)
    i = emitter.copy(constant(np.intp(0)))
    level = emitter.direct(Level(False), [], [Spec((2,), i.dtype)], "") if frees else []
    with _region(emitter) as head:
        emitter.require(
            compute(np.bitwise_and, compute(np.less, i, count, dtype=bool), state[0]), after
        )
        emitter.schedule.mark()
        values = emitter.block(body, [i, *state], [i, *borrowed])
        _advance(emitter, [*pick(varies, state), i], [*pick(varies, values), compute(np.add, i, 1)])
        if frees:
            emitter.direct(Level(True), level, [], "")
        emitter.schedule.cycles.append((head, emitter.schedule.mark(Step(next=head))))
    emitter.schedule.mark(after)
    emitter.schedule.wholes.append((top, emitter.schedule.mark(end)))
    return state
