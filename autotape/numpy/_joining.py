"""Joining and splitting arrays."""

import itertools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from autotape._core import ArgumentError, ShapeError
from autotape._core.orders import order_of
from autotape._core.types import Array, ArrayLike, DTypeLike
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, check_cast, operand
from autotape.numpy._dispatch import if_present, implements
from autotape.numpy._rearranging import along, at_least, at_least_3d, expand_dims, ravel


def _some(arrays: Any) -> list[Array]:
    if not (parts := [array(part) for part in arrays]):
        raise ShapeError("need at least one array to join")
    return parts


@implements(np.concatenate)
def concatenate(
    arrays: Any, /, axis: int | None = 0, *, dtype: Any = None, casting: Any = "same_kind"
) -> Array:
    parts = _some(arrays)
    if axis is None:
        dtype = np.result_type(*map(operand, arrays)) if dtype is None else dtype
        parts = [ravel(part) for part in parts]
    if dtype is not None or casting != "same_kind":
        dtype = np.result_type(*parts) if dtype is None else dtype
        parts = [ops.cast(check_cast(part, dtype, casting), dtype) for part in parts]
    return ops.join(parts, normalize_axis_index(axis or 0, parts[0].ndim))


@implements(np.stack)
def stack(arrays: Any, axis: int = 0, *, dtype: Any = None, casting: Any = "same_kind") -> Array:
    parts = _some(arrays)
    axis = normalize_axis_index(axis, parts[0].ndim + 1)
    parts = [
        expand_dims(x, axis)  # a view, which keeps the memory order
        if order_of(x)
        else ops.reshape(x, shape=(*x.shape[:axis], 1, *x.shape[axis:]))
        for x in parts
    ]
    return concatenate(parts, axis, dtype=dtype, casting=casting)


@implements(np.vstack, *if_present("row_stack"))
def vstack(tup: Any, *, dtype: DTypeLike | None = None, casting: str = "same_kind") -> Array:
    return concatenate([at_least(part, 2) for part in tup], dtype=dtype, casting=casting)


@implements(np.hstack)
def hstack(tup: object, *, dtype: DTypeLike | None = None, casting: str = "same_kind") -> Array:
    parts = [at_least(part, 1) for part in _some(tup)]
    return concatenate(parts, int(parts[0].ndim > 1), dtype=dtype, casting=casting)


@implements(np.dstack)
def dstack(tup: Any) -> Array:
    return concatenate([at_least_3d(part) for part in tup], 2)


@implements(np.column_stack)
def column_stack(tup: object) -> Array:
    return concatenate([x if x.ndim > 1 else at_least(x, 2).T for x in _some(tup)], 1)


@implements(np.append)
def append(arr: ArrayLike, values: ArrayLike, axis: int | None = None) -> Array:
    return concatenate([array(arr), array(values)], axis)


def _depth_and_rank(blocks: Any) -> tuple[int, int]:
    if type(blocks) is tuple:
        raise ArgumentError("np.block arranges its blocks with lists, not tuples")
    if type(blocks) is not list:
        return 0, array(blocks).ndim
    measures = [_depth_and_rank(item) for item in blocks]
    if len({depth for depth, _ in measures}) != 1:
        raise ShapeError("the lists given to np.block must be equally deep, and not empty")
    return measures[0][0] + 1, max(rank for _, rank in measures)


@implements(np.block)
def block(arrays: Any) -> Array:
    depth, rank = _depth_and_rank(arrays)

    def assemble(blocks: Any, levels: int) -> Array:
        if not levels:
            return at_least(blocks, max(depth, rank))
        return concatenate([assemble(item, levels - 1) for item in blocks], -levels)

    return assemble(arrays, depth) if depth else array(arrays).copy()


@implements(np.array_split)
def array_split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    ary = array(ary)
    axis = normalize_axis_index(axis, ary.ndim)
    if np.ndim(operand(indices_or_sections)):
        edges = [None, *indices_or_sections, None]
    else:
        if (sections := int(indices_or_sections)) <= 0:
            raise ArgumentError("the number of sections must be larger than 0")
        each, longer = divmod(operator.index(ary.shape[axis]), sections)
        edges = [i * each + min(i, longer) for i in range(sections + 1)]
    return [along(ary, axis, slice(*edge)) for edge in itertools.pairwise(edges)]


@implements(np.split)
def split(ary: ArrayLike, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    parts = array_split(ary, indices_or_sections, axis)
    if parts[0].shape != parts[-1].shape and not np.ndim(operand(indices_or_sections)):
        raise ShapeError("array split does not result in an equal division")
    return parts


def _splitter(axis: int, least: int) -> Any:
    def split_along(ary: ArrayLike, indices_or_sections: object) -> list[Array]:
        if (ary := array(ary)).ndim < least:
            raise ShapeError(f"this split needs {least} or more dimensions, not shape {ary.shape}")
        return split(ary, indices_or_sections, min(axis, ary.ndim - 1))

    return split_along


implements(np.vsplit)(_splitter(axis=0, least=2))
implements(np.hsplit)(_splitter(axis=1, least=1))
implements(np.dsplit)(_splitter(axis=2, least=3))


@implements(*if_present("unstack"))
def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Array, ...]:
    x = array(x)
    axis = normalize_axis_index(axis, x.ndim)
    return tuple(along(x, axis, i) for i in range(x.shape[axis]))
