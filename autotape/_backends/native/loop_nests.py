"""From a fused loop to loop nests in which every address is affine.

A roll or a patch reads from different places in different regions. Rather than test at each
element, the index space is cut into boxes inside which no such choice remains. The result names no
buffer, so it is the key under which equal kernels are compiled once.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape._backends.native import sources
from autotape._backends.native.functions import Key
from autotape._backends.native.schedule import Loop, Task
from autotape._backends.native.sources import Buffer, Computed, Indirect, Source, Strided
from autotape._core.types import DType

Affine = tuple[int, ...]  # a constant, then a coefficient for each loop variable
Box = tuple[range, ...]


class Access(NamedTuple):
    operand: int
    offset: int
    strides: tuple[int, ...]
    shift: int | None  # the expression whose value is added to the offset


class Expression(NamedTuple):
    function: Key | None  # `None` for a load
    dtype: DType
    operands: Any  # an `Access`, or the positions of earlier expressions


class Output(NamedTuple):
    target: Access | None  # with none, the value is required to be true
    value: int
    combine: np.ufunc | None
    start: Any


class Nest(NamedTuple):
    extents: tuple[int, ...]
    expressions: tuple[Expression, ...]
    outputs: tuple[Output, ...]


class _Cut(Exception):
    """The box must be cut: `args` are the loop variable and where."""


def _sum(start: int, terms: Sequence[tuple[Affine, int]], size: int) -> Affine:
    total = [start] + [0] * (size - 1)
    for affine, factor in terms:
        if factor:
            for i, coefficient in enumerate(affine):
                total[i] += factor * coefficient
    return tuple(total)


class _Resolver:
    """The expressions of one box."""

    def __init__(self, box: Box, operands: dict[tuple[Buffer, int], int]) -> None:
        self.box, self.operands, self.size = box, operands, len(box) + 1
        self.index = tuple(
            (span.start, *[int(i == axis and len(span) > 1) for i in range(len(box))])
            for axis, span in enumerate(box)
        )
        self.expressions: dict[Expression, int] = {}
        self.known: dict[Any, int] = {}
        self.in_registers: dict[Buffer, int] = {}

    def intern(self, expression: Expression) -> int:
        return self.expressions.setdefault(expression, len(self.expressions))

    def access(self, source: Strided | Indirect, index: Sequence[Affine]) -> Access:
        shift = None
        if isinstance(source, Indirect):
            shift = self.at(source.offsets, index)
            source = source.base
        address = _sum(0, list(zip(index, source.strides)), self.size)
        operand = self.operands.setdefault((source.buffer, source.offset), len(self.operands))
        return Access(operand, address[0], address[1:], shift)

    def at(self, source: Source, index: Sequence[Affine]) -> int:
        if isinstance(source, Strided) and source.buffer in self.in_registers:
            return self.in_registers[source.buffer]
        key = source, index
        if key not in self.known:
            self.known[key] = self._resolve(source, index)
        return self.known[key]

    def _resolve(self, source: Source, index: Sequence[Affine]) -> int:
        if isinstance(source, Computed):
            operands = tuple([self.at(operand, index) for operand in source.operands])
            return self.intern(Expression(source.function, source.dtype, operands))
        if isinstance(source, sources.Remapped):
            moved = [
                _sum(start, [(index[axis], step) for axis, step in terms], self.size)
                for start, terms in source.rows
            ]
            return self.at(source.source, tuple(moved))
        if isinstance(source, sources.Patched):
            is_inside = all(
                self._lies_in(index[axis], span) for axis, span in source.ranges.items()
            )
            return self.at(source.inside if is_inside else source.outside, index)
        assert isinstance(source, Strided | Indirect)
        return self.intern(Expression(None, source.dtype, self.access(source, index)))

    def _lies_in(self, index: Affine, span: range) -> bool:
        first = index[0]
        for variable, step in enumerate(index[1:]):
            for edge in (span.start, span.stop) if step else ():
                # The first iteration on the other side of the edge.
                count = -((first - edge) // step) if step > 0 else (first - edge) // -step + 1
                if 0 < count < len(self.box[variable]):
                    raise _Cut(variable, count)
        return first in span

    def outputs(
        self, tasks: Sequence[Task], loop: Loop, stored: Collection[Buffer]
    ) -> list[Output]:
        outputs = []
        for task in tasks:
            value, written = self.at(task.source, self.index), task.written
            if written is not None and loop.writes[written]:
                self.in_registers[written] = value
                if written not in stored:
                    continue
            target = self.access(task.target, self.index) if task.target else None
            outputs.append(Output(target, value, task.combine, task.start))
        return outputs


def _loop_order(box: Box, accesses: Sequence[Access], outputs: Sequence[Output]) -> list[int]:
    """The axes that need a loop, with the one that jumps through memory least innermost."""
    axes = [axis for axis, span in enumerate(box) if len(span) > 1]
    updates = any(x.combine and x.start is None for x in outputs)  # their order was chosen
    if len(axes) < 2 or updates or any(x.shift is not None for x in accesses):
        return axes

    def jumps(axis: int) -> int:
        return sum(abs(x.strides[axis]) > 1 for x in accesses)

    inner = min([axes[-1], *[axis for axis in axes if len(box[axis]) >= 4]], key=jumps)
    return [axis for axis in axes if axis != inner] + [inner]


def _merged(box: Box, expressions: Sequence[Expression], outputs: Sequence[Output]) -> Nest:
    """Order the loops, and join neighbours that every access crosses evenly."""
    accesses = [x.operands for x in expressions if x.function is None]
    accesses += [output.target for output in outputs if output.target]
    extents: list[int] = []
    kept: list[int] = []
    for axis in _loop_order(box, accesses, outputs):
        span = box[axis]
        if kept and all(x.strides[kept[-1]] == x.strides[axis] * len(span) for x in accesses):
            extents[-1] *= len(span)
            kept[-1] = axis
        else:
            extents.append(len(span))
            kept.append(axis)

    def narrowed(x: Access) -> Access:
        return Access(
            x.operand, x.offset, tuple([x.strides[axis] for axis in kept]) or (0,), x.shift
        )

    return Nest(
        tuple(extents) or (1,),
        tuple(
            [
                Expression(None, x.dtype, narrowed(x.operands)) if x.function is None else x
                for x in expressions
            ]
        ),
        tuple([Output(x.target and narrowed(x.target), *x[1:]) for x in outputs]),
    )


def resolve(loop: Loop, stored: Collection[Buffer]) -> tuple[list[Nest], list[tuple[Buffer, int]]]:
    """The nests, and the buffer and offset behind each operand. Only `stored` values are stored."""
    operands: dict[tuple[Buffer, int], int] = {}
    nests, pending = [], [tuple(map(range, loop.shape))]
    while pending:
        resolver = _Resolver(box := pending.pop(), operands)
        try:
            outputs = resolver.outputs(loop.tasks, loop, stored)
        except _Cut as cut:
            axis, count = cut.args
            halves = box[axis][count:], box[axis][:count]
            pending += [(*box[:axis], half, *box[axis + 1 :]) for half in halves]
        else:
            nests.append(_merged(box, list(resolver.expressions), outputs))
    return nests, list(operands)
