"""Stacks of frames, in blocks that the workspace gives out. A stack is its top frame's address."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autotape._backends.native.emitter import Emitter, lowers
from autotape._backends.native.ir import BYTE, INDEX, Val
from autotape._backends.native.memory import ALIGNMENT
from autotape._backends.native.routines import LOCAL_BYTES, Body
from autotape._backends.native.schedule import Direct, Step
from autotape._backends.native.sources import Buffer, Source, fresh
from autotape._compiler.graph import Node, Value
from autotape._compiler.unwinding.stacks import Stacks, pop, push
from autotape._core.shapes import size_in_bytes

STACKS = Stacks(np.dtype(np.uint64))


def _layout(sizes: Sequence[int]) -> tuple[list[int], int, int]:
    """Where a frame's fields start, its size and its alignment."""
    starts, end, alignment = [], 0, 8
    for size in sizes:
        if size > LOCAL_BYTES:
            end, alignment = end + -end % ALIGNMENT, ALIGNMENT
        starts.append(end)
        end += size
    return starts, end + -end % 8, alignment


def _fields(code: Body, address: Val, sizes: Sequence[int]) -> list[str]:
    frame = code.temporary(f"inttoptr {address} to ptr")
    return [code.offset(frame, BYTE, start) for start in _layout(sizes)[0]]


class _Reserve(NamedTuple):
    """Make room for a frame. Its operands are the values that move into it, and the new stack."""

    sizes: tuple[int, ...]
    housed: tuple[int, ...]
    parts: int = 1

    def emit(self, code: Body) -> None:
        _, size, alignment = _layout(self.sizes)
        room = size + alignment - 8

        def grow() -> None:
            code.share_stack(gives=True)
            code.ask(-room)
            code.share_stack(gives=False)

        code.when(code.load(code.top, INDEX) + room > code.load(code.end, INDEX), grow)
        top = code.load(code.top, INDEX)
        top = top if room == size else (top + (alignment - 1)) & -alignment
        for cell, i in zip(code.cells, self.housed):
            code.point(cell, _fields(code, top, self.sizes)[i])
        code.store(code.operand(len(self.housed)), top)
        code.store(code.top, top + size)


class _Transfer(NamedTuple):
    """Copy between a frame and its fields. The operands are the frame's address, and the fields."""

    is_push: bool
    sizes: tuple[int, ...]
    housed: tuple[int, ...] | None = None  # the fields used where they are, once that is decided
    parts: int = 1

    def emit(self, code: Body) -> None:
        fields = _fields(code, code.load(code.operand(0), INDEX), self.sizes)
        for i, (field, size) in enumerate(zip(fields, self.sizes)):
            if i not in (self.housed or ()):
                pair = code.operand(i + 1), field
                code.copy(pair[self.is_push], pair[not self.is_push], size)
            elif not self.is_push:
                code.point(code.cells[i + 1], field)


class Level(NamedTuple):
    """Note in its operand how full the blocks are, or free all that was pushed since."""

    frees: bool
    parts: int = 1

    def emit(self, code: Body) -> None:
        for i, own in enumerate((code.top, code.end)):
            pair = own, code.offset(code.operand(0), INDEX, i)
            code.store(pair[not self.frees], code.load(pair[self.frees], INDEX))


def _sizes(values: Sequence[Value]) -> tuple[int, ...]:
    return tuple(map(size_in_bytes, values))


@lowers(push, any_dtype=True)
def _push(emitter: Emitter, node: Node, *operands: Source) -> Source:
    whole, sizes = [emitter.dense(x) for x in operands], _sizes(node.inputs)
    frame = fresh((), STACKS.dtype)
    emitter.schedule.append(_reservation(sizes, {}, frame))
    emitter.direct(_Transfer(True, sizes), [frame, *whole], [], "push")
    return frame


def _reservation(sizes: tuple[int, ...], housed: dict[int, Source], frame: Source) -> Direct:
    operands = [*housed.values(), frame]
    writes = {buffer: False for x in operands for buffer in x.reads}
    return Direct({}, writes, kernel=_Reserve(sizes, tuple(housed)), operands=operands)  # type: ignore[arg-type]


@lowers(pop, any_dtype=True)
def _pop(emitter: Emitter, node: Node, stack: Source) -> Sequence[Source]:
    kernel = _Transfer(False, _sizes(node.outputs))
    return emitter.direct(kernel, [emitter.dense(stack)], node.outputs, "pop")


def is_pop(step: Step) -> bool:
    return isinstance(step, Direct) and type(step.kernel) is _Transfer and not step.kernel.is_push


def house_in_frames(steps: list[Step], first: int, older: set[Buffer]) -> None:
    """Let the body that begins at `first` compute large values in their frame, and read them there.

    The `older` buffers were there before it.
    """
    writers = Counter(buffer for step in steps[first:] for buffer in step.writes)
    for at in range(first, len(steps)):
        step = steps[at]
        if (
            not isinstance(step, Direct)
            or type(step.kernel) is not _Transfer
            or step.kernel.housed is not None
        ):
            continue
        housed: dict[int, Source] = {}
        for i, x in enumerate(step.operands[1:]):
            is_own = writers[x.buffer] and x.buffer not in older
            is_free = is_own if step.kernel.is_push else writers[x.buffer] == 1
            if is_free and x.buffer.nbytes > LOCAL_BYTES and not x.buffer.moves:
                housed[i], x.buffer.moves = x, True
        step.kernel = step.kernel._replace(housed=tuple(housed))
        if housed and step.kernel.is_push:  # a push ends its body, so one step moves up past it all
            del steps[at - 1]
            steps.insert(first, _reservation(step.kernel.sizes, housed, step.operands[0]))
