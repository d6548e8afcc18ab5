"""Which modules are adopted, and when their names are switched.

They are switched only while some thread runs a transform. At all other times the modules are
exactly as they were, so plain calls pay nothing.
"""

import sys
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from types import FunctionType, ModuleType
from typing import Any

from autotape._adoption import leftovers
from autotape._adoption.arguments import with_tensors
from autotape._adoption.bindings import Bindings
from autotape._adoption.holdings import wrapped_by
from autotape._adoption.imports import Finder
from autotape._core import nests
from autotape._core.adoption import ADOPTION
from autotape._core.context import current
from autotape._core.library import user_frame
from autotape._core.types import Func, Nest, Result, is_a
from autotape.numpy._counterparts import home_of

# The outermost transform here, and its census.
_outermost: ContextVar[tuple[object, leftovers.Census] | None] = ContextVar(
    "autotape.outermost", default=None
)


def _callees(function: object) -> list[object]:
    """`function`, and all that it wraps or is bound to."""
    inner = wrapped_by(function)
    if is_a(function, FunctionType) and "__wrapped__" in vars(function):
        inner = [function.__wrapped__]
    return [function, *[x for part in inner for x in _callees(part)]]


class Registry:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._claims: Counter[ModuleType | str] = Counter()  # a name claims its submodules too
        self._bindings: dict[int, Bindings] = {}  # by the id of the module's globals
        self._holders: set[object] = set()  # the transforms that are running, in all threads
        self._imported: object = None  # what `sys.modules` looked like when it was last read
        self._finder = Finder(
            lambda name: bool(self._holders) and self._claims_name(name), self._add
        )

    def change(self, targets: Sequence[ModuleType | str], by: int) -> None:
        """Claim the targets, or with -1 give them up."""
        with self._lock:
            for target in targets:
                self._claims[target] += by
            self._claims = +self._claims
            if self._claims and not ADOPTION:
                ADOPTION.append(self)
                sys.meta_path.insert(0, self._finder)
            self._imported = None
            self._update()
            if self._claims:
                for scope in current().entered:
                    if scope.transforms and scope.open:
                        self.enter(scope)
            elif ADOPTION:
                ADOPTION.clear()
                self._holders.clear()
                sys.meta_path[:] = [x for x in sys.meta_path if x is not self._finder]

    def _claims_name(self, name: str) -> bool:
        while name and name not in self._claims:
            name = name.rpartition(".")[0]
        return bool(name)

    def _update(self) -> None:
        """Follow the claims, and the modules that have been imported or dropped."""
        modules = sys.modules.copy()
        state = len(modules), id(next(reversed(modules.values())))
        if state == self._imported:
            return
        self._imported = state
        listed = [x for name, x in modules.items() if self._claims_name(name)]
        # A package may list another's module as its own, as `six.moves` does.
        own = [x for x in listed if is_a(x, ModuleType) and self._claims_name(home_of(x))]
        wanted = {id(vars(x)): x for x in [*own, *self._claims] if not isinstance(x, str)}
        for key in self._bindings.keys() - wanted.keys():
            bindings = self._bindings.pop(key)
            if self._holders:
                bindings.restore()
        for key in wanted.keys() - self._bindings.keys():
            self._add(wanted[key])

    def _add(self, module: ModuleType) -> None:
        with self._lock:
            if self._holders and (reloaded := self._bindings.get(id(vars(module)))):
                reloaded.restore()
            bindings = self._bindings[id(vars(module))] = Bindings(module, self._owns)
            if self._holders:
                bindings.switch()

    def enter(self, holder: object) -> None:
        with self._lock:
            if not self._holders:
                self._update()
                try:
                    for bindings in list(self._bindings.values()):
                        bindings.switch()
                except BaseException:  # a first look at a large package leaves time for Ctrl-C
                    self._restore()
                    raise
            self._holders.add(holder)
        outermost = _outermost.get()
        if outermost is None or outermost[0] not in self._holders:
            _outermost.set((holder, leftovers.Census()))

    def _restore(self) -> None:
        for bindings in self._bindings.values():
            bindings.restore()

    def _release(self, holder: object) -> leftovers.Census | None:
        """Returns the census if this was the outermost transform."""
        with self._lock:
            if holder not in self._holders:
                return None
            self._holders.remove(holder)
            if not self._holders:
                self._restore()
        outermost = _outermost.get()
        if outermost is None or outermost[0] is not holder:
            return None
        _outermost.set(None)
        return outermost[1]

    def leave(self, holder: object) -> None:
        """A script that opens a tape itself expects the tensors that it makes to stay tensors."""
        if (census := self._release(holder)) and (left := census.leftovers(())):
            roots = [None, *user_frame()[0].f_locals.values()]
            self._tidy(left, [x for x in roots if not is_a(x, ModuleType)], "__main__")

    def around(
        self, run: Func, function: Func, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Nest:
        holder, result = object(), None
        self.enter(holder)
        try:
            result = run(*args, **kwargs)
            return result
        finally:
            census = self._release(holder)
            if census and (left := census.leftovers(nests.flatten_objects(result)[0])):
                callees = sorted(_callees(function), key=self._owns, reverse=True)
                self._tidy(left, [*callees, *args, *kwargs.values()])

    def _tidy(self, left: Any, roots: Sequence[object], spared: str | None = None) -> None:
        modules = [x.module for x in list(self._bindings.values()) if x.module.__name__ != spared]
        leftovers.replace(left, roots, modules, lambda x: self._owns(x, spared))

    def _owns(self, x: Any, spared: str | None = None) -> bool:
        """Whether `x` is an adopted module, or one's function, class or instance."""
        if is_a(x, FunctionType | ModuleType):
            homes = [getattr(x, "__globals__", None) if is_a(x, FunctionType) else vars(x)]
        else:
            classes = (x if is_a(x, type) else type(x)).__mro__
            homes = [getattr(sys.modules.get(c.__module__), "__dict__", None) for c in classes]
        return any(id(home) in self._bindings and home["__name__"] != spared for home in homes)  # type: ignore[index]

    def made(self, result: Result) -> None:
        if (outermost := _outermost.get()) is not None:
            for tensor in result if type(result) is tuple else (result,):
                outermost[1].add(tensor)

    def with_data(self, function: Func) -> Func:
        return with_tensors(function) if any(map(self._owns, _callees(function))) else function

    def covers(self, namespace: Mapping[str, Any]) -> bool:
        return id(namespace) in self._bindings


REGISTRY = Registry()
