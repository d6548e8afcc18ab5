"""One principle decides, in both modes and compiled; and a NaN that is left is loud."""

import numpy as np
import pytest

import autotape as at
from tests.oracle import BACKENDS

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

POINTS = np.array([0.0, 1.0])
WEIGHTS = np.array([0.0, 2.0])


def columns(f):
    return lambda x: np.stack([at.jvp(f, (x,), (v,))[1] for v in np.eye(len(x))], -1)


def rows(f):
    def jacobian(x):
        y, pullback = at.vjp(f, x)
        seeds = np.eye(y.size).reshape(-1, *y.shape)
        return np.stack([pullback(w)[0] for w in seeds]).reshape(*y.shape, -1)

    return jacobian


def taped(f):
    def jacobian(x):
        with at.GradientTape() as tape:
            tape.watch(x := at.tensor(x))
            y = f(x)
        return tape.jacobian(y, x)

    return jacobian


MODES = {
    "jacrev": at.jacrev,
    "jacfwd": at.jacfwd,
    "vjp": rows,
    "jvp": columns,
    "tape": taped,
    "batched": lambda f: lambda x: at.vmap(at.jacrev(f))(np.stack([x, x]))[1],
    "of a compiled call": lambda f: at.jacrev(at.function(f)),
    "forward, of a compiled call": lambda f: at.jacfwd(at.function(f)),
} | {
    f"{mode.__name__} on {backend}": lambda f, mode=mode, backend=backend: at.function(
        mode(f), backend=backend
    )
    for mode in (at.jacrev, at.jacfwd)
    for backend in ("numpy", "native", "xla")
}
each_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


def n_body(x):
    r = np.sqrt((x[:, None] - x) ** 2)
    r[r > 0] = 1 / r[r > 0]
    return np.triu(r, 1).sum()


def distances(x):
    d = x[:, None] - x
    return np.sqrt(d * d)


def filled(x):
    y = x + 1
    y[0] = 0
    return np.sum(np.cbrt(y))


def positive(x):
    return np.where(x > 0, x, 0)


def branch(f, x):
    return at.cond(x[1] > 0, f, np.negative, x)


def each(f, x):
    return at.scan(lambda _, x: (0.0, f(x)), 0.0, x)[1]


def twice(f, x):
    return at.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, f(s[1])), (0, x))[1]


def unused_last_state(x):
    def step(state, drop):
        return np.sqrt(state - drop), state

    return at.scan(step, x[1], np.array([0.0, 1.0]))[1][1] + x[0]


def constant_first_state(x):
    return at.scan(lambda state, _: (np.cbrt(state) + x[0], None), 0.0, None, length=2)[0]


def read_in_part(x):
    roots = np.sqrt(x)
    return at.scan(lambda total, _: (total + roots[1], None), 0.0, None, length=2)[0]


FAR, INF = [-800, 0, 800], np.inf
RIGHT = {
    "sigmoid": (lambda x: np.sum(1 / (1 + np.exp(-x))), FAR, [0, 0.25, 0]),
    "sigmoid as a power": (lambda x: np.sum((1 + np.exp(-x)) ** -1), FAR, [0, 0.25, 0]),
    "swish": (lambda x: np.sum(x / (1 + np.exp(-x))), FAR, [0, 0.5, 1]),
    "tanh": (lambda x: np.sum(1 - 2 / (1 + np.exp(x) ** 2)), FAR, [0, 1, 0]),
    "sech": (lambda x: np.sum(1 / np.cosh(x)), FAR, [0, 0, 0]),
    "gumbel": (lambda x: np.sum(np.exp(-np.exp(-x))), FAR, [0, np.exp(-1), 0]),
    "elo": (lambda x: np.sum(1 / (1 + 10**x)), FAR, [0, -np.log(10) / 4, 0]),
    "growth": (lambda x: 1 / (1 + x[0] * np.exp(x[1])), [2, 800], [0, 0]),
    "distances": (lambda x: np.sum(distances(x)), [0, 1], [-2, 2]),
    "kernel": (lambda x: np.sum(np.exp(-distances(POINTS / x[0]))), [2], [np.exp(-0.5) / 2]),
    "root as a power": (lambda x: np.sum(((x[:, None] - x) ** 2) ** 0.5), [0, 1], [-2, 2]),
    "a zero numerator": (lambda x: np.sum(np.cbrt(POINTS / x[0])), [1], [-1 / 3]),
    "a zero factor before": (lambda x: np.sum(np.cbrt(POINTS * x[0])), [1], [1 / 3]),
    "a zero factor after": (lambda x: np.sum(WEIGHTS * np.sqrt(x)), [0, 1], [0, 1]),
    "a bound before": (lambda x: np.sum(np.maximum(x, 0) ** 0.25), [-1, 1], [0, 0.25]),
    "a bound after": (lambda x: np.sum(np.maximum(np.log(x), -100)), [0, 1], [0, 1]),
    "a choice before": (lambda x: np.sum(np.cbrt(np.where(x > 0, x, 0))), [-1, 1], [0, 1 / 3]),
    "the largest": (lambda x: np.max(np.sqrt(x)), [0, 1], [0, 0.5]),
    "a write before": (filled, [5, 0], [0, 1 / 3]),
    "padding": (lambda x: np.sum(np.cbrt(np.concatenate([x, [0.0]]))), [1], [1 / 3]),
    "a choice in a branch": (lambda x: np.sum(branch(positive, np.cbrt(x))), [0, 1], [0, 1 / 3]),
    "a root in a branch": (lambda x: np.sum(positive(branch(np.cbrt, x))), [0, 1], [0, 1 / 3]),
    "a root after a branch": (lambda x: np.sum(np.cbrt(branch(positive, x))), [0, 1], [0, 1 / 3]),
    "a choice in a scan": (lambda x: np.sum(each(positive, np.cbrt(x))), [0, 1], [0, 1 / 3]),
    "a root in a scan": (lambda x: np.sum(positive(each(np.cbrt, x))), [0, 1], [0, 1 / 3]),
    "a root after a scan": (lambda x: np.sum(np.cbrt(each(positive, x))), [0, 1], [0, 1 / 3]),
    "a choice in a loop": (lambda x: np.sum(twice(positive, np.cbrt(x))), [0, 1], [0, 1 / 3]),
    "a root in a loop": (lambda x: np.sum(positive(twice(np.cbrt, x))), [0, 1], [0, 1 / 9]),
    "an unused last state": (unused_last_state, [1, 1], [1, 0.5]),
    "a constant first state": (constant_first_state, [1], [4 / 3]),
    "a constant that a scan reads in part": (read_in_part, [0, 1], [0, 1]),
    "a sigmoid in a scan": (lambda x: np.sum(1 / (1 + each(np.exp, -x))), FAR, [0, 0.25, 0]),
    "rows of a scan": (lambda x: each(np.cbrt, x), [0, 1], [[INF, 0], [0, 1 / 3]]),
    "rows of sqrt": (np.sqrt, [0, 1], [[INF, 0], [0, 0.5]]),
    "rows of cbrt": (lambda x: np.cbrt(x**2 - 1)[::-1], [0, 1], [[0, INF], [0, 0]]),
    "rows of log": (np.log, [0, 1], [[INF, 0], [0, 1]]),
    "rows of exp": (np.exp, [800, 0], [[INF, 0], [0, 1]]),
}

LOUD = {
    "a root squared": lambda x: np.sqrt(x) ** 2,
    "a root times itself": lambda x: np.sqrt(x) * np.sqrt(x),
    "a root of a cube": lambda x: np.cbrt(x**3),
    "a root of a product": lambda x: np.cbrt(x * x * x),
    "a power of a cube": lambda x: (x**3) ** (1 / 3),
    "a root of a square of a root": lambda x: np.sqrt(np.sqrt(x) ** 2) ** 2,
    "two roots": lambda x: np.cbrt(x**2) * np.cbrt(x),
    "two poles": lambda x: 1 / (1 + 1 / x),
    "a pole in an exponent": lambda x: 1 / np.exp(-np.log(x)),
    "a pole beside an overflow": lambda x: np.exp(np.log(x)) + 1 / np.exp(x + 800),
}


@each_mode
@pytest.mark.parametrize("name", RIGHT)
def test_an_element_that_is_unused_or_does_not_move_contributes_nothing(name, mode):
    f, x, expected = RIGHT[name]
    np.testing.assert_allclose(mode(f)(np.array(x, float)), expected, rtol=1e-12)


@pytest.mark.parametrize("mode", [mode for mode in MODES if mode != "batched"])
def test_distances_replaced_through_a_boolean_mask(mode):
    assert np.asarray(MODES[mode](n_body)(POINTS)).tolist() == [1, -1]


@each_mode
@pytest.mark.parametrize("name", LOUD)
def test_a_zero_slope_at_one_point_does_not_silence_an_infinite_one(name, mode):
    with pytest.warns(at.AutotapeWarning, match="NaN.*check_numerics"):
        assert np.isnan(np.asarray(mode(lambda x: np.sum(LOUD[name](x)))(np.zeros(1)))).all()


@each_mode
@pytest.mark.parametrize(
    "outer",
    [
        np.log,
        np.log1p,
        np.sqrt,
        np.arcsinh,
        lambda x: x**0.25,
        lambda x: np.log(x @ np.ones(1)),
        lambda x: each(np.log, x),
    ],
)
def test_an_overflow_that_reaches_the_result_has_no_finite_derivative(outer, mode):
    slope = mode(lambda x: np.sum(outer(1 + np.exp(x))))(np.array([800.0]))
    assert not np.isfinite(np.asarray(slope)).any()


@each_mode
@pytest.mark.parametrize("x", [np.nan, -1.0])
def test_a_nan_in_the_input_or_the_value_needs_no_warning(x, mode):
    assert np.isnan(np.asarray(mode(lambda x: np.sum(np.sqrt(x)))(np.array([x])))).all()


@pytest.mark.parametrize("outer", [at.jacfwd, at.jacrev])
@pytest.mark.parametrize("inner", [at.jacfwd, at.jacrev])
def test_a_zero_that_an_outer_derivative_moves_keeps_its_slope(inner, outer):
    def slope(w):
        return inner(lambda x: w * np.sqrt(x))(np.array([4.0, 1.0])).sum(0)

    np.testing.assert_array_equal(outer(slope)(WEIGHTS), [[0.25, 0], [0, 0.5]])


def test_a_zero_seed_keeps_its_slope():
    x = np.array([4.0, 1.0])
    for linear in (lambda v: at.jvp(np.sqrt, (x,), (v,))[1], lambda w: at.vjp(np.sqrt, x)[1](w)[0]):
        for outer in (at.jacfwd, at.jacrev):
            np.testing.assert_array_equal(outer(linear)(WEIGHTS), [[0.25, 0], [0, 0.5]])


@pytest.mark.parametrize(
    "root",
    [
        lambda y: at.cond(y[1] > 0, np.sqrt, np.negative, y),
        lambda y: at.scan(lambda y, _: (np.sqrt(y), None), y, None, length=1)[0],
        lambda y: at.while_loop(lambda y: y[1] > 3, np.sqrt, y),
        at.function(np.sqrt),
    ],
)
@pytest.mark.parametrize("transform", [at.grad, at.jacfwd])
def test_a_constant_zero_outside_a_graph_silences_a_slope_inside(root, transform):
    derivative = transform(lambda x: np.sum(root(x * np.array([0.0, 4.0]))))
    for f in (derivative, at.function(derivative)):
        assert f(np.ones(2)).tolist() == [0, 1]


@pytest.mark.parametrize("transform", [at.grad, at.jacfwd])
def test_a_rule_hides_its_slope_from_a_constant_zero_and_so_warns(transform):
    root = at.recompute_grad(np.sqrt)
    with pytest.warns(at.AutotapeWarning, match="NaN"):
        transform(lambda x: np.sum(root(x * np.array([0.0, 4.0]))))(np.ones(2))


def test_a_second_derivative_at_a_turning_point_under_a_root_warns():
    with pytest.warns(at.AutotapeWarning, match="kink"):
        at.hessian(lambda x: np.sum(np.cos(np.sqrt(x**2))))(np.zeros(2))


def test_a_zero_that_a_rule_passes_to_a_transform_may_be_an_accident():
    @at.custom_gradient
    def root(x):
        return np.sqrt(x), lambda g: at.vjp(np.sqrt, x)[1](g)[0]

    with pytest.warns(at.AutotapeWarning, match="NaN"):
        at.grad(lambda x: np.sum(root(x) ** 2))(np.zeros(2))


def test_tapes_and_accumulators_warn_too():
    x = at.tensor(0.0)
    with at.GradientTape() as tape, at.ForwardAccumulator(x, 1.0) as accumulator:
        tape.watch(x)
        y = np.sqrt(x) ** 2
    for derivative in (lambda: tape.gradient(y, x), lambda: accumulator.jvp(y)):
        with pytest.warns(at.AutotapeWarning, match="NaN"):
            derivative()


def test_a_gradient_taken_in_a_compiled_loop_warns():
    def descend(x):
        step = at.grad(lambda x: np.sqrt(x) ** 2)
        return at.scan(lambda x, _: (x - step(x), None), x, None, length=2)[0]

    with pytest.warns(at.AutotapeWarning, match="NaN"):
        at.function(descend)(np.float64(0))


@pytest.mark.parametrize("backend", ["numpy", "native"])  # xla leaves variables on its device
def test_a_compiled_step_warns_of_a_nan_that_it_only_assigns(backend):
    v = at.Variable(np.zeros(2))

    def step():
        v.assign_sub(at.grad(lambda x: np.sum(np.sqrt(x) ** 2))(v[...]))

    with pytest.warns(at.AutotapeWarning, match="NaN"):
        at.function(step, backend=backend)()


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_nan_is_found_in_the_rows_of_a_large_gradient(backend):
    slope = at.grad(lambda table: np.sum(np.sqrt(table[[3, 7]]) ** 2))
    for f in (slope, at.function(slope, backend=backend)):
        with pytest.warns(at.AutotapeWarning, match="NaN"):
            f(np.zeros((10_000, 4)))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    "use",
    [lambda g: 2 * g, np.isnan, lambda g: np.where(g > -1, 1.0, 2.0), lambda g: np.fmax(g, -1)],
)
def test_safeguards_hold_whichever_call_first_needs_them(use, backend):
    steps = at.Variable(0.0)

    def step(x):
        steps.assign_add(1)
        return use(at.grad(lambda x: np.sum(1 / (1 + np.exp(-x))))(x))

    compiled = at.function(step, backend=backend)
    for x in np.array([[0.0, 1], [-800, 1], [2, 1], [0, -800]]):
        np.testing.assert_allclose(compiled(x), step(x), 1e-12)
    assert steps.numpy() == 8
