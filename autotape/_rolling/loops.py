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
from autotape._compiler.graph import Graph, Node, Value
from autotape._compiler.staging import Staged, assembled
from autotape._core import Spec, Tensor
from autotape._core.hooks import hooks
from autotape._core.reading import snapshot
from autotape._core.types import Array
from autotape._ops import primitives as ops
from autotape._rolling.aliases import Sharing, Slot, roots_of, touch
from autotape._rolling.lists import Lists, check_collects, extend, rows_of
from autotape._rolling.numbers import Numbers, demand
from autotape._rolling.regions import (
    REGION,
    Cells,
    Region,
    discovering,
    lending,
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
    needed: Collection[str] = ()  # those that must not be lost


class Rolling:
    def __init__(self, plan: Plan, numbers: Numbers) -> None:
        self.plan, self.numbers, self.lists = plan, numbers, Lists(numbers)
        fewest, most = (1, np.inf) if plan.count is None else numbers.bounds(plan.count)
        self.limit = max(int(most), 0) if most < ENDLESS else None
        self.surely_runs = fewest > 0 and plan.going is True
        self.written = written_arrays(plan.cells, plan.written)
        starts = {name: content(plan.cells[name]) for name in sorted(plan.read)}
        self.forms = {
            name: Form.of(x)
            for name, x in starts.items()
            if type(x) is not Lost and not (name in plan.written and is_mutable(x))
        }
        self.lost: dict[str, Lost] = {}

    def run(self) -> None:
        discovering(self._trace, self.written)
        staged = assembled([self.trace], [self.outputs])
        state = [self.plan.going, *self.starts, *self.written]
        state = typed(state[:1], [Kind.of(True)]) + state[1:]
        count = ENDLESS if self.plan.count is None else typed([self.plan.count], [Kind.of(0)])[0]
        is_outermost = REGION.get() is None
        if is_outermost and not any(map(_is_traced, [*state, *staged.state, *staged.constants])):
            raise Unrollable("nothing in it is traced, so Python computes it once")
        staged, state = self._in_order(staged, state)
        known = _plain_results(count, staged, state) if is_outermost else {}
        for start in self.sharing.consumed:
            touch(start)
        for target in self.lists.targets.values():
            check_collects(target, REGION.get())
        if self.assumes_a_run:
            demand(self.plan.going, "a variable is read that its loop never assigned")
        results = iterate(count, staged, state, self.limit)
        self._deliver([known.get(i, x) for i, x in enumerate(results)][1:])

    def _in_order(self, staged: Staged, state: list[Array]) -> tuple[Staged, list[Array]]:
        """The arrays that are written got their arguments before the variables that were new."""
        (graph,), early, lent = staged.graphs, 2 + self.early, len(self.written)
        late = len(state) + 1 - early - lent
        a, b, c, rest = split(graph.inputs, early, lent, late)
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
            for name, lost in self.lost.items():
                fill(self.cells[name], lost)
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
                stacks, items = self._stacks(i, goes_on)
                self.sharing = Sharing([trace], self.written)
                self.sharing.of_loop(slots + items, self.surely_runs)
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
                if any(
                    x.parts is None and not x.kinds and not _is_atom(x.head) for x in _flat(form)
                ):
                    del self.results[name]
                    raise Unlike("holds an object that is no array")
                starts += [None] * len(form.kinds) if start is ANYTHING else form.leaves(start)
                self.assumes_a_run |= assumes and before[name] is not ANYTHING
                self.left.pop(name, None)
            except Unlike as error:
                self.left[name] = Lost(str(error))
        for name in sorted(self.left.keys() & self.plan.needed):
            raise Unlike(f"`{name}` is read after the loop, and {self.left[name].reason}")
        self.kinds = [kind for form in self.results.values() for kind in form.kinds]
        lasts = [x for name, form in self.results.items() for x in form.leaves(ends[name])]
        padded = [*arguments, *[None] * (len(lasts) - len(arguments))]
        return list(map(Slot, starts, padded, lasts))

    def _stacks(self, i: Tensor, goes_on: Any) -> tuple[list[Array], list[Slot]]:
        """For each array in an item of each list, all that have been appended so far."""
        self.collected: list[tuple[list[Any], Form, int]] = []
        stacks, slots, count = [], [], self.plan.count
        for key, added in self.lists.added.items():
            if type(count) is not int or goes_on is not True:
                raise Unrollable("a list is appended to a number of times that is not known")
            if not added:
                continue
            form = Form.of(added[0])
            for item in added[1:]:
                form = form.joined(Form.of(item))
            if any(x.parts is None and not x.kinds and not _is_atom(x.head) for x in _flat(form)):
                raise Unrollable("a list collects objects that are no arrays")
            self.collected.append((self.lists.targets[key], form, len(added)))
            for kind, column in zip(form.kinds, zip(*map(form.leaves, added))):
                rows = ops.cast(hooks.operand(list(column)), kind.dtype)
                stack = self.trace.argument(Spec((count, *rows.shape), kind.dtype))
                stacks.append(ops.setitem(stack, rows, i, index=()))
                slots += [Slot(None, None, x) for x in column if kind.is_mutable]
                if any(
                    root is x
                    for y in column
                    for root in (roots_of(y) if kind.is_mutable else ())
                    for x in self.written
                ):
                    raise Unrollable("a list collects an array that the loop writes to")
        return stacks, slots

    def _deliver(self, results: list[Array]) -> None:
        count = sum(len(form.kinds) for _, form, _ in self.collected)
        leaves, stacks, arrays = split(results, len(self.kinds), count)
        write_back(self.written, arrays)
        leaves = [kind.dressed(x) for kind, x in zip(self.kinds, leaves)]
        remaining, columns, last_items = iter(leaves), iter(stacks), []
        for name, form in self.results.items():
            fill(self.cells[name], rebuilt(form, remaining))
        for name, lost in self.left.items():
            if REGION.get():  # Python's own variables keep a value that is never read
                fill(self.cells[name], lost)
        for target, form, each in self.collected:
            total = self.plan.count * each
            flat = [
                ops.reshape(x, shape=(total, *x.shape[2:])) for _, x in zip(form.kinds, columns)
            ]
            rows = list(map(rows_of, flat, form.kinds))
            last_items += [
                x
                for kind, xs in zip(form.kinds, rows)
                if kind.is_mutable
                for x in xs[total - each :]
            ]
            items = zip(*rows) if rows else [()] * total
            extend(
                target,
                rows[0] if form.parts is None and rows else map(form.built, map(iter, items)),
            )
        self.sharing.apply(leaves + last_items)


def _flat(form: Form) -> list[Form]:
    return [form] if form.parts is None else [x for part in form.parts for x in _flat(part)]


def _is_atom(x: object) -> bool:
    return x is None or x is ANYTHING or type(x) is str


def _is_traced(x: object) -> bool:
    return isinstance(x, Tensor)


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
