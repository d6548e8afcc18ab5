"""Where a loop that Python is about to run offers itself for rolling."""

import ast
import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any

from autotape._compiler.control_ops import BUDGET
from autotape._compiler.origins import ORIGIN
from autotape._compiler.tracing import NODE_LIMIT, TooLong, Trace
from autotape._core.context import current
from autotape._devices.split_tracing import splits_here
from autotape._rolling.numbers import Numbers
from autotape._rolling.regions import REGION, Region
from autotape._rolling.reports import RECORD, LoopReport, Record, note
from autotape._rolling.sequences import DEFERRED, Deferred, Indexed, indexed
from autotape._rolling.sources import offering_loops
from autotape._rolling.statements import BROKE, RESULT, RETURNED, Frame, after_first, is_short
from autotape._rolling.syntax import Definition, Loop, leaves, liveness_of, stored_in
from autotape._rolling.values import Lost, Unlike, Unrollable, content, fill
from autotape.numpy._switches import original_of

_FAILURES = 6  # of one loop in one trace, after which it is left to Python
_MANY_TIMES, _WORTH_REPEATING = 8, 64  # in a loop that is unrolled, each costs a loop of its own
_SAMPLE = 32  # iterations, which tell whether the rest will fit in a trace


class Site:
    """A loop in the source."""

    def __init__(self, node: Loop, function: Definition, file: str) -> None:
        self.node, self.function, self.file = node, function, file

    def begin(self, variables: FunctionType) -> "Attempt":
        return Attempt(self, variables)


def _innermost_trace() -> Trace | None:
    context = current()
    traces = [scope for scope in context.active if isinstance(scope, Trace) and scope.open]
    is_fit = traces and RECORD.get() and not context.placements and not splits_here()
    return traces[-1] if is_fit else None


class Attempt:
    """One run of a loop. It is tried before its first iteration, and perhaps again after it."""

    def __init__(self, site: Site, variables: FunctionType) -> None:
        self.site, self.variables, self.trace = site, variables, _innermost_trace()
        self.frame: Frame | None = None  # once it has rolled
        self.report: LoopReport | None = None
        self.tries = 2 if self.trace else 0

    def call(self, function: Any, /, *args: object, **options: object) -> Any:
        is_deferred = self.trace and any(original_of(function) is x for x in DEFERRED)
        if is_deferred:
            return Deferred(original_of(function), args, options)
        return function(*[iter(x) if type(x) is Deferred else x for x in args], **options)

    def over(self, items: Any) -> Iterable[Any]:
        if not self.trace:
            return items
        numbers, node = Numbers(), self.site.node
        try:
            sequence = indexed(items, numbers)
        except Exception:  # Python will say what is wrong with them
            sequence = None
        if sequence is None or is_short(node, sequence.count):
            self._fail(Unrollable("it is short" if sequence else "it goes over Python's objects"))
            return items
        return () if self._rolls(sequence, numbers) else self._unrolled(items, sequence, numbers)

    def _unrolled(self, items: Any, sequence: Indexed, numbers: Numbers) -> Iterator[Any]:
        assert self.trace
        remaining, nodes = iter(items), self.trace.builder.nodes
        yield from itertools.islice(remaining, 1)
        is_rest_known = indexed(items, numbers).count == sequence.count  # type: ignore[union-attr]
        if is_rest_known and self._rolls(after_first(sequence, numbers), numbers):
            return
        before = len(nodes)
        yield from itertools.islice(remaining, _SAMPLE)
        size = before + (len(nodes) - before) * sequence.count // _SAMPLE
        if size > 2 * NODE_LIMIT and not leaves(self.site.node.body, (ast.Break,)):
            raise TooLong(f"The loop at {self.report}. ")
        yield from remaining

    def goes_on(self) -> bool:
        return not (self.tries and self._rolls(None, Numbers()))

    def _rolls(self, sequence: Indexed | None, numbers: Numbers) -> bool:
        site, record = self.site, RECORD.get() or Record()
        is_repeated = (
            record.successes[site] >= _MANY_TIMES and sequence and sequence.count < _WORTH_REPEATING
        )
        if not self.tries or record.failures[site] >= _FAILURES or is_repeated:
            self.tries = 0
            return False
        code, liveness = self.variables.__code__, liveness_of(site.function)
        cells = dict(zip(code.co_freevars, self.variables.__closure__ or ()))
        assigned = stored_in([site.node]) - liveness.declared
        own = {name: cell for name, cell in cells.items() if name not in liveness.declared}
        frame = Frame(liveness, site.file, own, cells, self.variables.__globals__, numbers)
        before = [(cell, content(cell)) for cell in cells.values()]
        tokens = REGION.set(None), ORIGIN.set(None)
        try:
            with frame.located(site.node):
                if sequence is None:
                    _check_test(frame, site.node)
                frame.roll(site.node, sequence, liveness.after[site.node] & assigned | {RESULT})
        except Exception as error:
            for cell, value in before:
                fill(cell, value)
            self.tries = self.tries - 1 if isinstance(error, Unlike) else 0
            record.failures[site] += 1
            self._fail(error if isinstance(error, Unrollable) else Unrollable(str(error)))
            return False
        finally:
            REGION.reset(tokens[0])
            ORIGIN.reset(tokens[1])
        for cell, value in before:
            if type(content(cell)) is Lost:
                fill(cell, value)
        self.frame = frame
        record.successes[site] += 1
        return True

    def _fail(self, failure: Unrollable) -> None:
        self.report = note(self.site.file, self.site.node.lineno, failure)

    def _says(self, name: str) -> Any:
        return self.frame and content(self.frame.cells[name])

    def broke(self) -> bool:
        return bool(self._says(BROKE))

    def returned(self) -> bool:
        return bool(self._says(RETURNED))

    def value(self) -> Any:
        return self._says(RESULT)


def _check_test(frame: Frame, node: Any) -> None:
    """The first test comes before the loop, and Python will repeat it if that does not roll."""
    with (region := Region()).entered(frame.cells):
        frame.test(node.test)
    if region.trace.assigned:
        raise Unrollable("its test assigns a Variable")


@contextmanager
def rolling(functions: Iterable[FunctionType] | None, budget: int) -> Iterator[Record]:
    """In the block, the loops of these functions roll if they are traced."""
    record = Record()
    tokens = RECORD.set(None if functions is None else record), BUDGET.set(budget)
    try:
        with offering_loops(functions or (), Site) as unread:
            for code in [function.__code__ for function in unread]:
                note(code.co_filename, code.co_firstlineno, Unrollable("its source has changed"))
            yield record
    finally:
        RECORD.reset(tokens[0])
        BUDGET.reset(tokens[1])
