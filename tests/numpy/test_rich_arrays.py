"""Arrays with semantics of their own keep them or are loud, and the libraries' calls all work."""

import operator

import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at
import autotape.numpy as anp
from autotape.scipy import integrate, linalg, optimize, special, stats

pytestmark = pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")

X = np.array([1.0, 2.0, 4.0])
SERIES = pd.Series(X)
MASKED = np.ma.array(X, mask=[False, True, False])


class Sample(np.ndarray):
    def std(self):
        return np.asarray(self).std(ddof=1)


class Tagged(np.ndarray):
    def __array_finalize__(self, source):
        self.tag = getattr(source, "tag", None)


class Length:
    magnitude = X

    def __array__(self, dtype=None, copy=None):
        return X

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        return NotImplemented


PRODUCTS = {
    "left": lambda a, k: a * k,
    "right": lambda a, k: k * a,
    "ufunc": lambda a, k: np.multiply(a, k),
    "reversed ufunc": lambda a, k: np.multiply(k, a),
    "twin": lambda a, k: anp.multiply(k, a),
    "keyword": lambda a, k: np.multiply(a, k, dtype=float),
    "in place": lambda a, k: operator.imul(a, k),
}
each_product = pytest.mark.parametrize("product", PRODUCTS.values(), ids=PRODUCTS)


@each_product
@pytest.mark.parametrize(
    ("rich", "cure"),
    [(SERIES, "to_numpy"), (SERIES.to_frame(), "to_numpy"), (X.view(Sample), "asarray")],
    ids=["series", "frame", "subclass"],
)
@pytest.mark.parametrize("derivative", [at.grad, at.jacfwd, lambda f: at.function(at.grad(f))])
def test_a_followed_product_runs_and_warns(product, rich, cure, derivative):
    with pytest.warns(at.AutotapeWarning, match=cure) as caught:
        assert derivative(lambda a: np.sum(product(a, rich)))(2.0) == 7
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("f", "cure"),
    [
        (lambda a: (a * SERIES).std(), "to_numpy"),
        (lambda a: (a**SERIES).std(), "to_numpy"),
        (lambda a: np.clip(a, SERIES, None).std(), "to_numpy"),
        (lambda a: special.xlogy(a, SERIES).std(), "to_numpy"),
        (lambda a: np.concatenate([a * X, X.view(Sample)]).std(), "asarray"),
        (lambda a: np.sum(a * Length()), "magnitude"),
    ],
)
def test_the_warning_names_the_cure(f, cure):
    with pytest.warns(at.AutotapeWarning, match=cure):
        at.grad(f)(2.0)


def test_the_cure_gives_the_slope_of_the_plain_function():
    slope = at.grad(lambda a: (a * SERIES.to_numpy()).std(ddof=1))(2.0)
    assert_allclose(slope, SERIES.std())


@pytest.mark.parametrize(
    ("transform", "rich"),
    [(at.grad, SERIES), (at.vmap, SERIES), (at.function, X.view(Sample))],
)
def test_a_rich_argument_of_a_transform_warns(transform, rich):
    with pytest.warns(at.AutotapeWarning, match="plain array"):
        transform(lambda x: x.std())(rich)


@pytest.mark.parametrize("transform", [at.jacrev, at.jacfwd, at.function])
@pytest.mark.parametrize(
    "f",
    [
        lambda x: x * MASKED,
        lambda x: MASKED * x,
        lambda x: MASKED / x,
        lambda x: MASKED**x,
        lambda x: operator.iadd(MASKED.copy(), x),
        lambda x: operator.setitem(MASKED.copy(), ..., x),
        lambda x: np.ma.log(x),
        lambda x: np.ma.where(X > 1, x, 0),
        lambda x: np.where(X > 1, x, MASKED),
    ],
)
def test_a_masked_array_never_drops_a_derivative(f, transform):
    with pytest.raises(at.AutotapeError, match="mask"):
        transform(f)(X)


@each_product
def test_harmless_types_are_quiet(product, tmp_path):
    mapped = np.memmap(tmp_path / "x", float, "w+", shape=3)
    mapped[:] = X
    field = np.rec.fromarrays([X], names="x").x
    for harmless in (X.tolist(), mapped, field, jnp.array(X), X.view(Tagged)):
        assert at.grad(lambda a, k=harmless: np.sum(product(a, k)))(2.0) == 7


def test_a_series_is_quiet_where_numpy_drops_its_labels_too():
    def f(x):
        y = anp.array(SERIES) + at.tensor(SERIES)
        y[:] = SERIES
        kept = np.where(SERIES > 1, x, SERIES)[SERIES > 0]
        return np.dot(SERIES, kept * y) + linalg.solve(np.diag(x), SERIES)[0]

    assert_allclose(at.grad(f)(X), [-1, 4, 16])


@pytest.mark.parametrize(
    "f",
    [
        lambda np, k: np.ones(3) + k,
        lambda np, k: k - np.ones(3),
        lambda np, k: np.ones(3) ** k,
        lambda np, k: np.ones((3, 1)) * k,
        lambda np, k: np.ones(3) < k,
        lambda np, k: np.maximum(np.full(3, 3.0), k),
        lambda np, k: np.clip(k, np.full(3, 1.5), None),
    ],
)
@pytest.mark.parametrize(
    "make", [lambda: SERIES, lambda: MASKED, lambda: np.matrix(X), lambda: X.view(Sample)]
)
def test_with_nothing_followed_the_result_is_the_librarys(f, make):
    try:
        want = f(np, make())
    except ValueError:
        with pytest.raises(ValueError):
            f(anp, make())
    else:
        got = f(anp, make())
        assert type(got) is type(want) and repr(got) == repr(want)


def test_writes_with_nothing_followed():
    x, series = anp.ones(3), SERIES.copy()
    alias = x
    x += MASKED
    series += x
    assert alias.tolist() == [2, 3, 5] and series.tolist() == [3, 5, 9]
    x[:] = MASKED
    np.add.at(x, [0, 1, 2], MASKED)
    np.copyto(x, MASKED, where=X > 2)
    assert x.tolist() == [2, 4, 4]


@pytest.mark.parametrize(
    "f",
    [
        lambda np, stats: stats.multivariate_normal.logpdf(
            np.ones(2), np.zeros(2), np.ones((2, 2)), allow_singular=True
        ),
        lambda np, stats: stats.multivariate_normal(
            np.zeros(2), np.ones((2, 2)), allow_singular=True
        ).pdf(np.ones(2)),
        lambda np, stats: stats.multivariate_t(shape=np.ones((2, 2)), allow_singular=True).logpdf(
            np.ones(2)
        ),
        lambda np, stats: stats.norm.logpdf(MASKED, np.zeros(3)),
        lambda np, stats: stats.make_distribution(stats.gamma)(a=2).mean(),
        lambda np, stats: np.concatenate([np.ones(1), MASKED]),
        lambda np, stats: np.r_["r", np.ones(2), 1],
        lambda np, stats: np.vectorize(max)(MASKED, np.ones(3)).mask,
        lambda np, stats: np.arange(3.0)[MASKED > 1],
    ],
)
def test_what_has_no_rule_is_left_to_the_library(f):
    assert_array_equal(f(anp, stats), f(np, scipy.stats))


def test_what_has_no_rule_is_still_refused_when_followed():
    with pytest.raises(at.AutotapeError, match="allow_singular"):
        at.grad(lambda x: stats.multivariate_t.logpdf(x, X, allow_singular=True))(X)


@pytest.mark.parametrize("sequence", [list, tuple, np.array, anp.array])
def test_newton_unpacks_any_sequence(sequence):
    def root(b, pack):
        f, slope = (lambda x, a, b: a * x * x - b), (lambda x, a, b: 2 * a * x)
        return optimize.newton(f, 1.0, slope, args=pack([1.0, b]))

    assert_allclose(root(4.0, sequence), 2)
    if sequence is not np.array:
        assert_allclose(at.grad(root)(4.0, sequence), 0.25)


def test_a_solvers_function_may_do_what_scipy_allows():
    buffer = anp.zeros(1)

    def rate(t, y):
        buffer[:] = -y
        return buffer

    assert_allclose(integrate.solve_ivp(rate, (0, 1), [1.0], rtol=1e-8).y[0, -1], 1 / np.e, 1e-5)
    for solve in (optimize.fsolve, lambda *args: optimize.root(*args).x):
        assert_allclose(solve(lambda x: np.ma.array(x) - X, np.ones(3)), X)
