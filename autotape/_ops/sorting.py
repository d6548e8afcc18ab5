"""Ops that find positions along the last axis. Sorted values are a lookup at those positions."""

import math
from typing import Any

import numpy as np

from autotape._core import Op, Spec
from autotape._core.op import ParamTest
from autotape._core.shapes import broadcast_shapes
from autotape._core.types import Array, Data, Kernel
from autotape._ops.families import general
from autotape._ops.indexing import getitem
from autotape._ops.parameters import WHOLE, among, each, takes

_POSITION = np.dtype(np.intp)


def pick(x: Array, positions: Array) -> Array:
    """From each row of `x`, the elements at that row of `positions`."""
    rows = np.indices((*x.shape[:-1], 1), sparse=True)[:-1]
    return getitem(x, *rows, positions, index=())


def _permutation(name: str, kernel: Kernel, **params: ParamTest) -> Op:
    return general(
        name, kernel, takes(1, **params), infer=lambda x, **params: Spec(x.shape, _POSITION)
    )


def _partition_order(x: Data, kth: tuple[int, ...]) -> Data:
    """The permutation that `np.partition` applies, which `np.argpartition` need not return."""
    order = np.empty(x.shape, _POSITION)
    ranked = np.argsort(np.partition(x, kth), stable=True)
    np.put_along_axis(order, ranked, np.argsort(x, stable=True), -1)
    return order


def _argsort(x: Data, stable: bool | None) -> Data:
    if stable and x.shape[-1] >= 1024 and x.dtype.char in "fd":
        order = np.argsort(x)  # which has vector code, and differs only in ties
        ranked = np.take_along_axis(x, order, -1)
        if (ranked[..., :-1] < ranked[..., 1:]).all():
            return order
    return np.argsort(x, stable=stable)


argsort = _permutation("argsort", _argsort, stable=among(False, True, None))
argpartition = _permutation("argpartition", lambda x, kth: np.argpartition(x, kth), kth=each(WHOLE))
partition_order = _permutation("partition_order", _partition_order, kth=each(WHOLE))


def _infer_search(table: Any, values: Data, side: str) -> Spec:
    rows = broadcast_shapes(table.shape[:-1], values.shape[:-1])
    return Spec((*rows, values.shape[-1]), _POSITION)


def _search(table: Any, values: Any, side: Any) -> Data:
    shape = _infer_search(table, values, side).shape
    if math.prod(table.shape[:-1]) == 1:
        return np.searchsorted(table.ravel(), values, side).reshape(shape)
    found = np.empty(shape, _POSITION)
    table, values = (np.broadcast_to(x, (*shape[:-1], x.shape[-1])) for x in (table, values))
    for row in np.ndindex(shape[:-1]):
        found[row] = np.searchsorted(table[row], values[row], side)
    return found


searchsorted = general(
    "searchsorted", _search, takes(1, 1, side=among("left", "right")), infer=_infer_search
)
