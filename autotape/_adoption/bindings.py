"""The places of one module that hold switches while a transform runs."""

import functools
import operator
from collections.abc import Callable
from types import CodeType, FunctionType, ModuleType
from typing import Any

from autotape._adoption.caches import cache_switch
from autotape._adoption.holdings import CACHE, DATA, holdings, is_container, wrapped_by
from autotape._adoption.imports import with_switched_imports
from autotape._autodiff.places import MISSING, OWN, Place
from autotape._core.types import is_a
from autotape.numpy._builtins import SHADOWS
from autotape.numpy._conversion import Yielding
from autotape.numpy._switches import original_of, switched


def _replacement(x: Any, in_container: bool) -> Any:
    kind = type(x)
    if kind in DATA or (kind is tuple and DATA.issuperset(map(type, x))):
        return x
    if kind is CodeType:
        return with_switched_imports(x)
    if kind is CACHE:
        return cache_switch(x)
    if kind is tuple:
        parts = [_replacement(part, in_container) for part in x]
        return x if all(map(operator.is_, parts, x)) else tuple(parts)
    if kind is staticmethod and (inner := _replacement(x.__func__, False)) is not x.__func__:
        return staticmethod(inner)
    if kind is functools.partial and (inner := _replacement(x.func, False)) is not x.func:
        return functools.partial(inner, *x.args, **x.keywords)
    # A table of types or modules is compared by identity more often than it is called.
    return x if in_container and is_a(x, type | ModuleType) else switched(x)


def _names(code: CodeType) -> set[str]:
    nested = [_names(x) for x in code.co_consts if type(x) is CodeType]
    return set(code.co_names).union(*nested)


class Bindings:
    """It looks again when the module has other names, or a script other definitions."""

    def __init__(self, module: ModuleType, is_adopted: Callable[[object], bool]) -> None:
        self._is_adopted = is_adopted
        self._changed: list[list[Any]] = []
        self._shadows: dict[str, object] = {}
        self.module, self._namespace = module, vars(module)
        self._is_script = module.__name__ == "__main__"
        self._looked_at: list[object] | None = None
        self._size = 0

    def _is_own(self, x: Any) -> bool:
        if is_a(x, type):
            return vars(x).get("__module__") == self.module.__name__
        if is_a(x, FunctionType):  # another module's may decorate one of this module's
            return x.__globals__ is self._namespace or x.__closure__ is not None
        return is_container(x) or bool(wrapped_by(x)) or self._is_adopted(x)

    def _definitions(self) -> list[object]:
        if not self._is_script:
            return [self._namespace.get("__spec__")]  # a new one after each reload
        return [x for x in list(self._namespace.values()) if callable(x) or is_a(x, ModuleType)]

    def _look(self) -> None:
        self._places: list[list[Any]] = []
        named = set(SHADOWS) if self._is_script else set()
        for place, value in holdings([self.module], self._is_own):
            owner = place.owner
            is_foreign = is_a(owner, FunctionType) and owner.__globals__ is not self._namespace
            if is_foreign or place.route.set is None:
                continue
            if type(value) is CodeType:
                named |= _names(value)
            if original_of(value) is not value:  # it was copied while a transform ran
                place.route.set(owner, place.key, value := original_of(value))
            new = self._replacement(place, value)
            # A global that is `None` may be imported on first use.
            if new is not value or (value is None and owner is self.module):
                self._places.append([place, value, new])
        if not named.isdisjoint(("float", "complex")):
            named.add("type")
        self._shadows = {name: SHADOWS[name] for name in named & SHADOWS.keys()}

    def _replacement(self, place: Place, value: object) -> Any:
        if place.key == "__array__" and is_a(place.owner, type) and type(value) is FunctionType:
            return Yielding(value)
        is_table = is_container(place.owner) or (type(value) is tuple and place.route is OWN)
        return _replacement(value, is_table)

    def switch(self) -> None:
        definitions, before = self._definitions(), self._looked_at
        if (
            before is None
            or (len(definitions), len(self._namespace)) != (len(before), self._size)
            or not all(map(operator.is_, definitions, before))
        ):
            self._look()
            self._looked_at, self._size = definitions, len(self._namespace)
        self._changed = []
        for entry in self._places:
            place, old, new = entry
            if (value := _present(place)) is not old:
                entry[1:] = old, new = value, self._replacement(place, value)
            if new is not old:
                self._changed.append(entry)
                place.route.set(place.owner, place.key, new)
        for name, shadow in self._shadows.items():
            self._namespace.setdefault(name, shadow)

    def restore(self) -> None:
        """A place that the code has assigned meanwhile keeps its new value."""
        for place, old, new in self._changed:
            if _present(place) is new:
                place.route.set(place.owner, place.key, old)
        for name, shadow in self._shadows.items():
            if self._namespace.get(name) is shadow:
                del self._namespace[name]


def _present(place: Place) -> object:
    try:
        return place.route.get(place.owner, place.key)
    except LookupError:
        return MISSING
