"""Shapes and dtypes without data.

A dimension is an `int`, or, in a trace with an `input_signature`, an object that acts as one and
turns each comparison into a guard. Such a dimension never broadcasts, so code that asks "is this
axis stretched?" uses `is_one`, which adds no guard.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autotape._core.errors import ShapeError
from autotape._core.types import Array, Axes, Data, DType, Shape, is_a


class UnknownDimension:
    """The base of the dimensions that only a trace knows."""

    __slots__ = ()
    function: str  # that computes it from other dimensions, if any

    def as_operand(self) -> Array:
        raise NotImplementedError


class Spec(NamedTuple):
    """What is known of a value before it is computed."""

    shape: Shape
    dtype: DType

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def shape_of(x: Array) -> Shape:
    return getattr(x, "shape", ())


def dtype_of(x: Array) -> DType:
    return x.dtype if hasattr(x, "dtype") else np.result_type(x)


def spec_of(x: Array) -> Spec:
    return Spec(shape_of(x), dtype_of(x))


def size_in_bytes(x: Any) -> int:
    return math.prod(x.shape) * x.dtype.itemsize


def is_one(dim: object) -> bool:
    return isinstance(dim, int) and dim == 1


def is_known(shape: Shape) -> bool:
    """Whether it has no dimension that only a trace knows."""
    for dim in shape:  # noqa: SIM110 (a generator is slower)
        if type(dim) is not int:
            return False
    return True


def same_shape(a: Shape, b: Shape) -> bool:
    if is_known(a) and is_known(b):
        return a == b
    return len(a) == len(b) and all(is_one(m) == is_one(n) and m == n for m, n in zip(a, b))


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's broadcasting. Where a known and an unknown dimension meet, the known one stays."""
    result: list[Any] = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, dim in enumerate(shape, len(result) - len(shape)):
            if is_one(dim):
                continue
            if not is_one(result[axis]) and result[axis] != dim:
                if dim == 1:
                    continue
                if result[axis] != 1:
                    raise ShapeError("the shapes do not broadcast together")
                result[axis] = dim
            elif is_one(result[axis]) or isinstance(dim, int):
                result[axis] = dim
    return tuple(result)


def unstretched(array: Array) -> Array:
    """A view of an ndarray in which each axis that was broadcast has length one again."""
    return array[tuple([slice(None) if stride else slice(1) for stride in array.strides])]


def normalize_axes(axis: Any, ndim: int) -> tuple[int, ...]:
    """Sorted, non-negative axes; `None` means all of them."""
    if axis is None:
        return tuple(range(ndim))
    if type(axis) is int and -ndim <= axis < ndim:
        return (axis % ndim,)
    return tuple(sorted(normalize_axis_tuple(axis, ndim)))


def reduced_shape(shape: Shape, axis: tuple[int, ...], keepdims: bool) -> Shape:
    if keepdims:
        return tuple([1 if i in axis else dim for i, dim in enumerate(shape)])
    return tuple([dim for i, dim in enumerate(shape) if i not in axis])


def read_only(array: Data) -> Data:
    if is_a(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array


def stretched_axes(shape: Shape, target: Shape) -> Axes:
    """The axes of `shape` that broadcasting from `target` would have added or stretched."""
    extra = len(shape) - len(target)
    return tuple(
        i
        for i, dim in enumerate(shape)
        if i < extra or (not is_one(dim) and not same_shape((dim,), (target[i - extra],)))
    )
