"""Sources that are another source read in a different order."""

from collections.abc import Sequence
from typing import Any

from autotape._backends.native.sources import Indirect, Remapped, Row, Shape, Source, Strided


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


def turned(source: Source) -> Any:
    """The transpose of each matrix."""
    last = len(source.shape) - 1
    return transposed(source, [*range(last - 1), last, last - 1])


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
