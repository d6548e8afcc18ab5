"""Attributes and items that a loop stores into. It carries them as it does variables."""

from contextvars import ContextVar
from types import FunctionType, MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any

from autotape._core.library import is_library_class
from autotape._core.types import is_a
from autotape._rolling.values import Unrollable


class Found(Exception):
    """The loop stores into a further place, which every region must carry from its start."""


class Place:
    """It acts as a variable's cell does."""

    def __init__(self, owner: Any, key: Any) -> None:
        self.owner, self.key, self._is_item = owner, key, type(owner) in (list, dict)

    @property
    def cell_contents(self) -> Any:
        return self.owner[self.key] if self._is_item else getattr(self.owner, self.key)

    @cell_contents.setter
    def cell_contents(self, value: object) -> None:
        if self._is_item:
            self.owner[self.key] = value
        else:
            setattr(self.owner, self.key, value)


# Those of the outermost loop that is being tried, by a name that no variable can have.
PLACES = ContextVar[dict[str, Any]]("autotape.places")


def _is_plain_attribute(owner: Any, name: str) -> bool:
    """Whether it exists, and setting it runs no code."""
    kind = type(owner)
    is_others = is_library_class(kind) or is_a(owner, type | ModuleType)
    member = next((vars(x)[name] for x in kind.__mro__ if name in vars(x)), None)
    is_slot = type(member) is MemberDescriptorType and hasattr(owner, name)
    is_stored = name in getattr(owner, "__dict__", ()) and not hasattr(member, "__set__")
    has_hook = any(is_a(x, FunctionType) for x in (kind.__setattr__, kind.__getattribute__))
    return (kind is SimpleNamespace or not is_others) and (is_slot or is_stored) and not has_hook


def store_at(owner: Any, key: Any, value: object, is_attribute: bool) -> None:
    """`owner` was there before the outermost loop."""
    if is_attribute:
        fits = _is_plain_attribute(owner, key)
    elif fits := type(owner) is list and type(key) is int:
        key = range(len(owner))[key]
    else:
        fits = type(owner) is dict and type(key) in (int, str) and key in owner
    if not fits:
        what = f"the attribute `{key}`" if is_attribute else "a new or computed item"
        raise Unrollable(f"it stores into {what} of a {type(owner).__name__}")
    name, places = f"{key!r} of a {type(owner).__name__} at {id(owner):#x}", PLACES.get()
    if name not in places:
        places[name] = Place(owner, key)
        raise Found
    places[name].cell_contents = value
