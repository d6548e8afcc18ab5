"""Convolution and pooling of images of shape `(..., height, width, channels)`."""

import operator
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from autotape._core import ArgumentError, ShapeError
from autotape._core.orders import C_ORDER
from autotape._core.types import Array
from autotape._kernels.images import Window
from autotape._ops import primitives as ops
from autotape.nn._activations import floats, widened
from autotape.numpy._result_orders import in_order

Pair = tuple[int, int]


def _pair(given: Any, what: str, least: int = 1) -> Pair:
    try:
        is_pair = type(given) is tuple or (type(given) is not int and np.ndim(given))
        first, second = map(operator.index, given if is_pair else (given, given))
    except (TypeError, ValueError):
        raise ArgumentError(f"{what} must be an integer or a pair of them, not {given!r}") from None
    if min(first, second) < least:
        raise ArgumentError(f"{what} must be at least {least}, not {given!r}")
    return first, second


@lru_cache(maxsize=256)
def _window(length: int, size: int, step: int, dilation: int, padding: str | Pair) -> Window:
    span = (size - 1) * dilation + 1
    if not isinstance(padding, str):
        before, after = padding
    elif padding.lower() in ("valid", "same"):
        needed = (length - 1) // step * step + span - length
        total = max(needed, 0) if padding.lower() == "same" else 0
        before, after = total // 2, total - total // 2
    else:
        raise ArgumentError(f"padding must be 'valid', 'same' or numbers, not {padding!r}")
    slack = before + length + after - span
    if slack < 0:
        raise ShapeError(f"a window that spans {span} does not fit in {span + slack} pixels")
    step, dilation = min(step, slack + 1), min(dilation, span)  # or a stride in bytes may overflow
    return Window(length, before, after, size, step, dilation, slack // step + 1)


def _windows(x: Array, size: Any, stride: Any, padding: Any, dilation: Any) -> list[Window]:
    if x.ndim < 3:
        raise ShapeError(f"images have shape (..., height, width, channels), not {x.shape}")
    paddings = padding if isinstance(padding, tuple | list) else (padding, padding)
    if len(paddings) != 2:
        raise ArgumentError(f"padding needs an entry for height and for width, not {padding!r}")
    settings = _pair(size, "the window"), _pair(stride, "stride"), _pair(dilation, "dilation")
    paddings = [p if isinstance(p, str) else _pair(p, "padding", least=0) for p in paddings]
    return list(map(_window, map(int, x.shape[-3:-1]), *settings, paddings))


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
    rows, columns = _windows(x, kernel.shape[:2], stride, padding, dilation)
    return ops.correlate_images(x, kernel, rows=rows, columns=columns)


def max_pool2d(
    x: Array, size: object, stride: object = None, padding: object = "valid", dilation: object = 1
) -> Array:
    """The largest element of each window of `size`. Ties share the derivative equally.

    `stride` defaults to `size`. The other arguments are those of `conv2d`; padding never wins.
    """
    x = floats(x)
    rows, columns = _windows(x, size, size if stride is None else stride, padding, dilation)
    layers = _layers(ops.padded_image(x, rows, columns, -np.inf), rows, columns)
    return in_order(np.max(layers, axis=0), C_ORDER)


def _layers(x: Array, rows: Window, columns: Window) -> Array:
    """A stack with an image for each element of the window."""
    if not (rows.tiles and columns.tiles):
        return np.stack(
            [ops.pixels(x, row, column) for row in rows.taps for column in columns.taps]
        )
    lead, n, channels = x.shape[:-3], x.ndim - 3, x.shape[-1]
    x = ops.reshape(x, shape=(*lead, rows.stops, rows.size, columns.stops, columns.size, channels))
    x = ops.transpose(x, axes=(n + 1, n + 3, *range(n), n, n + 2, n + 4))
    return ops.reshape(x, shape=(rows.size * columns.size, *x.shape[2:]))


def avg_pool2d(
    x: Array, size: object, stride: object = None, padding: object = "valid", dilation: object = 1
) -> Array:
    """The mean of each window, as for `max_pool2d`. Padding does not count towards a mean."""
    x = floats(x)
    rows, columns = _windows(x, size, size if stride is None else stride, padding, dilation)
    counts = _window_sums(np.ones((*map(int, x.shape[-3:-1]), 1)), rows, columns)
    sums = _window_sums(widened(x), rows, columns)
    return ops.cast(sums / ops.cast(counts, sums.dtype), x.dtype)


def _window_sums(x: Array, rows: Window, columns: Window) -> Array:
    x = ops.padded_image(x, rows, columns, 0)
    x = reduce(operator.add, [ops.pixels(x, rows=tap) for tap in rows.taps])
    return reduce(operator.add, [ops.pixels(x, columns=tap) for tap in columns.taps])
