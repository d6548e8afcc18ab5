"""`scipy.interpolate`: each class is SciPy's own until a followed value reaches it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import interpolate

from autotape._core import ArgumentError, NoRuleError, ShapeError
from autotape._core.types import Array, ArrayLike, Func, is_a
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, as_tensor, holds_tensor, tensor
from autotape.numpy._extending import extends, extends_class
from autotape.numpy._substitutes import Substitute
from autotape.scipy import _splines
from autotape.scipy._curves import Pieces, Spline, hermite, on_grid, placed
from autotape.scipy._splines import along_rows, cell_of, rows_of, samples, widened

_CURVE_METHODS = ("__call__", "integrate", "derivative", "antiderivative")
_DEGREES = {"zero": 0, "linear": 1, "slinear": 1, "quadratic": 2, "cubic": 3, "quintic": 5}
_KINDS = ("linear", "cubic", "quadratic", "nearest", "nearest-up", "previous", "next", "zero", 5)


def _kept(x: ArrayLike) -> Array:
    """A copy, so that a later write leaves the curve as it was."""
    return widened(tensor(x) if holds_tensor(x) else np.array(x))


def _pieces(original: type) -> Callable[[Func], Func]:
    return extends_class(
        original, lambda p: Pieces(p.c, p.x, p.extrapolate, p.axis), _CURVE_METHODS
    )


@_pieces(interpolate.PPoly)
def _ppoly(c: ArrayLike, x: ArrayLike, extrapolate: Any = None, axis: int = 0) -> Pieces:
    axis %= array(c).ndim - 1
    return Pieces(np.moveaxis(_kept(c), (axis, axis + 1), (0, 1)), _kept(x), extrapolate, axis)


@_pieces(interpolate.CubicHermiteSpline)
def _hermite(x: Array, y: Array, dydx: Array, axis: int = 0, extrapolate: Any = None) -> Pieces:
    return hermite(*samples(x, y, axis), samples(x, dydx, axis)[1], extrapolate, axis)


@_pieces(interpolate.CubicSpline)
def _cubic(
    x: Array, y: Array, axis: int = 0, bc_type: Any = "not-a-knot", extrapolate: Any = None
) -> Pieces:
    x, y = samples(x, y, axis)
    if extrapolate is None and bc_type == "periodic":
        extrapolate = bc_type
    return hermite(x, y, _splines.cubic_slopes(x, y, bc_type), extrapolate, axis)


@_pieces(interpolate.PchipInterpolator)
def _pchip(x: Array, y: Array, axis: int = 0, extrapolate: Any = None) -> Pieces:
    x, y = samples(x, y, axis)
    return hermite(x, y, _splines.monotone_slopes(x, y), extrapolate, axis)


@extends(interpolate.pchip_interpolate)
def pchip_interpolate(xi: Array, yi: Array, x: Array, der: Any = 0, axis: int = 0) -> Array:
    curve = _pchip(xi, yi, axis)
    return [curve(x, nu) for nu in der] if np.ndim(der) else curve(x, der)


@extends_class(
    interpolate.BSpline, lambda s: Spline(s.t, s.c, s.k, s.extrapolate, s.axis), _CURVE_METHODS
)
def _bspline(t: Array, c: Array, k: int, extrapolate: Any = True, axis: int = 0) -> Spline:
    return Spline(_kept(t), np.moveaxis(_kept(c), axis, 0), k, extrapolate, axis % array(c).ndim)


@extends(interpolate.make_interp_spline)
def make_interp_spline(
    x: Array,
    y: Array,
    k: int = 3,
    t: Array = None,
    bc_type: Any = None,
    axis: int = 0,
    check_finite: bool = True,
) -> Spline:
    x, y = samples(x, _kept(y), axis)
    t, c = _splines.through(x, y, k, bc_type, t=None if t is None else _kept(t))
    return Spline(t, c, k, "periodic" if bc_type == "periodic" and k > 1 else True, axis % y.ndim)


@extends(interpolate.splev)
def splev(x: ArrayLike, tck: Any, der: int = 0, ext: int = 0) -> Array:
    t, c, k = getattr(tck, "tck", tck)
    if is_a(c, list) and np.ndim(c[0]):  # a parametric curve
        return [splev(x, (t, part, k), der, ext) for part in c]
    t, x = widened(t), widened(x)
    low, high = t[k], t[-k - 1]
    outside = (x < low) | (x > high)
    if ext == 2:
        x = ops.refuse_where(x, outside, message="x is outside the spline's knots")
    values = Spline(t, widened(c), k)(np.clip(x, low, high) if ext == 3 and not der else x, der)
    return ops.where(outside, 0.0, values) if ext == 1 else values


class Table(Substitute):
    """As `scipy.interpolate.interp1d`."""

    def __init__(
        self,
        x: ArrayLike,
        y: ArrayLike,
        kind: Any = "linear",
        axis: int = -1,
        copy: bool = True,
        bounds_error: bool | None = None,
        fill_value: Any = np.nan,
        assume_sorted: bool = False,
    ) -> None:
        if kind not in (*_KINDS, "slinear") and not is_a(kind, int):
            raise NoRuleError(f"interp1d has no kind {kind!r}")
        self.x, self.y, self.axis = _kept(x), _kept(y), axis % array(y).ndim
        if self.x.shape != (self.y.shape[axis],):
            raise ShapeError(f"x of shape {self.x.shape} does not fit y of shape {self.y.shape}")
        if not assume_sorted:
            order = np.argsort(self.x, stable=True)
            self.x, self.y = rows_of(self.x, order), np.take(as_tensor(self.y), order, axis)
        self._kind, self._rows = kind, np.moveaxis(self.y, axis, 0)
        self.fill_value = fill_value
        self.bounds_error = not self._extrapolates if bounds_error is None else bounds_error
        if kind != "linear" and (k := _DEGREES.get(kind, kind)) not in _KINDS[:-1]:
            self._spline = (*_splines.through(self.x, self._rows, k), k)

    @property
    def _extrapolates(self) -> bool:
        return is_a(self.fill_value, str)

    def _inside(self, query: Array) -> Array:
        x, y, kind = self.x, self._rows, self._kind
        if kind == "linear":
            cell = cell_of(x, query, side="left" if y.ndim > 1 or self._extrapolates else "right")
            start, end = rows_of(x, cell), rows_of(x, cell + 1)
            first, last = rows_of(y, cell), rows_of(y, cell + 1)
            share = ops.where(end == start, 1.0, (query - start) / ops.nonzero_or_one(end - start))
            return first + along_rows(share, first) * (last - first)
        if kind in ("nearest", "nearest-up"):
            side: Any = "left" if kind == "nearest" else "right"
            return rows_of(y, np.searchsorted(x[1:] / 2 + x[:-1] / 2, query, side))
        if kind in ("previous", "next", "zero", 0):
            at = (
                np.searchsorted(x, query)
                if kind == "next"
                else np.searchsorted(x, query, "right") - 1
            )
            values = rows_of(y, np.clip(at, 0, len(x) - 1))
            is_beyond = ((at < 0) | (at == len(x))) & (kind in ("previous", "next"))
            return ops.where(along_rows(is_beyond, values), np.nan, values)
        return _splines.evaluate(*self._spline, query)

    def __call__(self, x: ArrayLike) -> Array:
        query = widened(x)
        below, above = query < self.x[0], query > self.x[-1]
        if self.bounds_error and not self._extrapolates:
            message = "a value in x_new is outside the interpolation range"
            query = ops.refuse_where(query, below | above, message=message)
        values = self._inside(query)
        if not self.bounds_error and not self._extrapolates:
            fills = self.fill_value if type(self.fill_value) is tuple else [self.fill_value] * 2
            for outside, fill in zip((below, above), fills):
                values = ops.where(along_rows(outside, values), widened(fill), values)
        return placed(values, query.ndim, self.axis)[...]


def _table_like(theirs: Any) -> Table:
    """SciPy's object does not say what kind it is, so each kind is held against it."""
    x, y, axis = theirs.x, theirs.y, theirs.axis
    probes = (x[:-1, None] + np.diff(x)[:, None] * [0.25, 0.5, 0.75]).ravel()
    wanted = interpolate.interp1d.__call__(theirs, probes)
    for kind in _KINDS:
        if len(x) > _DEGREES.get(kind, kind if is_a(kind, int) else 0):  # type: ignore[arg-type,operator]
            found = interpolate.interp1d(x, y, kind, axis)(probes)
            if np.allclose(found, wanted, 1e-13, 0, equal_nan=True):
                return Table(x, y, kind, axis, False, theirs.bounds_error, theirs.fill_value, True)
    raise NoRuleError("this kind of interp1d has no derivative rule; use make_interp_spline")


extends_class(interpolate.interp1d, _table_like, ["__call__"])(Table)


class Grid(Substitute):
    """As `scipy.interpolate.RegularGridInterpolator`."""

    def __init__(
        self,
        points: Any,
        values: ArrayLike,
        method: str = "linear",
        bounds_error: bool = True,
        fill_value: Any = np.nan,
        *,
        solver: object = None,
        solver_args: object = None,
    ) -> None:
        self.method, self.bounds_error, self.fill_value = method, bounds_error, fill_value
        axes, self.values = list(map(_kept, points)), _kept(values)
        if tuple(map(len, axes)) != self.values.shape[: len(axes)]:
            raise ShapeError(f"the grid does not fit values of shape {self.values.shape}")
        for i, x in enumerate(axes):  # an axis may descend
            order = ops.where(x[0] > x[-1], np.arange(len(x))[::-1], np.arange(len(x)))
            axes[i] = _splines.increasing(rows_of(x, order))
            self.values = np.moveaxis(rows_of(np.moveaxis(self.values, i, 0), order), 0, i)
        self.grid = tuple(axes)

    def _inside(self, points: list[Array], method: str, nus: Any) -> Array:
        if method == "nearest":
            middles = [x[1:] / 2 + x[:-1] / 2 for x in self.grid]
            return rows_of(self.values, *map(np.searchsorted, middles, points))
        if (k := _DEGREES.get(method.removesuffix("_legacy"))) not in (1, 3, 5):
            raise NoRuleError(f"interpolation on a grid has no derivative rule for {method!r}")
        c, splines = self.values, list[tuple[Array, int]]()
        for i, x in enumerate(self.grid):
            degree = 0 if len(x) == k == 1 else k
            t, c = _splines.through(x, np.moveaxis(c, i, 0), degree)
            c, splines = np.moveaxis(c, 0, i), [*splines, (t, degree)]
        return on_grid(splines, c, points, nus)

    def __call__(self, xi: Any, method: str | None = None, *, nu: Any = None) -> Array:
        count = len(self.grid)
        if type(xi) is tuple and len(xi) > 1:
            points = list(np.broadcast_arrays(*map(widened, xi)))
        else:
            xi = widened(xi[0] if type(xi) is tuple else xi)
            points = list(np.moveaxis(np.reshape(xi, (-1, count)) if xi.ndim == 1 else xi, -1, 0))
        if len(points) != count:
            raise ArgumentError(f"the points have {len(points)} coordinates, and the grid {count}")
        outside = np.any(array([(p < x[0]) | (p > x[-1]) for p, x in zip(points, self.grid)]), 0)
        values = self._inside(points, method or self.method, [0] * count if nu is None else nu)
        outside = along_rows(outside, values)
        if self.bounds_error:
            return ops.refuse_where(values, outside, message="a point is outside the grid")
        return values if self.fill_value is None else ops.where(outside, self.fill_value, values)


extends_class(
    interpolate.RegularGridInterpolator,
    lambda g: Grid(g.grid, g.values, g.method, g.bounds_error, g.fill_value),
    ["__call__"],
)(Grid)


@extends(interpolate.interpn)
def interpn(points: Any, values: ArrayLike, xi: Any, *options: Any, **named: Any) -> Array:
    return Grid(points, values, *options, **named)(xi)
