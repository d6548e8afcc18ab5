"""Adding up the cotangents of one value, without making sparse ones dense too early."""

import math
from typing import Any

import numpy as np

from autotape._autodiff.singular import is_steep, marked
from autotape._core.indexed_slices import IndexedSlices
from autotape._core.links import TapeTensor
from autotape._core.shapes import Array, Spec, is_known, same_shape, shape_of
from autotape._core.tensor import Tensor
from autotape._core.views import owns_buffer
from autotape._ops.cotangents import Cleared, Masked, Scattered
from autotape._ops.elementwise import where
from autotape._ops.indexing import add_at, setitem
from autotape._ops.large_loops import new_zeros
from autotape._ops.reductions import fit
from autotape._ops.structure import expand, join, reshape, zeros

UNFINISHED = frozenset({Masked, Scattered, Cleared})


def _are_raw(*values: Array) -> bool:
    for value in values:  # noqa: SIM110 (a generator is slower)
        if isinstance(value, Tensor):
            return False
    return True


class Total:
    """A sum with a dense part, and scattered parts that are still to be added into it."""

    __slots__ = ("_data", "node", "parts", "pending", "reads")

    def __init__(self, node: TapeTensor) -> None:
        self.node = node
        self._data: Array = None
        self.parts: list[Scattered] = []
        self.pending = 0
        self.reads: list[tuple[Any, Any]] | None = None  # kept where what is unread may be NaN

    def add(self, term: Any, keep_sparse: bool) -> None:
        if type(term) is not Scattered:
            self._data = dense(term) if self._data is None else self._data + dense(term)
            self.reads = None
            return
        if self.reads is not None:
            self.reads.append((term.arrays, term.index))
        self.parts.append(term)
        if not keep_sparse and not isinstance(term.value, Tensor):
            self.pending += term.value.size
            if self._data is not None or 2 * self.pending > math.prod(self.node.shape):
                self.dense()

    def dense(self) -> Array:
        for part in self.parts:
            is_raw, shape = _are_raw(part.value, *part.arrays), self.node.shape
            if self._data is None:
                is_new = is_raw and is_known(shape)
                self._data = new_zeros(shape, self.node.dtype) if is_new else zeros(self.node)
            add: Any = add_at.in_place if is_raw and owns_buffer(self) else add_at
            self._data = add(self._data, part.value, *part.arrays, index=part.index)
        self.parts.clear()
        return self._data

    def finished(self) -> Any:
        """The sum, masked if only some elements were read from a result that may be singular."""
        if self.reads is None:
            return self.dense()
        return Masked(self.dense(), marked(self.node, self.reads))

    def sparse(self) -> IndexedSlices | None:
        """The sum as rows, if all its terms are rows."""
        lookups = [_rows(part) for part in self.parts]
        if self._data is not None or any(rows is None for rows in lookups):
            return None
        shape = self.node.shape
        indices = [reshape(rows, shape=(math.prod(shape_of(rows)),)) for rows in lookups]
        values = [
            reshape(p.value, shape=(*i.shape, *shape[1:])) for p, i in zip(self.parts, indices)
        ]
        rows = join([where(i < 0, i + np.intp(shape[0]), i) for i in indices], 0)
        return IndexedSlices(join(values, 0), rows, shape)


def _rows(part: Scattered) -> Array:
    if part.arrays:
        return part.arrays[0] if len(part.arrays) == 1 else None
    whole_rows = all(item is ... or item == slice(None) for item in part.index[1:])
    return (
        np.intp(part.index[0]) if whole_rows and part.index and type(part.index[0]) is int else None
    )


def dense(cotangent: Any) -> Array:
    if type(cotangent) is Masked:
        return where(cotangent.mask, cotangent.value, 0)
    return cotangent.dense() if type(cotangent) is Total else cotangent


def fitted(term: Any, node: TapeTensor) -> Any:
    """A rule's result, with the shape and dtype of the input that it belongs to."""
    kind = type(term)
    if kind is Cleared:
        write: Any = setitem.in_place if _are_raw(*term.arrays) and owns_buffer(term) else setitem
        rest = write(term._data, node.dtype.type(0), *term.arrays, index=term.index)
        return Masked(rest, ~marked(node, [(term.arrays, term.index)])) if is_steep(node) else rest
    if kind is not Masked:
        return term if kind is Scattered else fit(term, node)
    if same_shape(term.value.shape, node.shape):
        return Masked(fit(term.value, node), term.mask)
    return Masked(fit(dense(term), node), fit(spread_mask(term), Spec(node.shape, np.dtype(bool))))


def spread_mask(term: Masked) -> Array:
    """The mask, with the shape of the value."""
    shape = term.value.shape
    return term.mask if same_shape(shape_of(term.mask), shape) else expand(term.mask, shape)


def add(total: Any, term: Any, node: TapeTensor, keep_sparse: bool) -> Any:
    """`total + term`, where either may be unfinished and `total` may be `None`."""
    if type(total) is Masked and type(term) is Masked:
        return Masked(dense(total) + dense(term), total.mask | term.mask)
    if type(total) is not Total:
        if type(term) is not Scattered:
            return term if total is None else dense(total) + dense(term)
        first, total = total, Total(node)
        total._data = dense(first)
        if first is None and is_steep(node):
            total.reads = []
        del first
    total.add(term, keep_sparse)
    return total
