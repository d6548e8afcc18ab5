"""Lists from outside a loop, to which each iteration appends."""

from collections.abc import Iterable, Iterator
from types import CellType
from typing import Any

from autotape._compiler.control_ops import Unsettled
from autotape._compiler.graph import Value
from autotape._compiler.tracing import Symbol
from autotape._core import Spec, Tensor
from autotape._core.foreign import owner_of
from autotape._core.hooks import hooks
from autotape._core.tensor import data_of
from autotape._core.types import Array
from autotape._core.views import pending
from autotape._ops import primitives as ops
from autotape._rolling.counts import for_python
from autotape._rolling.numbers import Numbers
from autotape._rolling.regions import REGION, Region, from_a_loop, rebuilt, regions
from autotape._rolling.values import Form, Kind, Unrollable


class Lists:
    """One loop's. The body may read a list's last few items, which are then part of its state."""

    def __init__(self, numbers: Numbers) -> None:
        self.numbers = numbers
        self.targets: dict[int, list[Any]] = {}
        self.tails: dict[str, CellType] = {}
        self.begin(0)

    def begin(self, counter: Any) -> None:
        self.counter = counter
        self.added: dict[int, list[Any]] = {key: [] for key in self.targets}
        self._seen: set[int] = set()
        self._one_each: set[int] = set()

    def item(self, target: list[Any], index: Any) -> Any:
        added, name = self.added[id(target)], f"tail {id(target)}"
        if isinstance(index, Tensor):  # as `x[i - 1]`, if each iteration appends one
            ahead = self.numbers.difference(index, self.counter)
            index = None if ahead is None or ahead < 0 else ahead - len(target) - len(added)
            self._one_each.add(id(target))
        if type(index) is not int or not -len(target) - len(added) <= index < 0:
            raise Unrollable("a list that the loop appends to is read, and not at its end")
        tail = self.tails[name].cell_contents if name in self.tails else ()
        if -index > len(tail) + len(added):
            self.tails[name] = CellType(tuple(target[index + len(added) :]))
            raise Unsettled
        return (*tail, *added)[index]

    def end(self) -> None:
        for key, added in self.added.items():
            if key in self._seen or (key in self._one_each and len(added) != 1):
                raise Unrollable("a list that the loop appends to is read, and not at its end")
            if cell := self.tails.get(f"tail {key}"):
                cell.cell_contents = (*cell.cell_contents, *added)[len(added) :]

    def stacked(self, region: Region, count: int | None) -> tuple[list[Array], list[Array]]:
        """In the body: for each array in the items, a stack with this iteration's; and those."""
        self._forms: list[tuple[list[Any], Form, int]] = []
        stacks, arrays = [], list[Array]()
        for key, added in self.added.items():
            if count is None or not added:
                continue
            form = Form.of(added[0])
            if not form.is_data or any(Form.of(item) != form for item in added[1:]):
                raise Unrollable("a list collects objects, or items that are not alike")
            region.check_own(*added)
            self._forms.append((self.targets[key], form, len(added)))
            for kind, column in zip(form.kinds, zip(*map(form.leaves, added))):
                rows = hooks.operand(list(column))
                stack = region.trace.argument(Spec((count, *rows.shape), kind.dtype))
                stacks.append(ops.setitem(stack, rows, self.counter, index=()))
                arrays += column if kind.is_mutable else ()
        return stacks, arrays

    def deliver(self, stacks: Iterator[Array], count: int, edge: int) -> list[list[Array]]:
        """Append the items. For each array in one, give those of the first and last iterations."""
        edges: list[list[Array]] = []
        for target, form, each in self._forms:
            columns, near = [], {*range(count)[:edge], *range(count)[-edge:]}
            for kind, stack in zip(form.kinds, stacks):
                rows = rows_of(ops.reshape(stack, shape=(count * each, *stack.shape[2:])), kind)
                columns.append(for_python(rows) if kind.is_number and not REGION.get() else rows)
                edges += [[rows[i * each + j] for i in near] for j in range(each * kind.is_mutable)]
            if form.parts is None and columns:
                extend(target, columns[0])
            else:
                items = zip(*columns) if columns else [()] * (count * each)
                extend(target, [rebuilt(form, iter(leaves)) for leaves in items])
        return edges


def note_read(*containers: object) -> None:
    for region in regions():
        if region.lists:
            region.lists._seen.update(map(id, containers))


def collector_of(x: list[Any]) -> Lists | None:
    return next((r.lists for r in regions() if r.lists and id(x) in r.lists.targets), None)


def check_collects(target: list[Any], region: Region | None) -> None:
    """Raise unless `extend` can do its work in that region."""
    if region is None or region.owns(target):
        return
    if not region.lists:
        raise Unrollable("a list is appended to on only some paths")
    if id(target) not in region.lists.targets:
        region.lists.targets[id(target)] = target
        region.lists.added[id(target)] = []
        if id(target) in region.lists._seen:
            raise Unsettled


def extend(target: list[Any], items: Iterable[Any]) -> None:
    check_collects(target, region := REGION.get())
    (target if region is None or region.owns(target) else region.lists.added[id(target)]).extend(
        items
    )


def rows_of(stack: Array, kind: Kind) -> list[Array]:
    """Most such lists become one array again, so a row gets its op only if it is used alone."""
    if not isinstance(stack, Tensor):
        return stack.tolist() if kind.is_number else [row.copy() for row in stack]

    def read(i: int) -> Array:
        return from_a_loop(kind.dressed(ops.getitem(stack, index=(i,))))

    if type(data_of(stack)) is not Symbol or (kind.is_mutable and not kind.shape):
        return list(map(read, range(len(stack))))
    like = Symbol(Value(kind.shape, kind.dtype), owner_of(stack), kind.is_number)  # type: ignore[arg-type]
    return pending(stack, read, range(len(stack)), like)
