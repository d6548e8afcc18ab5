"""The names of what passes between ops, rules and tapes."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, SupportsIndex, TypeAlias, TypeGuard

import numpy as np
from numpy.typing import ArrayLike as ArrayLike
from numpy.typing import DTypeLike as DTypeLike

# These stand for several classes that act alike, which no union describes to a checker.
Array: TypeAlias = Any  # an operand: a Tensor, an ndarray or a scalar; rules run on all of them
Data: TypeAlias = Any  # what a tensor holds: an ndarray, a NumPy scalar or a `Foreign`
Shaped: TypeAlias = Any  # anything with a shape and a dtype, with or without elements
Size: TypeAlias = Any  # an int, or an `UnknownDimension`
Home: TypeAlias = Any  # a `Device`, or `None` for the host

Arrays: TypeAlias = Sequence[Array]
Values: TypeAlias = Sequence[Data]
NDArray: TypeAlias = np.ndarray[Any, np.dtype[Any]]
DType: TypeAlias = np.dtype[Any]
Shape: TypeAlias = tuple[Size, ...]
Axes: TypeAlias = tuple[int, ...]
Order: TypeAlias = tuple[int, ...]  # for each axis, the rank of its stride from 1, or 0 for none
AxisLike: TypeAlias = SupportsIndex | Sequence[SupportsIndex] | None  # as users give them
Index: TypeAlias = tuple[Any, ...]  # a basic one: ints, slices, `None` and `...`

Params: TypeAlias = Mapping[str, Any]  # static keywords
Result: TypeAlias = Any  # of an op, or of one of its rules: one value, or a tuple of them
Cotangent: TypeAlias = Any  # an `Array`, `None` for zero, or a form from `_ops/cotangents.py`
Tangents: TypeAlias = Arrays  # one for each input, with `None` for zero
Flags: TypeAlias = Sequence[bool]  # one for each input: which are wanted, or batched
Saves: TypeAlias = tuple[int, bool]  # a bit for each input, and whether the output is saved

Kernel: TypeAlias = Callable[..., Data]
Rule: TypeAlias = Callable[..., Result]
Vjp: TypeAlias = Callable[[Cotangent, int, Result, Arrays, Params], Sequence[Cotangent]]
Jvp: TypeAlias = Callable[[Tangents, Result, Arrays, Params], Result]

Nest: TypeAlias = Any  # see `nests.py`; or one leaf, which may be anything
Func: TypeAlias = Callable[..., Nest]


def is_a(x: object, kinds: Any) -> TypeGuard[Any]:
    """`isinstance` by the real type: a followed tensor says that it is an array or a number."""
    return issubclass(type(x), kinds)
