"""Python's numbers as symbols. Where int64 or a float would differ from them, a check fails."""

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autotape._compiler.guards import require
from autotape._compiler.origins import origin
from autotape._compiler.tracing import weakened
from autotape._core import Tensor
from autotape._core.execute import execute
from autotape._core.reading import snapshot
from autotape._core.shapes import dtype_of, shape_of
from autotape._core.types import Array, is_a
from autotape._ops import primitives as ops
from autotape._rolling.values import Kind, Unlike, Unrollable, is_array, is_mutable, is_number

_LARGEST = 1 << 62  # so that the sum of two integers fits
_DIVISIONS = operator.truediv, operator.floordiv, operator.mod
_LOGICAL = operator.and_, operator.or_, operator.xor


def demand(condition: Array, otherwise: str) -> None:
    """The call is to run eagerly unless `condition` holds."""
    if isinstance(condition, Tensor):
        execute(require, (condition,), {"message": f"{otherwise} at {origin().line}"})
    elif not condition:
        raise Unrollable(otherwise)


def truth(x: Any) -> Any:
    """A bool, or a symbol for one."""
    if not isinstance(x, Tensor):
        return bool(x)
    if x.size != 1:
        raise Unrollable("the truth of an array is asked")
    x = ops.reshape(x, shape=()) if x.shape else ops.identity(x)
    return weakened(x if x.dtype == bool else ops.not_equal(x, 0))


def negation(x: Any) -> Any:
    return weakened(ops.logical_not(x)) if isinstance(x := truth(x), Tensor) else not x


def is_integer(x: object) -> bool:
    return (is_a(x, int | np.integer | Tensor)) and not shape_of(x) and dtype_of(x).kind in "iu"


class Sum(NamedTuple):
    """An integer as a constant and multiples of others, which are known by their ids."""

    constant: int
    terms: dict[int, int]

    def plus(self, other: "Sum", factor: int = 1) -> "Sum":
        keys = self.terms | other.terms
        terms = {k: self.terms.get(k, 0) + factor * other.terms.get(k, 0) for k in keys}
        return Sum(self.constant + factor * other.constant, {k: n for k, n in terms.items() if n})


_ZERO = Sum(0, {})


def _unchanged(function: object, x: Any, y: Any) -> Any:
    """The integer to which zero is added, if that is all."""
    if type(y) is int and not y and function in (operator.add, operator.sub):
        return x
    return y if type(x) is int and not x and function is operator.add else None


class Numbers:
    """Arithmetic, which keeps track of what is known about each integer."""

    def __init__(self) -> None:
        self._sums: dict[int, tuple[Tensor, Sum]] = {}  # holding a tensor keeps its id its own
        self._bounds: dict[int, tuple[float, float]] = {}

    def sum_of(self, x: Any) -> Sum:
        if not isinstance(x, Tensor):
            return Sum(int(x), {})
        x = snapshot(x) if is_mutable(x) else x
        return self._sums.setdefault(id(x), (x, Sum(0, {id(x): 1})))[1]

    def bounded(self, x: Any, low: float, high: float) -> Any:
        if isinstance(x, Tensor):
            self._sums[id(x)], self._bounds[id(x)] = (x, Sum(0, {id(x): 1})), (low, high)
        return x

    def bounds(self, x: Any) -> tuple[float, float]:
        total = self.sum_of(x)
        low = high = float(total.constant)
        for key, factor in total.terms.items():
            ends = [factor * end for end in self._bounds.get(key, (-math.inf, math.inf))]
            low, high = low + min(ends), high + max(ends)
        return low, high

    def narrowed(self, x: Any, start: Any, stop: Any, step: int) -> Any:
        """`x`, which is in a range whose ends vary. Its sum would give it wider bounds."""
        if not isinstance(x, Tensor) or not (self.sum_of(start).terms or self.sum_of(stop).terms):
            return x
        (a, b), (c, d), x = self.bounds(start), self.bounds(stop), snapshot(x)
        return self.bounded(x, *((a, d - 1) if step > 0 else (c + 1, b)))

    def difference(self, x: Any, y: Any) -> int | None:
        """`x - y`, if that is a constant."""
        total = self.sum_of(x).plus(self.sum_of(y), -1)
        return None if total.terms else total.constant

    def apply(self, function: Callable[[Any, Any], Any], x: Any, y: Any) -> Any:
        """One of Python's binary operators."""
        if not (isinstance(x, Tensor) or isinstance(y, Tensor)):
            return function(x, y)
        if not (is_number(x) and is_number(y)):
            are_flags = all(
                not shape_of(z) and dtype_of(z).kind == "b" for z in (x, y) if is_array(z)
            )
            if are_flags and function in (operator.add, operator.sub):  # one may be Python's
                raise Unrollable("two truth values are added")
            return self._noted(function(x, y), function, x, y)
        if function not in _LOGICAL:
            x, y = (self.integer(z) if dtype_of(z).kind == "b" else z for z in (x, y))
        if is_integer(x) and is_integer(y) and (kept := _unchanged(function, x, y)) is not None:
            return kept
        if function in _DIVISIONS and not (is_integer(y) and self._excludes_zero(y)):
            demand(y != 0, "a Python number is divided by zero")
        if function is operator.lshift:
            return self.apply(operator.mul, x, self.apply(operator.pow, 2, y))
        if function is operator.rshift:
            demand(y >= 0, "a shift is negative")
        are_integers = is_integer(x) and is_integer(y)
        if function is operator.pow and are_integers and self.bounds(y)[0] < 0:
            if self.bounds(y)[0] > -math.inf:
                raise Unrollable("an integer may be raised to a negative power")
            demand(y >= 0, "an integer is raised to a negative power")
        result = self._noted(weakened(function(x, y)), function, x, y)
        if not is_integer(result):
            if function is operator.pow:
                is_fine = np.isfinite(result) | ~(np.isfinite(x) & np.isfinite(y))
                demand(is_fine, "a power of a Python number is too large, or is not real")
        elif function not in _DIVISIONS and max(map(abs, self.bounds(result))) >= _LARGEST:
            is_sum = function not in (operator.mul, operator.pow)
            size = result if is_sum else function(x * 1.0, y * 1.0)
            demand(abs(size) < _LARGEST, "a Python integer needs more than 62 bits")
        return result

    def _excludes_zero(self, x: Any) -> bool:
        low, high = self.bounds(x)
        return low > 0 or high < 0

    def _noted(self, result: Any, function: object, x: Any, y: Any) -> Any:
        if not all(map(is_integer, (result, x, y))) or result.dtype != np.int64:
            return result
        a, b = self.sum_of(x), self.sum_of(y)
        if function is operator.add or function is operator.sub:
            total = a.plus(b, 1 if function is operator.add else -1)
        elif function is operator.mul and not (a.terms and b.terms):
            total = _ZERO.plus(a, b.constant) if a.terms else _ZERO.plus(b, a.constant)
        else:
            return self.bounded(result, *self._range(function, self.bounds(x), self.bounds(y)))
        self._sums[id(result)] = result, total
        return result

    @staticmethod
    def _range(
        function: Any, x: tuple[float, float], y: tuple[float, float]
    ) -> tuple[float, float]:
        if function is operator.mod and y[0] > 0:
            return 0, y[1] - 1
        is_monotone = function is operator.mul or (function is operator.floordiv and y[0] > 0)
        if is_monotone and all(map(math.isfinite, x + y)):
            corners = [function(a, b) for a in x for b in y]
            return min(corners), max(corners)
        return -math.inf, math.inf

    def integer(self, x: Any, rounding: Callable[[Any], Any] = np.trunc) -> Any:
        """As `int(x)`."""
        if not isinstance(x, Tensor):
            return int(x)
        if is_number(x) and is_integer(x):
            return x
        if x.shape or x.dtype.kind == "c":
            raise Unrollable("int() is taken of an array or a complex number")
        if x.dtype.kind == "f" or x.dtype == np.uint64:
            x = rounding(ops.stop_gradient(x)) if x.dtype.kind == "f" else x
            demand(abs(x) < float(_LARGEST), "a number is not finite, or needs more than 62 bits")
        result = weakened(ops.astype(x, dtype=np.dtype(np.int64)))
        if x.dtype == bool:
            return self.bounded(result, 0, 1)
        if x.dtype == np.int64:
            self._sums[id(result)] = result, self.sum_of(x)
        return result

    def extreme(self, pick: Callable[..., Any], x: Any, y: Any) -> Any:
        """`min` or `max` of two. Of equal ones, and beside a NaN, Python keeps the first."""
        if not (isinstance(x, Tensor) or isinstance(y, Tensor)):
            return pick(x, y)
        if is_mutable(x) or is_mutable(y):
            raise Unrollable(f"{pick.__name__} chooses between arrays")
        try:
            Kind.of(x).joined(Kind.of(y))
        except Unlike as error:
            raise Unrollable(f"the result of {pick.__name__} {error}") from None
        are_integers = is_integer(x) and is_integer(y)
        if are_integers:
            low, high = (
                self.bounds(self.apply(operator.sub, x, y))
                if is_number(x) and is_number(y)
                else (-1, 1)
            )
            if low >= 0 or high <= 0:
                return x if (low >= 0) == (pick is max) else y
        result = ops.where(truth(y < x if pick is min else y > x), y, x)
        result = weakened(result) if is_number(x) and is_number(y) else result
        if are_integers:
            return self.bounded(result, *map(pick, self.bounds(x), self.bounds(y)))
        return result
