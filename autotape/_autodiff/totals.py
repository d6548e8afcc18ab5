"""Adding up the cotangents of one value, without making sparse ones dense too early."""

import math

import numpy as np

from autotape._autodiff.hazards import may_be_infinite
from autotape._autodiff.masks import flags_like, spread_mask
from autotape._core import Tensor
from autotape._core.indexed_slices import IndexedSlices
from autotape._core.shapes import is_known, same_shape, shape_of
from autotape._core.types import Array, Arrays, Cotangent, Shaped
from autotape._core.views import owns_buffer
from autotape._kernels.elementwise import LARGE
from autotape._ops import primitives as ops
from autotape._ops.cotangents import Cleared, Masked, Scattered
from autotape._ops.elementwise import unmasked

UNFINISHED = frozenset({Masked, Scattered, Cleared})


def _are_raw(value: Array, arrays: Arrays) -> bool:
    return not isinstance(value, Tensor) and Tensor not in map(type, arrays)


class Total:
    """A sum with a dense part, and scattered parts that are still to be added into it."""

    __slots__ = ("array", "is_masked", "is_soft", "like", "parts", "pending", "used")

    def __init__(self, like: Shaped) -> None:
        self.like = like
        self.array: Array = None
        self.parts: list[Scattered] = []
        self.pending = 0  # elements in `parts`
        self.is_masked = True  # every term has had a mask
        self.is_soft = False
        self.used: Total | None = None  # the union of those masks

    def add(self, term: Cotangent, keep_sparse: bool = False) -> None:
        if type(term) is not Masked:
            self.is_masked, self.used = False, None
        else:
            if self.is_masked:
                self.used = self.used or Total(flags_like(self.like))
                self.used.add(spread_mask(term))
                self.is_soft = self.is_soft or term.is_soft
            term = unmasked(term)
        if type(term) is not Scattered:
            self.array = term if self.array is None else self.array + term
            return
        self.parts.append(term)
        if not keep_sparse and not isinstance(term.value, Tensor):
            self.pending += term.value.size
            shape = self.like.shape
            if self.array is not None or (is_known(shape) and 2 * self.pending > math.prod(shape)):
                self.dense()

    def dense(self) -> Array:
        for part in self.parts:
            writer = ops.add_at
            if self.array is None:
                is_raw = _are_raw(part.value, part.arrays) and is_known(self.like.shape)
                self.array = (
                    np.zeros(self.like.shape, self.like.dtype)
                    if is_raw and self.like.shape
                    else ops.zeros(self.like)
                )
                if is_raw and not part.arrays and part.value.size >= LARGE:
                    writer = ops.setitem  # which NumPy does to a slice three times as fast
            is_ours = _are_raw(part.value, part.arrays) and owns_buffer(self, "array")
            add = (writer.in_place if is_ours else None) or writer
            self.array = add(self.array, part.value, *part.arrays, index=part.index)
        self.parts.clear()
        return self.array

    def is_surely_finite(self) -> bool:
        """Whether a look at the scattered parts, which may be far smaller, shows that."""
        values = [part.value for part in self.parts]
        if self.array is not None or not _are_raw(None, values):
            return False
        return not any(map(may_be_infinite, values))

    def finished(self) -> Cotangent:
        if self.used is None:
            return self.dense()
        return Masked(self.dense(), self.used.dense(), True, self.is_soft)

    def sparse(self) -> IndexedSlices | None:
        """The sum as rows, if all its terms are rows."""
        lookups = [_rows(part) for part in self.parts]
        if self.array is not None or any(rows is None for rows in lookups):
            return None
        shape = self.like.shape
        indices = [ops.reshape(rows, shape=(math.prod(shape_of(rows)),)) for rows in lookups]
        values = [
            ops.reshape(p.value, shape=(*i.shape, *shape[1:])) for p, i in zip(self.parts, indices)
        ]
        rows = ops.join([ops.where(i < 0, i + np.intp(shape[0]), i) for i in indices], 0)
        return IndexedSlices(ops.join(values, 0), rows, shape)


def _rows(part: Scattered) -> Array:
    if part.arrays:
        return part.arrays[0] if len(part.arrays) == 1 and not part.index else None
    whole_rows = all(item is ... or item == slice(None) for item in part.index[1:])
    return (
        np.intp(part.index[0]) if whole_rows and part.index and type(part.index[0]) is int else None
    )


def finished(total: Cotangent) -> Cotangent:
    """An array, or a `Masked` one."""
    return total.finished() if type(total) is Total else total


def dense(total: Cotangent) -> Array:
    return total.dense() if type(total) is Total else unmasked(total)


def fitted(term: Cotangent, like: Shaped) -> Cotangent:
    """A rule's result, with the shape and dtype of the input that it belongs to."""
    kind = type(term)
    if kind is Cleared:
        is_ours = _are_raw(None, term.arrays) and owns_buffer(term, "value")
        write = (ops.setitem.in_place if is_ours else None) or ops.setitem
        return write(term.value, like.dtype.type(0), *term.arrays, index=term.index)
    if kind is not Masked:
        return term if kind is Scattered else ops.fit(term, like)
    value, is_soft = term.value, term.is_soft
    if type(value) in UNFINISHED:
        return Masked(fitted(value, like), fitted(term.mask, flags_like(like)), True, is_soft)
    if same_shape(value.shape, like.shape):
        return Masked(ops.fit(value, like), term.mask, term.is_zeroed, is_soft)
    mask = ops.fit(spread_mask(term), flags_like(like))
    return Masked(ops.fit(unmasked(term), like), mask, True, is_soft)


def add(total: Cotangent, term: Cotangent, like: Shaped, keep_sparse: bool = False) -> Cotangent:
    """`total + term`, where either may be unfinished and `total` may be `None`."""
    if type(total) is not Total:
        if type(term.value if type(term) is Masked else term) is not Scattered:
            if type(total) is type(term) is Masked:
                mask, is_soft = total.mask | term.mask, total.is_soft or term.is_soft
                return Masked(unmasked(total) + unmasked(term), mask, True, is_soft)
            return term if total is None else unmasked(total) + unmasked(term)
        first, total = total, Total(like)
        if first is not None:
            total.add(first)
        del first  # so that the total can be added to in place
    total.add(term, keep_sparse)
    return total
