"""Where a loop that Python is about to run offers itself for rolling."""

import ast
import builtins
import itertools
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from types import CellType, FunctionType
from typing import Any

import numpy as np

from autotape._compiler.control_ops import BUDGET
from autotape._compiler.origins import ORIGIN
from autotape._compiler.tracing import NODE_LIMIT, TooLong, Trace, weakened
from autotape._core import Tensor
from autotape._core.context import current
from autotape._core.types import Func
from autotape._rolling.counts import Count, for_graph, for_python
from autotape._rolling.numbers import Numbers
from autotape._rolling.places import PLACES, Found
from autotape._rolling.regions import REGION, Region
from autotape._rolling.reports import RECORD, LoopReport, Record, note
from autotape._rolling.sequences import DEFERRED, Deferred, Indexed, indexed
from autotape._rolling.sources import offering_loops
from autotape._rolling.statements import BROKE, RESULT, RETURNED, Frame, after_first, is_short
from autotape._rolling.syntax import TOTAL, Liveness, Loop, Names, leaves, stored_in
from autotape._rolling.values import Lost, Unlike, Unrollable, content, fill, is_number
from autotape.numpy._conversion import operand
from autotape.numpy._switches import original_of

_FAILURES = 6  # of one loop in one trace, after which it is left to Python
_MANY_TIMES, _WORTH_REPEATING = 8, 64  # in a loop that is unrolled, each costs a loop of its own
_MOST_PLACES = 32  # each is found by tracing the body once more
_SAMPLE = 32  # iterations, which tell whether the rest will fit in a trace


class Site:
    """A loop in the source."""

    def __init__(self, node: Loop, liveness: Liveness, file: str) -> None:
        self.node, self.liveness, self.file = node, liveness, file

    def begin(self, variables: FunctionType) -> "Attempt":
        return Attempt(self, variables)


@contextmanager
def _settings(values: Mapping[Any, object]) -> Iterator[None]:
    """Of context variables."""
    tokens = [(variable, variable.set(value)) for variable, value in values.items()]
    try:
        yield
    finally:
        for variable, token in tokens:
            variable.reset(token)


def _innermost_trace() -> Trace | None:
    context = current()
    traces = [scope for scope in context.active if isinstance(scope, Trace) and scope.open]
    is_fit = traces and RECORD.get() and not context.placements
    return traces[-1] if is_fit else None


class Attempt:
    """One run of a loop. It is tried before its first iteration, and perhaps again after it."""

    def __init__(self, site: Site, variables: FunctionType) -> None:
        self.site, self.variables, self.trace = site, variables, _innermost_trace()
        self.frame: Frame | None = None  # once it has rolled
        self.own: dict[str, CellType] = {}  # a comprehension's variables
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

    def _collected(self) -> list[Any]:
        """The list that will get a comprehension's items, but for those that Python computes."""
        self.own = {name: CellType() for name in stored_in([self.site.node])}
        self.own[TOTAL] = CellType(items := list[Any]())
        return items

    def listed(self, comprehension: Func) -> list[Any]:
        items = self._collected()
        first = comprehension(self)
        return first + items if self.frame else first

    def summed(self, generator: Func, add: Func) -> Any:
        self.trace = self.trace if add is builtins.sum else None
        items = self._collected()
        first = add(generator(self))
        if not items or type(items[0]) is not Tensor or items[0].dtype.kind not in "fc":
            return sum(items, first) if items else first
        total = np.sum(operand(items), axis=0)
        return first + (weakened(total) if is_number(items[0]) else total)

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
        code, liveness = self.variables.__code__, site.liveness
        cells: dict[str, Any] = dict(zip(code.co_freevars, self.variables.__closure__ or ()))
        cells |= self.own
        needed = liveness.after[site.node] & stored_in([site.node]) - liveness.declared | {RESULT}
        places: dict[str, Any] = {}
        before: dict[str, Any] = {}
        try:
            with _settings({REGION: None, ORIGIN: None, PLACES: places}):
                while not self.frame:
                    cells |= places
                    before = {name: content(cell) for name, cell in cells.items()} | before
                    self._try(cells, sequence, numbers, needed)
        except Exception as error:
            for name, value in before.items():
                fill(cells[name], value)
            self.tries = self.tries - 1 if isinstance(error, Unlike) else 0
            record.failures[site] += 1
            self._fail(error if isinstance(error, Unrollable) else Unrollable(str(error)))
            return False
        record.successes[site] += 1
        for name, old in before.items():  # a variable that is lost is never read
            new = content(cells[name])
            is_new = type(new) is not Lost and new is not for_graph(old)
            fill(cells[name], for_python(new) if is_new else old)
        return True

    def _try(
        self, cells: dict[str, Any], sequence: Indexed | None, numbers: Numbers, needed: Names
    ) -> None:
        """It ends with a frame, unless it has found a further place that the loop stores into."""
        site, liveness = self.site, self.site.liveness
        if "raise" in np.geterr().values():
            raise Unrollable("NumPy is set to raise floating-point errors")
        if len(PLACES.get()) > _MOST_PLACES:
            raise Unrollable(f"it stores into more than {_MOST_PLACES} attributes and items")
        for cell in cells.values():
            if type(count := content(cell)) is Count:
                fill(cell, count.as_operand())
        own = {name: cell for name, cell in cells.items() if name not in liveness.declared}
        frame = Frame(liveness, site.file, own, cells, self.variables.__globals__, numbers)
        with suppress(Found), frame.located(site.node):
            if sequence is None:
                _check_test(frame, site.node)
            frame.roll(site.node, sequence, needed)
            self.frame = frame

    def _fail(self, failure: Unrollable) -> None:
        self.report = note(self.site.file, self.site.node.lineno, failure)

    def _says(self, name: str) -> Any:
        return self.frame and content(self.frame.cells[name])

    def broke(self) -> bool:
        return bool(self._says(BROKE))

    def returned(self) -> bool:
        return bool(self._says(RETURNED))

    def value(self) -> Any:
        return for_python(self._says(RESULT))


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
    settings = {RECORD: None if functions is None else record, BUDGET: budget}
    with _settings(settings), offering_loops(functions or (), Site) as unread:
        for code in [function.__code__ for function in unread]:
            note(code.co_filename, code.co_firstlineno, Unrollable("its source has changed"))
        yield record
