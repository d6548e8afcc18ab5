"""What a `for` can go over with a symbol for its counter."""

import itertools
import math
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from autotape._compiler.tracing import weakened
from autotape._core import Tensor
from autotape._core.types import is_a
from autotape._core.views import as_array
from autotape._rolling.aliases import PLAIN
from autotape._rolling.numbers import Numbers, is_integer
from autotape._rolling.ragged import Ragged, length_of
from autotape._rolling.values import Form, Unrollable, containers_in, is_array, is_mutable
from autotape.numpy._conversion import array, constant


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
    return x if isinstance(x, Tensor) else as_array(constant(x), PLAIN)


def _is_table(items: Sequence[Any]) -> bool:
    """Whether they are alike, and none can change while a loop runs."""
    form = Form.of(items[0] if items else None)
    if not form.kinds or not form.is_data or any(Form.of(x) != form for x in items):
        return False
    leaves = [x for item in items for x in form.leaves(item)]
    is_fixed = not any(type(x) is Tensor and is_mutable(x) for x in leaves)
    return is_fixed and not list(containers_in(items[0]))


def item_of(items: Any, index: Any) -> Any:
    """Of a list or a tuple of numbers, ndarrays or tuples of those."""
    if not _is_table(items):
        raise Unrollable(f"a {type(items).__name__} of unlike items is indexed by the counter")
    form = Form.of(items[0])
    columns = zip(form.kinds, zip(*map(form.leaves, items)))
    picked = [(kind, as_tensor(array(list(column)))[index]) for kind, column in columns]
    return form.built(weakened(x) if kind.is_number else x for kind, x in picked)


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
        if _is_table(items):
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
