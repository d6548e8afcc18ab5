"""The generator behind `at.random`."""

import operator
from functools import reduce
from typing import Any

import numpy as np

from autotape._core import ArgumentError, ShapeError, Tensor, Variable
from autotape._core.hooks import beside
from autotape._core.reading import snapshot
from autotape._core.shapes import broadcast_shapes, shape_of
from autotape._core.types import Array, ArrayLike, Arrays, DType, DTypeLike, Shape
from autotape._ops.draws import draw
from autotape._ops.structure import cast
from autotape.numpy._conversion import array, as_tensor, operand
from autotape.numpy._rearranging import as_shape
from autotape.random._seeding import first_state, renew_after_fork

_ONE_DRAW = np.array([0, 1], np.int64)


class _State(Variable):
    """An integer variable with a generator's key and its number of draws so far.

    Whoever reads it and then assigns it holds its lock, so no two threads get one draw.
    """

    __slots__ = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _State, super().__reduce__()[1]


def _shape_for(shape: object, *parameters: object) -> Shape:
    needed = broadcast_shapes(*map(shape_of, parameters))
    shape = needed if shape is None else as_shape(shape)
    if broadcast_shapes(shape, needed) != shape:
        raise ShapeError(f"parameters of shape {needed} do not broadcast to a draw of {shape}")
    return shape


def _float_type(dtype: DTypeLike) -> DType:
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ArgumentError(f"draw float32 or float64 and cast it, not {np.dtype(dtype)}")
    return np.dtype(dtype)


class Generator:
    """An independent stream of draws. Without a seed, the operating system supplies one.

    All that it knows is in `state`, an integer variable that holds a key and the number of draws
    so far. Under `vmap`, a draw is made once and all the examples share it.
    """

    def __init__(self, seed: int | None = None) -> None:
        self.state = _State(first := first_state(seed), False, "random state")
        if seed is None:
            renew_after_fork(self.state, first)

    def seed(self, seed: int | None = None) -> None:
        """Start the stream again from `seed`, for compiled functions too."""
        with self.state._lock:
            self.state.assign(first := first_state(seed))
        if seed is None:
            renew_after_fork(self.state, first)

    def _draw(
        self, distribution: str, shape: Shape, dtype: DTypeLike, *bounds: int, near: Arrays = ()
    ) -> Tensor:
        """It is made on the accelerator of any of the values `near` it."""
        if any(type(dim) is int and dim < 0 for dim in shape):
            raise ShapeError(f"cannot draw an array of shape {shape}")
        with self.state._lock:
            mine = snapshot(self.state)
            self.state.assign(mine + _ONE_DRAW)
        return draw(
            reduce(beside, near, mine),
            distribution=distribution,
            shape=shape,
            dtype=dtype,
            bounds=bounds,
        )

    def uniform(
        self, shape: object = None, low: Any = 0.0, high: Any = 1.0, dtype: DTypeLike = np.float64
    ) -> Tensor:
        """Floats spread evenly from `low` to `high`. Derivatives flow to both."""
        low, high, dtype = operand(low), operand(high), _float_type(dtype)
        unit = self._draw("uniform", _shape_for(shape, low, high), dtype, near=(low, high))
        return unit * cast(high - low, dtype) + cast(low, dtype)

    def normal(
        self, shape: object = None, mean: Array = 0.0, std: Any = 1.0, dtype: DTypeLike = np.float64
    ) -> Tensor:
        """Normally distributed floats. Derivatives flow to `mean` and `std`."""
        mean, std, dtype = operand(mean), operand(std), _float_type(dtype)
        unit = self._draw("normal", _shape_for(shape, mean, std), dtype, near=(mean, std))
        return unit * cast(std, dtype) + cast(mean, dtype)

    def integers(self, shape: object, low: int, high: int, dtype: Any = np.int64) -> Tensor:
        """Integers from `low` up to, but without, `high`."""
        low, high, dtype = operator.index(low), operator.index(high), np.dtype(dtype)
        if (
            dtype.kind not in "iu"
            or not np.iinfo(dtype).min <= low < high <= np.iinfo(dtype).max + 1
        ):
            raise ArgumentError(f"cannot draw integers from {low} up to {high} as {dtype}")
        return self._draw("integers", as_shape(shape), dtype, low, high)

    def bernoulli(self, shape: object = None, p: ArrayLike = 0.5) -> Tensor:
        """Booleans that are true with probability `p`."""
        p = operand(p)
        return self._draw("uniform", _shape_for(shape, p), np.dtype(np.float64), near=[p]) < p

    def permutation(self, x: ArrayLike) -> Tensor:
        """The rows of `x` in a random order; for an integer, `range(x)` in a random order."""
        if np.ndim(x):
            x = as_tensor(array(x))
            return x[self._draw("permutation", x.shape[:1], np.dtype(np.intp))]
        return self._draw("permutation", as_shape(x), np.dtype(np.intp))
