"""Adopted code that uses `scipy.sparse` as people write it."""

import pickle
import textwrap

import numpy as np
import pytest
import scipy.sparse

import autotape as at
from tests.oracle import assert_close, difference

pytestmark = pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")

HEAD = """
import numpy as np, scipy.sparse as sp
from scipy.sparse import csgraph, linalg
L = sp.csr_matrix([[2.0, 1], [0, 3]])
LU, SOLVE = linalg.splu(L.tocsc()), linalg.factorized(L.tocsc())
W = np.array([1.0, -2])
"""
BODIES = """
L.setdiag(x)
L[1, 0] = x[0]
return L @ W

A = L
A *= 2
y = L @ x
A /= 2
return y * (L > 1).sum() * (L != L.T).nnz

A = sp.block_diag([np.outer(x, x), np.ones((2, 2))])
B = sp.tril(A.toarray())
return (A * B).toarray()

A = sp.diags(x).tolil()
B = A
A += L
return B @ W

A = sp.diags(x).tocsr() + L
B, C = A.T, sp.csr_matrix(A)
A.data *= x[0]
return B @ W + C @ W

d = x * 1
A = sp.csr_matrix((d, [1, 0], [0, 2, 2]))
d[0] *= x[1]
A.data = A.data * W
return A.toarray()

A = sp.lil_matrix((2, 2))
A[0, 1] = np.zeros(1)[0]
return x * csgraph.connected_components(A)[0]

A = sp.lil_matrix((2, 2))
A[0, 1] = 2
return x * (A + A.T).max() * len(A.rows) * A.todense()[0, 1]

A = sp.dok_matrix((2, 2))
A[0, 1] = 2
n = len(A)
A[1, 1] += x[0]
return n * A.tocsr() @ x

A = sp.lil_matrix((3, 3))
i = np.ix_([0, 2], [0, 2])
A[i] += np.outer(x, x)
A[i] += 1 * L
return A.toarray()

A = sp.diags(x) + L
return np.asarray(A.sum(axis=1)).ravel() * A.mean(0).A1 * np.sum(A)

A = sp.diags([1.0, 2])
A.data = A.data * x[0]
return A.toarray() * (type(A) == sp.dia_matrix)

return LU.solve(x) * SOLVE(x * x) * LU.solve(np.ones(2), "T") * linalg.spilu(L.tocsc()).solve(x)

return linalg.gmres(linalg.aslinearoperator(sp.diags(x) + L), W, rtol=1e-14)[0]

return (sp.diags(x.astype("f4")) * 2.0).dtype.itemsize * linalg.gmres(L.todense(), x, rtol=1e-14)[0]
""".strip().split("\n\n")


@pytest.mark.parametrize("transform", [at.jacrev, at.jacfwd, lambda f: at.function(at.jacrev(f))])
@pytest.mark.parametrize("body", BODIES, ids=range(len(BODIES)))
def test_a_derivative(body, transform, adopted):
    model = adopted(f"{HEAD}\ndef f(x):\n{textwrap.indent(body, '    ')}")
    x, direction = np.array([0.7, 1.3]), np.array([0.4, -1])
    got = transform(model.f)(x) @ direction
    assert_close([got], difference(lambda x: [model.f(x)], [x], [direction]), 1e-7)
    assert type(model.f(x)) is np.ndarray and type(model.L.data) is np.ndarray


@pytest.mark.parametrize("transform", [at.grad, at.function])
def test_matrices_and_factors_that_are_kept_are_plain_afterwards(transform, adopted):
    model = adopted(f"""{HEAD}
class Model:
    def __call__(self, x):
        self.K, self.M = sp.diags(x).tocsc(), sp.lil_matrix((2, 2))
        self.M[0, 1] = x[1]
        self.solve = linalg.factorized(self.K)
        return x[0]
""")
    transform(kept := model.Model())(np.array([2.0, 4]))
    assert type(kept.K) is scipy.sparse.csc_matrix and type(kept.M) is scipy.sparse.lil_matrix
    assert pickle.loads(pickle.dumps(kept.K + kept.M)).toarray().tolist() == [[2, 4], [0, 4]]
    assert kept.solve(np.ones(2)).tolist() == [0.5, 0.25]
    assert type(kept.solve(np.ones(2))) is np.ndarray


def test_writes_to_a_matrix_that_is_data_reach_the_caller(adopted):
    f = adopted("def f(x, A):\n    A[1, 0] = 7\n    A.setdiag(x)\n    return (A @ x).sum()").f
    matrix = scipy.sparse.csr_array(np.eye(2))
    assert at.grad(f)(np.array([2.0, 3]), matrix).tolist() == [11, 6]
    assert matrix.toarray().tolist() == [[2, 0], [7, 3]]


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_a_sparse_jacobian(wrap, adopted):
    model = adopted(f"{HEAD}\ndef f(x):\n y = np.zeros(3)\n y[1:] = L @ x**2\n return y")
    jacobian = at.sparse_jacobian(wrap(model.f))
    for scale in (1, 2):
        got = jacobian(scale * np.array([1.0, 2]))
        assert type(got) is scipy.sparse.csr_array and got.nnz == 3
        assert (got.toarray() / scale).tolist() == [[0, 0], [4, 4], [0, 12]]
