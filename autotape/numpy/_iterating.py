"""Stand-ins for NumPy's iterators, which would walk over a copy of a tensor."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from autotape._core.layouts import deciding_layout
from autotape._core.types import Array, ArrayLike
from autotape.numpy._conversion import array, holds_tensor
from autotape.numpy._dispatch import without_rule

_ELEMENT_BY_ELEMENT = {"multi_index", "c_index", "f_index", "zerosize_ok", "refs_ok", "reduce_ok"}
_ABOUT_THE_WALK = {
    "close", "finished", "index", "iterindex", "iternext", "itersize", "multi_index", "reset",
}  # fmt: skip


def ndenumerate(arr: ArrayLike) -> Iterator[Any]:
    """As `numpy.ndenumerate`. The elements of a tensor keep their derivatives."""
    if not holds_tensor(arr):
        return np.ndenumerate(arr)
    arr = array(arr)
    return ((i, arr[i]) for i in np.ndindex(arr.shape))


def _positions(x: Array, order: Any) -> Any:
    """The flat index of each element, laid out in memory as `x` is."""
    if order in ("C", "F"):
        return np.arange(x.size).reshape(x.shape)
    strided = deciding_layout(x)
    steps = [slice(None, None, -1 if stride < 0 else 1) for stride in strided.strides]
    positions: Any = np.empty_like(strided, np.intp)
    positions = positions[*steps, ...]
    positions.flat = np.arange(x.size)
    return positions


class _Walk:
    """NumPy's iterator runs over positions, and each is turned into a view of one element."""

    __slots__ = ("_walk", "operands")

    def __init__(self, operands: list[Array], flags: Any, order: Any) -> None:
        self.operands = tuple(operands)
        self._walk = np.nditer([_positions(x, order) for x in operands], flags, order=order)

    def __getattr__(self, name: str) -> Any:
        if name not in _ABOUT_THE_WALK:
            raise AttributeError(f"np.nditer over tensors has no {name!r}; loop over np.ndindex")
        return getattr(self._walk, name)

    def __getitem__(self, i: int) -> Array:
        x = self.operands[i]
        return x[*np.unravel_index(self._walk[i], x.shape), ...]

    def __setitem__(self, i: int, value: object) -> None:
        self[i][...] = value

    @property
    def value(self) -> Any:
        values = tuple(self[i] for i in range(len(self.operands)))
        return values if len(values) > 1 else values[0]

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        next(self._walk)
        return self.value

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._walk.close()


def nditer(op: Any, flags: Any = None, op_flags: Any = None, *args: Any, **options: Any) -> Any:
    """As `numpy.nditer`. The elements of a tensor keep their derivatives, and can be written."""
    if not holds_tensor(op):
        return np.nditer(op, flags, op_flags, *args, **options)
    operands = op if isinstance(op, list | tuple) else [op]
    is_simple = not args and options.keys() <= {"order"} and set(flags or ()) <= _ELEMENT_BY_ELEMENT
    if is_simple and all(x is not None for x in operands):
        return _Walk([array(x) for x in operands], flags, options.get("order", "K"))
    detail = " with buffering, allocation, casts or an external loop"
    return without_rule(np.nditer, (op, flags, op_flags, *args), options, detail)
