"""Reductions, statistics, sorting, norms and the methods of ufuncs."""

import numpy as np

from tests.samples.table import row

METHODS = """linear lower higher nearest midpoint inverted_cdf averaged_inverted_cdf hazen weibull
closest_observation interpolated_inverted_cdf median_unbiased normal_unbiased""".split()


def checked(name, **options):
    return row(name, oracle="differences", **options)


def each(xp, names, *args, **options):
    return [getattr(xp, name)(*args, **options) for name in names.split()]


def with_holes(d):
    """An array, and one to add to it that has a NaN in at most one element of any line."""
    x = d.array(d.shape(1, 3, 3))
    return x, np.where(np.indices(x.shape).sum(0) % 4 == 1, np.nan, 0).astype(d.dtype)


def _separately(xp):
    """For JAX, which has no `minmax`."""
    return lambda x, **options: (xp.min(x, **options), xp.max(x, **options))


@row
def products(d):
    x = d.array(d.shape(1), complex=True)
    x[d.rng.random(x.shape) < d.choice(0, 0.3)] = 0
    axes, axis, keepdims = d.axes(x.ndim), d.choice(d.axis(x.ndim), None), d.flag()

    def f(xp, x):
        return xp.prod(x, axes, keepdims=keepdims), each(xp, "cumsum cumprod", x, axis)

    return f, x


@checked("cumulative")
def cumulative(d):
    x = d.array(d.shape(1))
    options = {"axis": d.axis(x.ndim), "include_initial": d.flag()}
    return lambda xp, x: each(xp, "cumulative_sum cumulative_prod", x, **options), x


@checked("where_and_initial")
def where_and_initial(d):
    x = d.array()
    options = {"axis": d.axes(x.ndim), "keepdims": d.flag()}

    def f(xp, x, initial, mask):
        counted = xp.count_nonzero(mask), each(xp, "any all", x > 0, where=mask, **options)
        return each(xp, "sum prod max min", x, initial=initial, where=mask, **options), counted

    return f, x, d.array(()), d.mask(*d.broadcastable(1, x.shape))


@checked("spreads")
def spreads(d):
    x = d.array(d.shape(1, 3, 2), complex=True)
    options = {"axis": d.choice(None, d.axis(x.ndim), tuple(range(x.ndim))), "keepdims": d.flag()}
    freedom = d.choice({}, {"ddof": 1}, {"correction": 0.5})

    def f(xp, x, mean):
        given = xp.std(x, mean=mean, **options), xp.ptp(xp.real(x), **options)
        if hasattr(np, "minmax"):
            given += tuple(getattr(xp, "minmax", _separately(xp))(xp.real(x), **options))
        return each(xp, "var std", x, **options, **freedom), given

    return f, x, d.array(())


@checked("average")
def average(d):
    x = d.array(d.shape(2))
    axis = d.choice((d.axis(x.ndim),), (-1, 0))

    def f(xp, x, weights):
        return xp.average(x, axis, weights, True), xp.average(x, returned=True, keepdims=True)

    return f, x, d.array([x.shape[i] for i in axis], 0.3, 2)


@checked("covariances")
def covariances(d):
    rowvar, bias = d.flag(), d.flag()
    shape = d.choice((5,), (2, 5) if rowvar else (5, 2))
    repeats = d.choice(None, d.integers(5, 1, 4))

    def f(xp, x, y, trust):
        weighted = xp.cov(x, y, rowvar, bias, None, repeats, trust)
        return weighted, xp.cov(x, rowvar=rowvar, ddof=2), xp.corrcoef(x, y, rowvar)

    return f, d.array(shape, complex=True), d.array(shape), d.array((5,), 0.3, 2)


@checked("nan_sums")
def nan_sums(d):
    x, holes = with_holes(d)
    axis = d.choice(d.axis(x.ndim), None)
    names = "nansum nanprod nancumsum nancumprod nanmean nanvar nanstd"
    return lambda xp, x: each(xp, names, x + holes, axis), x


@checked("nan_extremes")
def nan_extremes(d):
    x, holes = with_holes(d)
    options = {"axis": d.choice(d.axis(x.ndim), None), "keepdims": d.flag()}
    names = "nanmax nanmin nanargmax nanargmin nanmedian"
    return lambda xp, x: each(xp, names, x + holes, **options), x


@checked("quantiles")
def quantiles(d):
    x = d.array(d.shape(1))
    options, method = {"axis": d.axes(x.ndim), "keepdims": d.flag()}, d.choice(*METHODS)

    def f(xp, x, q):
        fixed = xp.median(x, **options), xp.percentile(x, 37.0, **options)
        return fixed, xp.quantile(x, q, method=method, **options)

    return f, x, d.array(d.shape(0, 2), 0.05, 0.95)


@checked("nan_quantiles")
def nan_quantiles(d):
    x, holes = with_holes(d)
    axis, method = d.choice(d.axis(x.ndim), None), d.choice(*METHODS)

    def f(xp, x, q, weights):
        weighted = xp.nanpercentile(
            x + holes, 100 * q, axis, method="inverted_cdf", weights=weights
        )
        return xp.nanquantile(x + holes, q, axis, method=method), weighted

    return f, x, d.array(d.shape(0, 1), 0.05, 0.95), d.integers(x.shape, 1, 5)


@checked("sorts")
def sorts(d):
    x = d.array(d.shape(1, 3, 2, 7), complex=True)
    axis, kth = d.choice(d.axis(x.ndim), None), d.choice(1, -1, (0, 1))

    def f(xp, x):
        halves = each(xp, "partition argpartition", x, kth, axis)
        keyed = xp.lexsort((x, xp.real(x) > 0), axis or 0)
        return each(xp, "sort argsort", x, axis), halves, xp.sort_complex(x), keyed

    return f, x


@row
def searches(d):
    side, right, step = d.choice("left", "right"), d.flag(), d.choice(1, -1)

    def f(xp, table, values):
        found = xp.searchsorted(table, values, side, xp.argsort(table))
        return found, xp.digitize(values, xp.sort(table)[::step], right), xp.isin(values, table)

    return f, d.integers(5, 0, 6), d.integers(d.shape(), -1, 7)


@checked("uniques", batches=False)
def uniques(d):
    x = d.array((4,))
    index = d.integers(d.shape(1), 0, 4)
    axis = d.choice(None, d.axis(index.ndim))

    def f(xp, x):
        named = each(xp, "unique_all unique_counts unique_inverse", x[index])
        sets = each(xp, "union1d intersect1d setdiff1d setxor1d", x[index], x[:2])
        plain = xp.unique(x[index], True, True, True, axis), xp.sort(xp.unique_values(x[index]))
        return plain, named, sets

    return f, x


@checked("histogram")
def histogram(d):
    density, places = d.flag(), d.integers(9, 0, 5)
    bins, limits = d.choice((3, None), (4, (-1, 1.5)), ([-2, 0, 0.5, 1.8], None))

    def f(xp, x, weights):
        counted = xp.histogram(x, bins, limits)[0], xp.bincount(places, weights, 4)
        return xp.histogram(x, bins, limits, density, weights), counted

    return f, d.array((9,)), d.array((9,), 0.3, 2)


@checked("histogramdd")
def histogramdd(d):
    density, bins = d.flag(), d.choice(2, (2, 3), ([-2, 0, 1.5], 2))

    def f(xp, x, weights):
        flat = xp.histogram2d(x[:, 0], x[:, 1], bins, density=density)
        return xp.histogramdd(x, bins, None, density, weights), flat

    return f, d.array((9, 2)), d.array((9,), 0.3, 2)


@checked("unwrap")
def unwrap(d):
    x = d.array(d.shape(1), -9, 9)
    axis, discont = d.axis(x.ndim), d.choice(None, 5)

    def f(xp, x, period):
        return xp.unwrap(x, discont, axis), xp.unwrap(x, period=period)

    return f, x, d.array((), 2, 3)


@checked("vector_norms")
def vector_norms(d):
    x = d.array(d.shape(1), complex=True)
    axes, axis, keepdims = d.axes(x.ndim) or None, d.axis(x.ndim), d.flag()

    def f(xp, x):
        orders = [xp.linalg.norm(x, p, axis, keepdims) for p in (0, 1, np.inf, -np.inf, -1.5)]
        others = [xp.linalg.vector_norm(x, axis=axes, keepdims=keepdims, ord=p) for p in (2, 3)]
        return xp.linalg.norm(x), orders, others

    return f, x


@checked("matrix_norms")
def matrix_norms(d):
    x = d.array(d.shape(2), complex=True)
    axes, keepdims = d.choice((0, 1), (-1, 0)), d.flag()
    spectral = d.choice(2, -2, "nuc")

    def f(xp, x):
        orders = [xp.linalg.norm(x, p, axes, keepdims) for p in (1, -1, np.inf, -np.inf, spectral)]
        return orders, xp.linalg.matrix_norm(x, keepdims=keepdims)

    return f, x


@checked("ufunc_reductions")
def ufunc_reductions(d):
    x = d.array(d.shape(1, 2, 1, 5), 0.5, 2)
    axis = d.axis(x.ndim)
    name = d.choice(*"add multiply maximum fmin logaddexp hypot subtract divide".split())
    starts, mask = d.integers(3, 0, x.shape[axis]), d.mask(x.shape)

    def f(xp, x):
        ufunc = getattr(xp, name)
        masked = ufunc.reduce(x, axis, initial=1.5, where=mask, keepdims=True)
        parts = ufunc.accumulate(x, axis), ufunc.reduceat(x, starts, axis)
        return ufunc.reduce(x, axis), masked, parts, ufunc.outer(x, x[0] + 1)

    return f, x


@checked("ufunc_at")
def ufunc_at(d):
    x, index = d.array((3, 2)), d.choice(d.integers(4, -3, 3), (slice(1, 3), [0, 0, 1]))

    def f(xp, x, values):
        results = [xp.array(x) for _ in range(5)]
        for name, result in zip(("add", "subtract", "multiply", "maximum"), results):
            getattr(xp, name).at(result, index, values)
        xp.sin.at(results[-1], index)
        return results

    return f, x, d.array(*d.broadcastable(1, x[index].shape))
