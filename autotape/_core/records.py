"""Dataclasses as nests. A class is registered with optree when its first instance is met.

A copy is made without `__init__` or `__post_init__`, which would take a gradient for a value.
"""

import contextlib
import dataclasses
from contextvars import ContextVar
from enum import Enum
from functools import cached_property, partial
from typing import Any

import numpy as np
import optree

from autotape._core.errors import ArgumentError
from autotape._core.types import is_a

NAMESPACE = "autotape"
RECORDS: set[type] = set()

# While a function is traced: the attributes that we have read for it, which its code may not name.
reflected: ContextVar[set[str] | None] = ContextVar("autotape.reflected", default=None)

_Blueprint = tuple[tuple[str, ...], tuple[tuple[str, object], ...]]  # children, and static items


def is_record(x: object) -> bool:
    """Whether `x` is a dataclass that the user has not registered in a way of their own."""
    cls: Any = type(x)
    if cls not in RECORDS and hasattr(cls, "__dataclass_fields__"):
        is_ours = cls.__module__.partition(".")[0] == "autotape"
        if not is_ours and optree.register_pytree_node.get(cls, namespace=NAMESPACE) is None:
            with contextlib.suppress(ValueError):  # another thread has got there first
                optree.register_pytree_node(
                    cls,
                    _split,
                    partial(_rebuild, cls),
                    path_entry_type=optree.GetAttrEntry,
                    namespace=NAMESPACE,
                )
            RECORDS.add(cls)
    return cls in RECORDS


def _attributes(x: Any) -> dict[str, Any]:
    found = {f.name: getattr(x, f.name) for f in dataclasses.fields(x) if hasattr(x, f.name)}
    for name, value in sorted(getattr(x, "__dict__", {}).items()):
        if not isinstance(getattr(type(x), name, None), cached_property):
            found.setdefault(name, value)
    return found


def _is_derived(x: Any, name: str) -> bool:
    field = x.__dataclass_fields__.get(name)
    return field is None or not field.init


def _is_static(x: Any, name: str, value: object) -> bool:
    options = getattr(x.__dataclass_fields__.get(name), "metadata", {})
    if options.get("static") or not options.get("pytree_node", True):
        return True
    if is_a(value, (str, bytes, Enum, np.dtype)) or (callable(value) and not is_record(value)):
        return True
    return type(value) in (int, bool) and _is_derived(x, name)


def children_of(x: object) -> dict[str, Any]:
    return {name: value for name, value in _attributes(x).items() if not _is_static(x, name, value)}


def _split(x: Any) -> Any:
    attributes, children = _attributes(x), children_of(x)
    if (names := reflected.get()) is not None:
        names.update(attributes)
    static = tuple(item for item in attributes.items() if item[0] not in children)
    return children.values(), (tuple(children), static), tuple(children)


def _rebuild(cls: type, blueprint: _Blueprint, children: Any) -> Any:
    x: object = object.__new__(cls)
    for name, value in (*zip(blueprint[0], children), *blueprint[1]):
        object.__setattr__(x, name, value)
    return x


def refuse_derived(x: object) -> bool:
    """Raise if `x` is a record with a value that was computed, out of sight, from its fields."""
    for name, value in children_of(x).items() if type(x) in RECORDS else ():
        if value is not None and _is_derived(x, name):
            raise ArgumentError(
                f"`{name}` is no argument of {type(x).__name__}'s constructor, so it may be "
                "computed from the other fields, and their derivatives would miss that path. Make "
                "it a property, or an ordinary field."
            )
    return False
