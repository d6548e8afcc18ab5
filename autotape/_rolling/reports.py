"""What became of each loop of a trace."""

from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from autotape._core import WriteError
from autotape._rolling.values import Unrollable


class LoopReport(NamedTuple):
    """What `at.graph.loops` says of one `for` or `while`."""

    file: str
    line: int
    rolled: bool
    reason: str | None  # why not

    def __str__(self) -> str:
        return (
            f"{self.file}:{self.line}: {'rolled' if self.rolled else f'unrolled, as {self.reason}'}"
        )


@dataclass
class Record:
    """Of one trace whose loops may roll."""

    reports: dict[tuple[str, int], LoopReport] = field(default_factory=dict)
    successes: Counter[object] = field(default_factory=Counter)  # for each loop
    failures: Counter[object] = field(default_factory=Counter)

    def may_have_caused(self, error: Exception) -> bool:
        """Even a loop that failed to roll may have spoiled the aliases of an array."""
        return bool(self.successes or (self.failures and isinstance(error, WriteError)))


RECORD = ContextVar[Record | None]("autotape.loops", default=None)


def note(file: str, line: int, failure: Unrollable | None) -> LoopReport:
    where = f" ({failure.line})" if failure and failure.line else ""
    report = LoopReport(file, line, not failure, f"{failure}{where}" if failure else None)
    if record := RECORD.get():
        record.reports[file, line] = report
    return report
