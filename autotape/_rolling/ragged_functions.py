"""Reductions and products of slices whose lengths vary."""

import operator
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autotape._core.types import Array, Func
from autotape._ops import primitives as ops
from autotape._rolling.numbers import Numbers, demand
from autotape._rolling.ragged import Position, Ragged, is_one, length_of, mapped, ragged
from autotape._rolling.values import Unrollable


def _over(x: Ragged, axis: int | None, reduce: Callable[[Ragged], Array]) -> Any:
    """`reduce`, which takes all of an array, along an axis or over all of `x`."""
    x, axes = x.copy(), range(x.ndim) if axis is None else [range(x.ndim)[axis]]

    def element(_: object, outer: Position) -> Array:
        def where(inner: Position) -> Position:
            given = iter(inner), iter(outer)
            return [next(given[i not in axes]) for i in range(x.ndim)]

        return reduce(x.moved(tuple(x.shape[i] for i in axes), where))

    shape = tuple(n for i, n in enumerate(x.shape) if i not in axes)
    return Ragged(x.numbers, shape, (), element) if shape else element((), ())


def _total(combine: np.ufunc, x: Ragged) -> Array:
    """Floats are added one by one, so in double precision."""
    dtype = combine.reduce(np.ones(1, x.dtype)).dtype
    wide = np.result_type(dtype, np.float64) if dtype.kind in "fc" else dtype
    total = x.folded(wide.type(combine.identity), lambda y, at: combine(y, x.at(at)))
    return ops.cast(total, dtype)


def _extreme(combine: np.ufunc, x: Ragged) -> Array:
    """Elements that tie share the derivative equally."""
    demand(x.size > 0, "an empty slice has no largest or smallest element")
    fixed = mapped(ops.stop_gradient, x)
    best = fixed.folded(fixed.at([0] * x.ndim), lambda y, at: combine(y, fixed.at(at)))
    if best.dtype.kind != "f":
        return best
    moves = mapped(lambda y, z: ops.where((z == best) & np.isfinite(z), y - z, 0), x, fixed)
    ties = _total(np.add, mapped(lambda z: z == best, fixed))
    return best + _total(np.add, moves) / ops.cast(np.maximum(ties, 1), best.dtype)


def _position(is_better: np.ufunc, x: Ragged) -> Array:
    """Of the first NaN, or else of the first element that no other beats."""
    if x.ndim != 1:
        raise Unrollable("argmax or argmin is taken over several axes whose lengths vary")
    demand(x.size > 0, "an empty slice has no largest or smallest element")

    def step(found: Array, at: Position) -> Array:
        new, old = x.at(at), x.at([found])
        return ops.where((old == old) & (is_better(new, old) | (new != new)), at[0], found)

    return x.folded(np.intp(0), step)


def _mean(x: Ragged) -> Array:
    return _total(np.add, x if x.dtype.kind in "fc" else mapped(lambda y: y * 1.0, x)) / x.size


def _variance(x: Ragged) -> Array:
    mean = _mean(x)
    return _mean(mapped(lambda y: _squared(y - mean), x))


def _squared(x: Array) -> Array:
    return np.real(x * np.conj(x)) if x.dtype.kind == "c" else x * (x * 1.0)


def _root(x: Array) -> Array:
    """Of a sum of squares, which has a kink at zero."""
    return ops.where(x == 0, 0, np.sqrt(ops.nonzero_or_one(x)))


def _log_sum_exp(x: Ragged) -> Array:
    top = ops.stop_gradient(_extreme(np.maximum, x))
    top = ops.where(np.isfinite(top), top, 0)
    return top + np.log(_total(np.add, mapped(lambda y: np.exp(y - top), x)))


def counted(numbers: Numbers, *ends: Any) -> Ragged:
    """`np.arange` of integers."""
    start, stop, step = (0, *ends, 1) if len(ends) == 1 else (*ends, 1)[:3]
    length = length_of(numbers, numbers.integer(start), numbers.integer(stop), operator.index(step))
    return Ragged(numbers, (length,), (), lambda _, at: np.intp(step) * at[0] + start)


def product(a: Any, b: Any) -> Any:
    numbers = (a if isinstance(a, Ragged) else b).numbers
    a, b = ragged(numbers, a), ragged(numbers, b)
    if not (1 <= a.ndim <= 2 and 1 <= b.ndim <= 2):
        raise Unrollable("a slice whose bounds vary is in a product with no matrix or vector")
    if is_one(a.shape[-1]) != is_one(b.shape[0]):
        demand(a.shape[-1] == b.shape[0], "the lengths of two slices differ")
    if b.ndim == 2:
        a = a.moved((*a.shape, 1), lambda at: at[:-1])
    terms = mapped(operator.mul, a, b)
    return _over(terms, -b.ndim, partial(_total, np.logical_or if terms.dtype == bool else np.add))


def _outer(a: Any, b: Any) -> Ragged:
    numbers = (a if isinstance(a, Ragged) else b).numbers
    a, b = ragged(numbers, a), ragged(numbers, b)
    if (a.ndim, b.ndim) != (1, 1):
        raise Unrollable("np.outer is taken of a slice whose bounds vary and that is no vector")
    return mapped(operator.mul, a.moved((*a.shape, 1), lambda at: at[:1]), b)


def _reduction(reduce: Func, *args: object) -> Func:
    return lambda x, axis=None: _over(x, axis, partial(reduce, *args))


_ON_SLICES: dict[object, Func] = {
    np.sum: _reduction(_total, np.add),
    np.prod: _reduction(_total, np.multiply),
    np.any: _reduction(_total, np.logical_or),
    np.all: _reduction(_total, np.logical_and),
    np.max: _reduction(_extreme, np.maximum),
    np.min: _reduction(_extreme, np.minimum),
    np.argmax: _reduction(_position, np.greater),
    np.argmin: _reduction(_position, np.less),
    np.mean: _reduction(_mean),
    np.var: _reduction(_variance),
    np.std: _reduction(lambda x: _root(_variance(x))),
    np.linalg.norm: lambda x: _root(_total(np.add, mapped(_squared, x))),
    np.dot: product,
    np.matmul: product,
    np.outer: _outer,
    np.transpose: lambda x: x.T,
    np.copy: Ragged.copy,
    np.flip: lambda x: x.indexed((slice(None, None, -1),) * x.ndim),
    np.where: lambda condition, x, y: mapped(np.where, condition, x, y),
    np.clip: lambda x, low, high: mapped(np.clip, x, low, high),
    abs: lambda x: mapped(abs, x),
    len: lambda x: x.shape[0],
    sum: lambda x: _over(x, 0, partial(_total, np.add)),
}


def on_slices(function: Any) -> Func | None:
    special = sys.modules.get("scipy.special")
    if special and function is special.logsumexp:
        return _reduction(_log_sum_exp)
    return _ON_SLICES.get(function)
