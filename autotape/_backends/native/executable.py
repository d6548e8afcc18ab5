"""A compiled graph: its table of kernels, and the Python around a call."""

import copy
from collections import deque
from collections.abc import Sequence
from functools import partial
from time import perf_counter_ns
from typing import Any

import numpy as np

from autotape._backends.native.arrays import as_results, with_results
from autotape._backends.native.driver import (
    FIRST_EXTERNAL_SLOT,
    FIRST_FAILURE,
    HANDLER,
    ROW_WIDTH,
    WORKSPACE,
    driver,
)
from autotape._backends.native.jit import compile_kernels
from autotape._backends.native.kernels import describe, plan_calls
from autotape._backends.native.memory import plan_memory
from autotape._backends.native.routines import FAILURES, linked
from autotape._backends.native.schedule import Fallback, Schedule, Step
from autotape._backends.native.sources import Buffer, Strided
from autotape._backends.native.workspace import Workspace
from autotape._backends.numpy_backend import Report, Runner
from autotape._core.op import outputs_of
from autotape._core.types import Arrays

_ROW_BYTES = 8 * ROW_WIDTH
_SMALL_WORKSPACE = 1 << 16


class Executable:
    def __init__(
        self,
        schedule: Schedule,
        inputs: Sequence[Strided],
        outputs: Sequence[Strided],
        keeps_stacks: bool,
        keeps_workspace: bool = True,
    ) -> None:
        self._keeps_stacks = keeps_stacks
        self._inputs = [(x.shape, x.dtype) for x in inputs]
        self._outputs = [(x.shape, x.dtype) for x in outputs]
        self._slots = {x.buffer: i for i, x in enumerate([*inputs, *outputs], FIRST_EXTERNAL_SLOT)}
        self._plan = plan = plan_memory(plan_calls(schedule.steps), schedule.cycles)
        self._end = len(plan.calls) + 1  # the run ends at the empty row after its last
        # The rows that loops call come after the one that ends the run and those that fail.
        self._table = np.zeros((2 * self._end + len(FAILURES), ROW_WIDTH), np.int64)
        self._address = self._table.ctypes.data
        calls, called = linked(plan, schedule.wholes, self._table[self._end + len(FAILURES) :])
        self._calls = dict(enumerate(calls)) | dict(enumerate(called, self._end + len(FAILURES)))
        kernels = [call.kernel for call in self._calls.values() if call.kernel is not None]
        self._compiled = compile_kernels(kernels)
        self._calls_python = len(kernels) < len(self._calls) or bool(schedule.cycles)
        is_kept = keeps_workspace or plan.size <= _SMALL_WORKSPACE
        self._idle: deque[Workspace] = deque(maxlen=None if is_kept else 0)
        self._drive = driver().drive

        places = [self._place(*x) for call in self._calls.values() for x in call.operands]
        self._operands = np.array(places, np.int64)
        row_of: dict[Any, int] = {call.step: i for i, call in enumerate(calls)}
        row_of.update({failure: self._end + i for i, failure in enumerate(FAILURES)})
        operands = self._operands.ctypes.data
        for i, call in self._calls.items():
            kernel = (
                (0, 1)
                if call.kernel is None
                else (self._compiled[call.kernel].address, call.kernel.parts)
            )
            jumps = row_of.get(call.step.next, i + 1), row_of.get(call.step.otherwise, 0)
            self._table[i] = kernel[0], operands, kernel[1], *jumps
            operands += 16 * len(call.operands)

    def _place(self, buffer: Buffer, offset: int) -> tuple[int, int]:
        """The slot that holds a base address, and the distance in bytes from it."""
        distance = offset * buffer.dtype.itemsize
        buffer = self._plan.homes.get(buffer, buffer)
        if buffer.data is not None:
            return 0, buffer.data.ctypes.data + distance
        if buffer.is_external:
            return self._slots[buffer], distance
        return WORKSPACE, self._plan.offsets[buffer] + distance

    def run(self, *arguments: object) -> tuple[Any, ...]:
        arrays = with_results(arguments, self._inputs, self._outputs)
        try:
            space = self._idle.pop()
        except IndexError:
            space = Workspace(self._plan.size, FIRST_EXTERNAL_SLOT + len(arrays))
        if self._calls_python:
            handler = partial(self._answer, space, arrays)
            space.bases[HANDLER] = id(handler)
        try:
            row = self._drive(self._address, space.address, id(arrays), len(arrays), 0)
        finally:
            if self._calls_python:
                space.reset_stacks(self._keeps_stacks)
            self._idle.append(space)
        if not 0 <= row < self._end:
            kind, message = list(FAILURES.items())[
                -row - FIRST_FAILURE if row < 0 else row - self._end
            ]
            raise kind(message)
        return as_results(arrays, len(arguments))

    def timed(self, report: Report) -> Runner:
        """As `run`, but a row at a time, with a report of each."""
        kernels, count = {i: describe(call) for i, call in self._calls.items()}, len(self._table)
        table = np.concatenate([self._table, np.zeros_like(self._table)])
        table[:count, 3:] += count  # each row now leads to an empty one, where the driver returns
        address = table.ctypes.data

        def drive(_: int, bases: int, arrays: int, length: int, row: int) -> int:
            while True:
                start = perf_counter_ns()
                reached = self._drive(address, bases, arrays, length, row)
                if reached < count:
                    return reached
                if kernel := kernels[row]:
                    report(*kernel, None, start, perf_counter_ns())
                row, length = reached - count, 0

        def answer(space: Workspace, arrays: Arrays, question: int) -> None:
            is_ours = address <= question < address + table.nbytes
            self._answer(space, arrays, question + is_ours * (self._address - address))

        twin = copy.copy(self)
        vars(twin).update(_drive=drive, _answer=answer, _table=table)
        return twin.run

    def _answer(self, space: Workspace, arrays: Arrays, question: int) -> None:
        """Native code asks with a row's address, a frame's negated size, or 0 to hear Ctrl-C."""
        if question < 0:
            space.grow_stack(-question)
        elif question:
            self._fall_back(
                self._calls[(question - self._address) // _ROW_BYTES].step, space, arrays
            )

    def _fall_back(self, step: Step, space: Workspace, arrays: Arrays) -> None:
        assert isinstance(step, Fallback)

        def array(x: Strided) -> Any:
            slot, distance = self._place(x.buffer, x.offset)
            if slot == 0:
                memory, distance = x.buffer.data, x.offset * x.dtype.itemsize
            else:
                memory = space.memory if slot == WORKSPACE else arrays[slot - FIRST_EXTERNAL_SLOT]
            strides = [s * x.dtype.itemsize for s in x.strides]
            if 0 in x.shape:
                return np.empty(x.shape, x.dtype)
            return np.ndarray(x.shape, x.dtype, memory, distance, None if x.is_whole else strides)

        results = step.function(*[array(x) if x.shape else array(x)[()] for x in step.operands])
        for x, result in zip(step.results, outputs_of(results), strict=True):
            array(x)[...] = result
