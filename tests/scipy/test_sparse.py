"""What `extensions.py` does not show of sparse matrices."""

import numpy as np
import pytest
import scipy.sparse.linalg

import autotape as at
from autotape.scipy import sparse
from autotape.scipy._sparse import ops
from tests.oracle import assert_close, difference

ONES = np.ones(3)


def test_scipys_own_matrix_multiplies_from_the_right():
    matrix = scipy.sparse.diags_array([1.0, 2, 3]).tocsr()
    assert at.grad(lambda x: np.sum(x @ matrix))(ONES).tolist() == [1, 2, 3]
    assert at.grad(lambda x: np.sum(sparse.csr_array(matrix) @ x))(ONES).tolist() == [1, 2, 3]


def test_with_plain_values_they_are_scipys():
    matrix = sparse.kron(sparse.eye_array(2), sparse.csr_array([[1.0, 2], [0, 3]])).tocsc()
    assert isinstance(matrix, scipy.sparse.csc_array) and type(matrix @ np.ones(4)) is np.ndarray
    assert isinstance(sparse.linalg.splu(matrix), scipy.sparse.linalg.SuperLU)
    assert sparse.csgraph.connected_components(matrix)[0] == 2


def test_a_stored_zero_keeps_its_derivative():
    def f(x):
        matrix = sparse.diags_array(x).tocsr() + sparse.csr_array(np.diag(x))
        matrix.eliminate_zeros()
        return (matrix @ matrix + matrix).sum()

    assert at.grad(f)(np.zeros(3)).tolist() == [2, 2, 2]


def test_a_derivative_uses_the_factors_of_the_solve_and_then_frees_them(monkeypatch):
    calls, splu = [], scipy.sparse.linalg.splu
    monkeypatch.setattr(scipy.sparse.linalg, "splu", lambda a: calls.append(1) or splu(a))

    def f(x):
        solve = sparse.linalg.factorized(sparse.diags_array(x, format="csc"))
        return np.sum(solve(solve(ONES)))

    before = len(ops._factors)
    assert at.grad(f)(ONES).tolist() == [-2, -2, -2]
    assert len(calls) == 1 and len(ops._factors) <= before


@pytest.mark.filterwarnings("ignore::scipy.sparse.linalg.MatrixRankWarning")
def test_a_singular_matrix_is_loud():
    x = np.array([1.0, 0, 1])
    with pytest.warns(at.AutotapeWarning, match="singular"):
        at.grad(lambda x: sparse.linalg.spsolve(sparse.diags_array(x), ONES)[0])(x)
    with pytest.raises(RuntimeError, match="singular"):
        at.grad(lambda x: sparse.linalg.splu(sparse.diags_array(x)).solve(ONES)[0])(x)
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        at.jacfwd(lambda x: sparse.linalg.spsolve_triangular(sparse.diags_array(x), ONES))(x)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: sparse.diags_array(x) @ np.ones(4), "cannot multiply"),
        (lambda x: sparse.diags_array(x) + sparse.eye_array(4), "differ"),
        (lambda x: sparse.coo_array((x, ([0, 1, 5], [0, 1, 2])), shape=(3, 3)), "exceeds"),
        (lambda x: sparse.diags(x).sum(0).ravel(), "call np.asarray"),
        (lambda x: sparse.linalg.svds(sparse.diags_array(x), 1), "derivative"),
        (lambda x: sparse.linalg.eigsh(sparse.diags_array(x).tocsr()[:2], 1), "square"),
        (lambda x: sparse.diags_array(x).sum(0, out=at.tensor(np.zeros(2))), "out has shape"),
        (lambda x: sparse.diags_array(x).sum(0, out=np.zeros(3)), "into an ndarray"),
        (
            lambda x: scipy.sparse.eye_array(3) @ sparse.diags_array(x).tocsr(),
            "through its csr_array",
        ),
        (lambda x: scipy.sparse.eye_array(3) @ x, "through autotape.scipy.sparse.csr_array"),
    ],
)
def test_what_cannot_be_done_is_an_error(f, message):
    with pytest.raises((ValueError, AttributeError, at.AutotapeError), match=message):
        at.jacrev(f)(ONES)


@pytest.mark.parametrize("method", ["cg", "gmres", "bicgstab"])
def test_an_iteration_with_a_preconditioner_and_one_that_stops_early(method):
    def f(x, **options):
        solve = getattr(sparse.linalg, method)
        return solve(sparse.diags_array(x), ONES, rtol=1e-12, **options)[0].sum()

    x, stop = np.array([1.0, 2, 4]), {"restart": 1} if method == "gmres" else {}
    gradient = at.grad(lambda x: f(x, M=sparse.diags_array(1 / np.sqrt(x))))
    np.testing.assert_allclose(gradient(x), -1 / x**2)
    with pytest.warns(at.AutotapeWarning, match="did not converge"):
        at.grad(f)(x, maxiter=1, **stop)


def test_a_matrix_that_got_no_followed_value_is_scipys_again():
    def f(x):
        links = sparse.lil_array((3, 3))
        links[0, 1] = 1.0
        return x * sparse.csgraph.connected_components(links.tocsr())[0]

    assert at.grad(f)(1.0) == 2


def test_a_sum_is_written_to_out():
    def f(x):
        out = at.numpy.zeros(3)
        assert sparse.diags_array(x * x).sum(1, out=out) is out
        return out

    assert at.jacrev(f)(ONES).tolist() == np.diag([2, 2, 2]).tolist()


def test_means_rows_and_columns_are_scipys():
    def f(x):
        a = sparse.diags([x[1:], x], [-1, 0]).tocsc()
        parts = np.mean(a), a.mean(1).A1, a.getrow(-1).toarray(), a.getcol(1).toarray()
        return np.concatenate([np.ravel(part) for part in parts])

    assert_close(at.jacfwd(f)(ONES), np.stack([f(x) for x in np.eye(3)], 1))


def springs(k):
    return sparse.diags_array([-k[1:], 3 * k, -k[1:]], offsets=[-1, 0, 1], format="csc")


STIFFNESS = np.linspace(1, 2, 8) ** 2


@pytest.mark.parametrize("which", ["LM", "SM", "LA", "SA", "BE"])
def test_eigsh_gives_scipys_values_in_its_order(which):
    def f(k):
        shifted = springs(k) - 7 * sparse.eye_array(8)
        return sparse.linalg.eigsh(shifted, 4, which=which, return_eigenvectors=False)

    np.testing.assert_allclose(at.vjp(f, STIFFNESS)[0], f(STIFFNESS))


@pytest.mark.parametrize("mode", ["normal", "buckling", "cayley"])
def test_eigsh_with_a_mass_matrix_to_second_order(mode):
    def f(k):
        values, vectors = sparse.linalg.eigsh(
            springs(k), 2, sparse.diags_array(1 / k), 9, mode=mode
        )
        return values @ values + np.sum(vectors[3] ** 2)

    def both(k):
        return list(at.value_and_grad(f)(k))

    point, direction = [STIFFNESS], [np.cos(np.arange(8))]
    assert_close(at.jvp(both, point, direction)[1], difference(both, point, direction), 1e-6)
    assert_close(both(STIFFNESS)[0], f(STIFFNESS))


def test_only_an_eigenvector_takes_a_factorisation(monkeypatch):
    monkeypatch.setattr(scipy.sparse.linalg, "splu", None)
    got = at.grad(lambda k: sparse.linalg.eigsh(springs(k), 1)[0][0])(STIFFNESS)
    assert_close(got, at.grad(lambda k: np.linalg.eigvalsh(springs(k).toarray())[-1])(STIFFNESS))


@pytest.mark.parametrize("second", [at.jacfwd, at.jacrev])
def test_a_second_derivative_of_a_tied_eigenvalue_warns(second):
    def largest(k):
        twice = sparse.block_diag([springs(k), springs(STIFFNESS)])
        return sparse.linalg.eigsh(twice, 1, return_eigenvectors=False)[0]

    second(at.grad(largest))(STIFFNESS * 1.001)
    with pytest.warns(at.AutotapeWarning, match="tied|singular"):
        second(at.grad(largest))(STIFFNESS)
