"""Small linear algebra, which the native backend does without LAPACK."""

import numpy as np
import pytest

import autotape as at
from autotape._backends.native import jit
from autotape._ops import primitives as ops
from autotape.scipy import stats
from tests.backends.fallbacks import compiled, natively
from tests.oracle import assert_close


def by_minors(a):
    n = len(a)
    minors = [[np.delete(np.delete(a, i, 0), j, 1) for j in range(n)] for i in range(n)]
    return np.linalg.det(np.array(minors)) * (-1) ** np.add.outer(range(n), range(n))


@pytest.mark.parametrize(
    ("n", "columns", "dtype"),
    [(1, 1, "f8"), (2, 19, "f4"), (3, 3, "f8"), (4, 1, "f8"), (5, 2, "f4"), (16, 11, "f8")],
)
def test_stacks_that_broadcast(n, columns, dtype):
    def f(a, b, positive):
        return [
            ops.solve(a.mT, b),
            ops.inv(a),
            ops.det(a),
            *ops.slogdet(a),
            ops.cofactors(a),
            ops.cholesky(np.tril(positive)),
            ops.solve_triangular(positive, b, lower=True),
            ops.solve_triangular(positive, b[..., ::-1], lower=False),
        ]

    rng = np.random.default_rng(n)
    a, b = rng.normal(size=(5, 1, n, n)), rng.normal(size=(3, n, columns))
    args = [x.astype(dtype) for x in (a, b, a @ a.mT + n * np.eye(n))]
    assert_close(natively(f, *args), f(*args), 1e-12 if dtype == "f8" else 1e-6)


@pytest.mark.parametrize("n", [3, 9])
def test_the_residual_is_small_however_ill_conditioned(n):
    rng = np.random.default_rng(0)
    u, v = np.linalg.qr(rng.normal(size=(2, 200, n, n))).Q
    a, b = u * np.logspace(0, -13, n) @ v, rng.normal(size=(200, n, 1))
    a[::2, 0, 0] = 1e-18
    (x,) = natively(lambda a, b: [ops.solve(a, b)], a, b)
    assert (abs(a @ x - b).max((1, 2)) < 1e-15 * abs(x).max((1, 2))).all()


@pytest.mark.parametrize("n", [2, 3, 4, 6])
def test_determinants_of_singular_matrices(n):
    a = np.random.default_rng(n).normal(size=(5, n, n))
    a[0, -1], a[1, :, 0], a[2, :2], a[3], a[4, :, -1] = a[0, 0], 0, 0, 1, 0
    det, sign, log, cofactors = natively(
        lambda a: [ops.det(a), *ops.slogdet(a), ops.cofactors(a)], a
    )
    assert not det.any() and not sign.any() and (log == -np.inf).all()
    np.testing.assert_allclose(cofactors, [*map(by_minors, a)], atol=1e-13)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_determinants_whose_partial_products_are_out_of_range():
    def f(a):
        return [ops.det(a), *ops.slogdet(a)]

    powers = [[200, 200, -200, -190], [-160, -160, 200, 100], [200] * 4, [-200] * 4]
    a = np.array([np.diag(10.0 ** np.array(row) * [1, -1, 1, 1]) for row in powers])
    np.testing.assert_allclose(natively(f, a), f(a), rtol=1e-12)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("n", [2, 5])
def test_nan_anywhere_is_seen(n):
    a = np.where(np.eye(n * n).reshape(-1, n, n), np.nan, np.eye(n) + 0.1)
    for x in natively(lambda a: [ops.det(a), ops.inv(a), ops.cofactors(a)], a):
        assert np.isnan(x).all()


@pytest.mark.parametrize("n", [2, 7])
@pytest.mark.parametrize(
    "f",
    [
        ops.inv,
        ops.cholesky,
        lambda a: ops.solve(a, a),
        lambda a: ops.solve_triangular(a, a, lower=True),
    ],
)
def test_one_bad_matrix_in_a_stack_fails(f, n):
    good = np.stack([np.eye(n)] * 3)
    bad = good.copy()
    bad[1, -1, -1] = 0
    run = compiled(lambda a: [f(a)], good)
    with pytest.raises(np.linalg.LinAlgError):
        run(bad)
    assert_close(run(good)[0], good)


@pytest.mark.parametrize("n", [1, 2, 3, 6])
def test_the_second_derivative_of_a_determinant(n):
    a, direction = np.random.default_rng(n).normal(size=(2, 4, n, n))
    a[0, -1], a[1, :2], a[2] = a[0, 0], 0, 0
    args = a, direction[:2, None] * 1e9
    assert_close(natively(lambda *xs: [ops.cofactors(*xs)], *args), ops.cofactors(*args), 1e-12)


ORDERS = [17, 23, 24, 25, 48, 61, 130]


@pytest.fixture(params=[32, 64])
def either_width(request, monkeypatch):
    monkeypatch.setattr(jit, "_vector_bytes", lambda: request.param)


@pytest.mark.parametrize(
    ("n", "columns", "dtype"), [*zip(ORDERS, [1, 70, 3, 24, 49, 13, 64], "dfddfdd")]
)
def test_larger_triangles_go_by_tiles(either_width, n, columns, dtype):
    def f(lower, b, a, packed, swaps):
        """The NaNs in the halves that are not to be read reach nothing."""
        return [
            ops.cholesky(lower),
            ops.solve_triangular(lower, b, lower=True),
            ops.solve_triangular(lower.mT, b[..., ::-1], lower=False),
            *[ops.solve_factored(a, b, packed, swaps, transposed=t) for t in (False, True)],
        ]

    rng = np.random.default_rng(n)
    a, b = rng.normal(size=(2, 1, n, n)), rng.normal(size=(3, n, columns)).astype(dtype)
    lower = np.where(np.tri(n), a @ a.mT + n * np.eye(n), np.nan).astype(dtype)
    packed, swaps = ops.lu(a := np.linalg.qr(a).Q.astype(dtype))
    found = natively(f, lower, b, a, packed, swaps[..., None, :])
    lower = np.nan_to_num(lower)
    expected = [
        np.linalg.cholesky(lower),
        *map(np.linalg.solve, (lower, lower.mT, a, a.mT), (b, b[..., ::-1], b, b)),
    ]
    assert_close(found, expected, 1e-12 if dtype == "d" else 1e-4)


@pytest.mark.parametrize("shape", [(2, 2), (3, 7, 4), (2, 1, 5, 9), (130, 130)])
@pytest.mark.parametrize("dtype", "fdi")
def test_lu_pivots_as_it_does_eagerly_even_at_ties(shape, dtype):
    a = np.random.default_rng(0).integers(-2, 3, shape).astype(dtype)
    (packed, swaps), expected = natively(lambda a: list(ops.lu(a)), a), ops.lu(a)
    np.testing.assert_array_equal(swaps, expected[1], strict=True)
    assert_close(packed, expected[0], 1e-5 if dtype == "f" else 1e-12)


@pytest.mark.parametrize("place", [0, 20, 49])
def test_tiles_fail_where_lapack_does(place):
    def solve(a, swaps):
        return [ops.solve_factored(a, a, a, swaps, transposed=False)]

    good, swaps = np.eye(50), np.arange(50)[None]
    bad = np.diag(np.arange(50) != place) * 1.0
    for run, args in [
        (compiled(lambda a: [ops.cholesky(a)], good), [bad]),
        (compiled(lambda a: [ops.solve_triangular(a, a, lower=False)], good), [bad]),
        (compiled(solve, good, swaps), [bad, swaps]),
    ]:
        with pytest.raises(np.linalg.LinAlgError):
            run(*args)
    for wrong in -1, 50:
        with pytest.raises(IndexError):
            compiled(solve, good, swaps)(good, np.where(swaps == place, wrong, swaps))


def test_a_loop_of_larger_factors_never_returns_to_python():
    def loss(a, b):
        def step(x, _):
            factor = np.linalg.cholesky(a @ a.T + x @ x.T + np.eye(30))
            return np.tanh(ops.solve_triangular(factor, x, lower=True)) + b, None

        return np.sum(at.scan(step, b, np.zeros(12))[0] ** 2)

    def f(*args):
        return list(at.grad(loss, (0, 1))(*args))

    args = np.random.default_rng(0).normal(size=(2, 30, 30))
    assert_close(natively(f, *args), f(*args), 1e-9)


def test_large_matrices_are_left_to_lapack():
    natively(lambda a: [ops.inv(a)], np.eye(40), in_python=["inv"])
    natively(lambda a: [ops.cholesky(a)], np.eye(600), in_python=["cholesky"])


@pytest.mark.parametrize(
    "misfit",
    [
        lambda e, s: e @ np.linalg.solve(s, e) + np.log(np.linalg.det(s)),
        lambda e, s: -stats.multivariate_normal.logpdf(e, np.zeros(2), s),
    ],
)
def test_a_kalman_gradient_never_returns_to_python(misfit):
    def loss(p, observations):
        a = np.eye(4) * p[0] + np.eye(4, k=2) * 0.1
        h, q, r = np.eye(2, 4), np.eye(4) * p[1], np.eye(2) * p[2]

        def step(state, y):
            x, cov = a @ state[0], a @ state[1] @ a.T + q
            innovation, s = y - h @ x, h @ cov @ h.T + r
            gain = np.linalg.solve(s, h @ cov).T
            return (x + gain @ innovation, cov - gain @ h @ cov), misfit(innovation, s)

        return np.mean(at.scan(step, (np.zeros(4), np.eye(4)), observations)[1])

    def f(*args):
        return list(at.value_and_grad(loss)(*args))

    args = np.array([0.9, 0.1, 0.5]), np.random.default_rng(0).normal(size=(12, 2))
    assert_close(natively(f, *args), f(*args))
