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
from autotape._core.views import view, write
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
        return self._moved(self.shape[::-1], lambda at: at[::-1])

    def at(self, position: Position) -> Array:
        return self.element(self.arrays, position)

    def copy(self) -> "Ragged":
        arrays = tuple([snapshot(x) if isinstance(x, Tensor) else x for x in self.arrays])
        return replace(self, arrays=arrays, place=None)

    def _moved(self, shape: tuple[Any, ...], where: Callable[[Position], Position]) -> "Ragged":
        element, place = self.element, self.place
        return replace(
            self,
            shape=shape,
            element=lambda arrays, at: element(arrays, where(at)),
            place=place and (lambda at: place(where(at))),
        )

    def indexed(self, key: Any) -> Any:
        part = self._part(key)
        return part.settled() if part.shape else part.at(())

    def write(self, key: Any, value: Any) -> None:
        self._part(key).assign(value)

    def _part(self, key: Any) -> "Ragged":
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

        return self._moved(tuple(shape), where)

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
        if shape_of(value) if is_array(value) else True:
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

    if step == 1 and item.start is not None and item.stop is not None:
        width = numbers.difference(item.stop, item.start)
        if width is not None and width > 0 and math.inf in map(abs, numbers.bounds(item.start)):
            demand((item.start >= 0) & (item.stop <= size), "a slice reaches outside its array")
            return item.start, 1, width
    first, last = (lowest, highest)[:: 1 if step > 0 else -1]
    start = edge(item.start, first)
    return start, step, length_of(numbers, start, edge(item.stop, last), step)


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


def _is_one(n: object) -> bool:
    return type(n) is int and n == 1


def broadcast(x: Ragged, shape: tuple[Any, ...]) -> Ragged:
    extra = len(shape) - x.ndim
    if extra < 0:
        raise Unrollable("the shapes of slices do not fit")
    for own, n in zip(x.shape, shape[extra:]):
        if not _is_one(own) and x.numbers.difference(own, n) != 0:
            demand(own == n, "the lengths of two slices differ")
    return x._moved(shape, lambda at: [0 if _is_one(n) else i for n, i in zip(x.shape, at[extra:])])


def mapped(function: Func, *operands: Any) -> Ragged:
    """An elementwise function."""
    numbers = next(x.numbers for x in operands if isinstance(x, Ragged))
    parts = [ragged(numbers, x).copy() for x in operands]
    rank = max(x.ndim for x in parts)
    columns = zip(*[(1,) * (rank - x.ndim) + x.shape for x in parts])
    shape = tuple([next((n for n in column if not _is_one(n)), 1) for column in columns])
    parts = [broadcast(x, shape) for x in parts]
    return Ragged(numbers, shape, (), lambda _, at: function(*[x.at(at) for x in parts]))


def reduced(combine: np.ufunc, x: Ragged, axis: int | None = None) -> Any:
    x, dtype = x.copy(), combine.reduce(np.ones(1, x.dtype)).dtype
    axes = range(x.ndim) if axis is None else [range(x.ndim)[axis]]
    if combine.identity is None:
        demand(x.size > 0, "an empty slice has no largest or smallest element")

    def element(_: object, outer: Position) -> Array:
        def where(inner: Position) -> Position:
            given = iter(inner), iter(outer)
            return [next(given[i not in axes]) for i in range(x.ndim)]

        part = x._moved(tuple(x.shape[i] for i in axes), where)
        start = (
            part.at([0] * part.ndim) if combine.identity is None else dtype.type(combine.identity)
        )
        return part.folded(start, lambda total, at: combine(total, part.at(at)))

    shape = tuple(n for i, n in enumerate(x.shape) if i not in axes)
    return Ragged(x.numbers, shape, (), element) if shape else element((), ())


def product(a: Any, b: Any) -> Any:
    numbers = (a if isinstance(a, Ragged) else b).numbers
    a, b = ragged(numbers, a), ragged(numbers, b)
    if not (1 <= a.ndim <= 2 and 1 <= b.ndim <= 2):
        raise Unrollable("a slice whose bounds vary is in a product with no matrix or vector")
    if _is_one(a.shape[-1]) != _is_one(b.shape[0]):
        demand(a.shape[-1] == b.shape[0], "the lengths of two slices differ")
    if b.ndim == 2:
        a = a._moved((*a.shape, 1), lambda at: at[:-1])
    return reduced(np.add, mapped(operator.mul, a, b), -b.ndim)


def _outer(a: Any, b: Any) -> Ragged:
    numbers = (a if isinstance(a, Ragged) else b).numbers
    a, b = ragged(numbers, a), ragged(numbers, b)
    if (a.ndim, b.ndim) != (1, 1):
        raise Unrollable("np.outer is taken of a slice whose bounds vary and that is no vector")
    return mapped(operator.mul, a._moved((*a.shape, 1), lambda at: at[:1]), b)


def _mean(x: Ragged) -> Array:
    return reduced(np.add, x if x.dtype.kind in "fc" else mapped(lambda y: y * 1.0, x)) / x.size


def _reduction(combine: np.ufunc) -> Func:
    return lambda x, axis=None: reduced(combine, x, axis)


ON_SLICES: dict[object, Func] = {
    np.sum: _reduction(np.add),
    np.prod: _reduction(np.multiply),
    np.max: _reduction(np.maximum),
    np.min: _reduction(np.minimum),
    np.any: _reduction(np.logical_or),
    np.all: _reduction(np.logical_and),
    np.mean: _mean,
    np.dot: product,
    np.matmul: product,
    np.outer: _outer,
    np.transpose: lambda x: x.T,
    np.copy: Ragged.copy,
    np.flip: lambda x: x.indexed((slice(None, None, -1),) * x.ndim),
    np.where: lambda *xs: mapped(np.where, *xs),
    np.linalg.norm: lambda x: np.sqrt(reduced(np.add, mapped(lambda y: abs(y) ** 2, x))),
    abs: lambda x: mapped(abs, x),
    len: lambda x: x.shape[0],
    sum: lambda x: reduced(np.add, x, 0),
}
