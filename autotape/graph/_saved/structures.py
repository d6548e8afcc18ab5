"""The nests of arguments and results of a loaded function."""

import operator
from collections.abc import Callable, Iterable
from typing import Any, Self

from autotape._core.types import Arrays, Nest
from autotape.graph._saved.reading import typed

_DEPTH_LIMIT = 64


class Slot:
    """Where an array stands."""

    def __init__(self, position: int) -> None:
        self.position = position


def read_nest(x: object, leaf: Callable[[Any], Any], slots: list[int], depth: int = 0) -> Any:
    """A nest that has a `Slot` for each array. Their positions are appended to `slots`."""
    if depth > _DEPTH_LIMIT:
        raise ValueError("its arguments or results are nested too deeply")

    def each(items: object) -> list[Any]:
        return [read_nest(item, leaf, slots, depth + 1) for item in typed(items, list)]

    match x:
        case {"slot": position}:
            slots.append(typed(position, int))
            return Slot(position)
        case {"list": items}:
            return each(items)
        case {"tuple": items}:
            return tuple(each(items))
        case {"dict": pairs}:
            return dict(map(each, pairs))
        case {"record": [name, fields, items]} if len(fields) == len(items):
            return _record_type(name, fields)(*each(items))
    return typed(leaf(x), int, bool, str, float, complex, type(None))


def _record_type(name: str, fields: list[str]) -> type:
    """Like `collections.namedtuple`, which would put these names into source code."""
    if any(typed(field, str).startswith("_") for field in fields):
        raise ValueError("a field's name starts with an underscore")
    getters = {field: property(operator.itemgetter(i)) for i, field in enumerate(fields)}
    return type(
        typed(name, str), (_Record,), {**getters, "__slots__": (), "_fields": tuple(fields)}
    )


class _Record(tuple[Any, ...]):
    __slots__ = ()
    _fields: tuple[str, ...]

    def __new__(cls, *items: object) -> Self:
        return super().__new__(cls, items)

    @classmethod
    def _make(cls, items: Iterable[Any]) -> Self:
        return cls(*items)

    def _asdict(self) -> dict[str, Any]:
        return dict(zip(self._fields, self))


def filled(nest: Nest, arrays: Arrays) -> Nest:
    if type(nest) is Slot:
        return arrays[nest.position]
    if isinstance(nest, dict):
        return {key: filled(item, arrays) for key, item in nest.items()}
    if isinstance(nest, tuple | list):
        return getattr(nest, "_make", type(nest))([filled(item, arrays) for item in nest])
    return nest


def matches(nest: Any, given: Any, arrays: list[Any]) -> bool:
    """Whether `given` has the structure and constants of `nest`; its arrays go into `arrays`."""
    if type(nest) is Slot:
        arrays[nest.position] = given
        return True
    if isinstance(nest, dict):
        is_alike = isinstance(given, dict) and given.keys() == nest.keys()
        return is_alike and all(matches(nest[key], given[key], arrays) for key in nest)
    if isinstance(nest, tuple | list):
        is_alike = isinstance(given, tuple | list) and len(given) == len(nest)
        return is_alike and all(matches(*pair, arrays) for pair in zip(nest, given))
    return type(given) is type(nest) and given == nest
