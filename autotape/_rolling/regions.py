"""A body or a branch, traced apart. Its results are the variables and arrays that it changes."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from types import CellType
from typing import Any, TypeVar

from autotape._autodiff.recording import Recording
from autotape._compiler.control_ops import Unsettled, choose
from autotape._compiler.staging import assembled
from autotape._compiler.tracing import OutsideWrite, Trace
from autotape._core import Tensor
from autotape._core.context import current
from autotape._core.reading import snapshot
from autotape._core.tensor import node_if_any
from autotape._core.types import Array, is_a
from autotape._core.views import holding, lineage, pending_of, write
from autotape._rolling.aliases import Sharing, touch
from autotape._rolling.numbers import demand, negation
from autotape._rolling.places import Place
from autotape._rolling.values import (
    Form,
    Kind,
    Lost,
    Unlike,
    Unrollable,
    containers_in,
    content,
    fill,
    is_mutable,
    typed,
)

T = TypeVar("T")
Cells = Mapping[str, CellType]
_ATTEMPTS = 40


class Raises(Unrollable):
    """The code raises here."""


class Region:
    def __init__(self, lists: Any = None) -> None:
        self.trace, self.outer = Trace(), REGION.get()
        self.lists = lists  # what a loop collects
        self._own: dict[int, object] = {}
        self._mixed: list[Array] = []

    def adopt(self, container: T) -> T:
        """Note that a list or a dictionary was made here, and so may be changed here."""
        self._own[id(container)] = container
        return container

    def owns(self, container: object) -> bool:
        return id(container) in self._own

    def note_types(self, x: Array, *others: Array) -> None:
        """`x` stands for each of the others at some time."""
        if any(Kind.of(y)[1:3] != Kind.of(x)[1:3] for y in others):
            self._mixed.append(x)

    def is_mixed(self, x: object) -> bool:
        return any(x is y for y in self._mixed)

    def check_own(self, *values: object) -> None:
        """Containers are made anew outside, so each must have just one name."""
        found = [x for value in values for x in containers_in(value)]
        if not all(map(self.owns, found)) or len(set(map(id, found))) < len(found):
            raise Unlike("may be a list or a dictionary that has other names too")

    @contextmanager
    def entered(self, cells: Cells) -> Iterator[None]:
        """Afterwards the variables are as they were."""
        before, token = [(x, content(x)) for x in cells.values()], REGION.set(self)
        try:
            with self.trace.alone(), self.trace:
                yield
        finally:
            REGION.reset(token)
            for cell, value in before:
                fill(cell, value)
        if self.trace.made:
            raise Unrollable("a Variable is made")


REGION = ContextVar[Region | None]("autotape.region", default=None)


def regions() -> Iterator[Region]:
    """Those that are being traced, from the innermost."""
    region = REGION.get()
    while region:
        yield region
        region = region.outer


def own(container: T) -> T:
    return region.adopt(container) if (region := REGION.get()) else container


def written_arrays(cells: Cells, names: Collection[str]) -> list[Tensor]:
    values = [content(cells[name]) for name in sorted(names) if name in cells]
    roots = [lineage(x)[-1] for x in values if type(x) is Tensor and is_mutable(x)]
    return list({id(x): x for x in roots}.values())


def discovering(attempt: Callable[[], T], written: list[Tensor]) -> T:
    """Try until `written` has all the outer arrays that are written to, and the guesses hold."""
    for root in written:
        touch(root)
    for _ in range(_ATTEMPTS):
        try:
            return attempt()
        except Unsettled:
            continue
        except OutsideWrite as error:
            root = error.tensor
            if any(root is x for x in written):
                raise
        touch(root)
        written.append(root)
    raise Unrollable("the types of its variables do not settle")


@contextmanager
def lending(roots: Sequence[Tensor], values: Sequence[Tensor]) -> Iterator[None]:
    with ExitStack() as stack:
        for root, value in zip(roots, values):
            stack.enter_context(holding(root, value))
        yield


def from_a_loop(x: T) -> T:
    """Tell the open tapes that they have not seen all the uses of this value."""
    if node := node_if_any(x):
        for tape in current().recorders:
            if isinstance(tape, Recording):
                tape.used_unseen.add(node.id)
    return x


def write_back(roots: Sequence[Tensor], results: Sequence[Array]) -> None:
    for root, result in zip(roots, results, strict=True):
        write(root, lambda _, result=result: result)  # type: ignore[misc]


def lost(cell: object, name: str, error: Unlike) -> Lost:
    """An object's attribute or item cannot be: any code may read it."""
    if type(cell) is Place:
        raise Unlike(f"{name.partition(' at 0x')[0]} {error}")
    return Lost(str(error))


def rebuilt(form: Form, leaves: Iterator[Array]) -> Any:
    value = form.built(leaves)
    for container in containers_in(value):
        own(container)
    return value


class _Side:
    """One branch, once it has run."""

    def __init__(self, run: Callable[[], Any], cells: Cells, written: Sequence[Tensor]) -> None:
        self.region = Region()
        with self.region.entered(cells), lending(written, list(map(snapshot, written))):
            self.ends = {"": run()} | {name: content(cell) for name, cell in cells.items()}
            self.arrays = list(map(snapshot, written))
            # Views of those arrays will not show these values for long.
            lent = set(map(id, written))
            self.values = {name: _frozen(x, lent) for name, x in self.ends.items()}


def _frozen(x: Any, lent: Collection[int]) -> Any:
    if type(x) is Tensor and lent:
        return snapshot(x) if not pending_of(x) and id(lineage(x)[-1]) in lent else x
    if type(x) is dict and lent:
        return {key: _frozen(part, lent) for key, part in x.items()}
    is_nest = lent and is_a(x, tuple | list) and type(x) is not Lost
    return [_frozen(part, lent) for part in x] if is_nest else x


def fork(
    predicate: Any,
    runs: Sequence[Callable[[], Any]],
    cells: Cells,
    live: Collection[str] = (),
    guess: Collection[str] = (),
) -> Any:
    """`runs[0]() if predicate else runs[1]()`. Variables that are not `live` after it are lost."""
    if not isinstance(predicate, Tensor):
        return runs[not predicate]()
    written, sides = written_arrays(cells, guess), list[_Side]()

    def attempt() -> None:
        sides.clear()
        sides.extend(_Side(run, cells, written) for run in runs)

    try:
        discovering(attempt, written)
    except Raises:
        demand(predicate if sides else negation(predicate), "the code raises an exception")
        return runs[not sides]()
    forms: dict[str, Form] = {}
    new: dict[str, Any] = {}
    for name in sides[0].ends:
        a, b = ends = [side.ends[name] for side in sides]
        try:
            if a is b:
                new[name] = a
            elif name and name not in live:
                raise Unlike("was thought to be no longer needed")
            else:
                for side, x in zip(sides, ends):
                    side.region.check_own(x)
                forms[name] = Form.of(a).joined(Form.of(b))
        except Unlike as error:
            new[name] = lost(cells.get(name), name, error)
    for side in sides:
        side.region.check_own(*[side.ends[name] for name in forms])
    kinds = [kind for form in forms.values() for kind in form.kinds]
    traces, outputs = [side.region.trace for side in sides], []
    for side, trace in zip(sides, traces):
        with trace.alone(), trace:
            leaves = [x for name, form in forms.items() for x in form.leaves(side.values[name])]
            outputs.append(list(map(trace.value_of, typed(leaves, kinds) + side.arrays)))
    sharing = Sharing(traces, written)
    pairs = [
        pair
        for name, form in forms.items()
        for pair in zip(*[form.leaves(side.ends[name]) for side in sides])
    ]
    for pair in pairs:
        sharing.of_branches(pair)

    results = choose(predicate, assembled(traces, outputs))
    write_back(written, results[len(kinds) :])
    leaves = [kind.dressed(x) for kind, x in zip(kinds, results)]
    sharing.apply([[x] for x in leaves])
    if region := REGION.get():
        for x, pair in zip(leaves, pairs):
            region.note_types(x, *pair)
    remaining = iter(leaves)
    new |= {name: rebuilt(form, remaining) for name, form in forms.items()}
    for name, cell in cells.items():
        fill(cell, new[name])
    return new[""]
