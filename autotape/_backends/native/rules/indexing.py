"""Reads and writes at an index. A computed index is checked before anything uses it."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape._backends.native.emitter import Emitter, cast, compute, lowers
from autotape._backends.native.index_maps import along, broadcast, remap
from autotape._backends.native.sources import Indirect, Patched, Row, Source, Strided
from autotape._compiler.graph import Node
from autotape._core.shapes import broadcast_shapes
from autotape._ops import primitives as ops


def _basic_index(shape: Sequence[int], index: Any) -> tuple[tuple[int, ...], list[Row]]:
    """The shape that a basic index selects, and where each of its elements is."""
    selected: list[int] = []
    rows: list[Row] = []
    for item in ops.spell_out(index, len(shape)):
        if item is None:
            selected.append(1)
        elif isinstance(item, slice):
            span = range(shape[len(rows)])[item]
            rows.append(along(len(selected), span.start, span.step))
            selected.append(len(span))
        elif item == ops.AT:
            rows.append((0, ()))
        else:
            rows.append((range(shape[len(rows)])[item], ()))
    return tuple(selected), rows


def _at_offsets(part: Strided, offsets: Strided) -> Indirect:
    """`part`, moved by each of `offsets`."""
    rank, shape = len(offsets.shape), offsets.shape + part.shape
    rows = [along(axis) for axis in range(rank, len(shape))]
    return Indirect(remap(part, shape, rows), remap(offsets, shape, [*map(along, range(rank))]))


def _looked_up(emitter: Emitter, x: Strided, arrays: Sequence[Source], index: Any) -> Indirect:
    shape = broadcast_shapes(*[array.shape for array in arrays])
    items = ops.spell_out(index or (ops.AT,) * len(arrays), len(x.shape))
    axes = [i for i, item in enumerate(y for y in items if y is not None) if item == ops.AT]
    offsets, valid = [], []
    for array, axis in zip(arrays, axes):
        size, stride = x.shape[axis], x.strides[axis]
        i = broadcast(cast(emitter.stored(array), np.int64), shape)
        below, above = (
            compute(np.less, i, size, dtype=bool),
            compute(np.greater_equal, i, -size, dtype=bool),
        )
        valid += [below, above]
        wrapped = compute(
            ops.where,
            compute(np.less, i, 0, dtype=bool),
            compute(np.add, i, size),
            i,
            dtype=np.int64,
        )
        offsets.append(compute(np.multiply, wrapped, stride))
    emitter.require(_fold(np.bitwise_and, valid), IndexError)
    stored = emitter.copy(_fold(np.add, offsets))  # after the check, and so is all that reads it
    return _at_offsets(remap(x, *_basic_index(x.shape, items)), stored)


def _fold(ufunc: np.ufunc, terms: Sequence[Source]) -> Source:
    return terms[0] if len(terms) == 1 else compute(ufunc, _fold(ufunc, terms[:-1]), terms[-1])


@lowers(ops.getitem)
def _getitem(emitter: Emitter, node: Node, x: Source, *arrays: Source) -> Source:
    if arrays:
        return _looked_up(emitter, emitter.stored(x), arrays, node.params["index"])
    return remap(x, *_basic_index(x.shape, node.params["index"]))


def _patched(x: Source, value: Source, rows: Sequence[Row], combine: np.ufunc | None) -> Source:
    """A write to a large block, as a choice made by whoever reads the result."""
    inverse: list[Row] = [(0, ())] * len(value.shape)
    ranges = {}
    for axis, (start, terms) in enumerate(rows):
        count = value.shape[terms[0][0]] if terms else 1
        if terms:
            inverse[terms[0][0]] = along(axis, -start)
        if count < x.shape[axis]:
            ranges[axis] = range(start, start + count)
    inside = remap(value, x.shape, inverse)
    inside = compute(combine, x, inside) if combine else inside
    return Patched(x, inside, ranges) if ranges else inside


@lowers(ops.setitem, ops.add_at)
def _write(emitter: Emitter, node: Node, x: Source, value: Source, *arrays: Source) -> Source:
    add = np.bitwise_or if x.dtype.kind == "b" else np.add
    combine = add if node.op is ops.add_at else None
    value = cast(value, x.dtype)
    if not arrays:
        shape, rows = _basic_index(x.shape, node.params["index"])
        if 0 in shape:
            return x
        is_block = all(step == 1 for _, terms in rows for _, step in terms)
        if is_block and 8 * math.prod(shape) >= x.size:
            return _patched(x, broadcast(value, shape), rows, combine)
    if not x.reads.keys().isdisjoint(value.reads):
        value = emitter.copy(value)
    arrays = tuple(
        [
            (emitter.stored if x.reads.keys().isdisjoint(y.reads) else emitter.copy)(y)
            for y in arrays
        ]
    )
    out = emitter.claim(0, x, only=True) or emitter.copy(x)
    index = node.params["index"]
    target = _looked_up(emitter, out, arrays, index) if arrays else remap(out, shape, rows)
    emitter.assign(target, value if not arrays or not value.cuts else emitter.dense(value), combine)
    return out
