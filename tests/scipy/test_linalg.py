"""`scipy.linalg` and `scipy.signal` at special points, at sizes that change method, and misused."""

import itertools
from functools import partial

import numpy as np
import pytest
import scipy.linalg
import scipy.signal

import autotape as at
from autotape.scipy import linalg, signal
from tests.oracle import assert_close, difference

RNG = np.random.default_rng(0)
DIRECTION = RNG.normal(size=(3, 3))


def check_two_orders(f, a, direction=DIRECTION):
    def slope(a):
        return at.jvp(f, (a,), (direction,))[1]

    (want,) = difference(lambda a: [np.asarray(f(a))], [a], [direction], 1e-3)
    assert_close(slope(a), want, 1e-7)
    assert_close(np.sum(at.jacrev(f)(a) * direction, (-2, -1)), want, 1e-7)
    (bend,) = difference(lambda a: [slope(a)], [a], [direction], 1e-3)
    assert_close(np.sum(at.jacrev(slope)(a) * direction, (-2, -1)), bend, 1e-7)


WHOLE_MATRIX = {
    "expm": linalg.expm,
    "sqrtm": linalg.sqrtm,
    "logm": linalg.logm,
    "power": lambda a: np.real(linalg.fractional_matrix_power(a, 0.3)),
    "polar": lambda a: linalg.polar(a)[0],
    "pinv": linalg.pinv,
    "lyapunov": lambda a: linalg.solve_continuous_lyapunov(a, DIRECTION),
}


@pytest.mark.parametrize("name", WHOLE_MATRIX)
@pytest.mark.parametrize("a", [np.eye(3), np.eye(3) + np.eye(3, k=1)], ids=["tied", "defective"])
def test_functions_of_a_whole_matrix_are_exact_and_silent(name, a):
    check_two_orders(WHOLE_MATRIX[name], a)


def test_expm_at_zero_and_along_extreme_directions():
    check_two_orders(linalg.expm, np.zeros((3, 3)))
    a = DIRECTION.T
    for scale in (1e-200, 1e200):
        slope = at.jvp(linalg.expm, (a,), (DIRECTION * scale,))[1]
        assert_close(slope / scale, scipy.linalg.expm_frechet(a, DIRECTION)[1], 1e-12)


@pytest.mark.parametrize("name", ["sqrtm", "logm", "power"])
@pytest.mark.parametrize("seed", range(3))
def test_a_negative_eigenvalue_stays_on_its_branch(name, seed):
    a = np.diag([-2.0, 1.0, 3.0]) + np.random.default_rng(seed).normal(size=(3, 3)) / 4
    f = linalg.logm if name == "logm" else partial(linalg.fractional_matrix_power, t=0.3)
    check_two_orders(lambda a: abs((linalg.sqrtm if name == "sqrtm" else f)(a) + 5 + 5j), a)


def test_the_polar_factor_warns_only_where_it_is_undetermined():
    at.jacrev(WHOLE_MATRIX["polar"])(np.diag([1.0, 2.0, 0.0]))
    with pytest.warns(at.AutotapeWarning, match="rank"):
        at.jacrev(WHOLE_MATRIX["polar"])(np.diag([1.0, 0.0, 0.0]))


def test_the_exponent_of_a_matrix_power_has_a_derivative():
    a = DIRECTION + 4 * np.eye(3)
    slope = at.jacfwd(lambda t: linalg.fractional_matrix_power(a, t))(0.5)
    assert_close(slope, scipy.linalg.sqrtm(a) @ scipy.linalg.logm(a))


def test_a_root_turns_complex_as_in_scipy_and_warns_where_it_cannot():
    a = np.diag([4.0, -1.0])
    assert_close(linalg.sqrtm(at.tensor(a)), scipy.linalg.sqrtm(a))
    with pytest.warns(at.AutotapeWarning, match="imaginary"):
        at.vmap(linalg.sqrtm)(a[None])


def test_hessenberg_of_a_matrix_that_has_the_form_already():
    for a in (np.triu(DIRECTION, -1), np.triu(DIRECTION)):
        assert_close(linalg.hessenberg(at.tensor(a), True), scipy.linalg.hessenberg(a, True))
    check_two_orders(lambda a: linalg.hessenberg(a) ** 2, np.triu(DIRECTION + 2, -1))


@pytest.mark.parametrize("d", [at.jacrev, at.jacfwd])
def test_a_subset_of_eigenpairs_ignores_ties_outside_it(d):
    a = np.diag([1.0, 1.0, 3.0])
    for subset in ({"subset_by_index": (2, 2)}, {"subset_by_value": (2, 4)}):
        jacobian = d(
            lambda a, subset=subset: linalg.eigh(a, **subset)[1] * linalg.eigh(a, **subset)[1][2]
        )(a)
        assert_close(jacobian[:2, 0, 2, :2], np.eye(2) / 2)


def test_schur_vectors_follow_the_choice_that_lapack_made():
    """Nearby, LAPACK may negate a vector or swap those of a block, so differences are aligned."""
    for a, direction in np.random.default_rng(1).normal(size=(30, 2, 5, 5)):
        (_, z), slopes = at.jvp(linalg.schur, (a,), (direction,))

        def aligned(a, z=z):
            t, other = scipy.linalg.schur(a)
            choice = np.round(other.T @ z)
            return [choice.T @ t @ choice, other @ choice]

        assert_close(list(slopes), difference(aligned, [a], [direction], 1e-5), 1e-6)


def test_arbitrary_phases_warn():
    with pytest.warns(at.AutotapeWarning, match="phase"):
        at.grad(lambda a: np.real(linalg.schur(a, "complex")[1][0, 0]))(DIRECTION)


def test_a_long_banded_system_is_never_made_dense():
    n = 200_000
    band = np.array([[-1.0], [3.0], [-1.0]]) * np.ones(n)
    gradient = at.grad(lambda band: np.sum(linalg.solve_banded((1, 1), band, np.ones(n))))(band)
    assert_close(gradient[:, n // 2], -np.ones(3))


def test_subspace_angles_with_dependent_columns():
    a, b = DIRECTION[:, [0, 0]], DIRECTION[:, 1:]
    assert_close(linalg.subspace_angles(at.tensor(a), b), scipy.linalg.subspace_angles(a, b))


def test_norm_and_lists_of_tensors():
    assert_close(
        at.grad(lambda x: linalg.norm([x[0], x[1]]))(np.array([3.0, 4.0])), np.array([0.6, 0.8])
    )
    assert_close(at.grad(lambda x: linalg.det([[x, 1], [2, x]]))(3.0), np.float64(6))


@pytest.mark.parametrize(
    ("f", "named"),
    [
        (lambda a: linalg.eig(a, left=True), "left"),
        (lambda a: linalg.schur(a, sort="lhp"), "sort"),
        (lambda a: linalg.qr(a, mode="raw"), "raw"),
        (lambda a: linalg.solve(a, a, assume_a="round"), "round"),
        (lambda a: signal.convolve(a, a[0]), "ranks"),
        (lambda a: signal.convolve(a[:1], a[:, :1], "valid"), "valid"),
    ],
)
def test_what_has_no_rule_or_meaning_is_named(f, named):
    with pytest.raises(at.AutotapeError, match=named):
        at.jacrev(f)(DIRECTION)


@pytest.mark.parametrize(
    ("shapes", "mode"),
    list(itertools.product([((3000,), (150,)), ((50, 51), (12, 11))], ["full", "same", "valid"])),
)
def test_large_convolutions_agree_with_direct_sums(shapes, mode):
    x, y = map(RNG.standard_normal, shapes)

    def pulled(method):
        value, pull = at.vjp(lambda x, y: signal.convolve(x, y, mode, method), x, y)
        return value, pull(value)

    assert_close(pulled("auto"), pulled("direct"))
    assert_close(pulled("auto")[0], scipy.signal.convolve(x, y, mode))


def test_fftconvolve_broadcasts_the_other_axes():
    x, y = RNG.normal(size=(1, 5, 2)), RNG.normal(size=(3, 2, 1))
    for mode in ("full", "same", "valid"):
        got = signal.fftconvolve(at.tensor(x), y, mode, axes=1)
        assert_close(got, scipy.signal.fftconvolve(x, y, mode, axes=1))


SIZED = {
    "eig": lambda a: abs(linalg.eig(a)[1]),
    "svd": lambda a: linalg.svd(a)[0],
    "lu": lambda a: linalg.lu(a)[1],
    "qr": lambda a: linalg.qr(a, pivoting=True)[1],
    "hessenberg": linalg.hessenberg,
    "schur": lambda a: linalg.schur(a)[0],
    "vectors": lambda a: linalg.circulant(a[0]) + np.sum(linalg.companion(a[0])),
    "banded": lambda a: linalg.solveh_banded(a[:2] * [[0.01], [1]] + [[0], [20]], a[0]),
    "tridiagonal": lambda a: linalg.eigvalsh_tridiagonal(a[0], a[1, 1:]),
    "convolve2d": lambda a: signal.convolve2d(a, a, boundary="wrap"),
}


@pytest.mark.parametrize("name", SIZED)
def test_sizes_that_a_signature_leaves_open(name):
    gradient = at.grad(lambda a: np.sum(SIZED[name](a) ** 3))
    compiled = at.function(gradient, input_signature=[(None, None)], backend="numpy")
    for n in (3, 4):
        a = np.random.default_rng(n).normal(size=(n, n))
        assert_close(compiled(a), gradient(a))


def test_subspace_angles_keep_the_stack_of_matrices_that_span_everything():
    stack = at.tensor(np.random.default_rng(0).normal(size=(3, 2, 2)))
    assert linalg.subspace_angles(stack, np.ones((2, 1))).shape == (3, 1)
