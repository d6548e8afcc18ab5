"""Nests: lists, tuples, dicts and named tuples of values, to any depth. `None` holds nothing."""

from collections.abc import Callable
from typing import TypeAlias

import optree

from autotape._core.errors import ArgumentError
from autotape._core.tensor import Tensor
from autotape._core.types import Nest

NAMESPACE = "autotape"
Structure: TypeAlias = optree.PyTreeSpec

_LEAF = optree.treespec_leaf()


def flatten(nest: Nest) -> tuple[list[Nest], Structure]:
    if type(nest) is Tensor:
        return [nest], _LEAF
    return optree.tree_flatten(nest, namespace=NAMESPACE)


def flatten_until(nest: Nest, is_leaf: Callable[[Nest], bool]) -> tuple[list[Nest], Structure]:
    return optree.tree_flatten(nest, is_leaf, namespace=NAMESPACE)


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
