"""Named totals with labels. They count rare events, so that no op pays for them."""

import threading
from collections.abc import Hashable, Sequence

from autotape._core.errors import ArgumentError

Totals = dict[tuple[Hashable, ...], float]

COUNTERS: dict[str, "Counter"] = {}
_lock = threading.RLock()


class Counter:
    """A total for each combination of the values of `labels`, which `counters` reports as `name`.

    Counters of one name share their totals, and any thread may add to them.

    >>> images = at.runtime.Counter("images", labels=["split"])
    >>> images.add(32, split="train")
    >>> at.runtime.counters()["images"]
    {('train',): 32}
    """

    def __init__(self, name: str, labels: Sequence[str] = ()) -> None:
        self.name = name
        self.labels = (labels,) if isinstance(labels, str) else tuple(labels)
        self._totals: Totals = {}
        first = COUNTERS.setdefault(name, self)
        if first.labels != self.labels or type(first) is not type(self):
            raise ArgumentError(
                f"there is already a counter {name!r}, with the labels {first.labels}; "
                "choose another name"
            )
        self._totals = first._totals

    def add(self, amount: float = 1, /, **labels: Hashable) -> None:
        """Add `amount` to one total, given a value for each label."""
        if labels.keys() != set(self.labels):
            raise ArgumentError(
                f"counter {self.name!r} has the labels {self.labels}, not {tuple(labels)}"
            )
        key = tuple([labels[label] for label in self.labels])
        with _lock:
            self._totals[key] = self._totals.get(key, 0) + amount

    def _read(self) -> Totals:
        return self._totals.copy()


traces = Counter("traces", ["function"])
guard_failures = Counter("guard_failures", ["function", "guard"])
native_fallbacks = Counter("native_fallbacks", ["op"])
transferred_bytes = Counter("transferred_bytes", ["device", "direction"])
compile_seconds = Counter("compile_seconds", ["backend"])
