"""When eager work is worth compiling. It goes by counts and not by a clock, so runs repeat exactly.

Work and costs are rough nanoseconds. Nothing here is locked: a race at worst compiles twice.
"""

import importlib.util
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from autotape._core import Op
from autotape._core.types import Data, DType

# Gives the results, or `None` for values that NumPy should deal with, as it warns of them.
Fused = Callable[[Sequence[Data]], list[Data] | None]

_MOST_ENTRIES = 512


def work_of(op: Op, size: int, dtype: DType) -> int:
    is_costly = op.elementwise and op.allocates and not op.is_cheap
    return size * dtype.itemsize * (6 if is_costly else 1) // 8


@dataclass(slots=True)
class _Entry:
    uses: int = 0
    work: int = 0
    due: float = 0  # the number of uses from which to try it
    fused: Fused | None = None


@dataclass
class Ledger:
    # A script that does less work, or takes fewer gradients, never loads the compiler.
    least_work: float = 1e8
    least_sweeps: int = 4
    least_uses: int = 6
    least_share: float = 1 / 16  # of the cost of compiling it, that each must have worked
    allowance: float = 5e8  # by which all compiling may exceed all work
    work: int = 0
    spent: int = 0
    sweeps: int = 0

    def __post_init__(self) -> None:
        self.entries: dict[Hashable, _Entry] = {}

    def run(
        self,
        key: Hashable,
        work: int,
        cost: int,
        build: Callable[[], Fused | None],
        arrays: Sequence[Data],
    ) -> list[Data] | None:
        """The results of what `build` makes for this key, or `None` if NumPy is to do the work."""
        if (entry := self.entries.get(key)) is None:
            if len(self.entries) >= _MOST_ENTRIES:
                by_work = sorted(self.entries.copy().items(), key=lambda item: item[1].work)
                self.entries = dict(by_work[_MOST_ENTRIES // 2 :])
            entry = self.entries[key] = _Entry(due=self.least_uses)
        entry.uses += 1
        entry.work += work
        self.work += work
        if entry.uses < entry.due:
            return None
        if entry.fused is None:
            if not self._is_worth(entry, cost):
                return None
            self.spent += cost
            entry.fused = build() if importlib.util.find_spec("llvmlite") else None
            if entry.fused is None:
                entry.due = math.inf
                return None
        if (results := entry.fused(arrays)) is None:
            entry.due = 2 * entry.uses  # such values tend to come again
        return results

    def _is_worth(self, entry: _Entry, cost: int) -> bool:
        is_long = self.work >= self.least_work and self.sweeps >= self.least_sweeps
        is_affordable = self.spent + cost <= self.work + self.allowance
        return is_long and is_affordable and entry.work >= self.least_share * cost


LEDGER = Ledger()
