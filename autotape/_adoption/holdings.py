"""The places in which a module or an object keeps things."""

import functools
import sys
from collections.abc import Callable, Iterable, Iterator
from types import FunctionType, MemberDescriptorType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np

from autotape._autodiff.places import CELL, OWN, SLOT, Place, item_route
from autotape._autodiff.walker import ATOMS, has_dict
from autotape._autodiff.wrappers import Wrapper
from autotape._core import Tensor
from autotape._core.execute import RAW_TYPES
from autotape._core.library import is_library_class
from autotape._core.types import is_a
from autotape.numpy._counterparts import CONVERSIONS

CACHE = type(functools.cache(int))
DATA = RAW_TYPES | {str, bytes, type(None)}  # most of what a library holds, and quick to pass by
_LEAVES = (*ATOMS, np.ndarray, Tensor, ModuleType)
_WRAPPED = {
    property: ("fget", "fset"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    MethodType: ("__func__", "__self__"),
    functools.partial: ("func", "args", "keywords"),
    functools.cached_property: ("func",),
    CACHE: ("__wrapped__",),
    Wrapper: ("__wrapped__",),
}
_WRAPPERS = tuple(_WRAPPED)


def wrapped_by(x: object) -> list[object]:
    if not is_a(x, _WRAPPERS):
        return []
    return [getattr(x, name) for kind, names in _WRAPPED.items() if is_a(x, kind) for name in names]


def is_container(x: object) -> bool:
    return is_a(x, (dict, list, tuple, SimpleNamespace))


def is_stand_in(x: object) -> bool:
    """Whether it is an interpolator, a distribution or the like that may hold tensors."""
    return hasattr(type(x), "_stands_for") or type(x) in CONVERSIONS


def _own_places(x: Any) -> Iterable[Place]:
    if is_a(x, FunctionType):
        cells = [Place(x, name, CELL) for name in x.__code__.co_freevars if name != "__class__"]
        parts = [Place(x, name, SLOT) for name in ("__code__", "__defaults__", "__kwdefaults__")]
        return cells + parts + [Place(x, name, OWN) for name in vars(x)]
    if is_a(x, (dict, list, tuple)):
        if x is sys.modules or (is_a(x, dict) and dict.__contains__(x, "__builtins__")):
            return ()
        items = list(dict.items(x)) if is_a(x, dict) else enumerate(x)
        route = item_route(x)
        return [Place(x, key, route) for key, item in items if type(item) not in DATA]
    is_class = is_a(x, type)
    is_open = is_a(x, ModuleType | SimpleNamespace) or is_stand_in(x)
    if not is_open and is_library_class(x if is_class else type(x)):
        return ()
    # Special methods belong to a class, but a module's special names are Python's.
    names = [n for n in list(vars(x)) if is_class or n[:2] != "__"] if has_dict(x) else []
    slots = [
        name
        for cls in (() if is_a(x, type | ModuleType) else type(x).__mro__)
        for name, member in (vars(cls).items() if "__slots__" in vars(cls) else ())
        if type(member) is MemberDescriptorType
    ]
    return [Place(x, name, OWN) for name in names] + [Place(x, name, SLOT) for name in slots]


def holdings(roots: Iterable[object], enters: Callable[[Any], bool]) -> Iterator[tuple[Place, Any]]:
    """Each place and its value, the nearest first. Only a root may be a module."""
    level, seen = list(roots), dict[int, object]()  # holding each object keeps its id its own
    while level:
        following = []
        for x in level:
            if id(x) not in seen:
                seen[id(x)] = x
                following += wrapped_by(x)
                for place in _own_places(x):
                    yield place, (value := place.get())
                    following.append(value)
        level = [x for x in following if not is_a(x, _LEAVES) and enters(x)]
