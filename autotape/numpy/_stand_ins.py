"""Stand-ins for the names in which NumPy gives tensors no way to take part."""

import re
from functools import partial
from typing import Any

import numpy as np

from autotape._core import NoRuleError, Tensor
from autotape._core.context import current
from autotape._core.shapes import broadcast_shapes
from autotape._core.types import Array, ArrayLike, NDArray, is_a
from autotape._core.views import is_scalar
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, holds_tensor, operand, tensor
from autotape.numpy._counterparts import CONVERSIONS, reclassed
from autotape.numpy._creation import arange, linspace, meshgrid
from autotape.numpy._dispatch import REFUSALS, after_refusal
from autotape.numpy._joining import concatenate, stack
from autotape.numpy._rearranging import at_least, broadcast_to, moveaxis
from autotape.numpy._rich import are_free, rich_among
from autotape.numpy._twins import as_tensors


class _AnyArray(type):
    def __instancecheck__(cls, x: ArrayLike) -> bool:
        if cls is not ndarray:
            return super().__instancecheck__(x)
        if isinstance(x, Tensor):
            return bool(x.shape) or not is_scalar(x)
        return is_a(x, np.ndarray)

    def __subclasscheck__(cls, other: type) -> bool:
        if cls is not ndarray:
            return super().__subclasscheck__(other)
        return issubclass(other, np.ndarray | Tensor)

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls is not ndarray:
            return super().__call__(*args, **kwargs)
        made = np.ndarray(*args, **kwargs)
        return as_tensors(made, []) if made.base is None else made


class ndarray(NDArray, metaclass=_AnyArray):
    """As `numpy.ndarray`, but `isinstance` counts tensors too."""


def _counted(item: slice) -> Array:
    start, step = 0 if item.start is None else item.start, 1 if item.step is None else item.step
    if is_a(step, complex):
        return linspace(start, item.stop, int(abs(step)))
    return arange(start, item.stop, step)


def _holds_tensor(item: Any) -> bool:
    return holds_tensor((item.start, item.stop, item.step) if type(item) is slice else item)


class Grid:
    """Makes a grid of the slices that it is indexed with, as `numpy.mgrid` and `numpy.ogrid` do."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Any:
        if not any(map(_holds_tensor, key if isinstance(key, tuple) else [key])):
            return as_tensors(self._original[key], [])
        if not isinstance(key, tuple):
            return _counted(key)
        axes = [_counted(item) for item in key]
        axes = [tensor(x, np.result_type(*axes)) for x in axes]
        grids = meshgrid(*axes, sparse=self._original.sparse, indexing="ij")
        return grids if self._original.sparse else stack(grids)


class Concatenator:
    """Joins what it is indexed with, as `numpy.r_` and `numpy.c_` do."""

    def __init__(self, original: Any) -> None:
        self._original = original

    def __getitem__(self, key: Any) -> Array:
        items = list(key) if isinstance(key, tuple) else [key]
        if not any(map(_holds_tensor, items)):
            return as_tensors(self._original[key], [])
        try:
            return self._joined(items)
        except REFUSALS as error:
            return after_refusal(error, self._original.__getitem__, (key,), {})

    def _joined(self, items: list[Any]) -> Array:
        settings = [self._original.axis, self._original.ndmin, self._original.trans1d]
        if isinstance(items[0], str):
            if items[0] in ("r", "c"):
                raise NoRuleError("a matrix does not mix with tensors; leave out 'r' or 'c'")
            given = [int(number) for number in items.pop(0).split(",")]
            settings[: len(given)] = given
        axis, ndmin, start = settings
        items = [_counted(x) if type(x) is slice else operand(x) for x in items]

        def raised(x: Array) -> Array:
            """With `ndmin` axes, among which its own begin at `start`."""
            rank = max(x.ndim, 1)
            if rank >= ndmin:
                return at_least(x, 1)
            first = start % (ndmin - rank + 1)
            return moveaxis(at_least(x, ndmin), range(-rank, 0), range(first, first + rank))

        dtype = np.result_type(*items)
        return concatenate([raised(ops.cast(x, dtype)) for x in items], axis)


class vectorize(np.vectorize):
    """As `numpy.vectorize`. Given tensors, it calls the function on 0-d tensors."""

    def __call__(self, *args: object, **kwargs: object) -> Any:
        given: dict[Any, Any] = {**dict(enumerate(args)), **kwargs}
        names = [name for name in given if name not in self.excluded]
        arrays = [given[name] for name in names]
        # Under a transform the function may bring tensors in, even if no argument is one.
        is_plain = not holds_tensor(arrays) and not (current().active and _are_numbers(arrays))
        is_plain = is_plain or (np.ma.MaskedArray in rich_among(arrays) and are_free(arrays))
        if is_plain or not arrays or not all(map(np.size, arrays)):
            return as_tensors(super().__call__(*args, **kwargs), [])
        cores = re.findall(r"\((.*?)\)", (self.signature or "").partition("->")[0])
        ranks = [len(re.findall(r"\w+", core)) for core in cores] or [0] * len(arrays)
        pairs = list(zip(map(array, arrays), ranks, strict=True))
        shape = broadcast_shapes(*[x.shape[: x.ndim - rank] for x, rank in pairs])
        arrays = [broadcast_to(x, (*shape, *x.shape[x.ndim - rank :])) for x, rank in pairs]
        results = []
        for i in np.ndindex(shape):
            given.update(zip(names, [_element(x[i]) for x in arrays]))
            positional = [given[place] for place in range(len(args))]
            results.append(self.pyfunc(*positional, **{name: given[name] for name in kwargs}))
        several = isinstance(results[0], tuple)
        columns = [stack(column) for column in (zip(*results) if several else [results])]
        dtypes = self.otypes or [array(x).dtype for x in (results[0] if several else results[:1])]
        outputs = [
            ops.reshape(ops.cast(x, t), shape=shape + x.shape[1:]) for x, t in zip(columns, dtypes)
        ]
        return as_tensors(tuple(outputs) if several else outputs[0], [])


def _are_numbers(arrays: list[Array]) -> bool:
    return all(np.asarray(x).dtype.kind in "biufc" for x in arrays)


def _element(x: ArrayLike) -> Any:
    """NumPy hands a vectorised function Python's numbers."""
    return x.item() if is_a(x, np.generic) else x


r_, c_ = Concatenator(np.r_), Concatenator(np.c_)
mgrid, ogrid = Grid(np.mgrid), Grid(np.ogrid)


CONVERSIONS[np.vectorize] = partial(reclassed, kind=vectorize)
