"""`IndexedSlices`: a gradient that is zero outside a few rows."""

from typing import Any

import numpy as np
import optree

from autotape._core.errors import ShapeError
from autotape._core.hooks import hooks
from autotape._core.nests import Structure, flatten_until
from autotape._core.records import NAMESPACE
from autotape._core.shapes import shape_of
from autotape._core.tensor import Tensor
from autotape._core.types import Array, DType, DTypeLike, NDArray, Nest


class IndexedSlices:
    """An array of shape `dense_shape` to whose row `indices[k]` is added `values[k]`.

    Rows may repeat, and then add. Sums of these, and products with a scalar, stay sparse. Any other
    arithmetic, and `np.asarray`, makes them dense.
    """

    __slots__ = ("dense_shape", "indices", "values")
    __array_priority__ = 100

    def __init__(self, values: Array, indices: Array, dense_shape: tuple[int, ...]) -> None:
        self.values, self.indices = hooks.operand(values), hooks.operand(indices)
        self.dense_shape = tuple(dense_shape)
        expected = (*shape_of(self.indices), *self.dense_shape[1:])
        if len(shape_of(self.indices)) != 1 or shape_of(self.values) != expected:
            raise ShapeError(
                f"IndexedSlices needs 1-d indices and a row of values for each: got indices "
                f"{shape_of(self.indices)}, values {shape_of(self.values)} and dense_shape "
                f"{self.dense_shape}"
            )

    @property
    def shape(self) -> tuple[int, ...]:
        """The same as `dense_shape`."""
        return self.dense_shape

    @property
    def dtype(self) -> DType:
        """The dtype of `values`."""
        return self.values.dtype

    def to_dense(self) -> Tensor:
        """The dense tensor, which can be differentiated further."""
        return hooks.tensor(hooks.operand(self))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray:
        return np.asarray(hooks.operand(self), dtype)

    def __add__(self, other: object) -> Array:
        if not isinstance(other, IndexedSlices):
            return self.to_dense() + other
        if other.dense_shape != self.dense_shape:
            raise ShapeError(f"cannot add IndexedSlices of shape {self.shape} and {other.shape}")
        values = np.concatenate([self.values, other.values])
        return IndexedSlices(values, np.concatenate([self.indices, other.indices]), self.shape)

    def __mul__(self, other: Any) -> Any:
        if np.ndim(other):
            return self.to_dense() * other
        return IndexedSlices(self.values * other, self.indices, self.shape)

    def __truediv__(self, other: Any) -> Any:
        if np.ndim(other):
            return self.to_dense() / other
        return IndexedSlices(self.values / other, self.indices, self.shape)

    def __neg__(self) -> "IndexedSlices":
        return IndexedSlices(-self.values, self.indices, self.shape)

    def __sub__(self, other: Any) -> Any:
        return self + -other

    def __rsub__(self, other: object) -> Array:
        return -self + other

    def __pow__(self, other: object) -> Array:
        return self.to_dense() ** other

    __radd__, __rmul__ = __add__, __mul__

    def __repr__(self) -> str:
        return f"IndexedSlices({self.values!r}, {self.indices!r}, dense_shape={self.dense_shape})"


def flatten_gradients(nest: Nest) -> tuple[list[Any], Structure]:
    """As `nests.flatten`, but an `IndexedSlices` is one leaf."""
    return flatten_until(nest, lambda x: type(x) is IndexedSlices)


def _rebuild(dense_shape: Any, parts: Any) -> IndexedSlices:
    slices = object.__new__(IndexedSlices)  # a nest's leaves need not be arrays
    (slices.values, slices.indices), slices.dense_shape = parts, dense_shape
    return slices


def _split(slices: Any) -> Any:
    return (slices.values, slices.indices), slices.dense_shape


optree.register_pytree_node(IndexedSlices, _split, _rebuild, namespace=NAMESPACE)  # type: ignore
