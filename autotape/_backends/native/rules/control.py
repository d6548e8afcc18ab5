"""Branches and loops, as jumps between the steps of one schedule."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from autotape._backends.native.emitter import Emitter, compute, lowers
from autotape._backends.native.rules.indexing import at_offsets
from autotape._backends.native.schedule import Step
from autotape._backends.native.sources import Source, Strided, constant, fresh
from autotape._compiler.control_ops import cond, scan, while_loop
from autotape._compiler.graph import Node


@contextmanager
def _region(emitter: Emitter) -> Iterator[Step]:
    """Steps that may run any number of times: what they store means nothing after them."""
    outer, emitter.stores = emitter.stores, {}
    yield emitter.schedule.mark()
    emitter.stores = outer


def _advance(emitter: Emitter, state: Sequence[Strided], values: Sequence[Source]) -> None:
    """Assign all the state at once: no new value may be read from state that has changed."""
    buffers = {x.buffer for x in state}
    changes = [(x, new) for x, new in zip(state, values) if new is not x]
    changes = [
        (x, new if buffers.isdisjoint(new.reads) else emitter.copy(new)) for x, new in changes
    ]
    for x, new in changes:
        emitter.assign(x, new)


@lowers(cond)
def _cond(emitter: Emitter, node: Node, predicate: Source, *operands: Source) -> Sequence[Source]:
    operands = tuple(map(emitter.stored, operands))
    results = [fresh(value.shape, value.dtype) for value in node.outputs]
    otherwise, end = Step(), Step()
    emitter.require(predicate, otherwise)
    for name, following in (("true", otherwise), ("false", end)):
        with _region(emitter):
            for result, value in zip(results, emitter.block(node.params[name], operands)):
                emitter.assign(result, value)
        emitter.schedule.mark(Step(next=end))
        emitter.schedule.mark(following)
    return results


def _repeat(emitter: Emitter, goes_on: Callable[[], Source], body: Callable[[], None]) -> None:
    end = Step()
    with _region(emitter) as start:
        emitter.require(goes_on(), end)
        emitter.schedule.mark()
        body()
        emitter.schedule.cycles.append((start, emitter.schedule.mark(Step(next=start))))
    emitter.schedule.mark(end)


@lowers(while_loop)
def _while_loop(emitter: Emitter, node: Node, *operands: Source) -> Sequence[Source]:
    count = len(node.outputs)
    constants = [emitter.stored(x) for x in operands[count:]]
    state = [emitter.copy(x) for x in operands[:count]]
    _repeat(
        emitter,
        lambda: emitter.block(node.params["test"], state + constants)[0],
        lambda: _advance(emitter, state, emitter.block(node.params["body"], state + constants)),
    )
    return state


@lowers(scan)
def _scan(emitter: Emitter, node: Node, *operands: Source) -> Sequence[Source]:
    carried, scanned, length = (node.params[name] for name in ("carried", "scanned", "length"))
    others = [emitter.stored(x) for x in operands[carried:]]
    state = [emitter.copy(x) for x in operands[:carried]]
    stacks = [fresh(value.shape, value.dtype) for value in node.outputs[carried:]]
    first, step = (length - 1, -1) if node.params["reverse"] else (0, 1)
    i = emitter.copy(constant(np.int64(first)))
    emitter.schedule.mark(
        Step(writes={x.buffer: False for x in stacks})
    )  # they are alive from here

    def row(x: Strided) -> Source:
        return at_offsets(x, emitter.dense(compute(np.multiply, i, x.strides[0])), 1)

    def body() -> None:
        rows = [row(x) for x in others[:scanned]]
        targets = [row(stack) for stack in stacks]
        following = emitter.dense(compute(np.add, i, step))
        results = emitter.block(node.params["body"], [*state, *rows, *others[scanned:]])
        for target, y in zip(targets, results[carried:]):
            emitter.assign(target, y)
        _advance(emitter, [*state, i], [*results[:carried], following])

    _repeat(emitter, lambda: compute(np.not_equal, i, first + step * length, dtype=bool), body)
    return [*state, *stacks]
