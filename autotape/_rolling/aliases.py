"""Arrays that variables share. A graph's loop passes values on, where Python's passes objects."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from autotape._compiler.tracing import Trace
from autotape._core import Tensor
from autotape._core.foreign import owner_of
from autotape._core.layouts import in_doubt, possible_aliases
from autotape._core.types import Array
from autotape._core.views import as_array, lineage, spoil, view_of, was_written, write
from autotape._rolling.values import Unlike, is_mutable

_SHARED = "a compiled loop or branch may have left this array as another name for an ndarray"


class Slot(NamedTuple):
    """One array of a loop's state."""

    start: Array  # `None` if it does not matter
    argument: Array  # what the body was given for it, if anything
    end: Array


def roots_of(x: Array) -> list[Any]:
    if not is_mutable(x):
        return []
    return possible_aliases(x) if isinstance(x, Tensor) else [x]


def touch(root: Tensor) -> None:
    """A write that changes nothing, for its checks and for what it does to aliases."""
    write(root, lambda old: old)


class Sharing:
    """Made at the end of a body. It tells later which results may be the same array."""

    def __init__(self, traces: Sequence[Trace], lent: Collection[Tensor]) -> None:
        self._traces, self._lent = traces, set(map(id, lent))
        self.consumed: list[Tensor] = []  # starts that the loop writes to, under some name
        self.sources: list[dict[tuple[int, int], Any]] = []  # of each result: outer ones, or None

    def _is_outer(self, root: Any) -> bool:
        return id(root) in self._lent or owner_of(root) not in self._traces

    def _source(self, root: Any, age: int = 0) -> dict[tuple[int, int], Any]:
        return {(id(root), 0): root} if self._is_outer(root) else {(id(root), age): None}

    def of_branches(self, ends: Sequence[Array]) -> None:
        found = [self._source(root) for x in ends for root in roots_of(x)]
        self.sources.append({key: root for source in found for key, root in source.items()})

    def of_loop(self, slots: Sequence[Slot], surely_runs: bool) -> None:
        place = {id(x.argument): i for i, x in enumerate(slots) if x.argument is not None}
        feeds = [[place[id(y)] for y in roots_of(x.end) if id(y) in place] for x in slots]
        hot = {i for i in place.values() if is_mutable(x := slots[i].argument) and was_written(x)}
        while more := {j for i in hot for j in feeds[i]} - hot:
            hot |= more
        for i in place.values():
            self._check(slots, i, i in hot)
        self.consumed = [slots[i].start for i in hot]
        for i in range(len(slots)):
            found, age, seen, ahead = dict[tuple[int, int], Any](), 0, set[int](), {i}
            while ahead:
                for j in ahead:
                    starts = (
                        roots_of(slots[j].start)
                        if (age or not surely_runs) and j not in hot
                        else []
                    )
                    for root in starts + [y for y in roots_of(slots[j].end) if id(y) not in place]:
                        found |= self._source(root, age)
                    found |= {(id(slots[k].argument), age): None for k in feeds[j] if not age}
                seen |= ahead
                age, ahead = age + 1, {k for j in ahead for k in feeds[j]} - seen
            self.sources.append(found)

    def _check(self, slots: Sequence[Slot], i: int, is_written: bool) -> None:
        start, _, end = slots[i]
        if any(id(root) in self._lent for root in roots_of(start) + roots_of(end)):
            raise Unlike("a variable is another name for an array that the loop writes to")
        if not is_written:
            return
        others = [x for j, slot in enumerate(slots) if j != i for x in (slot.start, slot.end)]
        seen = [x for trace in self._traces for x, _ in trace.captures.values()] + others
        taken = {id(root) for x in seen for root in roots_of(x)}
        is_own = all(
            type(x) is Tensor and not view_of(x) and id(x) not in taken for x in (start, end)
        )
        if not is_own or self._is_outer(end) or len(roots_of(end)) > 1:
            raise Unlike("an array that changes its name and is written to has other names too")

    def apply(self, results: Sequence[Array]) -> None:
        """What may be shared can be read until one of its names is written to."""
        for start in self.consumed:
            spoil(start)
        first: dict[tuple[int, int], Any] = {}
        for result, sources in zip(results, self.sources):
            for key, root in sources.items() if type(result) is Tensor else ():
                other = first.setdefault(key, result) if root is None else root
                if not isinstance(other, Tensor):
                    as_array(lineage(result)[-1], _SHARED)
                elif other is not result:
                    in_doubt(result, other)
