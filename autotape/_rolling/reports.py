"""What became of each loop of a trace."""

import ast
from contextvars import ContextVar
from typing import NamedTuple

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


# By place. It is `None` unless a function is being traced whose loops may roll.
REPORTS = ContextVar[dict[tuple[str, int], LoopReport] | None]("autotape.loops", default=None)


def note(file: str, node: ast.stmt | int, failure: Unrollable | None) -> None:
    line, reports = node if isinstance(node, int) else node.lineno, REPORTS.get()
    where = f" ({failure.line})" if failure and failure.line else ""
    if reports is not None:
        reports[file, line] = LoopReport(file, line, not failure, failure and f"{failure}{where}")
