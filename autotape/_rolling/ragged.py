"""Slices whose bounds are computed. A shape cannot vary, so they become loops over elements."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from autotape._compiler.control_ops import repeat
from autotape._compiler.tracing import Trace, weakened
from autotape._core import Spec, Tensor
from autotape._core.reading import snapshot
from autotape._core.shapes import dtype_of, shape_of
from autotape._core.types import Array, DType, Func
from autotape._core.views import view, view_of, write
from autotape._ops import primitives as ops
from autotape._rolling.numbers import Numbers, demand, is_integer
from autotape._rolling.values import Unrollable, is_array
from autotape.numpy._conversion import constant
from autotape.numpy._indexing import changed_at

Position = Sequence[Any]


@dataclass(frozen=True, eq=False)
class Ragged:
    """An array as a function of a position and of some `arrays`, which it shows as they are now."""

    numbers: Numbers
    shape: tuple[Any, ...]
    arrays: tuple[Array, ...]
    element: Callable[[Sequence[Array], Position], Array]
    place: Callable[[Position], tuple[Any, ...]] | None = None  # in its one array, if it is a view

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        total = 1
        for n in self.shape:
            total = self.numbers.apply(operator.mul, total, n)
        return total

    @property
    def dtype(self) -> DType:
        with (trace := Trace()).alone(), trace:
            return dtype_of(self.at([trace.argument(np.intp(0)) for _ in self.shape]))

    @property
    def T(self) -> "Ragged":
        return self.moved(self.shape[::-1], lambda at: at[::-1])

    def at(self, position: Position) -> Array:
        return self.element(self.arrays, position)

    def copy(self) -> "Ragged":
        arrays = tuple([snapshot(x) if isinstance(x, Tensor) else x for x in self.arrays])
        return replace(self, arrays=arrays, place=None)

    def moved(self, shape: tuple[Any, ...], where: Callable[[Position], Position]) -> "Ragged":
        element, place = self.element, self.place
        return replace(
            self,
            shape=shape,
            element=lambda arrays, at: element(arrays, where(at)),
            place=place and (lambda at: place(where(at))),
        )

    def indexed(self, key: Any) -> Any:
        part = self.part(key)
        return part.settled() if part.shape else part.at(())

    def write(self, key: Any, value: Any) -> None:
        self.part(key).assign(value)

    def part(self, key: Any) -> "Ragged":
        """By integers, slices and `None`."""
        numbers, shape, rows = self.numbers, list[Any](), list[tuple[Any, int, int]]()
        items = key if type(key) is tuple else (key,)
        if not all(x is None or x is ... or type(x) is slice or is_integer(x) for x in items):
            raise Unrollable("a slice whose bounds vary is combined with an array as an index")
        for item in ops.spell_out(items, self.ndim):
            if item is None:
                shape.append(1)
            elif type(item) is slice:
                start, step, length = _span(numbers, item, self.shape[len(rows)])
                rows.append((start, step, len(shape)))
                shape.append(length)
            else:
                rows.append((_within(numbers, item, self.shape[len(rows)]), 0, 0))

        def where(at: Position) -> Position:
            return [
                first + (at[i] if step == 1 else step * at[i]) if step else first
                for first, step, i in rows
            ]

        return self.moved(tuple(shape), where)

    def settled(self) -> Any:
        """A tensor, if the shape does not vary after all."""
        if self.place is None or any(isinstance(n, Tensor) for n in self.shape):
            return self
        place, grid = self.place, np.indices(self.shape, sparse=True)
        return view(
            self.arrays[0],
            lambda x: ops.expand(self.element([x], grid), self.shape),
            lambda x, new: changed_at(ops.setitem, x, place(grid), new),
        )

    def folded(
        self, start: Array, step: Callable[[Array, Position], Array], at: Position = ()
    ) -> Array:
        """`step` applied at each position, in loops."""
        if len(at) == self.ndim:
            return step(start, at)
        count = self.shape[len(at)]
        most = self.numbers.bounds(count)[1]

        def body(i: Array, going: Array, x: Array) -> list[Array]:
            return [going, self.folded(x, step, [*at, weakened(i)])]

        limit = int(most) if most < math.inf else None
        return repeat(ops.cast(count, np.intp), body, [np.True_, start], limit=limit)[1]

    def assign(self, value: Any) -> None:
        """Through a buffer, since the value may be read from the same array."""
        if self.place is None:
            raise Unrollable("an array whose shape varies is written to")
        (target,), place = self.arrays, self.place
        source = broadcast(ragged(self.numbers, value).copy(), self.shape)
        if type(value) is Ragged:
            most = [self.numbers.bounds(n)[1] for n in self.shape]
            room = tuple([int(min(max(n, 1), max(target.shape))) for n in most])
            buffer = self.folded(
                ops.zeros(Spec(room, target.dtype)),
                lambda x, at: changed_at(ops.setitem, x, tuple(at), source.at(at)),
            )
            source = ragged(self.numbers, buffer)

        def step(x: Array, at: Position) -> Array:
            return changed_at(ops.setitem, x, place(at), source.at(at))

        write(target, lambda old: self.folded(old, step))


def _within(numbers: Numbers, index: Any, size: Any) -> Any:
    if numbers.bounds(index)[0] < 0:
        index = index + (index < 0) * size
    elif numbers.bounds(index)[1] < numbers.bounds(size)[0]:
        return index
    demand((index >= 0) & (index < size), "an index is out of bounds")
    return index


def _span(numbers: Numbers, item: slice, size: Any) -> tuple[Any, int, Any]:
    """As `slice.indices`, but the length in place of the end."""
    step = 1 if item.step is None else operator.index(item.step)
    if not step:
        raise Unrollable("the step of a slice is zero")
    lowest, highest = (0, size) if step > 0 else (-1, numbers.apply(operator.sub, size, 1))

    def edge(at: Any, default: Any) -> Any:
        if at is None:
            return default
        if not is_integer(at):
            raise Unrollable("the bound of a slice is no integer")
        low, high = numbers.bounds(at := numbers.integer(at))
        if high < 0:
            at = numbers.apply(operator.add, at, size)
        elif low < 0:
            at = weakened(ops.where(at < 0, at + size, at))
        return numbers.extreme(min, numbers.extreme(max, at, lowest), highest)

    width = None
    if step == 1 and item.start is not None and item.stop is not None:
        width = numbers.difference(item.stop, item.start)
        if width is not None and width > 0 and math.inf in map(abs, numbers.bounds(item.start)):
            demand((item.start >= 0) & (item.stop <= size), "a slice reaches outside its array")
            return item.start, 1, width
    first, last = (lowest, highest)[:: 1 if step > 0 else -1]
    start = edge(item.start, first)
    length = length_of(numbers, start, edge(item.stop, last), step)
    if width and isinstance(length, Tensor) and numbers.bounds(item.start)[0] >= 0 < width:
        length = numbers.bounded(snapshot(length), 0, width)
    return start, step, length


def length_of(numbers: Numbers, start: Any, stop: Any, step: int) -> Any:
    """Of a range."""
    if (distance := numbers.difference(stop, start)) is not None:
        return len(range(0, distance, step))
    distance = numbers.apply(operator.sub, *(stop, start)[:: 1 if step > 0 else -1])
    if abs(step) > 1:
        distance = numbers.apply(
            operator.floordiv, numbers.apply(operator.add, distance, abs(step) - 1), abs(step)
        )
    return numbers.extreme(max, distance, 0)


def ragged(numbers: Numbers, x: Any) -> Ragged:
    if isinstance(x, Ragged):
        return x
    if not is_array(x):
        raise Unrollable(f"a slice whose bounds vary meets a {type(x).__name__}")
    if not shape_of(x):
        return Ragged(numbers, (), (x,), lambda arrays, at: arrays[0])
    x = x if isinstance(x, Tensor) else constant(x)
    return Ragged(numbers, x.shape, (x,), lambda arrays, at: arrays[0][tuple(at)], tuple)


def in_root(numbers: Numbers, x: Any, key: Any) -> tuple[Any, Any]:
    """One element of a view as one of its parent, which spares reading or writing all the view."""
    items: Any = key if type(key) is tuple else (key,)
    while (step := view_of(x)) and step.items and len(items) == x.ndim:
        varies = any(isinstance(y, Tensor) for y in items + step.items)
        if not (varies and all(map(is_integer, items))):
            break
        place: Any = ragged(numbers, step.parent).part(step.items).part(items).place
        x, key = step.parent, (items := place(()))
    return x, key


def is_one(n: object) -> bool:
    return type(n) is int and n == 1


def broadcast(x: Ragged, shape: tuple[Any, ...]) -> Ragged:
    extra = len(shape) - x.ndim
    if extra < 0:
        raise Unrollable("the shapes of slices do not fit")
    for own, n in zip(x.shape, shape[extra:]):
        if not is_one(own) and x.numbers.difference(own, n) != 0:
            demand(own == n, "the lengths of two slices differ")
    return x.moved(shape, lambda at: [0 if is_one(n) else i for n, i in zip(x.shape, at[extra:])])


def mapped(function: Func, *operands: Any) -> Ragged:
    """An elementwise function."""
    numbers = next(x.numbers for x in operands if isinstance(x, Ragged))
    parts = [ragged(numbers, x).copy() for x in operands]
    rank = max(x.ndim for x in parts)
    columns = zip(*[(1,) * (rank - x.ndim) + x.shape for x in parts])
    shape = tuple([next((n for n in column if not is_one(n)), 1) for column in columns])
    parts = [broadcast(x, shape) for x in parts]
    return Ragged(numbers, shape, (), lambda _, at: function(*[x.at(at) for x in parts]))
