"""Values at the edge of a dtype or of a function's domain, which must be the library's."""

import itertools

import numpy as np
import pytest
import scipy.integrate
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at
from autotape.scipy import integrate
from tests.modes import every_mode, modes

INF = np.inf
both_ways = pytest.mark.parametrize("derivative", [at.jacrev, at.jacfwd])


@every_mode
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("median", [np.median, np.nanmedian])
def test_a_median_near_the_maximum(median, dtype, run):
    x = np.finfo(dtype).max * np.array([0.75, 1, 0.875], dtype)
    value, gradient = run(at.value_and_grad(median))(x)
    assert_array_equal(value, x[2], strict=True)
    assert gradient.tolist() == [0, 0, 1]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("low", [-INF, -1e308])
def test_the_last_quantile_is_the_maximum_however_far_the_rest_are(low):
    assert np.quantile(at.tensor([low, 1e308]), 1.0) == 1e308


@pytest.mark.parametrize(
    "xp",
    [[-INF, 0, 1, INF], [-INF, -INF, 0, 1], [0, 1, INF, INF], [-INF, -INF, INF, INF], [0, 1, 1, 2]],
)
@pytest.mark.parametrize("fp", [[1.0, 2, 4, 8], [1.0, 3, 3, 8]])
@modes("eager", "native")
def test_interp_with_infinite_knots(xp, fp, run):
    x = np.array([-INF, -3, 0, 0.25, 1, 5, INF, np.nan])
    got = run(np.interp)(at.tensor(x), np.array(xp, float), np.array(fp))
    assert_array_equal(got, np.interp(x, xp, fp))


@both_ways
def test_interp_is_level_towards_an_infinite_knot(derivative):
    inputs = np.array([-3, 0.25, 5]), np.array([-INF, 0, 1, INF]), np.array([1.0, 2, 4, 8])
    slopes = derivative(lambda *xs: np.interp(*xs).sum(), (0, 1, 2))(*inputs)
    assert [x.tolist() for x in slopes] == [[0, 2, 0], [0, -1.5, -0.5, 0], [0, 1.75, 1.25, 0]]


@pytest.mark.parametrize("size", [2, 3, 4, 5])
def test_simpson_with_repeated_points(size):
    y = np.cos(np.arange(size))
    for widths in itertools.product([0, 0.5, 2], repeat=size - 1):
        x = np.cumsum([1.0, *widths])
        value, gradient = at.value_and_grad(integrate.simpson)(y, x)
        assert_allclose(value, scipy.integrate.simpson(y, x), atol=1e-14)
        assert_allclose(gradient, scipy.integrate.simpson(np.eye(size), x), atol=1e-14)
    slope = at.grad(lambda dx: integrate.simpson(y, dx=dx))(0.0)
    assert_allclose(slope, scipy.integrate.simpson(y))


@every_mode
@pytest.mark.parametrize(("dtype", "number"), [("u1", -1), ("i1", 300), ("u8", -1), ("i4", 2**40)])
def test_where_treats_an_integer_that_does_not_fit_as_numpy_does(dtype, number, run):
    def f(x):
        return np.stack([np.where(x > 1, x, number), np.where(x > 1, number, x)])

    x = np.array([1, 2], dtype)
    for g in (f, at.vmap(f, out_axes=1)):
        if np.lib.NumpyVersion(np.__version__) >= "2.5.0":
            for function, argument in ((f, x), (run(g), at.tensor(x))):
                with pytest.raises(OverflowError):
                    function(argument)
        else:
            assert_array_equal(run(g)(at.tensor(x)).numpy(), f(x), strict=True)


@every_mode
@pytest.mark.parametrize("exponent", [2, 2.0, 3, 0.5, np.int64(2)], ids=repr)
def test_the_dtype_of_a_power_of_booleans(exponent, run):
    x = np.array([1.0, -1.0])
    for f in (lambda x: (x > 0) ** exponent, lambda x: (x[0] > 0) ** exponent):
        assert_array_equal(run(f)(at.tensor(x)).numpy(), f(x), strict=True)


HALVES = {
    "max": np.max,
    "min": np.min,
    "nanmax": np.nanmax,
    "mean": np.mean,
    "nanmean": np.nanmean,
    "average": np.average,
    "median": np.median,
    "masked mean": lambda x, axis: np.mean(x, axis, where=x > 0),
    "ptp": lambda x, axis: np.ptp(np.concatenate([x, 0 * x]), axis),
    "norm": lambda x, axis: np.linalg.norm(x, INF, axis),
    "var": lambda x, axis: np.var(np.concatenate([x, -x]), axis) / 2,
    "std": lambda x, axis: np.std(np.concatenate([x, -x]), axis),
}


@both_ways
@modes("eager", "numpy")
@pytest.mark.parametrize("columns", [1, 2])
@pytest.mark.parametrize("reduce", HALVES.values(), ids=HALVES)
def test_counts_beyond_float16(reduce, columns, run, derivative):
    ones = np.ones((2**17, columns), "f2")
    for spread in (
        lambda x: x * ones,
        lambda x: x + (ones - 1),
        lambda x: np.broadcast_to(x, ones.shape),
    ):
        got = run(derivative(lambda x, spread=spread: reduce(spread(x), 0)))(ones[0])
        assert_array_equal(got, np.eye(columns, dtype="f2"), strict=True)
