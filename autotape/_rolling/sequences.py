"""What a `for` can go over with a symbol for its counter."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from autotape._compiler.tracing import weakened
from autotape._core import Tensor
from autotape._core.types import is_a
from autotape._core.views import as_array
from autotape._rolling.numbers import Numbers, is_integer
from autotape._rolling.ragged import Ragged, length_of
from autotape._rolling.values import Unrollable, is_array, is_mutable, is_number
from autotape.numpy._conversion import array, constant

_PLAIN = "an ndarray from outside the loop is written to; make it with autotape.numpy, or at.adopt"


@dataclass
class Deferred:
    """A call of `range`, `zip` or the like that has not been made."""

    function: Any
    args: tuple[Any, ...]
    options: dict[str, Any]

    def __iter__(self) -> Iterator[Any]:
        args = [
            iter(x) if type(x) is Deferred and self.function is not reversed else x
            for x in self.args
        ]
        if self.function is reversed and type(args[0]) is Deferred:
            args[0] = args[0].function(*args[0].args, **args[0].options)
        return iter(self.function(*args, **self.options))


DEFERRED = range, enumerate, zip, reversed, itertools.product, np.ndindex


class Indexed(NamedTuple):
    count: Any
    item: Callable[[Any], Any]


def as_tensor(x: Any) -> Tensor:
    return x if isinstance(x, Tensor) else as_array(constant(x), _PLAIN)


def item_of(items: Any, index: Any) -> Any:
    """Of a list or a tuple of numbers or arrays that are all alike."""
    first: Any = items[0] if items else None
    is_alike = is_array(first) and all(
        is_array(x) and is_number(x) == is_number(first) and np.shape(x) == np.shape(first)
        for x in items
    )
    if not is_alike or len({getattr(x, "dtype", None) or np.dtype(type(x)) for x in items}) > 1:
        raise Unrollable(f"a {type(items).__name__} of unlike items is indexed by the counter")
    table = as_tensor(array(list(items)))
    if is_mutable(first):
        as_array(table, "an array that is taken from a list by the counter is written to")
    return weakened(table[index]) if is_number(first) else table[index]


def indexed(items: Any, numbers: Numbers) -> Indexed | None:
    """`None` if Python has to go over them."""
    if type(items) is range:
        return _range(numbers, items.start, items.stop, items.step)
    if type(items) is Ragged:
        return Indexed(items.shape[0], items.indexed)
    if is_array(items) or isinstance(items, Tensor):
        return Indexed(
            len(items), lambda i: (as_tensor(items) if isinstance(i, Tensor) else items)[i]
        )
    if type(items) in (list, tuple):
        if all(is_array(x) and not is_mutable(x) for x in items):
            return Indexed(
                len(items), lambda i: item_of(items, i) if isinstance(i, Tensor) else items[i]
            )
        return None
    if type(items) is not Deferred or items.options.keys() - {"start", "strict"}:
        return None
    function, args = items.function, items.args
    if function is range:
        return _range(numbers, *((0, *args) if len(args) == 1 else args))
    if function is np.ndindex:
        args = tuple(map(range, args[0] if len(args) == 1 and is_a(args[0], tuple) else args))
    parts: list[Any] = [indexed(x, numbers) for x in (args[:1] if function is enumerate else args)]
    if not parts or None in parts:
        return None
    count, item = parts[0]
    if function is enumerate:
        (start,) = args[1:] or [items.options.get("start", 0)]
        return Indexed(
            count, lambda i: (numbers.apply(operator.add, i, numbers.integer(start)), item(i))
        )
    if function is reversed:
        last = numbers.apply(operator.sub, count, 1)
        return Indexed(count, lambda i: item(numbers.apply(operator.sub, last, i)))
    counts = [x.count for x in parts]
    if function is zip:
        if items.options.get("strict") and any(numbers.difference(n, count) != 0 for n in counts):
            return None
        shortest = reduce(lambda m, n: numbers.extreme(min, m, n), counts)
        return Indexed(shortest, lambda i: tuple([x.item(i) for x in parts]))
    if any(type(n) is not int or not n for n in counts):
        return None

    def combination(i: Any) -> tuple[Any, ...]:
        places = [
            numbers.apply(operator.floordiv, i, math.prod(counts[k + 1 :]))
            for k in range(len(counts))
        ]
        return tuple(
            [x.item(numbers.apply(operator.mod, j, x.count)) for x, j in zip(parts, places)]
        )

    return Indexed(math.prod(counts), combination)


def _range(numbers: Numbers, start: Any, stop: Any, step: Any = 1) -> Indexed:
    start, stop = (
        numbers.integer(x if is_integer(x) else operator.index(x)) for x in (start, stop)
    )
    if isinstance(step, Tensor) or not (step := operator.index(step)):
        raise Unrollable("the step of a range is computed, or is zero")
    count = length_of(numbers, start, stop, step)

    def item(i: Any) -> Any:
        x = numbers.apply(
            operator.add, start, i if step == 1 else numbers.apply(operator.mul, step, i)
        )
        return numbers.narrowed(x, start, stop, step)

    return Indexed(count, item)
