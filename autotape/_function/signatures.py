"""What makes two calls of a compiled function alike."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from inspect import isroutine
from typing import Any, NamedTuple

import numpy as np

from autotape._core import ArgumentError, ShapeError, Tensor, Variable, nests
from autotape._core.records import RECORDS, is_record
from autotape._core.rich import warn_if_rich
from autotape._core.shapes import UnknownDimension
from autotape._core.tensor import data_of
from autotape._core.types import DType, Nest, is_a

_DATA = (Tensor, np.ndarray, np.generic, int, float, complex, list, tuple, dict)
_SIZES = (int, np.integer, UnknownDimension)
_HOLDS_DATA: dict[type, bool] = {}  # only speed depends on it, so the first instance decides


def is_traced(x: object) -> bool:
    if type(x) is Tensor or type(x) is float:
        return True
    return is_a(x, np.ndarray | np.generic) and x.dtype.kind in "biufc"


def flatten(arguments: Nest) -> tuple[list[Any], nests.Structure, tuple[Any, ...]]:
    """Also the keys of each dict, whose order a function can see although a structure cannot."""
    leaves, structure = nests.flatten_objects(arguments)
    if not _has_ordered_keys(structure):
        return leaves, structure, ()
    orders = []

    def note(x: object) -> bool:
        if is_a(x, dict):
            orders.append(tuple(x))
        return type(x) in RECORDS

    nests.flatten_until(arguments, note)
    return leaves, structure, tuple(orders)


@lru_cache(maxsize=256)
def _has_ordered_keys(structure: nests.Structure) -> bool:
    is_dict = issubclass(structure.type or object, dict)
    children = structure.children()
    return (is_dict and len(children) > 1) or any(map(_has_ordered_keys.__wrapped__, children))


def _is_data(record: object) -> bool:
    """Whether its class is one for parameters, made anew at each step, and not for models."""
    if type(record) not in _HOLDS_DATA:
        leaves = nests.leaves_in(record)
        is_plain = all(is_traced(x) or type(x) in (int, bool) for x in leaves)
        has_arrays = any(is_traced(x) and type(x) is not float for x in leaves)
        has_floats_alone = set(map(type, leaves)) == {float}
        _HOLDS_DATA[type(record)] = is_plain and (has_arrays or has_floats_alone)
    return _HOLDS_DATA[type(record)]


def leaf_key(x: Any) -> Any:
    """What a trace assumes of a leaf. An object that has no value to go by is known by its id."""
    kind: Any = type(x)
    if kind is Tensor:
        return (data := data_of(x)).shape, data.dtype
    if kind is float:
        return float
    if is_record(x) and _is_data(x):
        return kind, "any"  # its fields are Python state, which the trace guards or takes as inputs
    if kind.__hash__ is object.__hash__:
        return id(x)
    if (kind is np.ndarray or is_a(x, np.ndarray | np.generic)) and x.dtype.kind in "biufc":
        if kind is not np.ndarray:
            warn_if_rich(kind)
        return x.shape, x.dtype
    try:
        hash(x)
    except TypeError:
        return id(x)
    return kind, x


class Arguments(NamedTuple):
    leaves: list[Any]
    structure: nests.Structure  # of `(args, kwargs)`
    expected: "Mapping[int, Expected]"  # for the leaves that an `input_signature` covers
    key: tuple[Any, ...]  # the structure, the order of its dicts, and then a key for each leaf

    def objects(self) -> list[Any]:
        """The leaves that the key knows by their id."""
        return [x for x, key in zip(self.leaves, self.key[2:]) if type(key) is int]

    def difference(self, old: Sequence[object]) -> tuple[str, bool]:
        """How the key differs from `old`, and whether only by being about another model."""
        if tuple(old[:2]) != self.key[:2]:
            return f"the structure of the arguments, now {nests.describe(self.structure)}", False
        changes = [
            (
                f"argument {path[1]!r}, from {_text(a)} to {_text(b)}",
                type(b) is int and not isroutine(x),
            )
            for path, x, a, b in zip(self.structure.paths(), self.leaves, old[2:], self.key[2:])
            if a != b
        ]
        return min(changes, key=lambda change: change[1], default=("another object", True))


def _text(key: object) -> str:
    if type(key) is not tuple:
        return "a Python float" if key is float else f"the object at {key:#x}"
    return repr(key[1]) if isinstance(key[0], type) else f"{key[1]} of shape {key[0]}"


class Expected(NamedTuple):
    """One entry of an `input_signature`."""

    shape: tuple[int | None, ...]
    dtype: DType | None

    def conform(self, x: object) -> Any:
        if not isinstance(x, Tensor | np.ndarray | np.generic):
            x = np.asarray(x, self.dtype)
        fits = len(x.shape) == len(self.shape) and all(
            n is None or n == m for n, m in zip(self.shape, x.shape)
        )
        if not fits or (self.dtype is not None and x.dtype != self.dtype):
            raise ShapeError(
                f"the input_signature asks for {self.dtype or 'an array'} of shape {self.shape}, "
                f"but the argument is {x.dtype} of shape {x.shape}"
            )
        return x[...] if isinstance(x, Variable) else x


def _is_shape(x: Any) -> bool:
    return type(x) in (tuple, list) and all(n is None or is_a(n, _SIZES) for n in x)


def _expected(entry: Any) -> Expected | None:
    if hasattr(entry, "shape") and hasattr(entry, "dtype"):
        return Expected(tuple(entry.shape), np.dtype(entry.dtype))
    if _is_shape(entry):
        return Expected(tuple(entry), None)
    is_pair = type(entry) in (tuple, list) and len(entry) == 2 and _is_shape(entry[0])
    if is_pair and isinstance(entry[1], str | type | np.dtype):
        return Expected(tuple(entry[0]), np.dtype(entry[1]))
    return None


def parse_specs(nest: Nest) -> tuple[list[Expected | None], nests.Structure]:
    """`None` for a leaf that describes no array."""
    entries, structure = nests.flatten_until(nest, lambda x: bool(_expected(x)))
    return list(map(_expected, entries)), structure


def parse_signature(signature: object) -> tuple[list[Expected], nests.Structure]:
    if not isinstance(signature, tuple | list):
        raise ArgumentError("input_signature must be a list, with an entry for each argument")
    whole = tuple(signature)
    entries, structure = nests.flatten_until(whole, lambda x: x is not whole and bool(_expected(x)))
    expected = [_expected(entry) for entry in entries]
    if not all(expected) or any(entry is None for entry in whole):
        raise ArgumentError(
            "each entry of input_signature must be a shape such as (None, 3), a pair such as "
            f"((None, 3), 'float32'), an object with `shape` and `dtype`, or a nest of those; "
            f"got {signature}"
        )
    return [entry for entry in expected if entry], structure


def conformed(
    signature: tuple[list[Expected], nests.Structure], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Arguments:
    """A call whose first arguments, after `self` if there is one, fit an `input_signature`."""
    entries, shape = signature
    count = shape.num_children
    is_method = len(args) > count and not isinstance(args[0], _DATA)
    first, rest = args[:is_method], args[is_method:]
    given = nests.flatten_like(shape, rest[:count], "to fit input_signature, the arguments")
    arrays = shape.unflatten(map(Expected.conform, entries, given))
    leaves, structure, orders = flatten(((*first, *arrays, *rest[count:]), kwargs))
    expected = dict(enumerate(entries, len(nests.flatten_objects(first)[0]) if first else 0))
    keys = [
        (expected[i].shape, x.dtype) if i in expected else leaf_key(x) for i, x in enumerate(leaves)
    ]
    return Arguments(leaves, structure, expected, (structure, orders, *keys))
