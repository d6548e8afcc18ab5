"""Dimensions that are unknown when a graph is traced, and graphs specialised to their sizes."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from autotape._compiler.graph import Graph, Node, Value, succeed
from autotape._core import Spec, StateError
from autotape._core.execute import execute
from autotape._core.op import declare
from autotape._core.shapes import UnknownDimension
from autotape._core.types import Array, DTypeLike, is_a
from autotape._ops import primitives as ops
from autotape._ops.parameters import WHOLE, takes

ARITHMETIC = {name: getattr(operator, name) for name in ("add", "sub", "mul", "floordiv", "mod")}
COMPARISONS = {name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_FUNCTIONS = ARITHMETIC | COMPARISONS
_UFUNCS = {
    np.add: "add", np.subtract: "sub", np.multiply: "mul", np.floor_divide: "floordiv",
    np.remainder: "mod", np.equal: "eq", np.not_equal: "ne", np.less: "lt", np.less_equal: "le",
    np.greater: "gt", np.greater_equal: "ge",
}  # fmt: skip

Sizes = Mapping[int, int]  # from the `id` of each root dimension
Condition = tuple["Dim", bool]


def _size(size: Any) -> Any:
    if isinstance(size, Dim):
        raise StateError(
            "a size that was None in an input_signature was used after its trace, perhaps by a "
            "custom rule. Take it from the shape of one of the rule's own arguments."
        )
    return np.intp(size)


dimension = declare(
    "dimension",
    _size,
    takes(size=lambda x, operands: type(x) is Dim or WHOLE(x, operands)),
    infer=lambda size: Spec((), np.dtype(np.intp)),
    batch=ops.over_leading_axes,
    keeps_weak=True,
)


class Dim(UnknownDimension):
    """A size that acts as the int it is in this trace, and notes what was assumed of it.

    Arithmetic builds an expression. A comparison, or use as a plain int, answers for the `example`
    and adds to `conditions`, under which alone the graph holds for other sizes. A dimension with no
    example is the trip count of a loop, and equals only itself.
    """

    __slots__ = ("conditions", "example", "function", "operands")

    def __init__(
        self, example: Any, conditions: list[Condition], function: str = "", operands: Any = ()
    ) -> None:
        self.example, self.conditions = example, conditions
        self.function, self.operands = function, operands

    def size(self, sizes: Sizes, known: dict[int, Any] | None = None) -> Any:
        """Its value, or itself if it depends on a root that `sizes` lacks."""
        known = {} if known is None else known  # a loop builds deep expressions with shared parts
        pending = [self]
        while pending:
            dim = pending.pop()
            if id(dim) in known:
                continue
            if missing := [x for x in dim.operands if type(x) is Dim and id(x) not in known]:
                pending += dim, *missing
            elif not dim.function:
                known[id(dim)] = sizes.get(id(dim), dim)
            else:
                operands = tuple([known[id(x)] if type(x) is Dim else x for x in dim.operands])
                is_open = any(type(x) is Dim for x in operands)
                known[id(dim)] = (
                    Dim(None, [], dim.function, operands)
                    if is_open
                    else _FUNCTIONS[dim.function](*operands)
                )
        return known[id(self)]

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if ufunc in _UFUNCS and method == "__call__" and not kwargs and all(map(_is_size, inputs)):
            return self._apply(_UFUNCS[ufunc], *inputs)
        return getattr(ufunc, method)(*map(_operand, inputs), **kwargs)

    def _apply(self, name: str, *operands: Any) -> Any:
        if not all(map(_is_size, operands)):
            if not all(is_a(x, Dim | float | complex | np.ndarray | np.generic) for x in operands):
                return NotImplemented
            return _FUNCTIONS[name](*map(_operand, operands))
        operands = tuple(x if isinstance(x, Dim) else int(x) for x in operands)
        examples = [x.example if isinstance(x, Dim) else x for x in operands]
        example = None if None in examples else _FUNCTIONS[name](*examples)
        result = Dim(example, self.conditions, name, operands)
        if name in ARITHMETIC:
            others = [x for x in operands if x is not self]
            neutral = {"add": 0, "mul": 1}.get(name)
            return self if [type(x) is int and x == neutral for x in others] == [True] else result
        if operands[0] is operands[1]:
            return _FUNCTIONS[name](0, 0)
        if example is None:
            if name not in ("eq", "ne"):
                raise _needs_count()
            return name == "ne"
        self.conditions.append((result, example))
        return example

    def __index__(self) -> int:
        if self.example is None:
            raise _needs_count()
        self._apply("eq", self, self.example)
        return self.example

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Any:
        """Without this, `np.arange(n)` would make an array of objects."""
        return np.array(self.__index__(), dtype)

    def __hash__(self) -> int:
        return hash(self.__index__())

    def __bool__(self) -> bool:
        return self._apply("ne", self, 0)

    def __float__(self) -> float:
        return float(self.__index__())

    def __neg__(self) -> Dim:
        return self._apply("sub", 0, self)

    def __truediv__(self, other: object) -> Array:
        return self.as_operand() / _operand(other)

    def __rtruediv__(self, other: object) -> Array:
        return other / self.as_operand()

    def __pow__(self, other: object) -> Array:
        if type(other) is int and other >= 0:
            return math.prod([self] * other)
        return self.as_operand() ** _operand(other)

    def __rpow__(self, other: Any) -> Array:
        return other ** (self.__index__() if isinstance(other, int) else self.as_operand())

    def __abs__(self) -> Dim:
        return -self if self._apply("lt", self, 0) else self

    def __divmod__(self, other: object) -> tuple[Any, Any]:
        return self._apply("floordiv", self, other), self._apply("mod", self, other)

    def as_operand(self) -> Array:
        return execute(dimension, (), {"size": self})

    def __repr__(self) -> str:
        return "None"


def _needs_count() -> StateError:
    return StateError("the number of iterations of a while_loop is not known while tracing")


def _is_size(x: object) -> bool:
    # A NumPy integer reaches `__array_ufunc__` as a 0-d array when it is compared.
    return is_a(x, Dim | int | np.integer) or (
        type(x) is np.ndarray and not x.ndim and x.dtype.kind in "iu"
    )


def _operand(x: object) -> Any:
    return x.as_operand() if isinstance(x, Dim) else x


def _define(name: str) -> None:
    setattr(Dim, f"__{name}__", lambda self, other: self._apply(name, self, other))
    if name in ARITHMETIC:
        setattr(Dim, f"__r{name}__", lambda self, other: self._apply(name, other, self))


for _name in _FUNCTIONS:
    _define(_name)


def hold(conditions: list[Condition], sizes: Sizes) -> bool:
    known: dict[int, Any] = {}
    try:
        return all(test.size(sizes, known) == expected for test, expected in conditions)
    except ZeroDivisionError:
        return False


def substitute(x: object, change: Callable[[Dim], Any]) -> Any:
    """`x`, a shape, a graph or a parameter, with `change` applied to each dimension in it."""
    if type(x) is Dim:
        return change(x)
    if type(x) is slice:
        return slice(*substitute((x.start, x.stop, x.step), change))
    if type(x) is tuple:
        return tuple([substitute(item, change) for item in x])
    return _substitute_in_graph(x, change) if type(x) is Graph else x


def _substitute_in_graph(graph: Graph, change: Callable[[Dim], Any]) -> Graph:
    values: dict[Value, Value] = {}
    changed = False

    def noting(dim: Dim) -> Any:
        nonlocal changed
        result = change(dim)
        changed |= result is not dim
        return result

    def renewed(old: Any) -> tuple[Value, ...]:
        values.update({x: Value(substitute(x.shape, noting), x.dtype) for x in old})
        return tuple([values[x] for x in old])

    inputs, nodes = renewed(graph.inputs), []
    for node in graph.nodes:
        params = {name: substitute(x, noting) for name, x in node.params.items()}
        operands = tuple([values.get(x, x) for x in node.inputs])
        nodes.append(Node(node.op, operands, params, renewed(node.outputs)))
    outputs = [values.get(x, x) for x in graph.outputs]
    return succeed(graph, Graph(list(inputs), nodes, outputs)) if changed else graph


def specialise(x: Any, sizes: Sizes) -> Any:
    known: dict[int, Any] = {}
    return substitute(x, lambda dim: dim.size(sizes, known))
