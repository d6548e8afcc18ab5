"""B-splines: their values, and the one that passes through some points."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape._core import ArgumentError, ShapeError
from autotape._core.types import Array, ArrayLike, is_a
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, as_tensor, holds_tensor

_NAMED_ENDS = {"natural": [(2, 0.0)], "clamped": [(1, 0.0)]}


def widened(x: ArrayLike) -> Array:
    """In double precision, and complex if it was."""
    return ops.at_least_double(array(x))


def rows_of(table: Array, *places: Array) -> Array:
    return (as_tensor(table) if holds_tensor(places) else table)[places]


def along_rows(x: Array, like: Array) -> Array:
    """`x`, with the axes at its end that let it broadcast against `like` from the front."""
    return np.reshape(x, (*x.shape, *[1] * (like.ndim - x.ndim)))


def cell_of(knots: Array, x: Array, margin: int = 0, side: Any = "right") -> Array:
    """The interval that holds each `x`, or the nearest, among those `margin` from the ends."""
    return np.clip(np.searchsorted(knots, x, side) - 1, margin, len(knots) - margin - 2)


def increasing(x: ArrayLike) -> Array:
    x = widened(x)
    if x.ndim != 1:
        raise ShapeError(f"the points to interpolate between must be a vector, not {x.shape}")
    is_bad = ~np.all(x[1:] > x[:-1])
    return ops.refuse_where(x, is_bad, message="`x` must be a strictly increasing sequence")


def samples(x: ArrayLike, y: ArrayLike, axis: int) -> tuple[Array, Array]:
    """The points, and the values with a row for each."""
    x, y = increasing(x), np.moveaxis(widened(y), axis, 0)
    if len(x) != len(y):
        raise ShapeError(f"there are {len(x)} points for {len(y)} values along axis {axis}")
    return x, y


def basis(t: Array, k: int, x: Array, cell: Array, nu: int = 0) -> Array:
    """On a last axis, the `nu`-th derivatives of the `k + 1` splines that are not 0 in a cell."""
    knots = rows_of(t, cell[..., None] + np.arange(1 - k, k + 1))
    x, values = x[..., None], np.full((*x.shape, 1), float(nu <= k))
    edge = np.zeros(values.shape)
    for degree in range(1, k + 1):  # Cox and de Boor's recurrence
        left, right = knots[..., k - degree : k], knots[..., k : k + degree]
        shares = values / ops.nonzero_or_one(right - left)
        down, up = (-degree, degree) if degree > k - nu else (right - x, x - left)
        values = np.concatenate([down * shares, edge], -1) + np.concatenate([edge, up * shares], -1)
    return values


def evaluate(t: Array, c: Array, k: int, x: Array, nu: int = 0) -> Array:
    """Its shape is that of `x`, and then that of a coefficient."""
    cell = cell_of(t, x, k)
    near = rows_of(c, cell[..., None] + np.arange(-k, 1))
    return np.sum(along_rows(basis(t, k, x, cell, nu), near) * near, x.ndim)


def _knots(x: Array, k: int, ends: str) -> Array:
    if ends == "periodic":
        inner = x if k % 2 else np.concatenate([x[:1], (x[:-2] + x[1:-1]) / 2, x[-1:]])
        turns, places = np.divmod(np.arange(-k, len(x) + k), len(x) - 1)
        return inner[places] + turns * (x[-1] - x[0])
    if ends == "given":
        inner = x[1:-1]
    else:
        inner = x if k % 2 else (x[1:] + x[:-1]) / 2
        inner = inner[(k + 1) // 2 : len(inner) - (k + 1) // 2]
    return np.concatenate([x[[0] * (k + 1)], inner, x[[-1] * (k + 1)]])


def _solved(values: Array, columns: Array, right: Array, is_banded: bool) -> Array:
    """The system has these `values` in these `columns` of each row."""
    n, flat = len(right), np.reshape(right, (len(right), math.prod(right.shape[1:])))
    rows = np.broadcast_to(np.arange(n)[:, None], columns.shape)
    if not is_banded:
        matrix = ops.add_at(np.zeros((n, n)), values, rows, columns % n, index=())
        return np.reshape(np.linalg.solve(matrix, flat), right.shape)
    upper, lower = (int(np.max(offsets, initial=0)) for offsets in (columns - rows, rows - columns))
    band = np.zeros((upper + lower + 1, n))
    band = ops.add_at(band, values, upper + rows - columns, columns, index=())
    return np.reshape(ops.solve_banded(band, flat, upper=upper), right.shape)


def _conditions(bc_type: Any) -> list[Sequence[tuple[int, ArrayLike]]]:
    """For each end, the orders of derivatives and their values."""
    ends = (bc_type, bc_type) if bc_type is None or is_a(bc_type, str) else bc_type
    if any(is_a(end, str) and end not in (*_NAMED_ENDS, "not-a-knot", "periodic") for end in ends):
        raise ArgumentError(f"{bc_type!r} is no boundary condition")
    return [_NAMED_ENDS.get(end, []) if is_a(end, str) else end or [] for end in ends]


def through(
    x: Array, y: Array, k: int, bc_type: Any = None, inner: Any = None, t: Array = None
) -> tuple[Array, Array]:
    """The knots and coefficients of the spline of degree `k` through the points.

    `inner` picks the points that are knots, and `t` gives all the knots.
    """
    if k < 2 and t is None and bc_type in (None, "not-a-knot", "periodic"):
        return np.concatenate([x[:k], x, x[-1:]]), y
    left, right = _conditions(bc_type)
    n, ranks, is_given = len(x), np.arange(float(len(x))), t is not None
    ends = "given" if left or right else "periodic" if bc_type == "periodic" else "free"
    if ends == "periodic":
        is_open = ~np.allclose(y[0], y[-1], atol=1e-15)
        y = ops.refuse_where(y, is_open, message="a periodic `y` must end as it starts")[:-1]
    if is_given:
        cells = cell_of(t, x, k)
    else:  # the cell of each point follows from the order of the points alone
        t, pattern = (_knots(z if inner is None else z[inner], k, ends) for z in (x, ranks))
        cells = cell_of(pattern, ranks, k)
    if len(t) - k - 1 != (n - 1 + k if ends == "periodic" else n + len(left) + len(right)):
        raise ArgumentError(f"{n} points and these ends do not fix a spline of degree {k}")
    groups = [
        *[(slice(0, 1), nu, value) for nu, value in left],
        (slice(0, len(y)), 0, y),
        *[(slice(n - 1, n), nu, value) for nu, value in right],
    ]
    values = np.concatenate([basis(t, k, x[part], cells[part], nu) for part, nu, _ in groups])
    firsts = np.concatenate([cells[part] for part, _, _ in groups])
    targets = [np.broadcast_to(widened(z), (len(x[part]), *y.shape[1:])) for part, _, z in groups]
    is_banded = not is_given and ends != "periodic"
    c = _solved(values, firsts[:, None] + np.arange(-k, 1), np.concatenate(targets), is_banded)
    return t, c[np.arange(len(t) - k - 1) % len(c)] if ends == "periodic" else c


def cubic_slopes(x: Array, y: Array, bc_type: Any) -> Array:
    """At the points, for `CubicSpline`, whose ends may be of different kinds."""
    ends, n = (bc_type, bc_type) if is_a(bc_type, str) else bc_type, len(x)
    is_free = [is_a(end, str) and end == "not-a-knot" for end in ends]
    if all(is_free) or bc_type == "periodic":
        k = min(3, n - 1) if all(is_free) else 3
        return evaluate(
            *through(x, y, k, bc_type if k == 3 and not all(is_free) else None), k, x, 1
        )
    given = [end if is_a(end, str) else [end] for end in ends]
    if n == 2:  # with no knot to drop, a free end has the chord's slope
        given = [[(1, (y[1] - y[0]) / (x[1] - x[0]))] if f else e for e, f in zip(given, is_free)]
    dropped = [i for i, free in zip((1, n - 2), is_free) if free and n > 2]
    return evaluate(*through(x, y, 3, given, np.delete(np.arange(n), dropped)), 3, x, 1)


def monotone_slopes(x: Array, y: Array) -> Array:
    """Fritsch and Butland's, with Moler's ends, as `PchipInterpolator` has them."""
    h = along_rows(np.diff(x), y)
    m = np.diff(y, axis=0) / h
    if len(x) == 2:
        return m[[0, 0]]
    w1, w2, before, after = 2 * h[1:] + h[:-1], h[1:] + 2 * h[:-1], m[:-1], m[1:]
    agree = np.sign(before) * np.sign(after) > 0
    mean = (w1 + w2) * before * after / ops.where(agree, w1 * after + w2 * before, 1.0)

    def end(i: int, j: int) -> Array:
        slope = ((2 * h[i] + h[j]) * m[i] - h[i] * m[j]) / (h[i] + h[j])
        overshoots = (np.sign(m[i]) != np.sign(m[j])) & (abs(slope) > 3 * abs(m[i]))
        slope = ops.where(overshoots, 3 * m[i], slope) * (np.sign(slope) == np.sign(m[i]))
        return slope[None]

    return np.concatenate([end(0, 1), ops.where(agree, mean, 0.0), end(-1, -2)])
