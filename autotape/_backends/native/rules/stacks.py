"""Stacks of frames, in blocks that the workspace gives out. A stack is its top frame's address."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autotape._backends.native.emitter import Emitter, lowers
from autotape._backends.native.ir import BYTE, INDEX, Val
from autotape._backends.native.routines import Body
from autotape._backends.native.sources import Source
from autotape._compiler.graph import Node, Value
from autotape._compiler.unwinding.stacks import Stacks, pop, push
from autotape._core.shapes import size_in_bytes

STACKS = Stacks(np.dtype(np.uint64))


def _fields(code: Body, address: Val, sizes: Sequence[int]) -> list[str]:
    frame = code.temporary(f"inttoptr {address} to ptr")
    return [code.offset(frame, BYTE, at) for at in itertools.accumulate(sizes, initial=0)]


class _Push(NamedTuple):
    """Its operands are the stack, the values, and the new stack."""

    sizes: tuple[int, ...]
    parts: int = 1

    def emit(self, code: Body, vector_bytes: int) -> None:
        size = -(-sum(self.sizes) // 8) * 8

        def grow() -> None:
            code.share_stack(gives=True)
            code.ask(-size)
            code.share_stack(gives=False)

        code.when(code.load(code.top, INDEX) + size > code.load(code.end, INDEX), grow)
        top = code.load(code.top, INDEX)
        for i, (field, count) in enumerate(zip(_fields(code, top, self.sizes), self.sizes)):
            code.copy(field, code.operand(i), count)
        code.store(code.operand(len(self.sizes)), top)
        code.store(code.top, top + size)


class _Pop(NamedTuple):
    """Its operands are the stack, the one below, and the values."""

    sizes: tuple[int, ...]
    is_pop: bool = True  # kernels are compared as tuples
    parts: int = 1

    def emit(self, code: Body, vector_bytes: int) -> None:
        fields = _fields(code, code.load(code.operand(0), INDEX), self.sizes)
        for i, (field, count) in enumerate(zip(fields, self.sizes), 1):
            code.copy(code.operand(i), field, count)


class Level(NamedTuple):
    """Note in its operand how full the blocks are, or free all that was pushed since."""

    frees: bool
    parts: int = 1

    def emit(self, code: Body, vector_bytes: int) -> None:
        for i, own in enumerate((code.top, code.end)):
            pair = own, code.offset(code.operand(0), INDEX, i)
            code.store(pair[not self.frees], code.load(pair[self.frees], INDEX))


def _sizes(values: Sequence[Value]) -> tuple[int, ...]:
    return tuple(map(size_in_bytes, values))


@lowers(push, any_dtype=True)
def _push(emitter: Emitter, node: Node, *operands: Source) -> Sequence[Source]:
    whole = [emitter.dense(x) for x in operands]
    return emitter.direct(_Push(_sizes(node.inputs)), whole, node.outputs, "push")


@lowers(pop, any_dtype=True)
def _pop(emitter: Emitter, node: Node, stack: Source) -> Sequence[Source]:
    return emitter.direct(_Pop(_sizes(node.outputs)), [emitter.dense(stack)], node.outputs, "pop")
