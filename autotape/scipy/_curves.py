"""Piecewise polynomials and splines whose coefficients, knots and query points may be tensors."""

from typing import Any, Self

import numpy as np
from scipy import interpolate

from autotape._core.types import Array, ArrayLike
from autotape._ops import primitives as ops
from autotape.numpy._substitutes import Substitute
from autotape.scipy import _splines
from autotape.scipy._splines import along_rows, cell_of, rows_of, widened


def placed(values: Array, count: int, axis: int) -> Array:
    """The first `count` axes, which are those of the query, go where `axis` was."""
    return np.moveaxis(values, range(count), range(axis, axis + count)) if axis else values


class Curve(Substitute):
    """The methods that SciPy's curves share. A subclass gives the values and the derivatives."""

    axis: int
    extrapolate: Any

    def _ends(self) -> tuple[Array, Array]:
        raise NotImplementedError

    def _values(self, x: Array, nu: int) -> Array:
        raise NotImplementedError

    def _step(self, up: bool) -> Self:
        """Its antiderivative if `up`, and else its derivative."""
        raise NotImplementedError

    def __call__(self, x: ArrayLike, nu: int = 0, extrapolate: Any = None) -> Array:
        x, (low, high) = widened(x), self._ends()
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        values = self._values(
            low + (x - low) % (high - low) if extrapolate == "periodic" else x, nu
        )
        if not extrapolate:
            values = ops.where(along_rows((x < low) | (x > high), values), np.nan, values)
        return placed(values, x.ndim, self.axis)[...]

    def derivative(self, nu: int = 1) -> Self:
        curve = self
        for _ in range(abs(nu)):
            curve = curve._step(up=nu < 0)
        if nu < 0 and curve.extrapolate == "periodic":
            curve.extrapolate = False
        return curve

    def antiderivative(self, nu: int = 1) -> Self:
        return self.derivative(-nu)

    def integrate(self, a: ArrayLike, b: ArrayLike, extrapolate: Any = None) -> Array:
        extrapolate = self.extrapolate if extrapolate is None else extrapolate
        area, (low, high) = self._step(up=True), self._ends()

        def up_to(x: Array) -> Array:
            if extrapolate == "periodic":
                turns, rest = divmod(x - low, high - low)
                return turns * (area(high, 0, True) - area(low, 0, True)) + area(
                    low + rest, 0, True
                )
            is_spline = isinstance(self, Spline)  # which is 0 outside, where a polynomial is NaN
            return area(
                np.clip(x, low, high) if is_spline and not extrapolate else x, 0, extrapolate
            )

        return up_to(widened(b)) - up_to(widened(a))


class Pieces(Curve):
    """As `scipy.interpolate.PPoly`: `c[m, i]` multiplies `(x - x[i]) ** (len(c) - 1 - m)`."""

    _stands_for = interpolate.PPoly

    def __init__(self, c: Array, x: Array, extrapolate: Any, axis: int) -> None:
        self.c, self.x, self.axis = c, x, axis
        self.extrapolate = True if extrapolate is None else extrapolate

    def _ends(self) -> tuple[Array, Array]:
        return np.minimum(self.x[0], self.x[-1]), np.maximum(self.x[0], self.x[-1])

    def _values(self, x: Array, nu: int) -> Array:
        direction = np.sign(self.x[-1] - self.x[0])
        cell = cell_of(self.x * direction, x * direction)
        c = self.derivative(nu).c
        values = rows_of(c[0], cell)
        offset = along_rows(x - rows_of(self.x, cell), values)
        for i in range(1, len(c)):
            values = values * offset + rows_of(c[i], cell)
        return values

    def _step(self, up: bool) -> Self:
        powers = along_rows(np.arange(len(self.c) - 1.0, -1, -1), self.c)
        if up:
            c = self.c / (powers + 1)
            areas = np.sum(c * along_rows(np.diff(self.x), c[0]) ** (powers + 1), 0)
            c = np.concatenate([c, (np.cumsum(areas, 0) - areas)[None]])
        else:
            c = (self.c * powers)[: max(len(self.c) - 1, 1)]
        return type(self)(c, self.x, self.extrapolate, self.axis)


def hermite(x: Array, y: Array, slopes: Array, extrapolate: Any, axis: int) -> Pieces:
    h = along_rows(np.diff(x), y)
    chord = np.diff(y, axis=0) / h
    bend = (slopes[:-1] + slopes[1:] - 2 * chord) / h
    c = np.stack([bend / h, (chord - slopes[:-1]) / h - bend, slopes[:-1], y[:-1]])
    return Pieces(c, x, extrapolate, axis % y.ndim)


class Spline(Curve):
    """As `scipy.interpolate.BSpline`."""

    _stands_for = interpolate.BSpline

    def __init__(self, t: Array, c: Array, k: int, extrapolate: Any = True, axis: int = 0) -> None:
        self.t, self.c, self.k, self.extrapolate, self.axis = t, c, k, extrapolate, axis

    @property
    def tck(self) -> tuple[Array, Array, int]:
        return self.t, self.c, self.k

    def _ends(self) -> tuple[Array, Array]:
        return self.t[self.k], self.t[-self.k - 1]

    def _values(self, x: Array, nu: int) -> Array:
        return _splines.evaluate(self.t, self.c, self.k, x, nu)

    def _step(self, up: bool) -> Self:
        t, k = self.t, self.k
        c = self.c[: len(t) - k - 1]
        if up:
            totals = np.cumsum(c * along_rows(t[k + 1 :] - t[: -k - 1], c), 0) / (k + 1)
            t, c = np.concatenate([t[:1], t, t[-1:]]), np.concatenate([0 * c[:1], totals])
        else:
            widths = ops.nonzero_or_one(t[k + 1 : -1] - t[1 : -k - 1])
            t, c = t[1:-1], np.diff(c, axis=0) * k / along_rows(widths, c)
        return type(self)(t, c, k + (1 if up else -1), self.extrapolate, self.axis)


def on_grid(splines: list[tuple[Array, int]], c: Array, points: list[Array], nus: Any) -> Array:
    """A product of splines, each given by its knots and degree, at points of one shape."""
    places: list[Array] = []
    weights: Array = 1.0
    for i, ((t, k), x, nu) in enumerate(zip(splines, points, nus)):
        cell = cell_of(t, x, k)
        spread = (*x.shape, *[k + 1 if j == i else 1 for j in range(len(points))])
        places.append(np.reshape(cell[..., None] + np.arange(-k, 1), spread))
        weights = weights * np.reshape(_splines.basis(t, k, x, cell, nu), spread)
    near = rows_of(c, *places)
    start = points[0].ndim
    return np.sum(along_rows(weights, near) * near, tuple(range(start, start + len(points))))
