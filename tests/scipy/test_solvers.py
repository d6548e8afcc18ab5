"""Derivatives through SciPy's solvers, and SciPy's solvers fed with our derivatives."""

import math

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
from numpy.testing import assert_allclose

import autotape as at
from autotape.scipy.integrate import odeint, solve_ivp
from autotape.scipy.optimize import brentq, fixed_point, newton, root

TIGHT = {"rtol": 1e-9, "atol": 1e-11}


def assert_same_derivatives(f, exact, x, rtol=1e-6):
    x = np.array(x, float)
    assert_allclose(f(x), exact(x), rtol, rtol)
    for transform in [at.grad, at.jacfwd, at.hessian, lambda f: at.jacrev(at.grad(f))]:
        assert_allclose(transform(f)(x), transform(exact)(x), rtol, rtol)


def logistic(p, **options):
    solution = solve_ivp(lambda t, y, k: k * y * (1 - y), (0, 1), p[:1], args=(p[1],), **options)
    return solution.y[0, -1] ** 2


def exact_logistic(p):
    return (p[0] / (p[0] + (1 - p[0]) * np.exp(-p[1]))) ** 2


@pytest.mark.parametrize("method", ["RK45", "RK23", "DOP853", "Radau", "BDF", "LSODA"])
def test_each_method(method):
    options = {"method": method, "rtol": 1e-6, "atol": [1e-8]}
    assert_same_derivatives(lambda p: logistic(p, **options), exact_logistic, [0.2, 1.5], 1e-4)


def test_the_result_is_scipys():
    def solve(solver, k):
        return solver(lambda t, y: -k * y, (3, 0), [1, 2], vectorized=True)

    want = solve(scipy.integrate.solve_ivp, 0.5)
    with at.GradientTape() as tape:
        got = solve(solve_ivp, k := at.Variable(0.5))
        total = np.sum(got.y)
    assert (got.nfev, got.status, got.message) == (want.nfev, want.status, want.message)
    assert_allclose(got.y, want.y, 0)
    assert_allclose(tape.gradient(total, k), np.sum(want.y * (3 - want.t)), 1e-3)
    assert type(solve(solve_ivp, 0.5).y) is np.ndarray


@pytest.mark.parametrize("size", [1e-12, 1.0])
def test_a_solution_at_rest(size):
    def f(y0):
        swing = solve_ivp(lambda t, y: [y[1], -np.sin(y[0])], (0, 20), y0 * size, **TIGHT)
        return swing.y[0, -1] * size

    for transform in (at.grad, at.jacfwd):
        assert_allclose(transform(f)(np.zeros(2)) / size**2, [np.cos(20), np.sin(20)], 1e-7)


def test_a_problem_that_is_unstable_backwards():
    def f(p):
        return (
            solve_ivp(lambda t, y: -1e4 * (y - p * t), (0, 5), [3.0], "BDF", rtol=1e-7).y[0, -1]
            ** 2
        )

    assert_allclose(at.grad(f)(2.0), 4 * (5 - 1e-4) ** 2, 1e-5)


def test_a_stiff_problem_with_many_parameters():
    def f(w):
        return solve_ivp(lambda t, y: -1e4 * (y - np.sum(w)), (0, 1), [0.0], "BDF", rtol=1e-6).y[
            0, -1
        ]

    assert_allclose(at.grad(f)(np.ones(3000)), 1, 1e-4)


def test_the_times_are_differentiable():
    def f(p):
        def solve(**options):
            return solve_ivp(lambda t, y: p[3] * t * y, p[:2], [1.0], **TIGHT, **options).y[0]

        return solve()[-1] * solve(t_eval=p[2:3])[0]

    def exact(p):
        return np.exp(p[3] * (p[1] ** 2 + p[2] ** 2 - 2 * p[0] ** 2) / 2)

    assert_same_derivatives(f, exact, [0.2, 0.6, 0.5, -1])


def test_a_rate_that_branches_and_leaves_numpy():
    def f(p):
        early, late = p

        def rate(t, y):
            return early * y * math.cos(t) + (0 if t < 0.5 else late * y * (t - 0.5) ** 3)

        return solve_ivp(rate, (0, 1), [1.0], rtol=1e-6, atol=1e-8).y[0, -1]

    assert_same_derivatives(f, lambda p: np.exp(p[0] * math.sin(1) + p[1] / 64), [0.3, -0.4], 1e-4)
    with pytest.warns(at.AutotapeWarning, match="runs eagerly"):
        assert_allclose(at.function(f)(np.zeros(2)), 1)


@pytest.mark.parametrize("traceable", [True, False])
def test_later_writes_do_not_reach_the_derivative(traceable):
    def f(k):
        weight, k = np.ones(1), k * np.ones(1)
        y = solve_ivp(lambda t, y: k * weight * (1 if traceable or t >= 0 else 0), (0, 1), [0.0]).y
        weight *= 3
        k *= 5
        return y[0, -1]

    assert_allclose(at.grad(f)(2.0), 1)


def test_complex_values():
    def f(p):
        rate = p[0] * 1j - p[1]
        return np.real(solve_ivp(lambda t, y: rate * y, (0, 1), [1 + 0j], **TIGHT).y[0, -1])

    assert_same_derivatives(f, lambda p: np.cos(p[0]) * np.exp(-p[1]), [1.0, 0.5])


def test_batched_and_compiled():
    ps = np.array([[0.2, 1.5], [0.6, -3.0]])
    want = at.vmap(at.grad(exact_logistic))(ps)
    at_the_end = at.grad(lambda p: logistic(p, t_eval=[1], **TIGHT))
    assert_allclose(at.vmap(at_the_end)(ps), want, 1e-6)
    assert_allclose(at.function(at.vmap(at_the_end))(ps), want, 1e-6)
    compiled = at.function(at.grad(lambda p: logistic(p, **TIGHT)))
    assert_allclose([compiled(p) for p in ps], want, 1e-6)
    assert_allclose(at.grad(at.function(lambda p: logistic(p, **TIGHT)))(ps[0]), want[0], 1e-6)
    with pytest.raises(at.AutotapeError, match="pass t_eval"):
        at.vmap(logistic)(ps)


def test_events():
    def f(p):
        def ground(t, y):
            return y[0] - p[2]

        ground.terminal = True
        events = [lambda t, y: y[1] + 1, ground, lambda t, y: 1.0]
        fall = solve_ivp(lambda t, y: [y[1], -p[1]], (0, 9), [p[0], 0], events=events, **TIGHT)
        return fall.t[-1] + 2 * fall.y[1, -1] + fall.t_events[0][0] + 3 * fall.y_events[0][0, 0]

    def exact(p):
        landing = np.sqrt(2 * (p[0] - p[2]) / p[1])
        return landing * (1 - 2 * p[1]) + 1 / p[1] + 3 * (p[0] - 0.5 / p[1])

    p = np.array([5, 2, 0.5])
    assert_same_derivatives(f, exact, p)
    with pytest.warns(at.AutotapeWarning, match="runs eagerly"):
        assert_allclose(at.function(f)(p), exact(p))
    with pytest.raises(at.AutotapeError, match="`events`"):
        at.vmap(f)(p[None])


def test_dense_output():
    def f(p):
        path = solve_ivp(lambda t, y: p[0] * y, (1, 0), [1.0], dense_output=True, **TIGHT).sol
        return path(p[1])[0] + np.sum(path([0.2, 0.9, 0.2]))

    def exact(p):
        return np.exp(p[0] * (p[1] - 1)) + 2 * np.exp(-0.8 * p[0]) + np.exp(-0.1 * p[0])

    assert_same_derivatives(f, exact, [0.7, 0.4])


def final(rate, k, y0=0.0, **options):
    return solve_ivp(rate, (0, 2), [y0], args=(k,), t_eval=[2], **options).y[0, 0]


MOVING_JUMPS = {
    "where": lambda t, y, k: np.where(y < 0.5, k, 3 * k),
    "if": lambda t, y, k: k + y if y[0] < 0.5 else 1.2 * k + y,
    "sign": lambda t, y, k: k * (2 + np.sign(y - 0.5)),
    "floor": lambda t, y, k: k + np.floor(y),
    "time": lambda t, y, k: np.where(t < k, 1.0, 0.0) - y,
}


@pytest.mark.parametrize("name", MOVING_JUMPS)
@pytest.mark.parametrize("transform", [at.grad, at.jacfwd])
@pytest.mark.parametrize("options", [{}, {"method": "LSODA", **TIGHT}], ids=["loose", "tight"])
def test_a_jump_that_moves_warns(name, transform, options):
    with pytest.warns(at.AutotapeWarning, match="terminal event"):
        transform(lambda k: final(MOVING_JUMPS[name], k, **options))(0.9)


@pytest.mark.parametrize("wrap", [at.vmap, lambda f: at.function(at.vmap(f))])
def test_a_jump_warns_only_if_it_is_met(wrap):
    slopes = wrap(at.grad(lambda k: final(MOVING_JUMPS["where"], k)))
    assert_allclose(slopes(np.array([0.1, 0.2])), 2)
    with pytest.warns(at.AutotapeWarning, match="jumps"):
        slopes(np.array([0.1, 0.9]))


@pytest.mark.parametrize(
    "rate",
    [
        lambda t, y, k: np.where(t < 0.7, k, 3 * k) - y,
        lambda t, y, k: k * np.floor(3 * t) - y if t > 0.1 else -k * y,
        lambda t, y, k: np.where(y < 0.5, k, k + 4 * (y - 0.5)),
        lambda t, y, k: k * (2 + np.tanh(300 * (y - 0.5))) if t >= 0 else y,
        lambda t, y, k: k * np.sign(y) + 2,
    ],
    ids=["fixed time", "many times", "kink", "steep", "at the start"],
)
def test_what_only_resembles_a_moving_jump_is_right_and_silent(rate):
    def f(k):
        return final(rate, k, **TIGHT)

    for transform in (at.grad, at.jacfwd):
        assert_allclose(transform(f)(0.9), (f(0.901) - f(0.899)) / 0.002, 1e-4)


def test_an_event_at_a_jump_needs_a_rate_for_each_side():
    def f(k, before, after):
        def switch(t, y, k):
            return y[0] - 0.5

        switch.terminal = True
        first = solve_ivp(before, (0, 2), [0.0], events=switch, args=(k,))
        return solve_ivp(after, (first.t[-1], 2), first.y[:, -1] - 1e-15, args=(k,)).y[0, -1]

    def slow(t, y, k):
        return k

    assert_allclose(at.grad(f)(0.9, slow, lambda t, y, k: 3 * k), 6)
    with pytest.warns(at.AutotapeWarning, match="each side"):
        at.grad(f)(0.9, slow, MOVING_JUMPS["where"])


def test_a_kink_is_a_jump_to_the_second_derivative():
    slope = at.grad(lambda k: final(lambda t, y, k: k + np.maximum(y, 0.5), k))
    for transform in (at.grad, at.jacfwd):
        with pytest.warns(at.AutotapeWarning, match="kink"):
            transform(slope)(0.9)


@pytest.mark.parametrize("times", [[0, 1, 1, 2], [0.5], [2, 1, 0]])
def test_odeint_takes_the_times_that_scipy_does(times):
    def f(p):
        return np.sum(odeint(lambda y, t, k: -k * y, p[0], times, (p[1],)))

    def exact(p):
        return np.sum(p[0] * np.exp(-p[1] * np.subtract(times, times[0])))

    assert_same_derivatives(f, exact, [2, 0.5], 1e-5)


def test_a_rate_that_drops_the_derivative_is_loud():
    with pytest.raises(at.AutotapeError, match="import autotape"):
        at.grad(lambda k: solve_ivp(lambda t, y: np.array([k * y[0]]), (0, 1), [1.0]).y[0, -1])(1.0)


def test_a_failed_solve():
    def f(y0):
        solution = solve_ivp(lambda t, y: y * y, (0, 2), [y0], t_eval=[0.5, 1.5], rtol=1e-8)
        return solution.y[0, -1]

    assert_allclose(at.grad(f)(1.0), 4, 1e-5)
    with pytest.raises(at.AutotapeError, match="solve_ivp failed"):
        at.vmap(f)(np.ones(2))


def cube_root(x, a):
    return x**3 - a


ROOTS = {
    "closure": lambda p: root(lambda x: [x[0] ** 3 - p[0], x[1] - x[0] * p[1]], [1, 1]).x[1],
    "lm": lambda p: root(cube_root, 1.0, p[0], "lm").x[0] * p[1],
    "krylov": lambda p: root(cube_root, [[1.0]], (p[0],), "krylov", tol=1e-12).x[0, 0] * p[1],
    "jac": lambda p: root(cube_root, p[1], (p[0],), jac=lambda x, a: [3 * x**2]).x[0] * p[1],
    "paired": lambda p: root(lambda x: (x**3 - p[0], [3 * x**2]), 1.0, jac=True).x[0] * p[1],
    "at_the_root": lambda p: root(lambda x: x**3 - p[0], 2.0).x[0] * p[1],
    "fixed_point": lambda p: fixed_point(lambda x, a: np.sqrt(a / x), 1, (p[0],)) * p[1],
    "broadcast": lambda p: fixed_point(lambda x: np.sqrt(p / x), 1.0, method="iteration")[0] * p[1],
}


def exact_root(p):
    return p[0] ** (1 / 3) * p[1]


@pytest.mark.parametrize("name", ROOTS)
def test_roots(name):
    assert_same_derivatives(ROOTS[name], exact_root, [8, 1.5])
    ps = np.array([[8, 1.5], [2, 1]])
    assert_allclose(at.vmap(at.grad(ROOTS[name]))(ps), at.vmap(at.grad(exact_root))(ps), 1e-6)
    assert_allclose(at.function(at.grad(ROOTS[name]))(ps[1]), at.grad(exact_root)(ps[1]), 1e-6)


def test_a_residual_that_branches():
    def f(p):
        return root(lambda x: x**3 - p[0] if x[0] > 0 else x - p[0], 1.0).x[0] * p[1]

    assert_same_derivatives(f, exact_root, [8, 1.5])


def test_roots_without_a_derivative_are_loud():
    with pytest.warns(at.AutotapeWarning, match="not found"):
        at.grad(lambda a: root(lambda x: x * x + a, 1.3).x[0])(1.0)
    with pytest.raises(at.AutotapeError, match="as many real equations"):
        at.grad(lambda a: root(lambda x: [x[0] - a, x[0]], 1.0, method="lm").x[0])(1.0)


@pytest.mark.parametrize(
    "solve",
    [
        lambda a: root(lambda x: x * x + a, 1.3, method="lm").x[0],
        lambda a: newton(lambda x: x * x + a, 1.3, disp=False),
        lambda a: brentq(lambda x: x**3 - a, 0, 9, maxiter=2, disp=False),
    ],
)
@pytest.mark.parametrize("transform", [at.grad, at.jacfwd])
def test_a_failure_that_scipy_does_not_report_warns(solve, transform):
    with pytest.warns(at.AutotapeWarning, match="not found"):
        transform(solve)(1.0)


def test_newtons_report_on_an_array_keeps_its_names():
    def f(a):
        return np.sum(newton(lambda x: x * x - a, np.ones(2), full_output=True).root)

    assert_allclose(at.grad(f)(np.array([4.0, 25.0])), [0.25, 0.1])


def test_shooting_nests_the_solvers():
    def speed(k):
        def miss(v):
            return (
                solve_ivp(
                    lambda t, y: [y[1], -k * k * y[0]], (0, 1), [0, v[0]], t_eval=[1], **TIGHT
                ).y[0]
                - 1
            )

        return root(miss, 1.0).x[0]

    assert_allclose(at.grad(speed)(0.7), at.grad(lambda k: k / np.sin(k))(0.7), 1e-6)


def rosenbrock(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@pytest.mark.parametrize(
    ("method", "curvature"),
    [
        ("L-BFGS-B", {}),
        ("trust-exact", {"hess": at.hessian(rosenbrock)}),
        ("trust-ncg", {"hessp": lambda x, v: at.hvp(rosenbrock, x, v)}),
    ],
)
def test_scipys_minimize(method, curvature):
    both = at.value_and_grad(rosenbrock)
    result = scipy.optimize.minimize(both, np.zeros(4), (), method, True, tol=1e-12, **curvature)
    assert_allclose(result.x, 1, 1e-5)


def test_scipys_least_squares_fits_a_differential_equation():
    times = np.linspace(0, 2, 5)

    def residuals(p):
        model = solve_ivp(lambda t, y: -p[1] * y, (0, 2), p[:1], t_eval=times, **TIGHT)
        return model.y[0] - 3 * np.exp(-0.7 * times)

    assert_allclose(
        scipy.optimize.least_squares(residuals, [1, 1], at.jacfwd(residuals)).x, [3, 0.7], 1e-6
    )


@pytest.mark.parametrize("method", ["Radau", "BDF", "LSODA"])
def test_scipys_stiff_solvers(method):
    def robertson(t, y):
        slow, fast = 0.04 * y[0] - 1e4 * y[1] * y[2], 3e7 * y[1] ** 2
        return np.stack([-slow, slow - fast, fast])

    options = {"jac": at.jacfwd(robertson, 1), "rtol": 1e-6, "atol": 1e-10}
    solution = scipy.integrate.solve_ivp(robertson, (0, 40), [1.0, 0, 0], method, **options)
    assert solution.njev
    assert_allclose(solution.y[:, -1], [0.7158271, 9.185535e-6, 0.2841637], 1e-4)


def test_a_float32_parameter_does_not_stall_a_tight_adjoint():
    def last(k):
        options = {"method": "DOP853", "rtol": 1e-12, "atol": 1e-12}
        return solve_ivp(lambda t, y: -k * y, (0, 2), [1.0], **options).y[0, -1]

    assert at.grad(last)(np.float32(0.5)) == pytest.approx(-2 * np.exp(-1), rel=1e-5)
