"""Keeping what a rule reads from outside itself as it was when its function was called.

Closure cells and globals are rebound, in a copy of the rule and of the helpers that it names.
Objects, lists, dicts and other modules are shared with the caller, so a change to those can only be
reported.
"""

import operator
import os
import sysconfig
from collections.abc import Callable, Iterable
from functools import partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from typing import Any

import numpy as np

from autotape._autodiff.boundary import NUMBERS
from autotape._autodiff.closures import MISSING, Names, cell_value, names_in, rebound
from autotape._core.errors import StateError
from autotape._core.tensor import Tensor, read_only, snapshot

_DEPTH = 3  # of attributes and items that are looked through
# What libraries keep is their own business, and much of it changes as they are used.
_LIBRARIES = (
    "<frozen",
    os.path.dirname(os.path.dirname(os.path.dirname(__file__))) + os.sep,
    *[sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")],
)


class Surroundings:
    """Use it under a `Capture`, which keeps the value of each tensor that is met."""

    def __init__(self) -> None:
        self._shared: list[tuple[str, Callable[[], Any], Any]] = []  # name, getter, first value
        self._functions: list[FunctionType] = []  # being rebound, outermost first
        self._names: list[Names] = []  # of all that were rebound
        self._followed: set[tuple[FunctionType, int]] = set()  # each with the id of its `self`

    def frozen(self, x: Any, names: Names | None = None) -> Any:
        """`x` as it is now, for code that uses `names`."""
        freeze = partial(self.frozen, names=names)
        if isinstance(x, np.ndarray):
            return read_only(x.copy())
        if type(x) is tuple:
            return tuple(map(freeze, x))
        if type(x) is partial:
            keywords = {name: freeze(value) for name, value in x.keywords.items()}
            return partial(freeze(x.func), *freeze(x.args), **keywords)
        if type(x) is FunctionType:
            return self._function(x)
        if type(x) is MethodType and type(x.__func__) is FunctionType:
            self._note(x.__self__, names_in(x.__func__.__code__), _DEPTH)
            self._follow(x.__func__, None, _DEPTH)
        else:
            self._note(x, names, _DEPTH)
        return x

    def note_argument(self, x: Any) -> None:
        """Watch an object that a rule, frozen already, will be given."""
        for names in self._names:
            self._note(x, names, _DEPTH)

    def _function(self, f: FunctionType) -> Any:
        callers = self._functions
        if f in callers:
            return f
        if callers and f.__globals__ is not callers[0].__globals__:
            self._follow(f, None, _DEPTH)
            return f
        callers.append(f)
        self._names.append(names := names_in(f.__code__))
        copy = rebound(f, partial(self.frozen, names=names))
        callers.pop()
        return copy

    def _note(self, x: Any, names: Names | None, depth: int) -> None:
        if isinstance(x, Tensor):
            snapshot(x)
        elif not depth or isinstance(x, NUMBERS) or _is_library_module(x):
            return
        elif isinstance(x, FunctionType):
            self._follow(x, None, depth)
        elif isinstance(x, dict | list | tuple):
            for key in _keys(x, names) if names else ():
                get = partial(operator.getitem, x, key)
                self._watch(f"{key!r} of a {type(x).__name__}", get, names, depth)
        else:
            self._note_object(x, names, depth)

    def _note_object(self, x: Any, names: Names | None, depth: int) -> None:
        own, kind = getattr(x, "__dict__", {}), type(x)
        for name in ["__call__", *(names.attributes - names.stored if names else ())]:
            member = next((vars(cls)[name] for cls in kind.__mro__ if name in vars(cls)), MISSING)
            member = member.fget if isinstance(member, property) else member
            if name not in own and isinstance(member, FunctionType):
                self._follow(member, x, depth)
            elif name in own or (member is not MISSING and _is_stored(member)):
                get = partial(getattr, x, name, None)
                self._watch(f"{name!r} of a {kind.__name__}", get, names, depth)

    def _follow(self, f: FunctionType, instance: Any, depth: int) -> None:
        """Watch what a function or a method of the user's reads, where it cannot be rebound."""
        code = f.__code__
        if code.co_filename.startswith(_LIBRARIES) or (f, id(instance)) in self._followed:
            return
        self._followed.add((f, id(instance)))
        names = names_in(code)
        if "[]" in names.stored or "out" in _keywords(code):  # its arrays may be scratch space
            return
        getters = {name: partial(f.__globals__.get, name) for name in names.globals}
        for name, cell in zip(code.co_freevars, f.__closure__ or ()):
            getters[name] = partial(cell_value, cell)
        for name in getters.keys() - names.stores.keys():
            self._watch(f"{name!r} through {f.__name__}", getters[name], names, depth)
        self._note(instance, names, depth)

    def _watch(self, place: str, get: Callable[[], Any], names: Names | None, depth: int) -> None:
        value = get()
        if isinstance(value, NUMBERS):
            first = value.copy() if isinstance(value, np.ndarray) else value
            self._shared.append((place, get, first))
        self._note(value, names, depth - 1)

    def check(self, name: str) -> None:
        for place, get, first in self._shared:
            try:
                now = get()
            except LookupError:
                continue  # the rule fails by itself if it needs this
            if not _is_unchanged(now, first):
                raise StateError(
                    f"the rule of {name} reads {place}, which has changed since the call. Read it "
                    "into a local variable during the call, and use that in the rule."
                )


def _is_library_module(x: Any) -> bool:
    return isinstance(x, ModuleType) and (vars(x).get("__file__") or "<frozen").startswith(
        _LIBRARIES
    )


def _is_stored(member: Any) -> bool:
    """Whether reading this attribute of a class, or slot, runs no code."""
    return isinstance(member, MemberDescriptorType) or not hasattr(type(member), "__get__")


def _keywords(code: CodeType) -> list[Any]:
    """Those of the calls in `code`, among other constants."""
    return [x for constant in code.co_consts if type(constant) is tuple for x in constant]


def _keys(x: Any, names: Names) -> Iterable[Any]:
    """Of the items of `x` that the code may read, and does not itself change."""
    if "[]" in names.stored or names.attributes & {"append", "extend", "pop", "update"}:
        return ()
    if isinstance(x, dict):
        return [key for key in names.strings if key in x]
    return range(len(x)) if len(x) <= 16 else ()


def _is_unchanged(now: Any, before: Any) -> bool:
    if isinstance(now, Tensor) or isinstance(before, Tensor):
        return now is before
    return (
        np.shape(now) == np.shape(before) and np.array(now).tobytes() == np.array(before).tobytes()
    )
