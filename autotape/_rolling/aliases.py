"""Arrays that variables share. A graph's loop passes values on, where Python's passes objects."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape._compiler.tracing import Trace
from autotape._core import Tensor
from autotape._core.foreign import owner_of
from autotape._core.layouts import in_doubt, possible_aliases
from autotape._core.types import Array
from autotape._core.views import as_array, history_of, lineage, spoil, view_of, was_written, write
from autotape._rolling.values import Unlike, Unrollable, is_mutable

PLAIN = "it writes to an ndarray; make that with autotape.numpy, or at.adopt the module"
_SHARED = "a compiled loop or branch may have left this array as another name for an ndarray"


Key = tuple[int, int]  # a root's id, and how many iterations ago it was made


class Slot(NamedTuple):
    """One array of a loop's state."""

    start: Array  # `None` if it does not matter
    argument: Array  # what the body was given for it, if anything
    end: Array


def roots_of(x: Array) -> list[Any]:
    if not is_mutable(x):
        return []
    return possible_aliases(x) if isinstance(x, Tensor) else [x]


def is_plain(roots: Sequence[Any]) -> bool:
    """Whether one is an ndarray or stands for one, whose later changes no tensor would see."""
    return any(type(x) is np.ndarray or history_of(x).lock in (PLAIN, _SHARED) for x in roots)


def touch(root: Tensor) -> None:
    """A write that changes nothing, for its checks and for what it does to aliases."""
    write(root, lambda old: old)


class Sharing:
    """Made at the end of a body. It tells later which results may be the same array."""

    def __init__(self, traces: Sequence[Trace], lent: Collection[Tensor]) -> None:
        self._traces, self._lent = traces, set(map(id, lent))
        self.delay = 1  # the most iterations for which an array is handed from name to name
        self.consumed: list[Tensor] = []  # starts that the loop writes to, under some name
        self.sources: list[dict[Key, Any]] = []  # of each result: outer ones, or None

    def _is_outer(self, root: Any) -> bool:
        return id(root) in self._lent or owner_of(root) not in self._traces

    def _source(self, root: Any, age: int = 0) -> dict[Key, Any]:
        return {(id(root), 0): root} if self._is_outer(root) else {(id(root), age): None}

    def of_branches(self, ends: Sequence[Array]) -> None:
        found = [self._source(root) for x in ends for root in roots_of(x)]
        self.sources.append({key: root for source in found for key, root in source.items()})

    def of_loop(
        self, state: Sequence[Slot], items: Sequence[Array], fewest: float, is_outermost: bool
    ) -> None:
        """The body also collects `items`, and runs at least `fewest` times."""
        slots = [*state, *[Slot(None, None, x) for x in items]]
        place = {id(x.argument): i for i, x in enumerate(slots) if x.argument is not None}
        feeds = [[place[id(y)] for y in roots_of(x.end) if id(y) in place] for x in slots]
        hot = {i for i in place.values() if is_mutable(x := slots[i].argument) and was_written(x)}
        while more := {j for i in hot for j in feeds[i]} - hot:
            hot |= more
        for i in place.values():
            self._check(slots, i, i in hot)
        self.consumed = [slots[i].start for i in hot]
        self.delay = 1 + sum(map(bool, feeds[: len(state)]))
        for i in range(len(slots)):
            # After `age` iterations, slot `i` has what began in those of `chain[age]`.
            chain = [{i}]
            while chain[-1] and len(chain) <= self.delay + 1:
                chain.append({k for j in chain[-1] for k in feeds[j]})
            is_item, goes_round, found = i >= len(state), bool(chain[-1]), dict[Key, Any]()
            for age, j in [(age, j) for age, group in enumerate(chain) for j in group]:
                ends = [y for y in roots_of(slots[j].end) if id(y) not in place]
                may_be_start = (goes_round or is_item or age >= fewest) and j not in hot
                starts = roots_of(slots[j].start) if may_be_start else []
                if is_item and (goes_round or any(map(self._is_outer, ends)) or is_plain(ends)):
                    raise Unrollable("a list collects an array that has other names too")
                if is_outermost and not is_item and is_plain(ends + starts * goes_round):
                    raise Unlike("a variable may end as another name for an ndarray")
                for root in starts + ends:
                    found |= self._source(root, age)
                found |= {(id(slots[k].argument), age): None for k in feeds[j] if not age}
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

    def apply(self, results: Sequence[Sequence[Array]]) -> None:
        """What may be shared can be read until one of its names is written to."""
        for start in self.consumed:
            spoil(start)
        first: dict[Key, Any] = {}
        for result, sources in [(x, y) for xs, y in zip(results, self.sources) for x in xs]:
            for key, root in sources.items() if type(result) is Tensor else ():
                other = first.setdefault(key, result) if root is None else root
                if not isinstance(other, Tensor):
                    as_array(lineage(result)[-1], _SHARED)
                elif other is not result:
                    in_doubt(result, other)
