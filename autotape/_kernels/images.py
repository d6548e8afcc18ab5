"""The correlation of images `(..., height, width, channels)` with a filter, and its transposes.

Each is a product with the matrix that has a row for each position of the window. That matrix is
many times as large as the images, so it is only ever made a block at a time.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from autotape._core.types import DType, NDArray
from autotape._kernels.rows import add_into

_BLOCK_BYTES = 3 << 20
_SHORT_ROW = 16


class Window(NamedTuple):
    """How a window moves along one axis of an image."""

    length: int  # of the axis
    before: int  # the padding
    after: int
    size: int
    step: int
    dilation: int
    stops: int  # how many positions it takes

    @property
    def padded(self) -> int:
        return self.before + self.length + self.after

    @property
    def inside(self) -> slice:
        return slice(self.before, self.before + self.length)

    @property
    def tiles(self) -> bool:
        """Whether it meets each padded position once."""
        is_dense = self.dilation == 1 and (self.step == self.size or self.stops == 1)
        return is_dense and self.stops * self.size == self.padded

    @property
    def taps(self) -> list[slice]:
        """For each element of the window, the padded positions that it meets."""
        reach, span = (self.stops - 1) * self.step + 1, self.size * self.dilation
        return [slice(start, start + reach, self.step) for start in range(0, span, self.dilation)]


def _working_dtype(x: NDArray, y: NDArray) -> DType:
    """BLAS has no half precision."""
    return np.result_type(x, y, np.float32)


def _stacked(x: NDArray) -> NDArray:
    return x if x.ndim == 4 else x.reshape(math.prod(x.shape[:-3]), *x.shape[-3:])


def _as_matrix(x: NDArray) -> NDArray:
    return np.ascontiguousarray(x).reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _patches(x: NDArray, rows: Window, columns: Window, dtype: DType) -> NDArray:
    """A view of shape `(images, rows.stops, columns.stops, rows.size, columns.size, channels)`."""
    x = _stacked(x)
    shape = len(x), rows.padded, columns.padded, x.shape[3]
    if shape == x.shape:
        padded = np.ascontiguousarray(x, dtype)
    else:
        padded = np.zeros(shape, dtype)
        padded[:, rows.inside, columns.inside] = x
    image, down, across, item = padded.strides
    moves = down * rows.step, across * columns.step, down * rows.dilation, across * columns.dilation
    patches = len(x), rows.stops, columns.stops, rows.size, columns.size, x.shape[3]
    return np.ndarray(patches, dtype, padded, 0, (image, *moves, item))


def _patch_matrix(patches: NDArray) -> NDArray:
    """A copy, in whichever order has the longer rows to move."""
    images, rows, columns, height, width, channels = patches.shape
    shape = images * rows * columns, height * width * channels
    if min(columns, _SHORT_ROW) > width * channels:
        return np.ascontiguousarray(patches.transpose(3, 4, 5, 0, 1, 2)).reshape(shape[::-1]).T
    runs = patches.reshape(images, rows, columns, height, width * channels)
    if runs.size and runs.strides[-1] == runs.itemsize:  # NumPy moves an item faster than a row
        runs = runs.view(f"V{runs.shape[-1] * runs.itemsize}")
    return np.ascontiguousarray(runs).view(patches.dtype).reshape(shape)


def _blocks(images: int, rows: int, bytes_of_a_row: int) -> Iterator[tuple[slice, slice]]:
    """Whole images, or rows of one that is too large."""
    count = max(_BLOCK_BYTES // (bytes_of_a_row or 1), 1)
    together = max(count // rows, 1)
    for image in range(0, images, together):
        for row in range(0, rows, count):
            yield slice(image, image + together), slice(row, row + count)


def _blocks_of(patches: NDArray) -> Iterator[tuple[slice, slice]]:
    return _blocks(len(patches), patches.shape[1], math.prod(patches.shape[2:]) * patches.itemsize)


def correlate(x: NDArray, weights: NDArray, rows: Window, columns: Window) -> NDArray:
    dtype = _working_dtype(x, weights)
    patches, matrix = _patches(x, rows, columns, dtype), _as_matrix(weights)
    result = np.empty((*x.shape[:-3], rows.stops, columns.stops, weights.shape[3]), dtype)
    for block in _blocks_of(patches):
        np.matmul(_patch_matrix(patches[block]), matrix, _as_matrix(_stacked(result)[block]))
    return result.astype(np.result_type(x, weights), copy=False)


def to_weights(x: NDArray, g: NDArray, rows: Window, columns: Window) -> NDArray:
    dtype = _working_dtype(x, g)
    patches = _patches(x, rows, columns, dtype)
    total = np.zeros((*patches.shape[3:], g.shape[-1]), dtype)
    matrix = _as_matrix(total)
    for block in _blocks_of(patches):
        matrix += _patch_matrix(patches[block]).T @ _as_matrix(_stacked(g)[block])
    return total.astype(np.result_type(x, g), copy=False)


def to_images(g: NDArray, weights: NDArray, rows: Window, columns: Window) -> NDArray:
    dtype, stack, channels = _working_dtype(g, weights), _stacked(g), weights.shape[2]
    matrix, window = _as_matrix(weights).T.astype(dtype, copy=False), weights.shape[:3]
    total = np.zeros((len(stack), rows.padded, columns.padded, channels), dtype)
    across = columns.taps
    for block in _blocks(
        len(stack), rows.stops, columns.stops * math.prod(window) * dtype.itemsize
    ):
        part = stack[block]
        patches = (_as_matrix(part) @ matrix).reshape(part.shape[:3] + window)
        down, top = rows._replace(stops=part.shape[1]).taps, block[1].start * rows.step
        # One axis at a time takes fewer additions, and the larger ones have long rows.
        strips = np.zeros((len(part), down[-1].stop, columns.stops, *window[1:]), dtype)
        for i, tap in enumerate(down):
            add_into(strips[:, tap], patches[:, :, :, i])
        for i, tap in enumerate(across):
            add_into(total[block[0], top : top + down[-1].stop, tap], strips[:, :, :, i])
    inside = total[:, rows.inside, columns.inside]
    inside = np.ascontiguousarray(inside, np.result_type(g, weights))
    return inside.reshape(g.shape[:-3] + inside.shape[1:])
