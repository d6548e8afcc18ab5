"""Arrays as recipes: how to get the element at an index, without storing the whole."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape._backends.native.functions import Key
from autotape._core.types import Data, DType

Shape = tuple[int, ...]
Row = tuple[int, tuple[tuple[int, int], ...]]  # an index: start + sum of step * (the index on axis)


class Buffer:
    """Memory that is written once, but for updates in place and the state of loops."""

    __slots__ = ("data", "dtype", "is_external", "moves", "ready", "size")

    def __init__(self, size: int, dtype: DType, data: Data = None) -> None:
        self.size, self.dtype, self.data = size, dtype, data
        self.ready = -1  # the position of the last step that writes it
        self.is_external = False  # an argument or a result, so its address changes with each call
        self.moves = False  # a loop points it at other memory, where it would else be copied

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


def constant(data: Data) -> Strided:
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
