"""NumPy's functions that write into their first argument."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from autotape._core import ShapeError, Tensor
from autotape._core.hooks import FUNCTIONS
from autotape._core.reading import plain_data
from autotape._core.rich import bare
from autotape._core.types import Array, ArrayLike
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, check_cast, holds_tensor, operand
from autotape.numpy._dispatch import store
from autotape.numpy._indexing import changed_at, set_item, without_extra_axes
from autotape.numpy._rearranging import flat
from autotape.numpy._selecting import key_along_axis, positions, resize, take


def _writes(function: Any) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Register an implementation for tensors. An ndarray takes only values that nothing follows."""

    def plain(x: Array) -> Any:
        action = f"Writing into an ndarray (np.{function.__name__})"
        return plain_data(operand(x), action) if holds_tensor(x) else x

    def register(implementation: Callable[..., None]) -> Callable[..., None]:
        target_name = implementation.__code__.co_varnames[0]

        @functools.wraps(implementation)
        def write(*args: Any, **kwargs: Any) -> None:
            if isinstance(args[0] if args else kwargs[target_name], Tensor):
                return implementation(*map(bare, args), **{k: bare(x) for k, x in kwargs.items()})
            return function(*map(plain, args), **{key: plain(x) for key, x in kwargs.items()})

        FUNCTIONS[function] = write
        return implementation

    return register


def set_flat(a: Tensor, places: Array, values: ArrayLike) -> None:
    """Write at positions in the flattened array, repeating `values` as often as it takes."""
    if (values := array(values)).size:
        changed = changed_at(ops.setitem, flat(a), places, resize(values, places.shape))
        store(a, ops.reshape(changed, shape=a.shape))


@_writes(np.put)
def put(a: Tensor, ind: Any, v: ArrayLike, mode: str = "raise") -> None:
    set_flat(a, positions(ind, a.size, mode), v)


@_writes(np.put_along_axis)
def put_along_axis(arr: Tensor, indices: ArrayLike, values: ArrayLike, axis: int | None) -> None:
    indices = array(indices)
    if axis is not None:
        return set_item(arr, key_along_axis(arr.shape, indices, axis), values)
    (places,) = key_along_axis((arr.size,), indices, 0)
    return set_flat(arr, places, ops.expand(array(values), places.shape))


def _mask_for(a: Tensor, mask: ArrayLike) -> Array:
    if (mask := array(mask)).size != a.size:
        raise ShapeError(f"a mask of shape {mask.shape} does not cover shape {a.shape}")
    return ops.reshape(ops.cast(mask, bool), shape=a.shape)


@_writes(np.putmask)
def putmask(a: Tensor, /, mask: ArrayLike, values: ArrayLike) -> None:
    if (values := array(values)).size:
        store(a, ops.where(_mask_for(a, mask), resize(ops.cast(values, a.dtype), a.shape), a))


@_writes(np.place)
def place(arr: Tensor, mask: ArrayLike, vals: Any) -> None:
    mask, values = _mask_for(arr, mask), ops.cast(flat(vals), arr.dtype)
    if values.size:
        turn = ops.reshape(np.cumsum(mask) - 1, shape=arr.shape)
        store(arr, ops.where(mask, take(values, turn, mode="wrap"), arr))
    elif np.any(mask):
        raise ShapeError("cannot insert from an empty array")


@_writes(np.copyto)
def copyto(dst: Tensor, src: Any, casting: str = "same_kind", where: ArrayLike = True) -> None:
    value = operand(src)
    if not hasattr(value, "dtype"):
        value = ops.cast(value, np.result_type(dst.dtype, value))
    value = without_extra_axes(ops.cast(check_cast(value, dst.dtype, casting), dst.dtype), dst.ndim)
    # Not `value` itself, or a tape that watches `src` later would follow `dst` too.
    store(
        dst,
        ops.identity(value)
        if where is True
        else ops.where(ops.cast(array(where), bool), value, dst),
    )


@_writes(np.fill_diagonal)
def fill_diagonal(a: Tensor, val: ArrayLike, wrap: bool = False) -> None:
    shape = tuple(map(int, a.shape))
    if a.ndim < 2 or (a.ndim > 2 and len(set(shape)) > 1):
        raise ShapeError(f"fill_diagonal takes a matrix or a cube, not shape {shape}")
    step = sum(math.prod(shape[i + 1 :]) for i in range(a.ndim))
    places = np.arange(0, math.prod(shape) if wrap else step * min(shape), step)
    if (values := array(val)).size and places.size:
        key = np.unravel_index(places, shape)
        set_item(a, key, resize(values, places.shape) if values.ndim else values)
