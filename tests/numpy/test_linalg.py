"""`np.linalg` at singular matrices, tied values and unusual shapes."""

import itertools

import numpy as np
import optree
import pytest

import autotape as at
from tests.oracle import NOISE, OpLog, assert_close, difference

la = np.linalg
RNG = np.random.default_rng(0)
ROTATION = la.qr(RNG.normal(size=(3, 3)))[0]
TIED = ROTATION @ np.diag([2.0, 2.0, 5.0]) @ ROTATION.T
WEIGHTS = RNG.normal(size=(5, 5))


def compiled(f):
    return at.function(at.jacfwd(f), backend="numpy")


first_order = pytest.mark.parametrize("d", [at.jacrev, at.jacfwd, compiled])
second_order = pytest.mark.parametrize(
    ("outer", "inner"), list(itertools.product([at.jacrev, at.jacfwd], repeat=2))
)


def of_rank(rank, m, n):
    rng = np.random.default_rng(rank)
    return rng.integers(-3, 4, (m, rank)) @ rng.integers(-3, 4, (rank, n)) * 1.0


def leibniz(a):
    rows = np.arange(len(a))
    return sum(
        round(la.det(np.eye(len(a))[list(p)])) * np.prod(a[rows, list(p)])
        for p in itertools.permutations(rows)
    )


@second_order
@pytest.mark.parametrize("rank", range(4))
def test_det_is_exact_at_any_rank(rank, outer, inner):
    a = of_rank(rank, 3, 3)
    assert_close(inner(la.det)(a), inner(leibniz)(a), 1e-12)
    assert_close(outer(inner(la.det))(a), outer(inner(leibniz))(a), 1e-12)


def test_det_is_exact_at_third_order():
    a = of_rank(1, 4, 4)
    assert_close(at.jacfwd(at.hessian(la.det))(a), at.jacfwd(at.hessian(leibniz))(a), 1e-11)


def test_det_of_a_stack_that_is_partly_singular_and_complex():
    stack = np.stack([of_rank(2, 3, 3) * (1 + 2j), TIED + 1j])
    got = at.grad(lambda a: np.sum(np.imag(la.det(a))))(stack)
    assert_close(got, np.stack([at.grad(lambda a: np.imag(leibniz(a)))(a) for a in stack]))


def test_det_that_underflows_keeps_its_gradient():
    np.testing.assert_allclose(at.grad(la.det)(np.eye(2) * 1e-200), np.eye(2) * 1e-200)


VALUES = {
    "eigvalsh": lambda a: la.eigvalsh((a + a.T) / 2),
    "eigh": lambda a: la.eigh((a + a.T) / 2).eigenvalues,
    "eigvals": la.eigvals,
    "eig": lambda a: la.eig(a).eigenvalues,
    "svdvals": la.svdvals,
    "svd": lambda a: la.svd(a).S,
    "hermitian svd": lambda a: la.svd((a + a.T) / 2, hermitian=True).S,
}


@first_order
@pytest.mark.parametrize("name", VALUES)
@pytest.mark.parametrize("a", [TIED, np.eye(3)])
def test_tied_values_are_exact_and_silent(name, a, d):
    assert_close(d(lambda a: np.real(np.sum(VALUES[name](a) ** 3)))(a), 3 * a @ a)


@second_order
@pytest.mark.parametrize("name", VALUES)
def test_tied_values_warn_at_second_order(name, outer, inner):
    with pytest.warns(at.AutotapeWarning, match="tied"):
        hessian = outer(inner(lambda a: np.real(np.sum(VALUES[name](a) ** 3))))(TIED)
    assert np.isfinite(hessian).all()


@pytest.mark.parametrize("f", [la.eigh, la.eig, la.svd, la.qr, lambda a: [la.pinv(a, 0.5)]])
def test_distinct_values_are_silent_at_second_order_in_any_mode(f):
    def total(a):
        return sum(np.sum(np.real(y) ** 3) for y in f(a))

    a = np.diag([1.0, 3.0, 4.0]) + WEIGHTS[:3, :3] / 8
    want = at.jacrev(at.jacrev(total))(a)
    assert_close(at.jacfwd(at.jacfwd(total))(a), want)
    assert_close(at.jacrev(at.jacfwd(total))(a), want)


@first_order
@pytest.mark.parametrize("vectors", [la.eigh, la.eig, la.svd])
def test_tied_vectors_are_finite_and_warn(vectors, d):
    with pytest.warns(at.AutotapeWarning, match="tied"):
        assert np.isfinite(d(lambda a: np.real(vectors(a)[-1]))(TIED)).all()
    with pytest.warns(at.AutotapeWarning, match="tied"):
        assert np.isfinite(d(lambda a: np.sum(abs(vectors(a)[-1].T) ** 3))(TIED)).all()


def test_a_zero_cotangent_does_not_hide_a_tie():
    def rebuilt(a):
        w, v = la.eigh(a)
        return ((v * w) @ v.T)[1, 0]

    with pytest.warns(at.AutotapeWarning, match="tied"):
        at.grad(rebuilt)(np.zeros((2, 2)))


@first_order
def test_rebuilding_from_tied_singular_values(d):
    def energy(a):
        u, s, vh = la.svd(a, full_matrices=False)
        return np.sum(((u * s) @ vh) ** 2)

    a = np.array([[0.0, 3, 0], [3, 0, 0], [0, 0, 5]])
    with pytest.warns(at.AutotapeWarning):
        assert_close(d(energy)(a), 2 * a)


def check_slope(f, a, d, direction=None):
    direction = WEIGHTS[: a.shape[0], : a.shape[1]] if direction is None else direction
    (want,) = difference(lambda a: [f(a)], [a], [direction])
    assert_close(np.sum(d(f)(a) * direction, (-2, -1)), want, 1e-7, noise=NOISE)


def test_eigenvectors_of_complex_pairs_up_to_their_sign():
    def squares(a):  # LAPACK's signs jump between nearby real matrices
        return np.imag(la.eig(a).eigenvectors ** 2)

    for a in np.random.default_rng(1).normal(size=(10, 5, 5)):
        check_slope(squares, a, at.jacrev)


def test_a_lone_vector_beside_a_tie_is_exact():
    check_slope(lambda a: la.eigh(a).eigenvectors[:, -1] ** 2, TIED, at.jacfwd)


@first_order
def test_spare_singular_vectors_warn_only_if_used(d):
    a = WEIGHTS[:, :2]
    check_slope(lambda a: la.svd(a).U[:, :2] ** 2, a, d)
    check_slope(lambda a: la.svd(a.T[:, :3]).Vh[-1] ** 2, a, d)
    with pytest.warns(at.AutotapeWarning, match="complete a basis"):
        check_slope(lambda a: la.svd(a).U[:, 2:] @ la.svd(a).U[:, 2:].T, a, d)


@first_order
def test_defective_matrices_warn(d):
    with pytest.warns(at.AutotapeWarning, match="defective"):
        d(lambda a: np.sum(la.eigvals(a).real ** 2))(np.array([[1.0, 1.0], [0.0, 1.0]]))


@first_order
def test_qr_of_dependent_columns_is_finite_and_warns(d):
    with pytest.warns(at.AutotapeWarning, match="dependent"):
        assert np.isfinite(d(lambda a: la.qr(a).R)(np.ones((3, 2)))).all()


def test_complete_qr_where_lapack_skips_a_reflection():
    def projector(a):
        spare = la.qr(a, "complete").Q[:, 2:]
        return spare @ spare.T

    check_slope(projector, np.eye(4, 2), at.jacrev)


@first_order
@pytest.mark.parametrize("shape", [(5, 3), (3, 5), (4, 4)])
def test_pinv_and_lstsq_along_matrices_of_low_rank(shape, d):
    right = WEIGHTS[3:, : shape[1]]
    check_slope(lambda left: la.pinv(left @ right, 1e-10), WEIGHTS.T[: shape[0], :2], d)
    check_slope(
        lambda left: la.lstsq(left @ right, left[:, 0] ** 2)[0], WEIGHTS.T[: shape[0], :2], d
    )


@second_order
def test_pinv_is_exact_and_silent_at_ties(outer, inner):
    assert_close(outer(inner(la.pinv))(TIED), outer(inner(la.inv))(TIED))


@first_order
@pytest.mark.parametrize("half", "LU")
def test_the_unread_triangle_may_hold_anything(half, d):
    read = np.tri(3, dtype=bool) if half == "L" else np.tri(3, dtype=bool).T
    a = np.where(read, WEIGHTS[:3, :3] + 4 * np.eye(3), np.nan)
    for f in (lambda a: la.eigh(a, half)[1], lambda a: la.cholesky(a, upper=half == "U")):
        jacobian = d(f)(a)
        assert np.isfinite(jacobian).all()
        assert not jacobian[..., ~read].any()


def test_singular_values_have_no_slope_at_the_zero_matrix():
    assert not at.grad(lambda a: la.svdvals(a)[0])(np.zeros((2, 3))).any()


def test_eig_is_real_where_numpy_is_and_complex_under_vmap():
    assert la.eigvals(at.tensor(TIED + np.tri(3))).dtype == la.eigvals(TIED + np.tri(3)).dtype
    assert at.vmap(la.eigvals)(np.eye(2)[None]).dtype == complex


SQUARE = "inv det slogdet eigh eigvalsh eig eigvals cholesky".split()
ANY_SHAPE = "svd svdvals qr pinv".split()


@pytest.mark.parametrize("name", SQUARE + ANY_SHAPE)
def test_empty_and_integer_matrices(name):
    f = getattr(la, name)
    shapes = [(0, 0), (0, 2, 2), *([(0, 2), (2, 0)] if name in ANY_SHAPE else [])]
    for a in [np.array([[4, 1], [1, 3]]), *map(np.zeros, shapes)]:
        got = f(at.tensor(a))
        assert_close(got, f(a))
        assert type(got) in (at.Tensor, type(f(a)))
    for a in map(np.zeros, shapes):
        for d in (at.jacrev, at.jacfwd):
            total = d(lambda a: sum(np.sum(np.real(y)) for y in optree.tree_leaves(f(a))))
            assert total(a).shape == a.shape


@pytest.mark.parametrize("n", [2, 100])
def test_bad_matrices_raise_as_in_numpy(n):
    singular = at.tensor(np.ones((n, n)))
    for f in (la.inv, la.cholesky, lambda a: la.solve(a, np.ones(n)), lambda a: la.det(a[1:])):
        with pytest.raises(la.LinAlgError):
            f(singular)
    assert la.cond(singular, 1) == np.inf


def test_raw_qr_has_no_rule():
    with pytest.raises(at.AutotapeError, match="mode='raw'"):
        at.grad(lambda a: np.sum(la.qr(a, "raw")[0]))(TIED)


def test_a_large_solve_factors_its_matrix_once():
    with OpLog() as log:
        at.hessian(lambda b: np.sum(la.solve(np.eye(64) + np.diag(b), b) ** 2))(np.ones(64))
    assert "solve_factored" in log.names
    assert "solve" not in log.names


@first_order
def test_rfft_cut_to_an_odd_length(d):
    def power(x):
        return np.sum(abs(np.fft.rfft(x, n=5, norm="ortho")) ** 2)

    assert_close(d(power)(np.array([1.0, -2, 4, 0, 7, 3, 9])), np.array([3.0, 0, 6, 2, 9, 0, 0]))
