"""Statements. A block runs to the end of its iteration or function, so a jump needs no flag in it.

If a branch on a symbol may jump, both of its sides go on to run all that follows. They meet again
at that end, where three hidden variables say what happened.
"""

import ast
import operator
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from types import CellType
from typing import Any

import numpy as np

from autotape._compiler.control_ops import Unsettled
from autotape._compiler.origins import ORIGIN, Origin
from autotape._compiler.tracing import OutsideWrite
from autotape._core import EscapeError, Tensor
from autotape._core.views import view_of
from autotape._rolling.aliases import PLAIN
from autotape._rolling.calls import Calls
from autotape._rolling.counts import for_graph
from autotape._rolling.expressions import OPERATORS, holds_symbol, key_with_slices, unmangled
from autotape._rolling.lists import collector_of
from autotape._rolling.loops import Plan, Rolling
from autotape._rolling.numbers import Numbers, demand, negation
from autotape._rolling.places import PLACES, Found, store_at
from autotape._rolling.ragged import Ragged, in_root, ragged
from autotape._rolling.regions import REGION, Raises, fork, own, regions
from autotape._rolling.reports import note
from autotape._rolling.sequences import Indexed, indexed
from autotape._rolling.syntax import (
    TOTAL,
    Definition,
    Liveness,
    Loop,
    as_loops,
    body_of,
    has,
    leaves,
    liveness_of,
    parameters_of,
    stored_in,
    written_in,
)
from autotape._rolling.values import ANYTHING, UNSET, Unlike, Unrollable, content, is_mutable
from autotape.numpy._switches import original_of

# No Python variable can have these names.
BROKE, RETURNED, RESULT = "<broke>", "<returned>", "<result>"
_HIDDEN = frozenset({BROKE, RETURNED, RESULT, TOTAL})
SHORT = 8  # iterations; so few fuse better if they are unrolled
_LONGEST_UNROLLED = 64  # inside a loop that rolls
_DEEPEST = 24  # calls

Block = Sequence[ast.stmt]


def _always() -> frozenset[str]:
    """The cells that may be read at any time."""
    return _HIDDEN.union(PLACES.get())


def _shown(node: ast.stmt) -> str:
    return ast.unparse(node).splitlines()[0][:60]


def is_short(node: Loop, count: object) -> bool:
    return type(count) is int and count <= (1 if has(node, (ast.For, ast.While, ast.If)) else SHORT)


class Frame(Calls):
    def __init__(
        self,
        liveness: Liveness,
        file: str,
        cells: dict[str, CellType],
        outer: Mapping[str, CellType],
        scope: dict[str, Any],
        numbers: Numbers,
        depth: int = 0,
    ) -> None:
        hidden = {BROKE: CellType(False), RETURNED: CellType(False), RESULT: CellType(ANYTHING)}
        super().__init__(cells | hidden | PLACES.get(), outer, scope, numbers)
        self.liveness, self.file, self.depth = liveness, file, depth

    def enter(
        self,
        node: Definition,
        outer: Mapping[str, CellType],
        scope: Any,
        file: str | None,
        arguments: Any,
    ) -> Any:
        body, liveness = body_of(node), liveness_of(node)
        if self.depth > _DEEPEST or has(node, (ast.Yield, ast.YieldFrom)):
            raise Unrollable("it calls a generator, or a function that calls itself")
        cells = {name: CellType() for name in stored_in(body) - liveness.declared}
        cells |= {name: CellType(arguments[name]) for name in parameters_of(node)}
        frame = Frame(
            liveness, file or self.file, cells, outer, scope, self.numbers, self.depth + 1
        )
        frame.run([*body, ast.copy_location(ast.Return(None), node)], _HIDDEN)
        return frame.on_Name(ast.Name(RESULT))

    def comprehension(self, node: Any, sums: bool = False) -> Any:
        body, liveness = as_loops(node, sums)
        cells = {name: CellType() for name in stored_in(body)}
        cells[TOTAL] = CellType(0 if sums else own({} if isinstance(node, ast.DictComp) else []))
        if has(node, ast.NamedExpr):
            raise Unrollable("a comprehension assigns a variable")
        frame = Frame(
            liveness,
            self.file,
            cells,
            {**self.outer, **self.cells},
            self.scope,
            self.numbers,
            self.depth,
        )
        frame.run(body, _HIDDEN)
        return frame.on_Name(ast.Name(RESULT))

    on_ListComp = on_DictComp = comprehension

    def on_GeneratorExp(self, node: ast.GeneratorExp) -> Any:
        """Only as an argument: one that is kept would see its variables later."""
        if node not in self.liveness.consumed:
            raise Unrollable("a generator is kept for later")
        return self.comprehension(node)

    @contextmanager
    def located(self, node: ast.stmt) -> Iterator[None]:
        line, around = f"{self.file}:{node.lineno}", ORIGIN.get()
        token = ORIGIN.set(around if around and around.rule else Origin(line))
        try:
            yield
        except Unrollable as error:
            error.line = error.line or line
            raise
        except (Unsettled, OutsideWrite, Found):
            raise
        except Exception as error:
            needs = f"`{_shown(node)}` needs the plain value of something that varies"
            other = f"tracing it gave {type(error).__name__}: {error}"
            failure = Unrollable(needs if isinstance(error, EscapeError) else other)
            failure.line = line
            raise failure from error
        finally:
            ORIGIN.reset(token)

    def run(self, block: Block, live: Collection[str]) -> None:
        """`live` are the variables that may be read after the end of the iteration or function."""
        sides: Sequence[Block]
        for i, node in enumerate(block):
            rest = block[i + 1 :]
            with self.located(node):
                if isinstance(node, ast.Return):
                    self.set(RESULT, node.value and self.value(node.value))
                    self.set(RETURNED, True)
                if isinstance(node, ast.Return | ast.Break):
                    self.set(BROKE, True)
                if isinstance(node, ast.Return | ast.Break | ast.Continue):
                    return None
                if isinstance(node, ast.If):
                    condition, sides = self.test(node.test), (node.body, node.orelse)
                elif isinstance(node, ast.For | ast.While):
                    condition, sides = self._loop(node)
                elif isinstance(node, ast.With):
                    condition, sides = True, (self._unwrapped(node), [])
                else:
                    self._simple(node)
                    continue
                if leaves([*sides[0], *sides[1]], (ast.Break, ast.Continue)):
                    return self._fork(condition, [[*side, *rest] for side in sides], live, node)
                self._fork(condition, sides, self.liveness.after[node], node)

    def _fork(
        self, condition: Any, sides: Sequence[Block], live: Collection[str], node: ast.stmt
    ) -> None:
        guess = written_in(node) if isinstance(condition, Tensor) else ()
        runs = [partial(self.run, side, live) for side in sides]
        fork(condition, runs, self.cells, {*live, *_always()}, guess)

    def _unwrapped(self, node: ast.With) -> Block:
        for item in node.items:
            call = item.context_expr
            is_quiet = (
                isinstance(call, ast.Call) and original_of(self.value(call.func)) is np.errstate
            )
            if not is_quiet or item.optional_vars or "raise" in ast.unparse(call):
                raise Unrollable("it has a `with`")
        return node.body

    def _simple(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets, value):
                result = self.value(value)
                for target in targets:
                    self.assign(target, result)
            case ast.AnnAssign(target, _, value):
                if value:
                    self.assign(target, self.value(value))
            case ast.AugAssign(ast.Name(name), op, value):
                self.set(name, self._updated(op, self.on_Name(node.target), self.value(value)))  # type: ignore[arg-type]
            case ast.AugAssign(ast.Subscript() as target, op, value):
                x, key = self.place(target)
                old, other = self.item(x, key), self.value(value)
                if isinstance(x, Tensor) and isinstance(old, Tensor) and is_mutable(old):
                    new = self.binary(OPERATORS[type(op)], old, other)
                    if not np.can_cast(new.dtype, old.dtype, "same_kind"):
                        raise Unrollable(f"{new.dtype} values are added into {old.dtype}")
                    self.store(x, key, new)
                else:
                    self.store(x, key, self._updated(op, old, other, is_stored=True))
            case ast.AugAssign(ast.Attribute(holder, name), op, value):
                old = self.attribute(owner := self.value(holder), unmangled(name))
                if (new := self._updated(op, for_graph(old), self.value(value))) is not old:
                    self._store_outside(owner, name, new, is_attribute=True)
            case ast.Expr(value):
                self.value(value)
            case ast.FunctionDef(name, decorator_list=[]):
                self.set(name, self.closure(node))
            case ast.Assert(test):
                if __debug__:
                    demand(self.test(test), "an assertion fails")
            case ast.Raise():
                raise Raises("it raises an exception")
            case ast.Delete(targets) if all(isinstance(x, ast.Name) for x in targets):
                for name in stored_in(targets):
                    self.set(name, UNSET)
            case ast.Pass() | ast.Global() | ast.Nonlocal():
                pass
            case _:
                raise Unrollable(f"it has a statement that does not roll, `{_shown(node)}`")

    def _updated(self, op: ast.operator, x: Any, y: Any, is_stored: bool = False) -> Any:
        function = OPERATORS[type(op)]
        if type(x) is np.ndarray or (
            hasattr(x, f"__i{function.__name__.rstrip('_')}__") and not isinstance(x, Tensor)
        ):
            region = REGION.get()
            if not (region and region.owns(x)):
                other = f"it changes a {type(x).__name__} from outside it"
                raise Unrollable(PLAIN if type(x) is np.ndarray else other)
        elif type(x) is Ragged and not is_stored:
            x.assign(self.binary(function, x, y))
            return x
        elif not isinstance(x, Tensor) or not (is_mutable(x) or type(x) is not Tensor):
            return self.binary(function, x, y)
        elif type(y) is Ragged:
            ragged(self.numbers, x).assign(self.binary(function, x, y))
            return x
        return getattr(operator, f"i{function.__name__.rstrip('_')}")(x, y)

    def assign(self, target: ast.expr, value: Any) -> None:
        if isinstance(target, ast.Name):
            self.set(target.id, value)
        elif isinstance(target, ast.Subscript):
            self.store(*self.place(target), value)
        elif isinstance(target, ast.Attribute):
            self._store_outside(self.value(target.value), target.attr, value, is_attribute=True)
        elif isinstance(target, ast.Tuple | ast.List) and not has(target, ast.Starred):
            items, stores = self.items(value), [isinstance(x, ast.Subscript) for x in target.elts]
            if sum(stores) > 1 and any(map(view_of, items)):
                raise Unrollable("it may swap rows through views; write a[[i, j]] = a[[j, i]]")
            for part, item in zip(target.elts, items, strict=True):
                self.assign(part, item)
        else:
            raise Unrollable(f"it stores into a Python object, `{ast.unparse(target):.40}`")

    def store(self, x: Any, key: Any, value: Any) -> None:
        region, (x, key) = REGION.get(), in_root(self.numbers, x, key)
        if type(x) is Ragged or (
            isinstance(x, Tensor) and (key_with_slices(key) or type(value) is Ragged)
        ):
            ragged(self.numbers, x).write(key, value)
        elif isinstance(x, Tensor) or (region and region.owns(x) and not holds_symbol(key)):
            x[key] = value
        elif type(x) is np.ndarray:
            raise Unrollable(PLAIN)
        else:
            self._store_outside(x, key, value, is_attribute=False)

    def _store_outside(self, owner: Any, key: Any, value: Any, is_attribute: bool) -> None:
        if any(region.owns(owner) for region in regions()) or collector_of(owner):
            raise Unrollable(f"it stores into a {type(owner).__name__} that the loop has made")
        store_at(owner, unmangled(key) if is_attribute else key, value, is_attribute)

    def _loop(self, node: Loop) -> tuple[Any, tuple[Block, Block]]:
        """Run it, and give the branch that follows it: on whether it returned, or broke."""
        around = content(self.cells[BROKE])
        if isinstance(node, ast.While):
            self.roll(node, None)
        else:
            self._for(node)
        broke = content(self.cells[BROKE])
        self.set(BROKE, around)
        return _sequel(node, self.liveness, content(self.cells[RETURNED]), broke)

    def _for(self, node: ast.For) -> None:
        items = self.value(node.iter)
        sequence = indexed(items, self.numbers)
        count: Any = sequence and sequence.count
        if sequence and not is_short(node, count):
            try:
                return self._roll_or_peel(node, sequence)
            except Unrollable as error:
                if isinstance(count, Tensor) or count > _LONGEST_UNROLLED:
                    raise
                reason = error
        else:
            reason = Unrollable("it is short" if sequence else "it goes over Python's objects")
        for item in map(sequence.item, range(count)) if sequence else self.items(items):
            self._iterate_unless_broken(node, item)
        note(self.file, node.lineno, reason)

    def _iterate_unless_broken(self, node: ast.For, item: Any) -> None:
        live = self._live_at_head(node)
        fork(
            content(self.cells[BROKE]),
            [lambda: None, partial(self._iterate, node, item)],
            self.cells,
            live,
        )

    def _roll_or_peel(self, node: ast.For, sequence: Indexed) -> None:
        try:
            self.roll(node, sequence)
        except Unlike:
            if (
                isinstance(sequence.count, Tensor)
                or sequence.count <= _LONGEST_UNROLLED
                or leaves(node.body, (ast.Break,))
            ):
                raise
            self._iterate(node, sequence.item(0))
            self.roll(node, after_first(sequence, self.numbers))

    def _live_at_head(self, node: Loop) -> frozenset[str]:
        return self.liveness.after[node] | self.liveness.entering[node] | _always()

    def _iterate(self, node: Loop, item: Any) -> None:
        if isinstance(node, ast.For):
            self.assign(node.target, item)
        self.run(node.body, self._live_at_head(node))

    def roll(self, node: Loop, sequence: Indexed | None, needed: Collection[str] = ()) -> None:
        """`sequence` is `None` for a `while`."""
        test: Callable[[], Any] = (
            partial(self.test, node.test) if isinstance(node, ast.While) else lambda: True
        )

        def step(i: Tensor) -> Any:
            with self.located(node):
                self._iterate(node, sequence and sequence.item(i))
                broke = content(self.cells[BROKE])
                return negation(broke) if sequence else self.choose(broke, lambda: False, test)

        if (going := test()) is not False:
            assigned = stored_in([node])
            plan = Plan(
                sequence and sequence.count,
                going,
                step,
                self.cells,
                read=assigned & self.liveness.entering[node] & self.cells.keys()
                | PLACES.get().keys(),
                kept=self.liveness.after[node] | _always(),
                written=written_in(node),
                runs_to_its_end=bool(sequence) and not leaves(node.body, (ast.Break,)),
                needed=needed,
            )
            Rolling(plan, self.numbers).run()
        note(self.file, node.lineno, None)


def after_first(sequence: Indexed, numbers: Numbers) -> Indexed:
    return Indexed(sequence.count - 1, lambda i: sequence.item(numbers.apply(operator.add, i, 1)))


def _sequel(
    node: Loop, liveness: Liveness, returned: Any, broke: Any
) -> tuple[Any, tuple[Block, Block]]:
    if not has(node, ast.Return) and not node.orelse:
        return False, ([], [])
    if not node.orelse:
        return returned, ([_returning(node)], [])
    inner = ast.copy_location(ast.If(ast.Name(RETURNED, ast.Load()), [_returning(node)], []), node)
    liveness.after[inner] = liveness.after[node]
    return broke, ([inner] if has(node, ast.Return) else [], node.orelse)


def _returning(node: Loop) -> ast.stmt:
    return ast.copy_location(ast.Return(ast.Name(RESULT, ast.Load())), node)
