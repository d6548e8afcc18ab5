"""One Python loop as the `loop` op."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from autotape._compiler.control_ops import (
    COUNTER,
    ENDLESS,
    Unsettled,
    iterate,
    levels_in,
    loop,
    pick,
    split,
)
from autotape._compiler.graph import Builder, Graph, Node, Value, constant
from autotape._compiler.guards import communicates
from autotape._compiler.staging import Staged, assembled
from autotape._core import Spec, Tensor
from autotape._core.foreign import home_of
from autotape._core.hooks import accelerator_of, hooks
from autotape._core.reading import snapshot
from autotape._core.types import Array
from autotape._ops import primitives as ops
from autotape._rolling.aliases import Sharing, Slot, touch
from autotape._rolling.lists import Lists, check_collects
from autotape._rolling.numbers import Numbers, demand
from autotape._rolling.regions import (
    REGION,
    Cells,
    Region,
    discovering,
    from_a_loop,
    lending,
    lost,
    rebuilt,
    write_back,
    written_arrays,
)
from autotape._rolling.values import (
    ANYTHING,
    Form,
    Kind,
    Lost,
    Unlike,
    Unrollable,
    content,
    fill,
    is_mutable,
    typed,
)

_FLAG = Spec((), np.dtype(bool))


@dataclass
class Plan:
    """A loop, as its syntax describes it."""

    count: Any  # `None` for a `while`
    going: Any
    step: Callable[[Tensor], Any]  # runs an iteration, and says whether to go on
    cells: Cells
    read: Collection[str]  # the variables that an iteration assigns, and that the next may read
    kept: Collection[str]  # those that may be read after the loop
    written: Collection[str]  # a guess at those whose arrays are written to
    needed: Collection[str]  # those that must not be lost
    runs_to_its_end: bool


class Rolling:
    def __init__(self, plan: Plan, numbers: Numbers) -> None:
        self.plan, self.numbers, self.lists = plan, numbers, Lists(numbers)
        fewest, most = (1, np.inf) if plan.count is None else numbers.bounds(plan.count)
        self.limit = max(int(most), 0) if most < ENDLESS else None
        self.surely_runs = fewest > 0 and plan.going is True
        self.fewest = fewest if plan.runs_to_its_end else int(self.surely_runs)
        is_known = type(plan.count) is int and plan.runs_to_its_end
        self.length: Any = plan.count if is_known else None
        self.written = written_arrays(plan.cells, plan.written)
        starts = {name: content(plan.cells[name]) for name in sorted(plan.read)}
        self.forms = {
            name: Form.of(x)
            for name, x in starts.items()
            if type(x) is not Lost and not (name in plan.written and is_mutable(x))
        }
        self.lost: dict[str, Lost] = {}

    def run(self) -> None:
        count = ENDLESS if self.plan.count is None else typed([self.plan.count], [Kind.of(0)])[0]
        staged, state = self._staged()
        is_outermost = REGION.get() is None
        if is_outermost and not any(map(_is_traced, [*state, *staged.state, *staged.constants])):
            raise Unrollable("nothing in it is traced, so Python computes it once")
        if any(
            home_of(x) is not accelerator_of(x) for x in [*state, *staged.state, *staged.constants]
        ):
            raise Unrollable("it uses values that are on a device")
        if self.length is None and any(self.lists.added.values()):
            self.length = self.limit = self.fewest = _length(count, staged, state)
            count, self.surely_runs = np.intp(self.length), True
            staged, state = self._staged()
        known = _plain_results(count, staged, state) if is_outermost else {}
        for start in self.sharing.consumed:
            touch(start)
        for target in self.lists.targets.values():
            check_collects(target, REGION.get())
        if self.assumes_a_run:
            demand(self.plan.going, "a variable is read that its loop never assigned")
        results = iterate(count, staged, state, self.limit)
        self._deliver([known.get(i, x) for i, x in enumerate(results)][1:])

    def _staged(self) -> tuple[Staged, list[Array]]:
        discovering(self._trace, self.written)
        staged = assembled([self.trace], [self.outputs])
        state = [*typed([self.plan.going], [Kind.of(True)]), *self.starts, *self.written]
        # The arrays that are written got their arguments before the variables that were new.
        (graph,), early, lent = staged.graphs, 2 + self.early, len(self.written)
        a, b, c, rest = split(graph.inputs, early, lent, len(state) + 1 - early - lent)
        return staged._replace(graphs=[Graph(a + c + b + rest, graph.nodes, graph.outputs)]), state

    def _trace(self) -> None:
        plan, region = self.plan, Region(self.lists)
        self.trace, self.cells = (trace := region.trace), {**plan.cells, **self.lists.tails}
        before = {name: content(cell) for name, cell in self.cells.items()}
        for name in self.lists.tails:
            if name not in self.forms or len(self.forms[name].parts or ()) != len(before[name]):
                self.forms[name] = Form.of(before[name])
        with region.entered(self.cells):
            i = trace.argument(COUNTER, weak=True)
            self.numbers.bounded(i, 0, np.inf if self.limit is None else max(self.limit - 1, 0))
            going, arguments = trace.argument(_FLAG), list[Tensor]()
            for name, form in self.forms.items():
                arguments += (new := [x.dressed(trace.argument(x)) for x in form.kinds])
                fill(self.cells[name], form.built(iter(new)))
                for x, start in zip(new, form.leaves(before[name])):
                    region.note_types(x, start)
            for name, unknown in self.lost.items():
                fill(self.cells[name], unknown)
            given, self.early = {name: content(x) for name, x in self.cells.items()}, len(arguments)
            with lending(self.written, list(map(trace.argument, self.written))):
                self.lists.begin(i)
                goes_on = plan.step(i)
                self.lists.end()
                if plan.count is None and goes_on is True:
                    raise Unrollable("nothing but an exception ends it")
                ends = {name: content(cell) for name, cell in self.cells.items()}
                self._settle(region, given, ends)
                slots = self._slots(region, before, given, ends, arguments)
                values = typed([x.end for x in slots], self.kinds)
                for kind in self.kinds[len(arguments) :]:
                    trace.argument(kind)
                stacks, items = self.lists.stacked(region, self.length)
                self.sharing = Sharing([trace], self.written)
                self.sharing.of_loop(slots, items, self.fewest, region.outer is None)
                goes_on = going if goes_on is True else typed([goes_on], [Kind.of(True)])[0]
                outputs = [goes_on, *values, *stacks, *map(snapshot, self.written)]
                self.outputs = list(map(trace.value_of, outputs))
        zeros = [ops.zeros(Spec(x.shape, x.dtype)) for x in (*self.kinds, *stacks)]
        starts = [x.start for x in slots] + [None] * len(stacks)
        self.starts = [
            zero if x is None else typed([x], [Kind.of(zero)])[0] for x, zero in zip(starts, zeros)
        ]

    def _settle(self, region: Region, given: dict[str, Any], ends: dict[str, Any]) -> None:
        """Correct the guesses about what the next iteration reads."""
        is_settled = True
        for name, end in ends.items():
            form = self.forms.get(name)
            if form is None:
                if (
                    name in self.plan.read
                    and end is not given[name]
                    and type(given[name]) is not Lost
                ):
                    self.forms[name], is_settled = Form.of(given[name]), False
            elif end is given[name] or type(end) is Lost:
                self.lost |= {} if end is given[name] else {name: end}
                del self.forms[name]
                is_settled = False
            else:
                try:
                    region.check_own(end)
                    self.forms[name] = form.joined(Form.of(end))
                except Unlike as error:
                    raise Unlike(f"`{name}` {error}") from None
                is_settled &= self.forms[name] is form
        if not is_settled:
            raise Unsettled

    def _slots(
        self,
        region: Region,
        before: dict[str, Any],
        given: dict[str, Any],
        ends: dict[str, Any],
        arguments: Sequence[Tensor],
    ) -> list[Slot]:
        """For the variables that the body reads, and then for those that it only leaves behind."""
        self.results, self.left, self.assumes_a_run = dict(self.forms), dict(self.lost), False
        starts = [x for name, form in self.forms.items() for x in form.leaves(before[name])]
        for name, end in ends.items():
            if name in self.results or end is given[name]:
                continue
            assumes = self.plan.count is None and type(before[name]) is Lost
            start = ANYTHING if self.surely_runs or assumes else before[name]
            try:
                if name not in self.plan.kept or type(end) is Lost:
                    raise Unlike(end.reason if type(end) is Lost else "is no longer needed")
                region.check_own(end)
                form = self.results[name] = Form.of(start).joined(Form.of(end))
                if not form.is_data:
                    del self.results[name]
                    raise Unlike("holds an object that is no array")
                starts += [None] * len(form.kinds) if start is ANYTHING else form.leaves(start)
                self.assumes_a_run |= assumes and before[name] is not ANYTHING
                self.left.pop(name, None)
            except Unlike as error:
                self.left[name] = lost(self.cells[name], name, error)
        for name in sorted(self.left.keys() & self.plan.needed):
            raise Unlike(f"`{name}` is read after the loop, and {self.left[name].reason}")
        region.check_own(*[ends[name] for name in self.results])
        self.kinds = [kind for form in self.results.values() for kind in form.kinds]
        lasts = [x for name, form in self.results.items() for x in form.leaves(ends[name])]
        padded = [*arguments, *[None] * (len(lasts) - len(arguments))]
        return list(map(Slot, starts, padded, lasts))

    def _deliver(self, results: list[Array]) -> None:
        stacked = len(results) - len(self.kinds) - len(self.written)
        leaves, stacks, arrays = split(list(map(from_a_loop, results)), len(self.kinds), stacked)
        write_back(self.written, arrays)
        leaves = [kind.dressed(x) for kind, x in zip(self.kinds, leaves)]
        remaining = iter(leaves)
        for name, form in self.results.items():
            fill(self.cells[name], rebuilt(form, remaining))
        for name, unknown in self.left.items():
            fill(self.cells[name], unknown)
        edges = self.lists.deliver(iter(stacks), self.length, self.sharing.delay)
        self.sharing.apply([[x] for x in leaves] + edges)


def _is_traced(x: object) -> bool:
    return isinstance(x, Tensor)


def _length(count: Array, staged: Staged, state: list[Array]) -> int:
    """How many iterations there are, behind a guard if that depends on traced values."""
    if REGION.get() or staged.variables or communicates(staged.graphs[0].nodes):
        raise Unrollable("a list is appended to a number of times that is not known")
    (body,), builder, size = staged.graphs, Builder(), len(state)
    following = builder.add(ops.add, body.inputs[0], constant(np.intp(1)))
    inputs = [*body.inputs[: size + 1], Value(*COUNTER), *body.inputs[size + 1 :]]
    counting = Graph(inputs, body.nodes + builder.nodes, [*body.outputs, following])
    staged, state = staged._replace(graphs=[counting]), [*state, np.intp(0)]
    known = _plain_results(count, staged, state)
    if not (length := int(known[size] if size in known else iterate(count, staged, state)[size])):
        raise Unrollable("it does not run")
    return length


def _plain_results(count: Array, staged: Staged, state: list[Array]) -> dict[int, Any]:
    """The results that depend on nothing traced are computed now, as Python would have them."""
    (body,), others = staged.graphs, [1] * (len(staged.state) + len(staged.constants))
    flags = [int(_is_traced(x)) for x in state]
    while True:
        levels = levels_in(body, [0, *flags, *others])
        if flags == (new := [flag | levels.get(y, 0) for flag, y in zip(flags, body.outputs)]):
            break
        flags = new
    is_plain = [not flag for flag in flags]
    if _is_traced(count) or flags[0] or not any(is_plain[1:]):
        return {}
    nodes = [
        x for x in body.nodes if not any(levels.get(y) for y in x.inputs) and not x.communicates
    ]
    plain = Graph(pick([True, *is_plain], body.inputs), nodes, pick(is_plain, body.outputs))
    params = {"body": plain, "passes": (0,) * sum(is_plain), "limit": None, "budget": 0}
    node = Node.inferred(loop, inputs := [Value(*x.spec) for x in plain.inputs], params)
    results = hooks.compiled(Graph(inputs, [node], list(node.outputs)))(
        count, *pick(is_plain, state)
    )
    return dict(zip(pick(is_plain, range(len(state))), results))
