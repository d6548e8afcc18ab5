"""The steps of a compiled graph, and the fusion of stores into shared loops."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from autotape._backends.native.sources import Buffer, Indirect, Shape, Source, Strided
from autotape._core.types import Func

# Bounds on one loop, which also make an unrolled Python loop fall into a few kernels that repeat.
_MAX_COST, _MAX_SCALAR_COST, _MAX_BUFFERS, _MAX_CUTS = 200, 400, 20, 8
_LOOK_BACK = 24


class Task(NamedTuple):
    """For each index, `target = source`, or `combine(target, source)`; or require `source`."""

    target: Strided | Indirect | None
    source: Source
    combine: np.ufunc | None = None
    start: Any = None  # a reduction's initial value; otherwise `target` is updated as it stands

    @property
    def written(self) -> Buffer | None:
        target = self.target
        return target and (target.base if isinstance(target, Indirect) else target).buffer  # type: ignore[return-value]


@dataclass(eq=False)
class Step:
    """By itself a place to jump to. After a step comes `next`, or else the one that follows it."""

    reads: dict[Buffer, bool] = field(default_factory=dict)
    writes: dict[Buffer, bool] = field(default_factory=dict)  # whether element by element, once
    next: Step | None = None
    otherwise: Step | type[Exception] | None = None  # if a requirement fails


@dataclass(eq=False)
class Loop(Step):
    shape: Shape = ()
    tasks: list[Task] = field(default_factory=list)
    cost: int = 0
    cuts: int = 0
    is_open: bool = True  # to further tasks
    copies: tuple[Buffer, Buffer] | None = None  # all it does, so sharing memory would do as well


@dataclass(eq=False)
class Product(Step):
    """`out = a @ b + x` for `operands = [a, b, out, x]`, all of one stack. There may be no `x`."""

    operands: Sequence[Strided] = ()


@dataclass(eq=False)
class Direct(Step):
    """A kernel that a rule has made itself. Its `i`th pointer is to the start of `operands[i]`."""

    kernel: Any = None
    operands: Sequence[Strided] = ()
    name: str = ""
    work: int = 1  # if that is much, it is not written into the function of a loop


@dataclass(eq=False)
class Fallback(Step):
    """A call back into Python."""

    function: Func = print
    operands: Sequence[Strided] = ()
    results: Sequence[Strided] = ()
    name: str = "copy"


class Schedule:
    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.floor = 0  # nothing may move above a branch or a loop's edge
        self.cycles: list[tuple[Step, Step]] = []  # the first and last step of each repeated run
        self.wholes: list[tuple[Step, Step]] = []  # the same, with the steps that begin and end it

    def append(self, step: Step) -> None:
        for buffer in step.writes:
            buffer.ready = len(self.steps)
        self.steps.append(step)

    def mark(self, step: Step | None = None) -> Step:
        """Append a step that control may jump to or from."""
        self.append(step := step or Step())
        self.floor = len(self.steps)
        return step

    def add(self, task: Task, alone: bool = False) -> Loop:
        """Put `task` in the latest loop that can take it, or in a new one."""
        reads, written = task.source.reads, task.written
        if isinstance(task.target, Indirect):
            reads = {**reads, task.target.offsets.buffer: False}
        position = None if alone else self._host(task, reads)
        if position is None:
            position = len(self.steps)
            self.steps.append(Loop(shape=task.source.shape, is_open=not alone))
        loop = self.steps[position]
        assert isinstance(loop, Loop)
        loop.tasks.append(task)
        loop.cost += task.source.cost + 1
        loop.cuts += task.source.cuts
        loop.reads.update(reads)
        if written is not None:
            in_step = isinstance(task.target, Strided) and task.target.is_whole
            loop.writes[written] = in_step and not alone and task.combine is None
            written.ready = position
        return loop

    def _host(self, task: Task, reads: dict[Buffer, bool]) -> int | None:
        source = task.source
        earliest = max([self.floor, len(self.steps) - _LOOK_BACK, *[b.ready for b in reads]])
        for position in range(len(self.steps) - 1, earliest - 1, -1):
            loop = self.steps[position]
            if type(loop) is not Loop or not loop.is_open or loop.shape != source.shape:
                continue
            if any(not (reads[b] and loop.writes[b]) for b in reads if b in loop.writes):
                return None
            if not source.shape:
                return position if loop.cost < _MAX_SCALAR_COST else None
            shares = any(b.size > 1 and (b in loop.reads or b in loop.writes) for b in reads)
            if shares:
                fits = (
                    loop.cost + source.cost <= _MAX_COST
                    and sum(b.size > 1 for b in loop.reads | reads) <= _MAX_BUFFERS
                    and loop.cuts + source.cuts <= _MAX_CUTS
                )
                return position if fits else None
        return None
