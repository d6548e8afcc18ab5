"""The Python state that a trace reads: guarded if it is constant, and an input if it changes.

A number or an array that has been seen to change is *live*: the next trace finds a tensor in its
place, so that the graph serves for all its values.
"""

import contextlib
import io
import sys
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np

from autotape._autodiff.names import READ
from autotape._autodiff.walker import ATOMS
from autotape._compiler.graph import Graph
from autotape._compiler.guards import GuardedTrace
from autotape._compiler.passes import prune
from autotape._core import Tensor, warn
from autotape._core.foreign import owner_of
from autotape._core.library import is_library_class, is_library_module
from autotape._core.records import reflected
from autotape._core.types import Func, is_a
from autotape._function.checks import Checks, Path
from autotape._function.draws import GENERATORS, MAKERS, Draws
from autotape._function.search import Search, search
from autotape._function.stand_ins import StandIns, can_set, fixed_owners, standing_in


class NotLive(Exception):
    """The function needs the plain value of a live place. Trace it again."""


class Changes:
    """What has changed between the calls of one signature."""

    def __init__(self) -> None:
        self.counts: Counter[Path] = Counter()
        self.plain: set[Path] = set()  # places that cannot be live
        self.reflected: set[str] = set()  # attributes that autotape reads for the function
        self.can_retry = True  # whether what a trace does to Python's state can be undone

    def is_live(self, path: Path, x: Any) -> bool:
        if path in self.plain or not self.counts[path]:
            return False
        if type(x) is int:  # its stand-in only shows whether it is read, which costs a trace
            return self.counts[path] > 1 and abs(x) < 2**63
        if type(x) is np.ndarray or is_a(x, np.number):
            return x.dtype.kind in "iufc"
        return type(x) in (float, complex) or (type(x) is Tensor and owner_of(x) is None)


class Environment:
    """What one trace assumes, and where its live inputs come from."""

    def __init__(self) -> None:
        self.stand_ins: list[Tensor] = []
        self.originals: list[Any] = []  # of the stand-ins, for the call that was traced
        self._tallies: set[int] = set()  # the checks of what the function only counts or logs in
        self._stale: str | None = None  # what makes the trace good for one call only

    def trace(
        self,
        function: Func,
        leaves: Sequence[object],
        changes: Changes,
        trace: GuardedTrace,
        record: Callable[[list[FunctionType]], Graph],
    ) -> None:
        """Call `record`, which runs the function in `trace`, with all those that it may call."""
        may_be_live = changes.can_retry and bool(changes.counts)
        with standing_in if may_be_live else contextlib.nullcontext():
            objects = [x for x in leaves if not is_a(x, (np.ndarray, Tensor))]
            found = search([function, *objects], also_read=changes.reflected)
            fixed = fixed_owners(found) if may_be_live else set()
            self._checks = Checks(
                found,
                leaves,
                lambda place, path, x: (
                    may_be_live and changes.is_live(path, x) and can_set(place, fixed)
                ),
            )
            unimported = [name for name in found.module_names() if name not in sys.modules]
            generators = [x for x in found.objects if is_a(x, GENERATORS)]
            with Draws(generators, found.is_named(MAKERS)) as draws, _noting(changes.reflected):
                trace.around_kernels = draws.excused
                if self._checks.live:
                    self._record_live(found, changes, trace, partial(record, found.functions()))
                else:
                    record(found.functions())
        imported = [
            name
            for name in unimported
            if name in sys.modules and not is_library_module(sys.modules[name])
        ]
        if not imported:  # a module may draw as it loads, and the next call traces again
            draws.warn_of_any()
        for name in dict.fromkeys(found.hidden):
            warn(
                f"A compiled function reads a {name}, whose state Python cannot see. If that "
                "changes, later calls will not notice. Read it outside, and pass the values in."
            )
        self._note_own_changes(found, leaves, changes)
        for name in changes.reflected:
            if not found.names.attributes.get(name, 0) & READ:  # the next trace will guard it
                self._stale = name
        if imported:
            self._stale = imported[-1]
        if "next" in found.names.variables and any(map(_is_iterator, found.objects)):
            self._stale = "an iterator"

    def _record_live(
        self, found: Search, changes: Changes, trace: GuardedTrace, record: Callable[[], Graph]
    ) -> None:
        live: list[Hashable] = list(self._checks.live)
        lines = [self._checks.lines_of[identity] for identity in live]
        stand_ins = StandIns(found, live)
        ints = [i for i, x in enumerate(stand_ins.originals) if type(x) is int]
        culprits = ints or list(range(len(live)))
        try:
            try:
                stand_ins.put_in()
                graph = prune(record())
            finally:
                stand_ins.take_out(trace)
            needed = {*graph.outputs, *[x for node in graph.nodes for x in node.inputs]}
            captured = {key for key, (_, value) in trace.captures.items() if value in needed}
            used = [i for i, x in enumerate(stand_ins.tensors) if id(x) in captured]
            if culprits := [i for i in ints if i in used]:  # a graph's ints are not Python's
                raise NotLive
        except Exception:
            stand_ins.undo()
            changes.plain.update(self._checks.paths[lines[i]] for i in culprits)
            raise NotLive from None
        self.stand_ins, self.originals = stand_ins.tensors, stand_ins.originals
        for i in used:
            if stand_ins.was_replaced(i):  # which a compiled call would not do again
                self._stale = self._checks.labels[lines[i]]

    def _note_own_changes(self, found: Search, leaves: Sequence[object], changes: Changes) -> None:
        lines, changed = self._checks.lines_of, set(self._checks.run(leaves)[0])
        self._tallies = changed.intersection(lines.get(identity) for identity in found.tallies)
        rebound = [
            lines[identity]
            for identity, (place, x) in found.places.items()
            if place.route.set and is_a(x, (*ATOMS, Tensor))
        ]
        changes.can_retry = not changed.difference(self._tallies, rebound)

    def read(self, leaves: Sequence[object]) -> list[Any] | None:
        """The present values of the live places, unless something else has changed."""
        changed, values = self._checks.run(leaves)
        return (
            None if self._stale or (changed and not self._tallies.issuperset(changed)) else values
        )

    def note_changes(self, leaves: Sequence[object], changes: Changes | None = None) -> str:
        """The name of something that is no longer what it was."""
        changed = [line for line in self._checks.run(leaves)[0] if line not in self._tallies]
        if changes:
            changes.counts.update(self._checks.paths[line] for line in changed)
        return self._stale or self._checks.labels[changed[0] if changed else -1]


@contextlib.contextmanager
def _noting(names: set[str]) -> Iterator[None]:
    token = reflected.set(names)
    try:
        yield
    finally:
        reflected.reset(token)


def _is_iterator(x: object) -> bool:
    return is_a(x, Iterator) and is_library_class(type(x)) and not is_a(x, io.IOBase)
