"""A compiled graph: its table of kernels, and the Python around a call."""

import copy
from collections import deque
from collections.abc import Sequence
from time import perf_counter_ns
from typing import Any

import numpy as np

from autotape._backends.native.driver import FIRST_EXTERNAL_SLOT, ROW_WIDTH, driver
from autotape._backends.native.jit import compile_kernels
from autotape._backends.native.kernels import describe, plan_calls
from autotape._backends.native.memory import ALIGNMENT, plan_memory
from autotape._backends.native.schedule import Fallback, Schedule, Step
from autotape._backends.native.sources import Buffer, Strided
from autotape._backends.numpy_backend import Report, Runner
from autotape._compiler.tracing import GuardFailed
from autotape._core.op import outputs_of
from autotape._core.types import Arrays

_FAILURES = (GuardFailed, IndexError, np.linalg.LinAlgError)


class _Workspace:
    """The memory of one call in flight."""

    def __init__(self, size: int, slots: int) -> None:
        raw = np.empty(size + ALIGNMENT, np.uint8)
        self.memory = raw[-raw.ctypes.data % ALIGNMENT :]
        self.bases = np.zeros(slots, np.int64)
        self.bases[1] = self.memory.ctypes.data
        self.address = self.bases.ctypes.data


class Executable:
    def __init__(
        self,
        schedule: Schedule,
        inputs: Sequence[Strided],
        outputs: Sequence[Strided],
        keeps_memory: bool,
    ) -> None:
        self._inputs = [(x.shape, x.dtype) for x in inputs]
        self._outputs = [(x.shape, x.dtype) for x in outputs]
        self._slots = {x.buffer: i for i, x in enumerate([*inputs, *outputs], FIRST_EXTERNAL_SLOT)}
        self._plan = plan = plan_memory(plan_calls(schedule.steps), schedule.cycles)
        self._compiled = compile_kernels(
            call.kernel for call in plan.calls if call.kernel is not None
        )
        self._idle: deque[_Workspace] = deque(maxlen=None if keeps_memory else 0)
        self._drive = driver()

        places = [self._place(*operand) for call in plan.calls for operand in call.operands]
        self._operands = np.array(places, np.int64)
        row_of: dict[Any, int] = {call.step: i for i, call in enumerate(plan.calls)}
        self._end = len(plan.calls)
        row_of.update({failure: self._end + 1 + i for i, failure in enumerate(_FAILURES)})
        rows, operands = [], self._operands.ctypes.data
        for i, call in enumerate(plan.calls):
            kernel = (
                (0, 0, 1)
                if call.kernel is None
                else (self._compiled[call.kernel].address, operands, call.kernel.parts)
            )
            rows.append(
                (*kernel, row_of.get(call.step.next, i + 1), row_of.get(call.step.otherwise, 0))
            )
            operands += 16 * len(call.operands)
        self._table = np.array(rows + [(0,) * ROW_WIDTH] * (1 + len(_FAILURES)), np.int64)
        self._address = self._table.ctypes.data

    def _place(self, buffer: Buffer, offset: int) -> tuple[int, int]:
        """The slot that holds a base address, and the distance in bytes from it."""
        distance = offset * buffer.dtype.itemsize
        buffer = self._plan.homes.get(buffer, buffer)
        if buffer.data is not None:
            return 0, buffer.data.ctypes.data + distance
        if buffer.is_external:
            return self._slots[buffer], distance
        return 1, self._plan.offsets[buffer] + distance

    def run(self, *arguments: object) -> tuple[Any, ...]:
        inputs = []
        for x, (shape, dtype) in zip(arguments, self._inputs, strict=True):
            x = np.asarray(x, dtype, "C")
            if x.shape != shape:  # the kernels would read out of bounds
                raise ValueError(f"the graph was compiled for shape {shape}, not {x.shape}")
            inputs.append(x if x.flags.aligned else x.copy())
        outputs = [np.empty(shape, dtype) for shape, dtype in self._outputs]
        arrays = (*inputs, *outputs)
        try:
            space = self._idle.pop()
        except IndexError:
            space = _Workspace(self._plan.size, FIRST_EXTERNAL_SLOT + len(arrays))
        try:
            row = self._drive(self._address, space.address, id(arrays), len(arrays), 0)
            while row != self._end:
                row = self._drive(
                    self._address, space.address, 0, 0, self._resume(row, space, arrays)
                )
        finally:
            self._idle.append(space)
        return tuple([x if x.ndim else x[()] for x in outputs])

    def timed(self, report: Report) -> Runner:
        """As `run`, but a row at a time, with a report of each."""
        kernels, count = [describe(call) for call in self._plan.calls], len(self._table)
        table = np.concatenate([self._table, np.zeros_like(self._table)])
        table[:count, 3:] += count  # each row now leads to an empty one, where the driver returns
        address = table.ctypes.data

        def note(row: int, start: int) -> None:
            if kernel := kernels[row]:
                report(*kernel, None, start, perf_counter_ns())

        def drive(_: int, bases: int, arrays: int, length: int, row: int) -> int:
            while True:
                start = perf_counter_ns()
                reached = self._drive(address, bases, arrays, length, row)
                if reached == row:
                    return row
                note(row, start)
                row, length = reached - count, 0

        def resume(row: int, space: _Workspace, arrays: Arrays) -> int:
            start, following = perf_counter_ns(), self._resume(row, space, arrays)
            note(row, start)
            return following

        twin = copy.copy(self)
        vars(twin).update(_drive=drive, _resume=resume, _table=table)
        return twin.run

    def _resume(self, row: int, space: _Workspace, arrays: Arrays) -> int:
        """Do what the driver stopped for, and say where it is to go on."""
        if row > self._end:
            raise _FAILURES[row - self._end - 1]("an index is out of bounds")
        step: Step = self._plan.calls[row].step
        if not isinstance(step, Fallback):
            return row

        def array(x: Strided) -> Any:
            slot, distance = self._place(x.buffer, x.offset)
            if slot == 0:
                memory, distance = x.buffer.data, x.offset * x.dtype.itemsize
            else:
                memory = space.memory if slot == 1 else arrays[slot - FIRST_EXTERNAL_SLOT]
            strides = [s * x.dtype.itemsize for s in x.strides]
            if 0 in x.shape:
                return np.empty(x.shape, x.dtype)
            return np.ndarray(x.shape, x.dtype, memory, distance, None if x.is_whole else strides)

        results = step.function(*[array(x) if x.shape else array(x)[()] for x in step.operands])
        for x, result in zip(step.results, outputs_of(results), strict=True):
            array(x)[...] = result
        return row + 1
