"""Arrays as recipes: how to get the element at an index, without storing the whole."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape._backends.native.functions import Key
from autotape._core.shapes import DType

Shape = tuple[int, ...]
Row = tuple[int, tuple[tuple[int, int], ...]]  # an index: start + sum of step * (the index on axis)


class Buffer:
    """Memory that is written once, but for updates in place and the state of loops."""

    __slots__ = ("data", "dtype", "is_external", "ready", "size")

    def __init__(self, size: int, dtype: DType, data: Any = None) -> None:
        self.size, self.dtype, self.data = size, dtype, data
        self.ready = -1  # the position of the last step that writes it
        self.is_external = False  # an argument or a result, so its address changes with each call

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


class Source:
    __slots__ = ("cost", "cuts", "dtype", "reads", "shape")
    shape: Shape
    dtype: DType
    reads: dict[Buffer, bool]  # whether each element needs only the element at its own position
    cost: int  # rough instructions for an element
    cuts: int  # how many times a loop over it may have to be split

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def dense_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for dim in reversed(shape):
        strides.append(step if dim > 1 else 0)
        step *= dim
    return tuple(strides[::-1])


class Strided(Source):
    """A view of a buffer. Strides count elements, and are 0 on an axis of length one."""

    __slots__ = ("buffer", "offset", "strides")

    def __init__(self, buffer: Buffer, shape: Shape, strides: Any = None, offset: int = 0) -> None:
        dense = dense_strides(shape)
        self.buffer, self.shape, self.offset, self.dtype = buffer, shape, offset, buffer.dtype
        self.strides: Shape = dense if strides is None else strides
        is_whole = not offset and self.strides == dense and math.prod(shape) == buffer.size
        self.reads, self.cost, self.cuts = {buffer: is_whole}, 0, 0

    @property
    def is_whole(self) -> bool:
        return self.reads[self.buffer]


def fresh(shape: Shape, dtype: DType) -> Strided:
    return Strided(Buffer(math.prod(shape), dtype), shape)


def constant(data: Any) -> Strided:
    data = np.require(data, requirements=["C", "A"])
    return Strided(Buffer(data.size, data.dtype, data), data.shape)


def _all_reads(sources: Sequence[Source]) -> dict[Buffer, bool]:
    reads = dict(sources[0].reads)
    for source in sources[1:]:
        for buffer, in_step in source.reads.items():
            reads[buffer] = in_step and reads.get(buffer, True)
    return reads


class Computed(Source):
    """An elementwise function of sources that have its shape."""

    __slots__ = ("function", "operands")

    def __init__(
        self, function: Key, operands: Sequence[Source], dtype: DType, cost: int = 1
    ) -> None:
        self.function, self.operands, self.dtype = function, operands, dtype
        self.shape, self.reads, self.cuts = operands[0].shape, _all_reads(operands), 0
        for operand in operands:
            cost += operand.cost
            self.cuts += operand.cuts
        self.cost = cost


class Remapped(Source):
    """Another source, read at an index that is an affine function of this one's."""

    __slots__ = ("rows", "source")

    def __init__(self, source: Source, shape: Shape, rows: Sequence[Row]) -> None:
        self.source, self.shape, self.rows, self.dtype = source, shape, rows, source.dtype
        self.reads = dict.fromkeys(source.reads, False)
        self.cost, self.cuts = source.cost + 1, source.cuts


class Patched(Source):
    """`inside` where the index lies in a range on each of some axes, and `outside` elsewhere."""

    __slots__ = ("inside", "outside", "ranges")

    def __init__(self, outside: Source, inside: Source, ranges: dict[int, range]) -> None:
        self.outside, self.inside, self.ranges = outside, inside, ranges
        self.shape, self.dtype = outside.shape, outside.dtype
        self.reads, self.cost = _all_reads([outside, inside]), max(outside.cost, inside.cost)
        self.cuts = max(outside.cuts, inside.cuts) + len(ranges)


class Indirect(Source):
    """`base`, with each element's address moved by the stored number that `offsets` gives."""

    __slots__ = ("base", "offsets")

    def __init__(self, base: Strided, offsets: Strided) -> None:
        self.base, self.offsets, self.shape, self.dtype = base, offsets, base.shape, base.dtype
        self.reads, self.cost, self.cuts = {base.buffer: False, offsets.buffer: False}, 1, 0


def remap(source: Source, shape: Shape, rows: Sequence[Row]) -> Any:
    """An array of `shape`, whose elements are those of `source` at the index that `rows` gives."""
    if isinstance(source, Indirect):
        return Indirect(remap(source.base, shape, rows), remap(source.offsets, shape, rows))
    if not isinstance(source, Strided):
        return Remapped(source, shape, rows)
    offset, strides = source.offset, [0] * len(shape)
    for stride, (start, terms) in zip(source.strides, rows):
        offset += stride * start
        for axis, step in terms:
            strides[axis] += stride * step if shape[axis] > 1 else 0
    return Strided(source.buffer, shape, tuple(strides), offset)


def along(axis: int, start: int = 0, step: int = 1) -> Row:
    return start, ((axis, step),)


def broadcast(source: Source, shape: Shape) -> Any:
    if source.shape == shape:
        return source
    extra = len(shape) - len(source.shape)
    rows = [along(extra + i) if dim > 1 else (0, ()) for i, dim in enumerate(source.shape)]
    return remap(source, shape, rows)


def transposed(source: Source, axes: Sequence[int]) -> Any:
    rows = [along(axes.index(i)) for i in range(len(axes))]
    return remap(source, tuple(source.shape[i] for i in axes), rows)


def reshaped(source: Source, shape: Shape) -> Any:
    """The source in another shape, or `None` if that would take a division."""
    if isinstance(source, Strided):
        source = _with_merged_axes(source)
    rows: list[Row] = []
    axes = [axis for axis, dim in enumerate(shape) if dim > 1]
    for dim in source.shape:
        terms = []
        while dim > 1:
            dim, rest = divmod(dim, shape[axes[0]])
            if rest:
                return None
            terms.append((axes.pop(0), dim))
        if len(terms) > 1 and source.cuts:  # a loop can be split along one of its axes only
            return None
        rows.append((0, tuple(terms)))
    return remap(source, shape, rows)


def _with_merged_axes(source: Strided) -> Strided:
    shape: list[int] = []
    strides: list[int] = []
    for dim, stride in zip(source.shape, source.strides):
        if shape and strides[-1] == stride * dim:
            shape[-1] *= dim
            strides[-1] = stride
        elif dim > 1:
            shape.append(dim)
            strides.append(stride)
    return Strided(source.buffer, tuple(shape), tuple(strides), source.offset)
