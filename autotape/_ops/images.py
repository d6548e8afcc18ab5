"""The correlation of images with a filter, and its two transposes, as shortcuts.

A window is never looped over: each element of it is one strided slice of the whole image.
"""

import math
from functools import lru_cache, partial

import numpy as np

from autotape._core import Spec
from autotape._core.types import Array, Cotangent, NDArray
from autotape._kernels import images as kernels
from autotape._kernels.images import Window
from autotape._ops.cotangents import Masked
from autotape._ops.families import bilinear
from autotape._ops.indexing import add_at, getitem, setitem
from autotape._ops.joining import join
from autotape._ops.linear import full, reshape, zeros
from autotape._ops.parameters import of, takes
from autotape._ops.products import product
from autotape._ops.structure import swap_last


def pixels(x: Array, rows: slice = slice(None), columns: slice = slice(None)) -> Array:
    return getitem(x, index=(..., rows, columns, slice(None)))


def padded_image(x: Array, rows: Window, columns: Window, fill: float) -> Array:
    if rows.padded == rows.length and columns.padded == columns.length:
        return x
    like = Spec((*x.shape[:-3], rows.padded, columns.padded, x.shape[-1]), x.dtype)
    return setitem(full(like, fill), x, index=(..., rows.inside, columns.inside, slice(None)))


def _as_matrix(x: Array) -> Array:
    return reshape(x, shape=(math.prod(x.shape[:-1]), x.shape[-1]))


def _patches(x: Array, rows: Window, columns: Window) -> Array:
    """One axis at a time takes fewer slices, and the large copy moves long runs."""
    x, last = padded_image(x, rows, columns, 0), x.ndim - 1
    x = join([pixels(x, columns=tap) for tap in columns.taps], last)
    return join([pixels(x, rows=tap) for tap in rows.taps], last)


def _correlate(x: Array, weights: Array, rows: Window, columns: Window) -> Array:
    return product(_patches(x, rows, columns), _as_matrix(weights))


def _to_weights(x: Array, g: Array, rows: Window, columns: Window) -> Array:
    matrix = product(swap_last(_as_matrix(_patches(x, rows, columns))), _as_matrix(g))
    return reshape(matrix, shape=(rows.size, columns.size, x.shape[-1], g.shape[-1]))


def _overlapped(patches: Array, window: Window, axis: int) -> Array:
    width, rest = patches.shape[-1] // window.size, (slice(None),) * (-1 - axis)
    shape = *patches.shape[:axis], window.padded, *patches.shape[axis + 1 : -1], width
    total = zeros(Spec(shape, patches.dtype))
    for i, tap in enumerate(window.taps):
        part = getitem(patches, index=(..., slice(i * width, (i + 1) * width)))
        total = add_at(total, part, index=(..., tap, *rest))
    return getitem(total, index=(..., window.inside, *rest))


def _to_images(g: Array, weights: Array, rows: Window, columns: Window) -> Array:
    patches = product(g, swap_last(_as_matrix(weights)))
    return _overlapped(_overlapped(patches, rows, -3), columns, -2)


def _is_met(window: Window) -> NDArray:
    is_met = np.zeros(window.padded, bool)
    for tap in window.taps:
        is_met[tap] = True
    return is_met[window.inside]


@lru_cache(maxsize=64)
def _pixels_read(rows: Window, columns: Window) -> NDArray | None:
    """A mask of those that some window meets, or `None` for all."""
    mask = _is_met(rows)[:, None, None] & _is_met(columns)[:, None]
    return None if mask.all() else mask


def _for_images(g: Array, weights: Array, rows: Window, columns: Window) -> Cotangent:
    total, mask = to_images(g, weights, rows=rows, columns=columns), _pixels_read(rows, columns)
    return total if mask is None else Masked(total, mask, True)


_shortcut = partial(
    bilinear,
    takes=takes(3, 3, rows=of(Window), columns=of(Window)),
    is_shortcut=True,
    infer=None,
    batch=None,
    allocates=True,
)
correlate_images = _shortcut(
    "correlate_images",
    kernels.correlate,
    expansion=_correlate,
    x=lambda g, y, **windows: _for_images(g, y, **windows),
    y=lambda g, x, **windows: to_weights(x, g, **windows),
)
to_images = _shortcut(
    "to_images",
    kernels.to_images,
    expansion=_to_images,
    x=lambda g, y, **windows: correlate_images(g, y, **windows),
    y=lambda g, x, **windows: to_weights(g, x, **windows),
)
to_weights = _shortcut(
    "to_weights",
    kernels.to_weights,
    expansion=_to_weights,
    x=lambda g, y, **windows: _for_images(y, g, **windows),
    y=lambda g, x, **windows: correlate_images(x, g, **windows),
)
