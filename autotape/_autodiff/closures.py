"""Copies of Python functions that see other values in their closure cells and their globals."""

from collections.abc import Callable
from types import CellType, FunctionType
from typing import Any

from autotape._autodiff.names import STORE, names_in
from autotape._autodiff.places import MISSING, cell_value


def rebound(function: object, change: Callable[[Any], Any]) -> Any:
    """A copy of `function` that sees `change(value)` for each outside value it only reads."""
    if type(function) is not FunctionType:
        return function
    code, uses = function.__code__, names_in(function.__code__).variables
    stored = {name for name, use in uses.items() if use & STORE}
    cells = [
        cell if name in stored or (x := cell_value(cell)) is MISSING else CellType(change(x))
        for name, cell in zip(code.co_freevars, function.__closure__ or ())
    ]
    scope = function.__globals__
    if not stored.difference(code.co_freevars):
        names = (uses.keys() & scope.keys()).difference(code.co_freevars)
        scope = scope | {name: change(scope[name]) for name in names}
    defaults = function.__defaults__ and tuple(map(change, function.__defaults__))
    copy = FunctionType(code, scope, function.__name__, defaults, tuple(cells))
    copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__
    return copy
