"""`sparse_jacobian` and `sparse_hessian`: their values, their passes, and when they look again."""

import itertools
import pickle
import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from scipy import integrate, optimize

import autotape as at
from autotape._sparsity import passes, plans, surveys
from autotape._sparsity.colouring import colour, colour_symmetric
from autotape.scipy import sparse
from tests.oracle import BACKENDS, assert_close
from tests.programs import sparse_derivatives as problems
from tests.programs.sparse_derivatives import HESSIANS, JACOBIANS

X = np.linspace(0.5, 1.5, 6)
both_ways = pytest.mark.parametrize(
    "wrap", [lambda f: f, lambda f: at.function(f, backend="numpy")], ids=["eager", "compiled"]
)


def dense(f, x, *args):
    return at.jacrev(f)(x, *args).reshape(-1, x.size)


def neighbours(x):
    return np.sin(x[1:]) * x[:-1]


@pytest.fixture
def searches(monkeypatch):
    """Gets an item for each time that a pattern is found."""
    found, original = [], surveys.pattern_of
    monkeypatch.setattr(surveys, "pattern_of", lambda *args: found.append(1) or original(*args))
    return found


@pytest.mark.parametrize("backend", [None, "native", pytest.param("xla", marks=pytest.mark.slow)])
@pytest.mark.parametrize("f", [*JACOBIANS, *HESSIANS], ids=lambda f: f.__name__)
def test_the_problems_match_dense_derivatives(f, backend, searches):
    x = (JACOBIANS | HESSIANS)[f](0.001)
    transform, g = (at.sparse_hessian, at.grad(f)) if f in HESSIANS else (at.sparse_jacobian, f)
    derivative = transform(at.function(f, backend=backend) if backend else f)
    for point in (x, 2 - x):
        got = derivative(point)
        assert type(got) is scipy.sparse.csr_array
        got.check_format()
        assert_close(got.toarray(), dense(g, point))
    assert len(searches) == 1


def arrow(x):
    return x[0] * x + np.concatenate([np.sum(x * x, keepdims=True), np.zeros(len(x) - 1)])


@pytest.mark.parametrize(
    ("f", "counts"),
    [(neighbours, (2, 0)), (problems.budgets, (0, 3)), (arrow, (2, 1)), (np.sum, (0, 1))],
)
def test_a_full_row_or_column_takes_few_passes(f, counts):
    x = np.linspace(1, 2, 50)
    assert colour(at.jacobian_sparsity(f, x)).counts == counts
    assert_close(at.sparse_jacobian(f)(x).toarray(), dense(f, x))


def test_with_symmetry_an_arrowhead_takes_two_passes():
    pattern = at.hessian_sparsity(problems.arrowhead, np.ones(50))
    assert colour_symmetric(pattern).counts == (2, 0)


@pytest.mark.parametrize("seed", range(20))
def test_random_matrices_come_back(seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, 30, 2)
    a = rng.normal(size=(height, width)) * (rng.random((height, width)) < 0.08)
    a[rng.random(height) < 0.06], a[:, rng.random(width) < 0.06] = 2, 3
    b = np.triu(np.resize(a, (width, width)))
    got = at.sparse_jacobian(lambda x: sparse.csr_array(a) @ x)(np.ones(width))
    assert got.nnz == np.count_nonzero(a) and np.array_equal(got.toarray(), a)
    hessian = at.sparse_hessian(lambda x: x @ (sparse.csr_array(b) @ x))
    assert_close(hessian(np.ones(width)).toarray(), b + b.T)
    assert hessian._call._plans[0][1].is_symmetric


def test_many_passes_run_a_few_at_a_time(monkeypatch):
    monkeypatch.setattr(passes, "_AT_ONCE", 2 * X.size)
    assert_close(at.sparse_jacobian(np.cumprod)(X).toarray(), dense(np.cumprod, X))


@pytest.mark.parametrize("backend", BACKENDS)
def test_a_later_call_of_compiled_passes_is_one_op(backend):
    jacobian = at.sparse_jacobian(at.function(neighbours, backend=backend))
    jacobian(X)
    with at.runtime.profile() as profile:
        got = jacobian(2 * X)
    assert [(cost.name, cost.calls) for cost in profile.ops] == [("call", 1)]
    assert [graph.backend for graph in profile.graphs] == [backend]
    assert_close(got.toarray(), dense(neighbours, 2 * X))


def branching(x):
    return x * np.roll(x, 1) if x[0] > 0 else (x * x)[::-1]


def with_cond(x):
    return at.cond(x[0] > 0, lambda x: x * np.roll(x, 1), lambda x: (x * x)[::-1], x)


def with_while(x):
    return at.while_loop(
        lambda s: s[0] < 1, lambda s: (s[0] + 1, s[1] * np.roll(s[1], 1)), (x[0], x)
    )[1]


@at.custom_jvp
def with_a_rule(x):
    return np.sort(x)


with_a_rule.defjvps(lambda t, out, x: t[np.argsort(x)])
inner = at.function(lambda x: np.sort(x) ** 2, backend="numpy")
CHANGING = {
    "if": branching,
    "cond": with_cond,
    "while": with_while,
    "sort": lambda x: np.sort(x) ** 2,
    "sort and sum": lambda x: np.append(np.sort(x)[:3] ** 2, np.sum(x**3)),
    "mask": lambda x: x[x > -1] ** 2,
    "rule": with_a_rule,
    "compiled part": lambda x: inner(x) * 2,
}


@both_ways
@pytest.mark.parametrize("name", CHANGING)
def test_another_path_gets_another_pattern(name, wrap, searches):
    f = CHANGING[name]
    jacobian = at.sparse_jacobian(wrap(f))
    hessian = at.sparse_hessian(wrap(lambda x: np.sum(np.sin(f(x)[:2]))))
    for x in (X, X * 1.01, -X, X, -X):
        assert_close(jacobian(x).toarray(), dense(f, x))
    assert len(searches) == 2
    for x in (X, -X):
        assert_close(hessian(x).toarray(), at.hessian(hessian.__wrapped__)(x))


@both_ways
def test_other_indices_and_sizes_get_another_pattern(wrap, searches):
    table = np.array([0, 1])

    def f(x, picks, scale=1.0):
        return scale * x[picks] * x[table]

    jacobian, picks = at.sparse_jacobian(wrap(f)), np.array([2, 3])
    for change in (picks[:0], picks, table):
        change += 1
        assert_close(jacobian(X, picks, scale=2.0).toarray(), dense(f, X, picks, 2.0))
        assert_close(jacobian(X[:5], picks).toarray(), dense(f, X[:5], picks))
    assert len(searches) == 6


@both_ways
def test_a_loop_is_seen_step_by_step(wrap):
    def f(x):
        return at.scan(lambda last, y: (y, last * y), x[0], x[1:])[1]

    got = at.sparse_jacobian(wrap(f))(X)
    assert got.nnz == 10
    assert_close(got.toarray(), dense(f, X))


def test_zeros_stay_stored_and_results_share_nothing():
    jacobian = at.sparse_jacobian(neighbours)
    first = jacobian(np.zeros(6))
    assert first.nnz == 10
    first.eliminate_zeros()
    assert_close(jacobian(X).toarray(), dense(neighbours, X))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@both_ways
def test_an_infinite_slope_spoils_no_other_entry(wrap):
    got = at.sparse_jacobian(wrap(lambda x: np.cbrt(x[1:]) + x[:-1]))(np.array([1.0, 0, 1]))
    assert got.data.tolist() == [1, np.inf, 1, 1 / 3]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@both_ways
def test_an_unexplained_nan_warns(wrap):
    jacobian = at.sparse_jacobian(wrap(lambda x: np.cbrt(x) ** 3))
    jacobian(X)
    with pytest.warns(at.AutotapeWarning, match="NaN"):
        jacobian(X - X[0])


@both_ways
def test_nests_lie_end_to_end(wrap):
    def f(a, n, b):
        return {"p": a * b["x"][:n], "q": (np.arange(2), np.sum(b["x"]))}

    got = at.sparse_jacobian(wrap(f), (0, 2))(np.float16([2, 3]), 2, {"x": np.float32([4, 5, 6])})
    want = [[4, 0, 2, 0, 0], [0, 5, 0, 3, 0], [0] * 5, [0] * 5, [0, 0, 1, 1, 1]]
    assert got.toarray().tolist() == want and got.dtype == np.float32


@both_ways
@pytest.mark.parametrize(
    ("f", "x", "shape"),
    [(np.sin, np.zeros(0), (0, 0)), (np.floor, X, (6, 6)), (np.sum, X[:0], (1, 0))],
)
def test_a_derivative_with_no_entry(f, x, shape, wrap):
    got = at.sparse_jacobian(wrap(f))(x)
    assert (got.shape, got.nnz) == (shape, 0)


def test_a_custom_gradient_whose_hessian_is_not_symmetric():
    @at.custom_gradient
    def f(x):
        return np.sum(x), lambda g: g * x * np.roll(x, 1)

    want = at.hessian(f)(X)
    assert not np.allclose(want, want.T)
    for sparsity in (None, want):
        assert_close(at.sparse_hessian(f, sparsity=sparsity)(X).toarray(), want)


@pytest.mark.parametrize("outer", [at.grad, at.function, lambda f: at.function(at.grad(f))])
def test_a_sparse_jacobian_inside_another_transform(outer):
    def residual(x):
        return 3 * x + np.roll(x, 1) ** 2

    def step(jacobian, solve):
        return outer(lambda x: np.sum(solve(jacobian(residual)(x), residual(x))))(X)

    got = step(at.sparse_jacobian, sparse.linalg.spsolve)
    assert_close(got, step(at.jacfwd, np.linalg.solve))


def test_passes_that_take_another_path_than_the_survey_widen_the_pattern():
    shifts = itertools.chain([0], itertools.repeat(1))
    got = at.sparse_jacobian(lambda x: np.roll(x * x, next(shifts)))(X)
    assert_close(got.toarray(), np.roll(np.diag(2 * X), 1, 0))


def test_a_trace_for_any_size_gets_a_pattern_for_each():
    product = at.function(
        lambda x: at.sparse_jacobian(neighbours)(x) @ x, input_signature=[(None,)]
    )
    for x in (X, X[:4]):
        assert_close(product(x), dense(neighbours, x) @ x)


def test_a_compiled_call_that_has_no_python_counts_as_dense():
    pull = at.vjp(at.function(np.sin, backend="numpy"), X)[1]
    got = at.sparse_jacobian(lambda g: pull(g)[0])(X)
    assert got.nnz == 36
    assert_close(got.toarray(), np.diag(np.cos(X)))


def test_it_pickles():
    (jacobian := at.sparse_jacobian(problems.budgets, sparsity=np.ones((6, 6))))(X)
    assert_close(pickle.loads(pickle.dumps(jacobian))(X).data, jacobian(X).data)


@both_ways
def test_scipys_solvers_take_them(wrap):
    @wrap
    def residuals(x):
        return np.concatenate([10 * (x[1:] - x[:-1] ** 2), 1 - x])

    fit = optimize.least_squares(residuals, X, at.sparse_jacobian(residuals), loss="soft_l1")
    assert_close(fit.x, np.ones(6), 1e-4)

    @wrap
    def rate(t, y):
        return 100 * (np.roll(y, 1) - y)

    for method in ("BDF", "Radau"):
        path = integrate.solve_ivp(rate, (0, 1), X, method, jac=at.sparse_jacobian(rate, 1))
        assert_close(path.y[:, -1], np.ones(6), 1e-3)

    f, ring = wrap(problems.chain), wrap(lambda x: x[1:] ** 2 + x[:-1] ** 2)
    curvature = at.sparse_hessian(wrap(lambda x, v: v @ ring(x)))
    rings = optimize.NonlinearConstraint(ring, 2, 2, at.sparse_jacobian(ring), curvature)
    derivatives = {"jac": at.grad(f), "hess": at.sparse_hessian(f)}
    best = optimize.minimize(f, X, method="trust-constr", constraints=rings, **derivatives)
    assert_close(best.x, np.ones(6), 1e-6)


@pytest.mark.parametrize("wrap", [lambda f: f, pytest.param(at.function, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "f", [neighbours, problems.budgets, arrow, problems.arrowhead, problems.chain]
)
def test_a_given_pattern_that_misses_any_entry_is_caught(f, wrap, searches):
    is_hessian = f in HESSIANS
    transform = at.sparse_hessian if is_hessian else at.sparse_jacobian
    want = dense(at.grad(f) if is_hessian else f, X)
    pattern = np.triu(want) if is_hessian else want
    assert_close(transform(wrap(f), sparsity=pattern)(X).toarray(), want)
    for i, j in np.argwhere(pattern):
        fewer = pattern != 0
        fewer[i, j] = False
        either = f"row {i} and column {j}" + f"|row {j} and column {i}" * is_hessian
        with pytest.raises(at.AutotapeError, match=f"misses a nonzero.*({either})"):
            transform(wrap(f), sparsity=scipy.sparse.coo_matrix(fewer))(X)
    assert not searches


def test_a_given_pattern_is_checked_at_every_call_and_for_small_entries():
    jacobian = at.sparse_jacobian(lambda x: x + 1e-9 * x[::-1] ** 2, sparsity=np.eye(6))
    jacobian(np.zeros(6))
    with pytest.raises(ValueError, match="misses a nonzero"):
        jacobian(X)


def test_a_tolerance_is_not_taken_for_a_missing_entry():
    def f(x):
        return sparse.linalg.cg(sparse.diags_array(x), np.ones(x.size), rtol=1e-4)[0]

    x = np.linspace(1, 2, 30)
    assert_close(at.sparse_jacobian(f, sparsity=np.eye(30))(x).data, -1 / x**2, 1e-3)


def shuffled(x, rng=np.random.default_rng(0)):  # noqa: B008
    return x[rng.permutation(len(x))]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: at.sparse_jacobian(neighbours, sparsity=np.eye(6))(X), r"derivative \(5, 6\)"),
        (lambda: at.sparse_jacobian(neighbours, sparsity=np.ones((1, 6)))(X), "has shape"),
        (lambda: at.sparse_jacobian(neighbours, sparsity=np.eye(5))(X), "has shape"),
        (lambda: at.sparse_jacobian(neighbours, sparsity="banded"), "two axes"),
        (lambda: at.sparse_hessian(np.sum, sparsity=np.ones((2, 6))), "square"),
        (lambda: at.vmap(at.sparse_jacobian(np.sin, sparsity=[[1]]))(X), "cannot be checked"),
        (lambda: at.sparse_hessian(neighbours)(X), "scalar"),
        (lambda: at.sparse_jacobian(lambda x: None)(X), "forget to return"),
        (lambda: at.sparse_jacobian(neighbours)(np.arange(3)), "integer"),
        (lambda: at.sparse_jacobian(neighbours)(X * 1j), "complex"),
        (lambda: at.jacobian_sparsity(np.fft.fft, X), "complex"),
        (lambda: at.sparse_jacobian(neighbours, 1)(X), "argnums"),
        (lambda: at.sparse_jacobian(shuffled)(np.ones(50)), "different paths"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(at.AutotapeError, match=message):
        call()


@pytest.mark.parametrize(
    "call",
    [
        at.sparse_jacobian(lambda x: x / np.sum(x)),
        at.sparse_hessian(lambda x: np.sum(x) ** 2),
        lambda x: at.jacobian_sparsity(lambda x: np.fft.fft(x).real, x),
        pytest.param(at.sparse_jacobian(np.cumsum), marks=pytest.mark.slow),
    ],
)
def test_a_dense_pattern_refuses_before_it_fills_the_memory(call):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="100,000 by 100,000 derivative is too dense"):
            call(np.ones(100_000))
        assert tracemalloc.get_traced_memory()[1] < 300e6
    finally:
        tracemalloc.stop()


def test_so_does_one_that_takes_too_many_passes(monkeypatch):
    monkeypatch.setattr(plans, "most_entries", lambda *lengths: 8)
    with pytest.raises(ValueError, match="takes 6 passes"):
        at.sparse_jacobian(np.sin, sparsity=np.ones((6, 6)))(X)


def test_a_dense_value_on_the_way_is_no_obstacle():
    def f(x):
        return np.append(x * x, np.var(x))

    x = np.linspace(0, 1, 20_000)
    got = at.sparse_jacobian(f)(x)
    assert got.nnz == 2 * x.size
    assert_close(got.data, np.append(2 * x, at.grad(np.var)(x)))
