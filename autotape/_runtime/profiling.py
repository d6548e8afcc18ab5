"""`profile`: where the time and memory of a step go."""

import copy
import json
import os
import threading
from collections.abc import Sequence
from functools import cache, partial
from time import perf_counter_ns
from typing import Any, NamedTuple, Self

from autotape._backends import Runner, timed
from autotape._compiler.graph import Graph, Value
from autotape._compiler.origins import Origin, Watching, origin
from autotape._core import Op, Tensor
from autotape._core.context import BoundRule, Compute, no_scopes
from autotape._core.links import TapeTensor
from autotape._core.op import outputs_of
from autotape._core.shapes import size_in_bytes
from autotape._core.types import Params, Result, Values
from autotape._function.program import Program, call

EVENT_LIMIT = 500_000  # the timeline stops here; the totals go on

Key = tuple[str, str, str]  # name, phase, line


class Cost(NamedTuple):
    """The total for one op or kernel in one phase, from one line. `bytes` counts its results."""

    name: str
    phase: str
    line: str
    calls: int
    seconds: float
    bytes: int


class Compiled(NamedTuple):
    """A graph that ran, before and after optimisation."""

    traced: Graph
    optimised: Graph
    backend: str


class _Event(NamedTuple):
    name: str
    key: Key
    start: int
    stop: int
    size: int
    thread: int


class _Profiler(Watching):
    name = "profile()"

    def __init__(self) -> None:
        self.ops: dict[Key, tuple[int, int, int]] = {}  # calls, nanoseconds, bytes
        self.kernels: dict[Key, tuple[int, int, int]] = {}
        self.programs: dict[Program, dict[Origin, Program]] = {}
        self.events: list[_Event] = []
        self.threads: dict[int, str] = {}
        self.lock = threading.Lock()

    def _add(self, totals: Any, key: Key, calls: int, time: int = 0, size: int = 0) -> None:
        with self.lock:
            before = totals.get(key, (0, 0, 0))
            totals[key] = before[0] + calls, before[1] + time, before[2] + size

    def _note(
        self, totals: object, name: str, key: Key, calls: int, start: int, stop: int, size: int
    ) -> None:
        self._add(totals, key, calls, stop - start, size)
        if len(self.events) < EVENT_LIMIT:
            thread = threading.get_native_id()
            if thread not in self.threads:
                self.threads[thread] = threading.current_thread().name
            self.events.append(_Event(name, key, start, stop, size, thread))

    def around(self, op: Op, values: Values, params: Params, proceed: Compute) -> Result:
        source = origin()
        with no_scopes():
            if op is call:
                params = {"program": self._timed(params["program"], source)}
            start = perf_counter_ns()
            result = proceed(op, values, params)
            stop = perf_counter_ns()
        size = sum(map(size_in_bytes, outputs_of(result)))
        key = source.rule or op.name, source.phase, source.line
        self._note(self.ops, op.name, key, source.rule is None, start, stop, size)
        return result

    def backward(self, op: Op, node: TapeTensor, rule: BoundRule) -> BoundRule:
        return super().backward(op, node, partial(self._counted, rule))

    def tangent(self, op: Op, outputs: Sequence[Tensor], rule: BoundRule) -> BoundRule:
        return super().tangent(op, outputs, partial(self._counted, rule))

    def _counted(self, rule: BoundRule, derivative: object) -> Any:
        line, phase, name = origin()
        self._add(self.ops, (str(name), phase, line), 1)
        return rule(derivative)

    def _timed(self, program: Program, caller: Origin) -> Program:
        """A twin of `program` that reports each of its kernels."""
        twins = self.programs.setdefault(program, {})
        if caller not in twins:

            def report(name: str, size: int, value: Value | None, start: int, stop: int) -> None:
                source = program.origins.get(value, caller)  # type: ignore[arg-type]
                key = name, source.phase, source.line
                self._note(self.kernels, name, key, 1, start, stop, size)

            @cache
            def compiled(graph: Graph) -> Runner:
                start, is_new = perf_counter_ns(), graph not in program.runners
                run = program.compiled(graph)
                if is_new:
                    key = "call", "compile", caller.line
                    self._note(self.ops, "compile", key, 1, start, perf_counter_ns(), 0)
                return timed(program.backend, graph, run, report)

            compiled(program.watch.graph)
            twin = copy.copy(program)
            twin.run = program.watch.around(compiled)
            twins[caller] = twin
        return twins[caller]


class Profile:
    """What `profile` collects. `print` shows the costliest ops and kernels."""

    def __init__(self) -> None:
        self._profiler = _Profiler()

    def __enter__(self) -> Self:
        self._profiler.__enter__()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._profiler.__exit__(kind, error, traceback)

    @property
    def ops(self) -> list[Cost]:
        """A `(name, phase, line, calls, seconds, bytes)` for each op, the costliest first.

        The phase is "forward", "backward", "tangent" or "compile". A derivative's cost goes to the
        op that it is the derivative of, and to that op's line.
        """
        return _costs(self._profiler.ops)

    @property
    def kernels(self) -> list[Cost]:
        """The same for the kernels inside the compiled calls, which `ops` lists as `call`."""
        return _costs(self._profiler.kernels)

    @property
    def graphs(self) -> list[Compiled]:
        """A `(traced, optimised, backend)` for each graph that ran."""
        return [Compiled(p.graph, p.optimised, p.backend) for p in list(self._profiler.programs)]

    def table(self, rows: int = 15) -> str:
        """The costliest `rows` ops, and as many kernels, as text."""
        sections = [_table("op", self.ops, rows)]
        if self.kernels:
            sections.append(_table("kernel", self.kernels, rows))
        return "\n\n".join(sections)

    def __repr__(self) -> str:
        return self.table()

    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write the first 500,000 events in Chrome's trace format, which Perfetto opens."""
        events, pid = list(self._profiler.events), os.getpid()
        zero = min((event.start for event in events), default=0)
        entries: list[dict[str, Any]] = [
            {"name": "thread_name", "ph": "M", "pid": pid, "tid": tid, "args": {"name": name}}
            for tid, name in self._profiler.threads.copy().items()
        ]
        entries += [
            {
                "name": name,
                "cat": phase,
                "ph": "X",
                "ts": (start - zero) / 1e3,
                "dur": (stop - start) / 1e3,
                "pid": pid,
                "tid": thread,
                "args": {"op": op, "line": line, "bytes": size},
            }
            for name, (op, phase, line), start, stop, size, thread in events
        ]
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": entries}, file)


def _costs(totals: dict[Key, tuple[int, int, int]]) -> list[Cost]:
    costs = [Cost(*key, n, time / 1e9, size) for key, (n, time, size) in totals.copy().items()]
    return sorted(costs, key=lambda cost: -cost.seconds)


def _table(title: str, costs: Sequence[Cost], rows: int) -> str:
    total = sum(cost.seconds for cost in costs) or 1
    shown = list(costs[:rows])
    if rest := costs[rows:]:
        sums = map(sum, zip(*[cost[3:] for cost in rest]))
        shown.append(Cost(f"({len(rest)} more)", "", "", *sums))
    lines = [f"{'ms':>9} {'share':>6} {'calls':>7} {'bytes':>14}  {'phase':<9}"]
    lines += [
        f"{c.seconds * 1e3:9.3f} {c.seconds / total:6.1%} {c.calls:7} {c.bytes:14,}  {c.phase:<9}"
        for c in shown
    ]
    names = [title, *[cost.name for cost in shown]]
    places = ["line", *[cost.line.removeprefix(os.getcwd() + os.sep) for cost in shown]]
    width = max(map(len, names))
    return "\n".join(f"{a}{b:<{width}}  {c}".rstrip() for a, b, c in zip(lines, names, places))


def profile() -> Profile:
    """Collect the time and bytes of each op and compiled kernel in a `with` block.

    >>> with at.runtime.profile() as run:
    ...     _ = at.grad(lambda x: np.sum(np.sin(x)))(np.ones(3))
    >>> sorted((cost.phase, cost.calls) for cost in run.ops if cost.name == "sin")
    [('backward', 1), ('forward', 1)]

    The result has `ops`, `kernels` and `graphs`, prints as a table, and has `save_trace(path)`.
    """
    return Profile()
