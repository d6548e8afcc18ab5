"""Expressions, evaluated as Python would, but for what only a symbol needs."""

import ast
import builtins
import operator
from collections.abc import Callable, Mapping, Sequence
from functools import partial, reduce
from types import CellType, FunctionType, ModuleType
from typing import Any

import numpy as np

from autotape._compiler.tracing import weakened
from autotape._core import Tensor
from autotape._core.library import is_library_class
from autotape._core.reading import snapshot
from autotape._core.shapes import UnknownDimension
from autotape._core.types import is_a
from autotape._ops import primitives as ops
from autotape._rolling.counts import for_graph
from autotape._rolling.lists import collector_of, note_read
from autotape._rolling.numbers import Numbers, is_integer, negation, truth
from autotape._rolling.ragged import Ragged, in_root, mapped, ragged
from autotape._rolling.ragged_functions import product
from autotape._rolling.regions import fork, own
from autotape._rolling.sequences import Deferred, as_tensor, item_of
from autotape._rolling.values import (
    Lost,
    Unlike,
    Unrollable,
    containers_in,
    content,
    fill,
    is_array,
    is_number,
)
from autotape.numpy._switches import original_of

OPERATORS: dict[type, Any] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow,
    ast.MatMult: operator.matmul, ast.BitAnd: operator.and_, ast.BitOr: operator.or_,
    ast.BitXor: operator.xor, ast.LShift: operator.lshift, ast.RShift: operator.rshift,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.USub: operator.neg, ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}  # fmt: skip


def holds_symbol(x: Any) -> bool:
    if type(x) is slice:
        return holds_symbol((x.start, x.stop, x.step))
    return any(map(holds_symbol, x)) if is_a(x, tuple | list) else isinstance(x, Tensor | Ragged)


def check_plain(*values: object) -> None:
    """The special methods of the user's classes would run unseen."""
    for x in map(original_of, values):
        is_record = is_a(x, tuple) and not vars(type(x)).keys() & {
            "__add__",
            "__mul__",
            "__getitem__",
        }
        if not is_library_class(type(x)) and not is_record:
            raise Unrollable(f"an operator or a function is applied to a {type(x).__name__}")


def key_with_slices(key: Any) -> bool:
    return any(
        type(x) is slice and holds_symbol(x) for x in (key if type(key) is tuple else (key,))
    )


class Expressions:
    """The variables of one call of one function."""

    def __init__(
        self,
        cells: dict[str, CellType],
        outer: Mapping[str, CellType],
        scope: dict[str, Any],
        numbers: Numbers,
    ) -> None:
        self.cells, self.outer, self.scope, self.numbers = cells, outer, scope, numbers

    def call(self, function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
        raise NotImplementedError

    def value(self, node: ast.expr) -> Any:
        note_read(*containers_in(found := self.base(node)))
        return found

    def base(self, node: ast.expr) -> Any:
        """As `value`, where a list is only indexed or appended to."""
        method = getattr(self, f"on_{type(node).__name__}", None)
        if method is None:
            raise Unrollable(f"it has an expression that does not roll, `{ast.unparse(node):.40}`")
        return for_graph(method(node))

    def values(self, nodes: Sequence[ast.expr]) -> list[Any]:
        found = [
            self.items(self.value(x.value)) if isinstance(x, ast.Starred) else [self.value(x)]
            for x in nodes
        ]
        return [x for part in found for x in part]

    def items(self, x: Any) -> list[Any]:
        """All of them. To go over an iterator would use it up."""
        if type(x) is Deferred:
            for part in x.args:
                if not is_integer(part):
                    self.items(part)
        elif not isinstance(x, Tensor):
            check_plain(x)
            if iter(x) is x:
                raise Unrollable("it goes over an iterator")
        return list(x)

    def choose(self, condition: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        return _known(fork(condition, [yes, no], self.cells, self.cells), "the value of a choice")

    def test(self, node: ast.expr) -> Any:
        """Its truth, for which the two sides of `and` need not be alike."""
        if isinstance(node, ast.BoolOp):
            return self._short_circuit(node.op, node.values, self.test)
        is_not = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not)
        return negation(self.test(node.operand)) if is_not else self.truth(self.value(node))  # type: ignore[attr-defined]

    def truth(self, x: Any) -> Any:
        if type(x) is Ragged:
            raise Unrollable("the truth of a slice is asked")
        if not is_library_class(type(x)) and (hasattr(x, "__bool__") or hasattr(x, "__len__")):
            check_plain(x)
        return truth(x)

    def _short_circuit(self, op: ast.boolop, nodes: Sequence[ast.expr], evaluate: Any) -> Any:
        first = evaluate(nodes[0])
        if len(nodes) == 1:
            return first
        sides = partial(self._short_circuit, op, nodes[1:], evaluate), lambda: first
        return self.choose(self.truth(first), *sides[:: 1 if isinstance(op, ast.And) else -1])

    def on_BoolOp(self, node: ast.BoolOp) -> Any:
        return self._short_circuit(node.op, node.values, self.value)

    def on_IfExp(self, node: ast.IfExp) -> Any:
        return self.choose(
            self.test(node.test), partial(self.value, node.body), partial(self.value, node.orelse)
        )

    def on_Constant(self, node: ast.Constant) -> Any:
        return node.value

    def on_Name(self, node: ast.Name) -> Any:
        name = unmangled(node.id)
        if cell := self.cells.get(name) or self.outer.get(name):
            return _known(content(cell), f"`{name}`")
        return self.scope[name] if name in self.scope else getattr(builtins, name)

    def set(self, name: str, value: object) -> None:
        if name not in self.cells:
            raise Unrollable(f"it assigns `{name}`, which is not its function's own variable")
        fill(self.cells[name], value)

    def on_NamedExpr(self, node: ast.NamedExpr) -> Any:
        self.set(node.target.id, value := self.value(node.value))
        return value

    def on_Tuple(self, node: ast.Tuple) -> Any:
        return tuple(self.values(node.elts))

    def on_List(self, node: ast.List) -> Any:
        return own(self.values(node.elts))

    def on_Dict(self, node: ast.Dict) -> Any:
        found = own(dict[Any, Any]())
        for key, item in zip(node.keys, node.values):
            found.update(self.value(item) if key is None else {self.value(key): self.value(item)})
        return found

    def on_Slice(self, node: ast.Slice) -> Any:
        return slice(*[x and self.value(x) for x in (node.lower, node.upper, node.step)])

    def on_UnaryOp(self, node: ast.UnaryOp) -> Any:
        if isinstance(node.op, ast.Not):
            return self.test(node)
        check_plain(x := self.value(node.operand))
        if type(x) is Ragged:
            return mapped(OPERATORS[type(node.op)], x)
        if type(x) is not Tensor or not is_number(x):
            return OPERATORS[type(node.op)](x)
        x = self.numbers.integer(x) if x.dtype == bool else x
        if isinstance(node.op, ast.UAdd):
            return x
        if not is_integer(x):
            return weakened(OPERATORS[type(node.op)](x))
        return self.numbers.apply(operator.sub, -isinstance(node.op, ast.Invert), x)

    def on_BinOp(self, node: ast.BinOp) -> Any:
        return self.binary(OPERATORS[type(node.op)], self.value(node.left), self.value(node.right))

    def binary(self, function: Any, x: Any, y: Any) -> Any:
        check_plain(x, y)
        if Ragged in (type(x), type(y)):
            return product(x, y) if function is operator.matmul else mapped(function, x, y)
        if any(
            is_a(a, tuple | list | str) and is_number(b) and holds_symbol(b)
            for a, b in ((x, y), (y, x))
        ):
            raise Unrollable("a list or a string is combined with a number that varies")
        x, y = (
            z.as_operand() if isinstance(z, UnknownDimension) and holds_symbol((x, y)) else z
            for z in (x, y)
        )
        result = self.numbers.apply(function, x, y)
        return own(result) if type(result) is list else result

    def on_Compare(self, node: ast.Compare) -> Any:
        def chain(left: Any, i: int) -> Any:
            answer = self._compare(node.ops[i], left, right := self.value(node.comparators[i]))
            if i + 1 == len(node.ops):
                return answer
            return self.choose(self.truth(answer), lambda: chain(right, i + 1), lambda: answer)

        return chain(self.value(node.left), 0)

    def _compare(self, op: ast.cmpop, x: Any, y: Any) -> Any:
        if isinstance(op, ast.Is | ast.IsNot):
            if holds_symbol((x, y)) and is_array(x) and is_array(y):
                raise Unrollable("`is` is asked of two arrays or numbers")
            return (x is y) == isinstance(op, ast.Is)
        check_plain(x, y)
        if isinstance(op, ast.In | ast.NotIn):
            if isinstance(x, Tensor) and not isinstance(y, Tensor):
                answer = truth(reduce(ops.logical_or, [x == z for z in self.items(y)], False))
            else:
                answer = x in (y if hasattr(y, "__contains__") else self.items(y))
            return answer if isinstance(op, ast.In) else negation(answer)
        if Ragged in (type(x), type(y)):
            return mapped(OPERATORS[type(op)], x, y)
        answer = OPERATORS[type(op)](x, y)
        return (
            weakened(answer) if is_number(x) and is_number(y) and holds_symbol(answer) else answer
        )

    def on_Attribute(self, node: ast.Attribute) -> Any:
        return self.attribute(self.value(node.value), unmangled(node.attr))

    def attribute(self, x: Any, name: str) -> Any:
        kind = type(original_of(x))
        if kind is Ragged and name not in ("shape", "ndim", "size", "dtype", "T"):
            return partial(getattr(np, name), x)
        if not is_library_class(kind) and not is_a(x, type | ModuleType):
            member = next((vars(c)[name] for c in kind.__mro__ if name in vars(c)), None)
            if type(member) is property:
                return self.call(member.fget, [x], {})
            is_stored = name in getattr(x, "__dict__", ())
            is_computed = hasattr(member, "__get__") and not is_a(
                member, (FunctionType, staticmethod, classmethod)
            )
            is_field = type(member).__name__ in ("member_descriptor", "_tuplegetter")
            has_hook = is_a(kind.__getattribute__, FunctionType) or (
                member is None and not is_stored
            )
            if has_hook or (is_computed and not is_stored and not is_field):
                raise Unrollable(f"reading the attribute `{name}` of a {kind.__name__} runs code")
        return getattr(x, name)

    def on_Subscript(self, node: ast.Subscript) -> Any:
        return self.item(*self.place(node))

    def place(self, node: ast.Subscript) -> tuple[Any, Any]:
        """What is indexed, and the key. `a[i][j]` is `a[i, j]`, which needs no row."""
        if not isinstance(node.value, ast.Subscript):
            return self.base(node.value), self.value(node.slice)
        x, first = self.place(node.value)
        head = first if type(first) is tuple else (first,)
        if not (is_array(x) and all(map(is_integer, head))):
            return self.item(x, first), self.value(node.slice)
        key = self.value(node.slice)
        tail = key if type(key) is tuple else (key,)
        is_basic = all(is_integer(y) or type(y) is slice for y in tail)
        return (x, head + tail) if is_basic else (self.item(x, first), key)

    def item(self, x: Any, key: Any) -> Any:
        x, key = in_root(self.numbers, x, key)
        if type(key) is Ragged and key.dtype.kind in "iu" and is_array(x) and x.ndim == 1:
            return mapped(snapshot(as_tensor(x)).__getitem__, key)
        if type(x) is list and (lists := collector_of(x)):
            return lists.item(x, key)
        if type(x) is list:
            note_read(x)
        if type(x) is Ragged or (is_array(x) and key_with_slices(key)):
            return ragged(self.numbers, x if type(x) is Ragged else as_tensor(x)).indexed(key)
        if type(x) is np.ndarray and holds_symbol(key):
            return as_tensor(x)[key]
        if is_a(x, tuple | list | range) and isinstance(key, Tensor):
            return item_of(x, key)
        check_plain(x)
        if hasattr(x, "__missing__") and key not in x:
            raise Unrollable(f"a {type(x).__name__} is asked for a new key")
        return own(x[key]) if type(x) is list and type(key) is slice else x[key]


def _known(value: Any, what: str) -> Any:
    if type(value) is Lost:
        raise Unlike(f"{what} {value.reason}")
    return value


def unmangled(name: str) -> str:
    if name.startswith("__") and not name.endswith("__"):
        raise Unrollable(f"it uses the private name `{name}`")
    return name
