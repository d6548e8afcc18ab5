"""Reductions that skip NaN. A skipped element has derivative 0."""

from typing import Any

import numpy as np

from autotape._core.types import Array, ArrayLike, AxisLike
from autotape._ops import primitives as ops
from autotape.numpy import _reductions, _statistics
from autotape.numpy._conversion import array
from autotape.numpy._dispatch import implements
from autotape.numpy._reductions import farthest, only, selection


def _present(a: Array, where: ArrayLike = True) -> Any:
    if a.dtype.kind not in "fc":
        return where
    return ~ops.isnan(a) if where is True else ~ops.isnan(a) & selection(where, a)


def _filling(function: Any, filler: int) -> Any:
    def filled(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Array:
        a = array(a)
        return function(only(_present(a), a, filler), axis, dtype, **options)

    return filled


def _masking(function: Any) -> Any:
    def masked(a: Any, axis: Any = None, dtype: Any = None, **options: Any) -> Array:
        a = array(a)
        options["where"] = _present(a, options.get("where", True))
        return function(a, axis, dtype, **options)

    return masked


def _extreme(function: Any, sign: int) -> Array:
    def extreme(
        a: Any, axis: Any = None, keepdims: bool = False, initial: Any = None, where: Any = True
    ) -> Array:
        a = array(a)
        present = _present(a)
        found = function(only(present, a, farthest(a.dtype, -sign)), axis, keepdims, initial, where)
        if present is True or initial is not None:
            return found
        return only(_reductions.any(present, axis, keepdims), found, np.nan)

    return extreme


def _position(function: Any, sign: int) -> Any:
    def position(a: ArrayLike, axis: AxisLike = None, *, keepdims: bool = False) -> Array:
        a = array(a)
        present = _present(a)
        found = function(only(present, a, farthest(a.dtype, -sign)), axis, keepdims=keepdims)
        if present is True:
            return found
        is_empty = ~_reductions.any(present, axis, keepdims)
        return ops.refuse_where(found, is_empty, message="a slice of only NaN has no extreme")

    return position


implements(np.nansum)(_filling(_reductions.sum, 0))
implements(np.nanprod)(_filling(_reductions.prod, 1))
implements(np.nancumsum)(_filling(_reductions.cumsum, 0))
implements(np.nancumprod)(_filling(_reductions.cumprod, 1))
implements(np.nanmean)(_masking(_reductions.mean))
implements(np.nanvar)(_masking(_statistics.var))
implements(np.nanstd)(_masking(_statistics.std))
nanmax = implements(np.nanmax)(_extreme(_reductions.max, 1))
nanmin = implements(np.nanmin)(_extreme(_reductions.min, -1))
implements(np.nanargmax)(_position(_reductions.argmax, 1))
implements(np.nanargmin)(_position(_reductions.argmin, -1))
