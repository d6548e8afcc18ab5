"""The places where Python keeps a value, and how each is read and written."""

import operator
from collections.abc import Callable, Hashable
from types import CellType, FunctionType
from typing import Any, NamedTuple

MISSING = object()


class Route(NamedTuple):
    """A way from an owner and a key to a value."""

    get: Callable[[Any, Any], Any]
    set: Callable[[Any, Any, Any], None] | None = None
    source: str = ""  # of an expression that is quicker than `get` if there is a value


class Place(NamedTuple):
    owner: Any
    key: Hashable
    route: Route

    def get(self) -> Any:
        return self.route.get(self.owner, self.key)

    @property
    def identity(self) -> Hashable:
        """Equal for all the ways to reach the place."""
        owner, key, route = self
        if route is CELL:
            return id(_cell(owner, key))
        if route is OWN and not isinstance(owner, type):
            return id(vars(owner)), key
        return (id(owner.__globals__), key) if route is GLOBAL else (id(owner), key, id(route))


def cell_value(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _cell(function: FunctionType, name: object) -> CellType:
    return (function.__closure__ or ())[function.__code__.co_freevars.index(name)]


def _set_own(owner: Any, name: str, value: object) -> None:
    if isinstance(owner, type):
        type.__setattr__(owner, name, value)
    else:
        vars(owner)[name] = value


def _item_route(kind: Any, is_exact: bool) -> Route:
    """Past the methods of a subclass, whose code is followed like any other."""
    setter = getattr(kind, "__setitem__", None)
    return Route(kind.__getitem__, setter, "{0}[{1}]" if is_exact else "")


CELL = Route(
    lambda f, name: cell_value(_cell(f, name)),
    lambda f, name, value: setattr(_cell(f, name), "cell_contents", value),
)
GLOBAL = Route(
    lambda f, name: f.__globals__.get(name, MISSING),
    lambda f, name, value: operator.setitem(f.__globals__, name, value),
    "{0}.__globals__[{1}]",
)
OWN = Route(lambda x, name: vars(x).get(name, MISSING), _set_own, "{0}.__dict__[{1}]")
SLOT = Route(lambda x, name: getattr(x, name, MISSING), object.__setattr__)
PART = Route(SLOT.get)  # of a method or the like, which cannot be changed
VIEW = Route(lambda x, read: read(x))  # a new list or dict of what another container holds
ITEMS = {
    (kind, is_exact): _item_route(kind, is_exact)
    for kind in (list, tuple, dict)
    for is_exact in (True, False)
}


def item_route(container: object) -> Route:
    kind = next(kind for kind in (list, tuple, dict) if isinstance(container, kind))
    return ITEMS[kind, type(container) is kind]
