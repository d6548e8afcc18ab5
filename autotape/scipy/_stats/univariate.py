"""From a law's standard form to SciPy's methods: location, scale, support and bad parameters."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from autotape._core import Tensor
from autotape._core.types import Array
from autotape._ops.elementwise import exp, floor, log, log1p, logical_and, logical_or, where
from autotape.numpy._conversion import doubles
from autotape.scipy._stats.distribution import Methods

Formula = Callable[..., Array]


def _all_positive(*shapes: Array) -> Array:
    return reduce(logical_and, [shape > 0 for shape in shapes], np.True_)


@dataclass(frozen=True)
class Law:
    """A standard form. Each formula takes a point of the support, then the shape parameters.

    For a discrete law the density is the probability, and there are no quantiles.
    """

    logpdf: Formula
    cdf: Formula
    sf: Formula
    ppf: Formula | None = None
    isf: Formula | None = None
    low: float | Formula = -math.inf
    high: float | Formula = math.inf
    closed: bool = True  # whether the density's formula holds at the ends of the support
    valid: Formula = _all_positive
    # Only for where what follows from the formulas above would be less accurate.
    pdf: Formula | None = None
    logcdf: Formula | None = None
    logsf: Formula | None = None


def unless(condition: Array, value: object, x: Array) -> Array:
    """`where`, at no cost for a constant condition that never holds."""
    if not isinstance(condition, Tensor) and not np.any(condition):
        return x
    return where(condition, value, x)


def nan_unless(valid: Array, x: Array) -> Array:
    """NaN for bad parameters, as in SciPy, and in the derivative too."""
    return x if not isinstance(valid, Tensor) and np.all(valid) else x * where(valid, 1.0, np.nan)


def _support(law: Law, shapes: list[Array]) -> list[Array]:
    return [end(*shapes) if callable(end) else end for end in (law.low, law.high)]


def _outside(law: Law, z: Array, shapes: list[Array], closed: bool) -> tuple[Array, Array, Array]:
    """Where `z` is below and above the support, and `z` with those points moved into it."""
    low, high = _support(law, shapes)
    below, above = (z < low, z > high) if closed else (z <= low, z >= high)
    if callable(law.low):
        inner = law.ppf(np.float64(0.5), *shapes)  # type: ignore[misc]
    else:
        inner = 0.0 if low == -math.inf else low + (0.5 if law.ppf else 0.0)
    return below, above, unless(logical_or(below, above), inner, z)


def _density(law: Law, name: str, z: Array, scale: Array, shapes: list[Array]) -> Array:
    outside: Array = np.False_
    if law.low != -math.inf:
        below, above, inner = _outside(law, z, shapes, law.closed)
        outside = below | above if law.ppf else below | above | (floor(z) < z)
        z = inner if law.ppf else floor(inner)
    if name.startswith("log"):
        return unless(outside, -np.inf, law.logpdf(z, *shapes) - log(scale))
    density = law.pdf(z, *shapes) if law.pdf else exp(law.logpdf(z, *shapes))
    return unless(outside, 0.0, density / scale)


def _tail(law: Law, name: str, z: Array, scale: Array, shapes: list[Array]) -> Array:
    if law.ppf:
        below, above, z = _outside(law, z, shapes, closed=False)
    else:
        low, high = _support(law, shapes)
        below, above = z < low, z >= high
        z = where(below | above, low, floor(z))
    this, other, none, whole = law.cdf, law.sf, below, above
    if name.endswith("sf"):
        this, other, none, whole = other, this, whole, none
    if not name.startswith("log"):
        return unless(none, 0.0, unless(whole, 1.0, this(z, *shapes)))
    if formula := getattr(law, name):
        value = formula(z, *shapes)
    else:
        mass, rest = this(z, *shapes), other(z, *shapes)
        most = mass > 0.5
        value = where(most, log1p(-where(most, rest, 0)), log(where(most | none | whole, 1, mass)))
    return unless(none, -np.inf, unless(whole, 0.0, value))


def univariate_methods(original: Any, law: Law) -> Methods:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    names = original.shapes.split(", ") if original.shapes else []
    defaults = {"loc": 0.0, "scale": 1.0} if law.ppf else {"loc": 0.0}
    parameters = [
        *[inspect.Parameter(name, kind) for name in names],
        *[inspect.Parameter(name, kind, default=value) for name, value in defaults.items()],
    ]
    signatures = {
        point: inspect.Signature([inspect.Parameter(point, kind), *parameters]) for point in "xkq"
    }

    def method(name: str, /, *args: object, **kwargs: object) -> Array:
        quantile = name in ("ppf", "isf")
        bound = signatures["q" if quantile else "x" if law.ppf else "k"].bind(*args, **kwargs)
        bound.apply_defaults()
        x, *given = map(doubles, bound.args)
        shapes, (loc, scale, *_) = given[: len(names)], [*given[len(names) :], np.float64(1)]
        valid = logical_and(scale > 0, law.valid(*shapes))
        scale = unless(scale <= 0, 1.0, scale)
        if quantile:
            valid = valid & (x >= 0) & (x <= 1)
            first, last = _support(law, shapes)[:: 1 if name == "ppf" else -1]
            z = getattr(law, name)(unless((x == 0) | (x == 1), 0.5, x), *shapes)
            value = unless(x == 0, first, unless(x == 1, last, z)) * scale + loc
        else:
            evaluate = _density if name.endswith(("pdf", "pmf")) else _tail
            value = evaluate(law, name, (x - loc) / scale, scale, shapes)
        return nan_unless(valid, value)

    own = ["logpdf", "pdf", "ppf", "isf"] if law.ppf else ["logpmf", "pmf"]
    return {name: partial(method, name) for name in [*own, "cdf", "logcdf", "sf", "logsf"]}
