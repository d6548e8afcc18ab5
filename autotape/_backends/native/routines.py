"""Each outermost loop as one function, into which its small kernels are written.

Small buffers become its local variables, which LLVM then keeps in registers. Large kernels and
calls into Python stay rows of the table, and the function performs those.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from autotape._backends.native.driver import FIRST_FAILURE, ROW_WIDTH, STACK_END, STACK_TOP, driver
from autotape._backends.native.emitter import is_native
from autotape._backends.native.ir import BYTE, INDEX, Code, Val
from autotape._backends.native.jit import Kernel, pointer_to
from autotape._backends.native.kernels import Launch
from autotape._backends.native.memory import Plan
from autotape._backends.native.schedule import Direct, Loop, Product, Step
from autotape._backends.native.sources import Buffer
from autotape._compiler.tracing import GuardFailed
from autotape._core import Spec
from autotape._core.types import DType, NDArray

FAILURES: dict[type[BaseException], str] = {
    BaseException: "Python raised it",
    GuardFailed: "",
    IndexError: "an index is out of bounds",
    np.linalg.LinAlgError: "a matrix is singular, or is not positive definite",
}
STATUS = np.dtype(np.int32)
LOCAL_BYTES, _INLINE_WORK = 512, 4096
_WORK_BETWEEN_POLLS = 1 << 26  # about a twentieth of a second


class _Place(NamedTuple):
    """How a routine sees a buffer."""

    dtype: DType
    size: int
    data: bytes | None = None  # of a small constant
    is_local: bool = False
    is_fetched: bool = False  # a local one has a value before the loop
    is_returned: bool = False
    moves: bool = False


class _Line(NamedTuple):
    """One step. Lines and failures are known by their numbers."""

    kernel: Kernel | None  # with none, the next of the routine's rows is performed
    operands: tuple[tuple[int, int], ...]  # a place, and an offset in elements
    next: int
    otherwise: int  # a line, or a negated status
    work: int


class Body(Code):
    """The code of a routine, as its kernels see it."""

    def __init__(self, code: Code) -> None:
        vars(self).update(vars(code))
        self.pointers: list[str] = []
        self.cells: list[str | None] = []  # that hold the addresses of the operands that move
        self.top, self.end = self.local(INDEX, 1), self.local(INDEX, 1)  # of the stacks' block

    def operand(self, i: int) -> str:
        return self.pointers[i]

    def point(self, cell: str | None, pointer: str) -> None:
        self.lines.append(f"store ptr {pointer}, ptr {cell}")

    def perform(self, row: str) -> None:
        """If an operand has moved, from a copy of the row that has the present addresses."""
        if self.pointers:
            original, row = row, self.local(INDEX, ROW_WIDTH)
            table = self.local(INDEX, 2 * len(self.pointers))
            self.copy(row, original, 8 * ROW_WIDTH)
            self.point(self.offset(row, INDEX, 1), table)
            for i, pointer in enumerate(self.pointers):
                self.store(self.offset(table, INDEX, 2 * i), self.literal(0))
                self.point(self.offset(table, INDEX, 2 * i + 1), pointer)
        call = f"call i32 {pointer_to(driver().perform.address)}(ptr %bases, ptr {row})"
        self.check(status := self.value(call, STATUS))
        self.require(status.compare("eq", 0))

    def check(self, status: Val) -> None:
        """Leave with the status of a call, if it is a kind of failure."""
        failure, self.failure = self.failure, f"ret {status}"
        self.require(status < FIRST_FAILURE)
        self.failure = failure

    def ask(self, question: int) -> None:
        call = f"call i32 {pointer_to(driver().ask.address)}(ptr %bases, i64 {question}) cold"
        self.check(self.value(call, STATUS))

    def share_stack(self, gives: bool) -> None:
        for own, slot in ((self.top, STACK_TOP), (self.end, STACK_END)):
            pair = own, self.offset("%bases", INDEX, slot)
            self.store(pair[gives], self.load(pair[not gives], INDEX))


class Routine(NamedTuple):
    places: tuple[_Place, ...]  # the operands, but for the last, which is the first of its rows
    lines: tuple[_Line, ...]
    parts: int = 1
    is_optimised: bool = True

    def emit(self, outer: Code) -> None:
        homes = [outer.operand(i) for i in range(len(self.places) + 1)]
        code, rows = Body(outer), itertools.count(0, ROW_WIDTH)
        pointers = [_pointer(code, place, home) for place, home in zip(self.places, homes)]
        code.share_stack(gives=False)
        code.store(patience := code.local(INDEX, 1), code.literal(_WORK_BETWEEN_POLLS))
        targets = {x.next for i, x in enumerate(self.lines) if x.next != i + 1}
        targets |= {x.otherwise for x in self.lines}
        for i, line in enumerate(self.lines):
            if i in targets:
                code.lines.append(f"br label %line{i}")
                code.start(f"line{i}")
            jumps = line.otherwise >= 0
            code.failure = (
                f"br label %line{line.otherwise}" if jumps else f"ret i32 {-line.otherwise}"
            )
            code.cells = [pointers[k] if self.places[k].moves else None for k, _ in line.operands]
            code.pointers = [
                code.offset(
                    code.temporary(f"load ptr, ptr {cell}") if cell else pointers[k],
                    BYTE,
                    offset * self.places[k].dtype.itemsize,
                )
                for (k, offset), cell in zip(line.operands, code.cells)
            ]
            if line.kernel is None:
                code.perform(code.offset(homes[-1], INDEX, next(rows)))
            else:
                line.kernel.emit(code)
            if line.next <= i:
                _poll(code, patience, sum(x.work for x in self.lines[line.next : i + 1]))
            if line.next != i + 1:
                code.lines.append(f"br label %line{line.next}")
                code.start(code.name("unreached"))
        code.lines.append(f"br label %line{len(self.lines)}")
        code.start(f"line{len(self.lines)}")
        code.share_stack(gives=True)
        for place, pointer, home in zip(self.places, pointers, homes):
            if place.is_returned:
                code.copy(home, pointer, place.size * place.dtype.itemsize)


def _pointer(code: Body, place: _Place, home: str) -> str:
    """For a buffer that moves, its cell."""
    if place.moves:
        code.point(cell := code.local(INDEX, 1), home)
        return cell
    if not place.is_local:
        return home
    pointer = code.local(place.dtype, place.size)
    if place.data is not None:
        for i, x in enumerate(np.frombuffer(place.data, place.dtype)):
            code.store(code.offset(pointer, place.dtype, i), code.literal(x, place.dtype))
    elif place.is_fetched:
        code.copy(pointer, home, place.size * place.dtype.itemsize)
    return pointer


def _poll(code: Body, patience: str, work: int) -> None:
    """Now and then let Python run its signal handlers."""

    def listen() -> None:
        code.ask(0)
        code.store(patience, code.literal(_WORK_BETWEEN_POLLS))

    code.store(patience, left := code.load(patience, INDEX) - work)
    code.when(left < 0, listen)


def _work(call: Launch) -> int:
    step = call.step
    if isinstance(step, Loop):
        return math.prod(step.shape)
    if isinstance(step, Product):
        return step.operands[0].size * step.operands[1].shape[-1]
    if isinstance(step, Direct):
        return step.work
    return 1 if call.kernel is not None else _INLINE_WORK + 1


def _is_inline(call: Launch) -> bool:
    return call.kernel is not None and call.kernel.parts == 1 and _work(call) <= _INLINE_WORK


def _routine(plan: Plan, span: range, uses: dict[Buffer, list[int]], rows: NDArray) -> Launch:
    calls = plan.calls[span.start : span.stop]
    number = {call.step: i for i, call in enumerate(plan.calls[span.start : span.stop + 1])}
    number |= {kind: -FIRST_FAILURE - i for i, kind in enumerate(FAILURES)}  # type: ignore[misc]
    found: dict[Buffer, int] = {}
    shared, written, lines = set[Buffer](), set[Buffer](), []
    for i, call in enumerate(calls):
        step, operands = call.step, [(plan.homes.get(b, b), at) for b, at in call.operands]
        written.update(plan.homes.get(b, b) for b in step.writes)
        if not (is_inline := _is_inline(call)):
            shared.update(b for b, _ in operands)
        is_placed = is_inline or any(b.moves for b, _ in operands)
        places = [(found.setdefault(b, len(found)), at) for b, at in operands if is_placed]
        jumps = number.get(step.next, i + 1), number.get(step.otherwise, -FIRST_FAILURE)  # type: ignore[arg-type]
        lines.append(_Line(call.kernel if is_inline else None, tuple(places), *jumps, _work(call)))

    def place(b: Buffer) -> _Place:
        if b in shared or b.nbytes > LOCAL_BYTES or not is_native(Spec((b.size,), b.dtype)):
            return _Place(b.dtype, 0, moves=b.moves)
        if b.data is not None:
            return _Place(b.dtype, b.size, b.data.tobytes(), True)
        is_returned = b in written and (b.is_external or uses[b][-1] >= span.stop)
        return _Place(
            b.dtype, b.size, None, True, b.is_external or uses[b][0] < span.start, is_returned
        )

    table = Buffer(rows.size, INDEX, rows)
    operands = [(b, 0) for b in (*found, table)]
    return Launch(calls[0].step, Routine(tuple(map(place, found)), tuple(lines)), operands)


def linked(
    plan: Plan, loops: Sequence[tuple[Step, Step]], rows: NDArray
) -> tuple[list[Launch], list[Launch]]:
    """The calls with one for each outermost loop, and those that the loops perform from `rows`."""
    position = {call.step: i for i, call in enumerate(plan.calls)}
    uses: dict[Buffer, list[int]] = defaultdict(list)
    for i, call in enumerate(plan.calls) if loops else ():
        for buffer, _ in call.operands:
            uses[plan.homes.get(buffer, buffer)].append(i)
    calls, called, done = list[Launch](), list[Launch](), 0
    for first, last in sorted([(position[a], position[b]) for a, b in loops]):
        if first >= done:
            calls += plan.calls[done:first]
            calls.append(_routine(plan, range(first, done := last + 1), uses, rows[len(called) :]))
            called += [call for call in plan.calls[first:done] if not _is_inline(call)]
    return calls + plan.calls[done:], called
