"""The distributions off their support, in their tails, and as stand-ins for SciPy's."""

import pickle

import numpy as np
import pytest
import scipy.stats

import autotape as at
from autotape.scipy import stats
from autotape.scipy._stats.laws import LAWS

SHAPES = {"binom": (3, 0.3), "nbinom": (2.5, 0.3), "bernoulli": (0.3,), "geom": (0.3,)}
SHAPES |= {"truncnorm": (-1, 2.5), "genextreme": (0.3,)}
POINTS = np.array([-30, -1, 0, 0.5, 1, 2, 3, 4.5, 30])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", LAWS)
def test_values_match_scipy_on_and_off_the_support(name):
    ours, theirs = getattr(stats, name), getattr(scipy.stats, name)
    shapes = SHAPES.get(name, (2.5,) * theirs.numargs)
    continuous = hasattr(theirs, "pdf")
    for method in [*(["logpdf", "pdf"] if continuous else ["logpmf", "pmf"]), "cdf", "sf"]:
        x = np.array([*POINTS, *([-np.inf, np.inf, np.nan] if len(method) < 3 else [])])
        got = getattr(ours, method)(at.tensor(x), *shapes)
        np.testing.assert_allclose(got, getattr(theirs, method)(x, *shapes), 1e-11, err_msg=method)
    for method in ["cdf", "sf"]:
        got = getattr(ours, f"log{method}")(at.tensor(POINTS), *shapes)
        np.testing.assert_allclose(np.exp(got), getattr(theirs, method)(POINTS, *shapes), 1e-11)
    if continuous:
        q = np.array([-1, 0, 1e-9, 0.5, 0.99, 1, 2])
        np.testing.assert_allclose(
            ours.ppf(at.tensor(q), *shapes), theirs.ppf(q, *shapes), 1e-6, 1e-15
        )
        assert np.isnan(ours.logpdf(at.tensor(0.5), *shapes, scale=-1))
    if shapes:
        bad = [np.inf] if name == "genextreme" else np.negative(shapes)  # it takes either sign
        assert np.isnan(ours.cdf(at.tensor(1.0), *bad))


@pytest.mark.filterwarnings("error")
def test_points_off_the_support_add_nothing():
    def mass(p, x):
        return np.sum(stats.gamma.pdf(x, p[0], scale=p[1]) + stats.gamma.cdf(x, p[0], scale=p[1]))

    p = np.array([2.5, 1.5])
    np.testing.assert_allclose(at.hessian(mass)(p, np.array([-1, 2.0])), at.hessian(mass)(p, 2.0))


def test_an_infinite_bound_adds_nothing():
    def mass(p):
        return np.sum(stats.norm.cdf([-np.inf, 1.0], p[0], p[1]))

    density = scipy.stats.norm.pdf(0.5)
    for transform in (at.grad, at.jacfwd):
        np.testing.assert_allclose(
            transform(mass)(np.array([0.0, 2.0])), [-density / 2, -density / 4]
        )


def test_tails_and_ends():
    np.testing.assert_allclose(at.grad(stats.norm.logsf)(1e4), -1e4 - 1e-4, 1e-13)
    assert at.grad(stats.laplace.logcdf)(-900.0) == 1
    assert at.grad(stats.laplace.cdf)(0.0) == 0.5
    assert at.grad(lambda mu: stats.poisson.pmf(1, mu))(0.0) == 1
    np.testing.assert_allclose(at.grad(lambda p: stats.binom.logpmf(3, 3, p))(1.0), 3)
    np.testing.assert_allclose(at.grad(lambda z: stats.t.logpdf(z, np.inf))(2.0), -2)


def test_the_gradient_keeps_float32():
    assert at.grad(lambda s: stats.norm.logpdf(1, scale=s))(np.float32(2)).dtype == np.float32


def test_a_frozen_distribution_keeps_its_parameters():
    def f(mean):
        mean = mean * np.ones(1)
        frozen = stats.norm(mean)
        mean *= 5
        return frozen.logpdf(3.0)[0]

    assert at.grad(f)(1.0) == 2


def test_a_frozen_distribution_takes_its_point_by_name():
    assert stats.norm(1, 2).ppf(q=0.5) == 1
    assert at.grad(lambda mu: stats.poisson(mu).logpmf(k=3))(1.0) == 2
    with pytest.raises(TypeError, match="one argument"):
        stats.norm(at.tensor(1.0)).pdf(0.0, scale=2)


def test_everything_else_is_scipys():
    assert stats.rice is scipy.stats.rice
    assert stats.ttest_ind([1, 2], [3, 5]) == scipy.stats.ttest_ind([1, 2], [3, 5])
    assert stats.norm.fit([1.0, 3.0]) == (2, 1)
    assert stats.gamma(2, scale=3).mean() == 6
    assert pickle.loads(pickle.dumps(stats.gamma(2, scale=3))).mean() == 6
    assert type(stats.norm.pdf(np.zeros(2))) is np.ndarray


@pytest.mark.parametrize(
    "f",
    [
        lambda s: stats.norm(0, s).entropy(),
        lambda s: stats.skewnorm.logpdf(1.0, s),
        lambda s: stats.multivariate_t.logpdf(0.0, 0.0, s, allow_singular=True),
    ],
)
def test_a_method_without_a_rule_is_loud(f):
    with pytest.raises(at.AutotapeError):
        at.grad(f)(1.0)
