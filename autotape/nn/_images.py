"""Convolution and pooling of images of shape `(..., height, width, channels)`.

A window is never looped over: each position in it is one strided slice of the whole image.
"""

import operator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from autotape._core import ArgumentError, ShapeError, Spec
from autotape._core.types import Array
from autotape._ops import primitives as ops
from autotape.nn._activations import floats, widened


class _Sweep(NamedTuple):
    """How a window moves along one axis of an image."""

    padding: tuple[int, int]
    taps: list[slice]  # for each position in the window, the elements that it meets


def _pair(given: Any, what: str, least: int = 1) -> tuple[int, int]:
    try:
        is_pair = type(given) is not int and np.ndim(given)
        first, second = map(operator.index, given if is_pair else (given, given))
    except (TypeError, ValueError):
        raise ArgumentError(f"{what} must be an integer or a pair of them, not {given!r}") from None
    if min(first, second) < least:
        raise ArgumentError(f"{what} must be at least {least}, not {given!r}")
    return first, second


def _sweep(length: int, size: int, stride: int, dilation: int, padding: object) -> _Sweep:
    span = (size - 1) * dilation + 1
    if not isinstance(padding, str):
        before, after = _pair(padding, "padding", least=0)
    elif padding.lower() in ("valid", "same"):
        needed = (length - 1) // stride * stride + span - length
        total = max(needed, 0) if padding.lower() == "same" else 0
        before, after = total // 2, total - total // 2
    else:
        raise ArgumentError(f"padding must be 'valid', 'same' or numbers, not {padding!r}")
    slack = before + length + after - span
    if slack < 0:
        raise ShapeError(f"a window that spans {span} does not fit in {span + slack} pixels")
    taps = [slice(start, start + slack + 1, stride) for start in range(0, span, dilation)]
    return _Sweep((before, after), taps)


def _sweeps(x: Array, size: Any, stride: Any, padding: Any, dilation: Any) -> list[_Sweep]:
    if x.ndim < 3:
        raise ShapeError(f"images have shape (..., height, width, channels), not {x.shape}")
    paddings = padding if isinstance(padding, tuple | list) else (padding, padding)
    if len(paddings) != 2:
        raise ArgumentError(f"padding needs an entry for height and for width, not {padding!r}")
    settings = _pair(size, "the window"), _pair(stride, "stride"), _pair(dilation, "dilation")
    return list(map(_sweep, map(int, x.shape[-3:-1]), *settings, paddings))


def _padded(x: Array, rows: _Sweep, columns: _Sweep, fill: float) -> Array:
    if not any(rows.padding + columns.padding):
        return x
    (top, bottom), (left, right) = rows.padding, columns.padding
    height, width = map(int, x.shape[-3:-1])
    shape = *x.shape[:-3], top + height + bottom, left + width + right, x.shape[-1]
    inside = ..., slice(top, top + height), slice(left, left + width), slice(None)
    return ops.setitem(ops.full(Spec(shape, x.dtype), fill), x, index=inside)


def _part(x: Array, rows: slice = slice(None), columns: slice = slice(None)) -> Array:
    return ops.getitem(x, index=(..., rows, columns, slice(None)))


def conv2d(x: Any, kernel: Any, stride: Any = 1, padding: Any = "valid", dilation: Any = 1) -> Any:
    """Correlate images `(..., height, width, in)` with a `kernel` of `(rows, columns, in, out)`.

    `stride` and `dilation` are an integer or a pair. `padding` adds zeros: it is "valid" for none,
    "same" for `ceil(length / stride)` outputs, an integer, or a pair with an integer or a
    `(before, after)` for each of height and width.

    >>> at.nn.conv2d(np.ones((5, 8, 8, 3)), np.ones((3, 3, 3, 16)), 2, "same").shape
    (5, 4, 4, 16)
    """
    x, kernel = floats(x), floats(kernel)
    if kernel.ndim != 4 or x.ndim < 3 or kernel.shape[2] != x.shape[-1]:
        raise ShapeError(
            "conv2d needs images (..., height, width, inputs) and a kernel (rows, columns, inputs, "
            f"outputs), not {x.shape} and {kernel.shape}"
        )
    rows, columns = _sweeps(x, kernel.shape[:2], stride, padding, dilation)
    x = _padded(x, rows, columns, 0)
    # One axis at a time takes fewer slices, and the large copy moves long runs.
    x = ops.join([_part(x, columns=tap) for tap in columns.taps], x.ndim - 1)
    patches = ops.join([_part(x, rows=tap) for tap in rows.taps], x.ndim - 1)
    return ops.product(patches, ops.reshape(kernel, shape=(patches.shape[-1], kernel.shape[3])))


def max_pool2d(
    x: Array, size: object, stride: object = None, padding: object = "valid", dilation: object = 1
) -> Array:
    """The largest element of each window of `size`. Ties share the derivative equally.

    `stride` defaults to `size`. The other arguments are those of `conv2d`; padding never wins.
    """
    x = floats(x)
    rows, columns = _sweeps(x, size, size if stride is None else stride, padding, dilation)
    x = _padded(x, rows, columns, -np.inf)
    parts = [_part(x, row, column) for row in rows.taps for column in columns.taps]
    return np.max(np.stack(parts), axis=0)


def avg_pool2d(
    x: Array, size: object, stride: object = None, padding: object = "valid", dilation: object = 1
) -> Array:
    """The mean of each window, as for `max_pool2d`. Padding does not count towards a mean."""
    x = floats(x)
    rows, columns = _sweeps(x, size, size if stride is None else stride, padding, dilation)
    counts = _window_sums(np.ones((*map(int, x.shape[-3:-1]), 1)), rows, columns)
    sums = _window_sums(widened(x), rows, columns)
    return ops.cast(sums / ops.cast(counts, sums.dtype), x.dtype)


def _window_sums(x: Array, rows: _Sweep, columns: _Sweep) -> Array:
    x = _padded(x, rows, columns, 0)
    x = reduce(operator.add, [_part(x, rows=tap) for tap in rows.taps])
    return reduce(operator.add, [_part(x, columns=tap) for tap in columns.taps])
