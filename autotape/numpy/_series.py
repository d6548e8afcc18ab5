"""`numpy.polynomial` is borrowed, but for the places where it treats a zero specially.

A coefficient that is 0 still has a derivative, and dropping it would lose that.
"""

import functools
from typing import Any

import numpy as np
from numpy import polynomial

from autotape._core.types import Array, Func
from autotape.numpy._borrowing import borrowed
from autotape.numpy._conversion import array
from autotape.numpy._extending import borrow_class, borrow_functions, extends
from autotape.numpy._rich import are_free

_FAMILIES = {
    "poly": polynomial.polynomial, "cheb": polynomial.chebyshev, "leg": polynomial.legendre,
    "lag": polynomial.laguerre, "herm": polynomial.hermite, "herme": polynomial.hermite_e,
}  # fmt: skip


@extends(polynomial.polyutils.trimseq)
def trimseq(seq: Array) -> Array:
    return polynomial.polyutils.trimseq(seq) if are_free([seq]) else seq


@extends(polynomial.polyutils.mapdomain)
def mapdomain(x: Any, old: Array, new: Array) -> Any:
    """NumPy's own would put a series into an array of objects."""
    offset, scale = polynomial.polyutils.mapparms(old, new)
    return offset + scale * (x if hasattr(x, "coef") else array(x))


def _lengthened(function: Any) -> Func:
    """For a function that has a short cut for the series `[0]`, and gives a longer series."""

    @functools.wraps(function)
    def call(c: Array, *args: Any, **options: Any) -> Array:
        axis = args[4] if len(args) > 4 else options.get("axis", 0)
        if are_free([c]) or (c := np.atleast_1d(array(c))).shape[axis] > 1:
            return borrowed(function)(c, *args, **options)
        longer = borrowed(function)(np.concatenate([c, np.zeros_like(c)], axis), *args, **options)
        return np.delete(longer, -1, axis)

    return call


borrow_functions("numpy.polynomial")
for _prefix, _module in _FAMILIES.items():
    for _function in (getattr(_module, _prefix + ending) for ending in ("mulx", "int")):
        extends(_function)(_lengthened(_function))
    borrow_class(getattr(_module, _module.__name__.rpartition(".")[2].title().replace("_", "")))
