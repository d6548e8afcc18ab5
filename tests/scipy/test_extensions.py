"""The parts of SciPy and NumPy that are the library's own until a followed value reaches them."""

import importlib
import pickle
import pkgutil

import numpy as np
import optree
import pytest
import scipy

import autotape as at
from autotape.scipy import integrate, interpolate, optimize
from tests.oracle import assert_close, difference, inner, random_like
from tests.samples.table import AUTOTAPE, NUMPY
from tests.scipy.extensions import CASES, X, Y


def flat(xp, nest):
    return xp.concatenate([xp.ravel(x) for x in optree.tree_leaves(nest)])


@pytest.mark.filterwarnings(
    "ignore::RuntimeWarning", "ignore::scipy.sparse.SparseEfficiencyWarning"
)
@pytest.mark.parametrize("name", CASES)
def test_values_and_derivatives_in_every_mode(name):
    f, args, step, rtol = CASES[name]
    rng = np.random.default_rng(1)
    directions = random_like(rng, args)

    def theirs(*args):
        return [flat(np, f(NUMPY, *args))]

    def ours(*args):
        return flat(AUTOTAPE, f(AUTOTAPE, *args))

    value, pushed = at.jvp(ours, args, directions)
    assert_close([value], theirs(*args), rtol / 100)
    assert_close([pushed], difference(theirs, args, directions, step), rtol)
    (weights,) = random_like(rng, [value])
    gradient = at.grad(lambda args: weights @ ours(*args))
    pulled = gradient(args)
    assert_close(inner(pulled, directions), weights @ pushed, 1e-9)
    whole = flat(np, pulled)
    assert_close(flat(np, at.function(gradient, backend="numpy")(args)), whole, rtol)
    batch = at.vmap(gradient)([np.stack([x * 1.001, x]) for x in args])
    assert_close(flat(np, [x[1] for x in batch]), whole, rtol)
    if "first order" not in name:
        curved = flat(np, at.jvp(gradient, (args,), (directions,))[1])
        (bend,) = difference(lambda *xs: [flat(np, gradient(xs))], args, directions, step)
        assert_close(curved, bend, rtol, noise=rtol * np.max(abs(whole)))


def public_packages():
    for found in pkgutil.iter_modules(scipy.__path__):
        if found.ispkg and found.name[0] != "_" and found.name != "tests":
            yield found.name


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "name",
    [
        *sorted(set(public_packages()) & set(scipy.__all__)),
        *"sparse.linalg sparse.csgraph stats.qmc linalg.lapack signal.windows io.wavfile".split(),
    ],
)
def test_every_public_name_can_be_imported(name):
    theirs, ours = (importlib.import_module(f"{x}.{name}") for x in ("scipy", "autotape.scipy"))
    public = {x for x in theirs.__all__ if x[0] != "_"}
    assert public and public <= set(dir(ours))
    assert all(hasattr(ours, x) for x in public)


def test_with_plain_values_they_are_scipys():
    spline = interpolate.CubicSpline(X, Y)
    assert isinstance(spline, scipy.interpolate.CubicSpline)
    assert isinstance(scipy.interpolate.CubicSpline(X, Y), interpolate.CubicSpline)
    assert type(spline(X)) is np.ndarray and len(spline.solve(2.0))
    again = pickle.loads(pickle.dumps(spline))
    assert at.grad(again)(0.5) == pytest.approx(spline(0.5, 1))
    assert type(integrate.quad(np.sin, 0, 1)[0]) is float
    assert "hess_inv" in optimize.minimize(lambda x: x @ x, [1.0])


def test_borrowing_leaves_the_library_as_it_was():
    before = dict(vars(np.polynomial.legendre))
    at.grad(lambda c: at.numpy.polynomial.legendre.legval(0.5, c))(Y)
    assert vars(np.polynomial.legendre) == before
    with pytest.raises(at.AutotapeError):
        at.grad(lambda c: np.polynomial.legendre.legval(0.5, c))(Y)


@pytest.mark.parametrize("kind", ["Polynomial", "Chebyshev", "Legendre", "Hermite", "Laguerre"])
@pytest.mark.parametrize("length", [1, 3])
def test_a_coefficient_that_is_zero_keeps_its_derivative(kind, length):
    def f(c, xp=at.numpy):
        series = getattr(xp.polynomial, kind)
        return (series(c) * series([1.0, 2.0]) + 1).integ()(0.7) + series(c).integ()(0.3)

    want = [f(c, np) - f(0 * c, np) for c in np.eye(length)]
    assert_close(at.grad(f)(np.zeros(length)), np.array(want))


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: interpolate.CubicSpline(x[::-1], Y)(1.0), "strictly increasing"),
        (lambda x: interpolate.CubicSpline(x, Y[1:])(1.0), "7 points for 6 values"),
        (lambda x: interpolate.CubicSpline(X, x, bc_type="periodic")(1.0), "end as it starts"),
        (lambda x: interpolate.CubicSpline(X, x, bc_type="free")(1.0), "no boundary condition"),
        (lambda x: interpolate.interp1d(X, x)(9.0), "outside the interpolation range"),
        (lambda x: interpolate.RegularGridInterpolator([X], x)([9.0])[0], "outside the grid"),
    ],
)
def test_bad_input_is_a_value_error(f, message):
    with pytest.raises(ValueError, match=message):
        at.grad(f)(X)


def test_a_jump_that_moves_warns_and_a_kink_does_not():
    def area(p, left):
        return integrate.quad(lambda x: np.where(x < p, left(x, p), 0.0), 0, 2)[0]

    assert at.grad(area)(0.7, lambda x, p: p - x) == pytest.approx(0.7)
    with pytest.warns(at.AutotapeWarning, match="split the integral"):
        at.grad(area)(0.7, lambda x, p: 1 + p * x)


def test_a_limit_may_be_where_the_integrand_jumps():
    def area(p):
        return integrate.quad(lambda x: 3.0 if x < 1 else 0.0, 0, p)[0]

    assert at.grad(area)(1.0) == 3


def test_a_free_minimum_near_a_bound_still_moves():
    def best(a):
        bounds = [(0, None)]
        return optimize.minimize(lambda x: 1e8 * (x[0] - a) ** 2, [1e-3], bounds=bounds).x[0]

    assert at.grad(best)(1e-4) == pytest.approx(1) and at.grad(best)(-1e-4) == 0


def test_a_minimum_that_was_not_reached_warns():
    def best(a):
        options = {"maxiter": 1}
        return optimize.minimize(lambda x: np.cosh(x[0] - a), [5.0], options=options).x[0]

    with pytest.warns(at.AutotapeWarning, match="not found"):
        at.grad(best)(1.0)


def test_an_objective_that_branches_is_compiled_as_python():
    def lowest(a):
        return optimize.minimize_scalar(lambda x: (x - a) ** 2 + (x if x > 0 else 0 * x)).fun

    slope = at.function(at.grad(lowest))
    assert [slope(a) for a in (2.0, 3.0, -1.0)] == pytest.approx([1, 1, 0], abs=1e-6)


def test_a_saved_function_holds_the_solvers(tmp_path):
    def f(a):
        area = integrate.quad(lambda x: np.exp(-a * x), 0, 1)[0]
        return optimize.minimize_scalar(lambda x: np.cosh(x - area)).x

    at.graph.save(tmp_path / "slope", at.grad(f), (1.0,))
    assert at.graph.load(tmp_path / "slope")(2.0) == pytest.approx(at.grad(f)(2.0), 1e-6)


def test_a_compiled_integrand_may_read_a_parameter_in_one_branch_only():
    def area(a):
        return integrate.quad(lambda x: a * x if x < 1 else 1.0, 0, 2, points=[1])[0]

    assert at.function(at.value_and_grad(area))(0.8) == pytest.approx((1.4, 0.5))


@pytest.mark.filterwarnings("ignore::scipy.integrate.IntegrationWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize(
    "area",
    [
        lambda a: integrate.quad(lambda x: np.where(x < a, a * x, 1.0), 0, 2),
        lambda a: integrate.quad(lambda x: np.log(abs(x - a)), 0, 2, points=[a]),
        lambda a: integrate.quad(lambda x: 1 / np.sqrt(a - x), 0, a),
    ],
)
def test_a_singularity_that_moves_warns(area):
    with pytest.warns(at.AutotapeWarning, match="hange the variable"):
        at.grad(lambda a: area(a)[0])(0.8)


def test_what_is_made_from_followed_values_says_what_it_lacks():
    def f(y):
        spline = interpolate.CubicSpline(X, y)
        assert isinstance(spline, interpolate.CubicSpline)
        return spline.roots()

    with pytest.raises(AttributeError, match="CubicSpline that is made from followed values"):
        at.grad(f)(Y)
