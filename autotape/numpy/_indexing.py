"""Every form of NumPy index, reduced to a basic index followed by arrays on the leading axes."""

import operator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from autotape._core import Op, ShapeError, Tensor
from autotape._core.context import current
from autotape._core.execute import execute
from autotape._core.foreign import is_foreign
from autotape._core.reading import snapshot
from autotape._core.rich import bare
from autotape._core.shapes import UnknownDimension, broadcast_shapes, is_known, is_one, shape_of
from autotape._core.tensor import data_of, set_data
from autotape._core.types import Array, Index, is_a
from autotape._core.views import update, view, view_of, was_written, write
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, operand
from autotape.numpy._swaps import value_to_write

_WHOLE = slice(None)
_STATIC = frozenset({int, type(None), type(...)})


def _bound(at: Any) -> Any:
    return at if at is None or isinstance(at, UnknownDimension) else operator.index(at)


def _item(item: Any) -> Any:
    """A static item, or an array of integers or booleans."""
    if type(item) is slice:
        return slice(_bound(item.start), _bound(item.stop), _bound(item.step))
    if is_a(item, np.integer):
        return int(item)
    if isinstance(item, Tensor | np.ndarray):
        item = operand(bare(item))
    elif not (item := array(item)).size:  # an empty list has no dtype of its own
        return np.zeros(item.shape, np.intp)
    if item.dtype.kind not in "biu":
        raise IndexError(f"an index must hold integers or booleans, not {item.dtype}")
    if not isinstance(item, Tensor):
        return item
    is_known = not is_foreign(item) and not current().interceptors
    return int(item) if is_known and not item.shape and item.dtype != bool else snapshot(item)


def _parse(key: object) -> tuple[Index, bool]:
    """The items of an index, and whether it is basic."""
    given = key if type(key) is tuple else tuple(key) if is_a(key, tuple) else (key,)
    for item in given:
        if type(item) is slice:
            if type(item.start) in _STATIC and type(item.stop) in _STATIC and item.step is None:
                continue
        elif type(item) in _STATIC:
            continue
        items = tuple([x if type(x) in _STATIC else _item(x) for x in given])
        return items, all(type(x) is slice or type(x) in _STATIC for x in items)
    return given, True


def nonzero(mask: Array) -> tuple[Array, ...]:
    return ops.nonzero(mask, count=int(np.sum(mask)))


class _Plan(NamedTuple):
    """`x[key]` is `x[basic].transpose(axes)[arrays].transpose(order)`."""

    basic: Index
    axes: tuple[int, ...]
    arrays: list[Array]
    order: tuple[int, ...]


def _plan(shape: Any, items: Index) -> _Plan:
    is_array = [item is not None and item is not ... and type(item) is not slice for item in items]
    is_mask = [getattr(item, "dtype", None) == np.dtype(bool) for item in items]
    used = sum(
        item.ndim if mask else item is not None and item is not ...
        for item, mask in zip(items, is_mask)
    )
    if used > len(shape) or sum(item is ... for item in items) > 1:
        raise IndexError(f"too many indices or ellipses for a tensor of shape {shape}")
    basic: list[Any] = []
    arrays: list[Array] = []
    axes = []
    for item, advanced, mask in zip(items, is_array, is_mask):
        if item is ...:
            basic += [_WHOLE] * (len(shape) - used)
        elif not advanced:
            basic.append(item)
        elif mask and not item.ndim:
            axes.append(len(basic))
            arrays += nonzero(ops.reshape(item, shape=(1,)))
            basic.append(None)
        else:
            first = sum(entry is not None for entry in basic)
            if mask and item.shape != shape[first : first + item.ndim]:
                raise IndexError(f"a mask of shape {item.shape} does not match shape {shape}")
            for index_array in nonzero(item) if mask else [array(item)]:
                axes.append(len(basic))
                arrays.append(index_array)
                basic.append(_WHOLE)
    try:
        rank = len(broadcast_shapes(*map(shape_of, arrays)))
    except ShapeError:
        raise IndexError(f"index arrays of shapes {[*map(shape_of, arrays)]} do not fit") from None
    ndim = len(shape) + sum(entry is None for entry in basic)
    order = list(range(ndim - len(arrays) + rank))
    places = [i for i, advanced in enumerate(is_array) if advanced]
    if places[-1] - places[0] == len(places) - 1:  # adjacent arrays stay where they were
        order[: rank + axes[0]] = order[rank : rank + axes[0]] + order[:rank]
    axes += [axis for axis in range(ndim) if axis not in axes]
    trivial = all(entry == _WHOLE for entry in basic)
    return _Plan(() if trivial else tuple(basic), tuple(axes), arrays, tuple(order))


def permute(x: Array, axes: tuple[int, ...]) -> Array:
    return x if list(axes) == sorted(axes) else ops.transpose(x, axes=axes)


def _placed(items: Index, ndim: int) -> tuple[list[Tensor], Index]:
    """The operands and the index for items that all act as basic ones."""
    scalars = [item for item in items if isinstance(item, Tensor)]
    index = tuple([ops.AT if isinstance(item, Tensor) else item for item in items])
    return scalars, () if len(scalars) == len(items) <= ndim else index


def _are_alike_positions(items: Index) -> bool:
    """Arrays of integers with one shape, which need no plan."""
    for item in items:
        if (type(item) is not np.ndarray and type(item) is not Tensor) or item.dtype.kind == "b":
            return False
        if item is not items[0] and not (
            is_known(item.shape + items[0].shape) and item.shape == items[0].shape
        ):
            return False
    return True


def _gather(x: Array, items: Index) -> Array:
    if all(map(_acts_as_basic, items)):
        scalars, index = _placed(items, x.ndim)
        return ops.getitem(x, *scalars, index=index)
    if len(items) <= x.ndim and _are_alike_positions(items):
        return ops.getitem(x, *items, index=())
    basic, axes, arrays, order = _plan(x.shape, items)
    x = permute(ops.getitem(x, index=basic) if basic else x, axes)
    return permute(ops.getitem(x, *arrays, index=()), order)


def without_extra_axes(value: Array, ndim: int) -> Array:
    extra = value.ndim - ndim
    if extra > 0 and not all(map(is_one, value.shape[:extra])):
        raise ShapeError(f"cannot write a value of shape {value.shape} into {ndim} dimensions")
    return ops.reshape(value, shape=value.shape[extra:]) if extra > 0 else value


def _changed(op: Op, x: Array, items: Index, is_basic: bool, value: Array) -> Array:
    if is_basic or all(map(_acts_as_basic, items)):
        scalars, index = ((), items) if is_basic else _placed(items, x.ndim)
        if value.ndim:
            value = without_extra_axes(value, len(ops.indexed_shape(x.shape, scalars, index)))
        return update(op, x, (value, *scalars), {"index": index})
    mask = items[0]
    one_mask = len(items) == 1 and mask.dtype == bool and mask.shape == x.shape[: mask.ndim]
    if (
        op is ops.setitem and one_mask and not value.ndim
    ):  # needs no count, so it batches and traces
        return ops.where(
            ops.reshape(mask, shape=(*mask.shape, *[1] * (x.ndim - mask.ndim))), value, x
        )
    basic, axes, arrays, order = _plan(x.shape, items)
    if (value := without_extra_axes(value, len(order))).ndim:
        padded = ops.reshape(value, shape=(*[1] * (len(order) - value.ndim), *value.shape))
        value = permute(padded, ops.inverse_permutation(order))
    part = permute(ops.getitem(x, index=basic) if basic else x, axes)
    part = update(op, part, (value, *arrays), {"index": ()})
    part = permute(part, ops.inverse_permutation(axes))
    return update(ops.setitem, x, (part,), {"index": basic}) if basic else part


def _slice(index: Index, x: Array) -> Array:
    if not isinstance(x, Tensor):
        return x[index]
    result = execute(ops.getitem, (x,), {"index": index})
    if type(x) is not Tensor or was_written(x):
        data = data_of(result)
        if type(data) is np.ndarray and 4 * data.size <= getattr(data.base, "size", 0):
            set_data(result, data.copy("K"))  # so that the next write finds the buffer unshared
    return result


def get_item(x: Array, key: object) -> Array:
    """`x[key]`, also where only `key` holds tensors."""
    items, is_basic = _parse(key)
    result = _slice(items, x) if is_basic else _gather(x, items)
    if not is_basic and not all(map(_acts_as_basic, items)):
        return result
    if not result.shape and type(...) not in map(type, items):
        return result
    read = partial(_slice if is_basic else _gather_again, items)
    write_back = partial(_write_back, items, is_basic)
    result = view(x, read, write_back, result, items if is_basic else None)
    if not is_basic and (step := view_of(result)):
        step.items = items
    return result


def _gather_again(items: Index, parent: Array) -> Array:
    if isinstance(parent, Tensor):
        return _gather(parent, items)
    return parent[tuple(0 if isinstance(item, Tensor) else item for item in items)]


def _write_back(items: Index, is_basic: bool, parent: Array, new: Array) -> Array:
    return _changed(ops.setitem, parent, items, is_basic, new)


def _acts_as_basic(item: object) -> bool:
    """A traced or batched integer selects a view, as the integer it stands for would."""
    if isinstance(item, Tensor):
        return not item.shape and item.dtype != bool
    return not hasattr(item, "dtype")


def changed_at(op: Op, x: Array, key: Any, value: Any) -> Array:
    """A new array: `x` with `value` written (`setitem`) or added (`add_at`) at `key`."""
    x = snapshot(x) if isinstance(x, Tensor) else x
    return _changed(op, x, *_parse(key), ops.cast(operand(value), x.dtype))


def set_item(x: Tensor, key: object, value: object, op: Op = ops.setitem) -> None:
    """`x[key] = value`; with `add_at`, `np.add.at(x, key, value)`."""
    (items, is_basic), value = _parse(key), bare(value)
    value = ops.cast(operand(value_to_write(x, items, value) if is_basic else value), x.dtype)
    if value is x:
        value = snapshot(x)
    write(x, lambda old: _changed(op, old, items, is_basic, value))
