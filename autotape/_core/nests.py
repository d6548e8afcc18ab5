"""Nests: lists, tuples, dicts, named tuples and dataclasses, to any depth. `None` holds nothing."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import optree

from autotape._core.errors import ArgumentError
from autotape._core.records import NAMESPACE, RECORDS, is_record, refuse_derived
from autotape._core.tensor import Tensor
from autotape._core.types import Nest
from autotape._core.variable import Variable

Structure: TypeAlias = optree.PyTreeSpec
Flat: TypeAlias = tuple[list[Nest], Structure]

_LEAF = optree.treespec_leaf()
_TENSORS = frozenset({Tensor, Variable})
_USUAL = _TENSORS | frozenset({np.ndarray, float, np.float64, np.float32})


def flatten(nest: Nest) -> Flat:
    return ([nest], _LEAF) if type(nest) in _TENSORS else flatten_until(nest, None)


def flatten_until(nest: Nest, is_leaf: Callable[[Nest], bool] | None) -> Flat:
    known = len(RECORDS)
    flat = optree.tree_flatten(nest, is_leaf, namespace=NAMESPACE)
    if not _USUAL.issuperset(map(type, flat[0])):
        for x in flat[0]:
            is_record(x)
    return flat if len(RECORDS) == known else flatten_until(nest, is_leaf)


def flatten_objects(nest: Nest, opens: Callable[[Nest], bool] | None = None) -> Flat:
    """With dataclasses as leaves, for what is only passed on: they keep their identity.

    A dataclass is still a nest if one of its leaves `opens` it.
    """
    if opens is not None:
        return flatten_until(nest, lambda x: is_record(x) and not any(map(opens, leaves_in(x))))
    return optree.tree_flatten(nest, _is_closed if RECORDS else None, namespace=NAMESPACE)


def _is_closed(x: object) -> bool:
    return type(x) in RECORDS


def leaves_in(record: object) -> list[Nest]:
    """None, if it refers to itself and so is no nest."""
    try:
        return flatten(record)[0]
    except RecursionError:
        return []


def flatten_sources(nest: Nest) -> Flat:
    """For what is to be differentiated."""
    flat = flatten(nest)
    if RECORDS:
        flatten_until(nest, refuse_derived)
    return flat


def map_leaves(function: Callable[[Nest], object], nest: Nest) -> Nest:
    leaves, structure = flatten(nest)
    return structure.unflatten(map(function, leaves))


def flatten_like(structure: Structure, nest: Nest, what: str) -> list[Nest]:
    """The parts of `nest` that stand where `structure` has leaves; lists may stand for tuples."""
    try:
        return list(structure.flatten_up_to(nest))
    except ValueError:
        children = structure.children()
        parts, top = flatten_until(nest, lambda x: x is not nest)
        sequences = structure.type in (list, tuple) and isinstance(nest, list | tuple)
        if top == structure.one_level() or (sequences and len(parts) == len(children)):
            return [x for pair in zip(children, parts) for x in flatten_like(*pair, what)]
        raise ArgumentError(
            f"{what} must have the structure {describe(structure)}, "
            f"not {describe(flatten(nest)[1])}"
        ) from None


def is_pair(x: object) -> bool:
    return isinstance(x, tuple | list) and len(x) == 2


def describe(structure: Structure) -> str:
    return repr(structure.unflatten([...] * structure.num_leaves)).replace("Ellipsis", "*")
