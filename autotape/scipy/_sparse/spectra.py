"""`scipy.sparse.linalg.eigsh`.

One op finds the eigenpairs, as constants. Two more pass the values and the vectors on, each with a
derivative of its own: only that of the vectors takes a factorisation.
"""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from autotape._core import NoRuleError, ShapeError, Spec
from autotape._core.orders import UNKNOWN
from autotape._core.types import Array, Arrays, Data, Tangents
from autotape._ops import primitives as ops
from autotape._ops.families import general
from autotape._ops.parameters import FLAG, SIZE, takes
from autotape.numpy._conversion import array, stop_gradient
from autotape.numpy._extending import extends
from autotape.numpy._result_orders import in_order
from autotape.scipy._solvers.functions import as_pairs, one_by_one, settings_among
from autotape.scipy._sparse.matrix import as_sparse
from autotape.scipy._sparse.ops import product, solve

_TIED = (
    "a derivative went through an eigenvector of eigsh whose value is tied with another, and may "
    "be wrong. A second derivative of the value does so too. Separate the values, or pass "
    "return_eigenvectors=False if the vectors are not needed."
)


def _eigenpairs(
    start: Data, sigma: Data, *entries: Data, k: int, options: Any, as_values: bool
) -> tuple[Data, Data]:
    """An empty `sigma` or second matrix is absent. `as_values`: in the order they have alone."""
    A, M = (sparse.csc_array((x[0], x[1:]), (len(start),) * 2) for x in (entries[:3], entries[3:]))
    given = dict(options, M=M if M.nnz else None, sigma=sigma[0] if sigma.size else None, v0=start)
    values, vectors = linalg.eigsh(A, k, **given)
    order = np.arange(k)
    if as_values and start.dtype.kind == "c":  # which SciPy does not sort
        alone = linalg.eigsh(A, k, **given, return_eigenvectors=False)
        order[np.argsort(alone)] = np.argsort(values)
    elif as_values and not sigma.size:
        keys = {"LM": abs(values), "SM": -abs(values), "SA": -values}
        order = np.argsort(keys.get(str(given["which"]), values), stable=True)
    return values[order].astype(start.real.dtype), vectors[:, order].astype(start.dtype)


def _infer_pairs(start: Spec, *others: Spec, k: int, **_: object) -> tuple[Spec, Spec]:
    return Spec((k,), ops.real_dtype(start.dtype)), Spec((start.shape[0], k), start.dtype)


def _are_entries(first: Spec, second: Spec, *entries: Spec, **_: object) -> bool:
    return all(
        values.ndim == 1 and values.shape == x.shape and x.dtype.kind == "i"
        for values, *places in (entries[:3], entries[3:])
        for x in places
    )


eigenpairs = general(
    "sparse_eigenpairs",
    _eigenpairs,
    takes(
        *[1] * 8,
        k=SIZE,
        options=settings_among("which ncv maxiter tol mode"),
        as_values=FLAG,
        fits=lambda start, *others, **_: start.ndim == 1 and _are_entries(start, *others),
    ),
    infer=_infer_pairs,
    batch=one_by_one,
)


def _inner(vectors: Array, others: Array) -> Array:
    return np.real(np.sum(ops.conj(vectors) * others, 0))


def _products(values: Array, vectors: Array, t: Tangents, entries: Arrays) -> tuple[Array, ...]:
    """`(dA - values * dM) @ vectors`, `M @ vectors` and `dM @ vectors`."""

    def times(stored: Array, rows: Array, columns: Array) -> Array:
        if stored is None:
            return ops.zeros(vectors)
        return product(stored, rows, columns, vectors, height=int(vectors.shape[0]))

    moved = times(t[5], *entries[4:])
    return times(t[2], *entries[1:3]) - values * moved, times(*entries[3:]), moved


def _values_jvp(t: Tangents, values: Array, *inputs: Array) -> Array:
    vectors = eigenvectors(*inputs)
    change, weighted, _ = _products(values, vectors, t, inputs[2:])
    return _inner(vectors, change) / _inner(vectors, weighted)


def _deflated_solve(value: Array, vector: Array, right: Array, entries: Arrays) -> Array:
    """Some `x` with `(A - value * M) @ x == right`, by Nelson's method.

    A weight on the diagonal, where the vector is largest, makes the matrix regular.
    """
    a, a_rows, a_columns, m, m_rows, m_columns = entries
    diagonal, scale = np.arange(vector.shape[0]), np.max(abs(stop_gradient(a)))
    weight = np.where(diagonal == np.argmax(abs(vector)), scale, 0)
    matrix = [
        np.concatenate(parts)
        for parts in [
            (a, -value * m, weight),
            (a_rows, m_rows, diagonal),
            (a_columns, m_columns, diagonal),
        ]
    ]
    # It is still singular if the value is tied, perhaps with one that was not asked for.
    probe = np.random.default_rng(0).normal(size=(len(diagonal), 1)).astype(a.dtype)
    growth = scale * np.max(abs(solve(*matrix, probe, transposed=False)))
    x = solve(*matrix, ops.as_column(right), transposed=False)[:, 0]
    return ops.warn_where(x, growth * np.finfo(a.dtype).eps > 1e-3, message=_TIED)


def _vectors_jvp(t: Tangents, vectors: Array, *inputs: Array) -> Array:
    values, entries = eigenvalues(*inputs), inputs[2:]
    change, weighted, moved = _products(values, vectors, t, entries)
    norms = _inner(vectors, weighted)
    right = weighted * (_inner(vectors, change) / norms) - change
    solved = [
        _deflated_solve(values[i], vectors[:, i], right[:, i], entries)
        for i in range(values.shape[0])
    ]
    x = np.stack(solved, 1)
    along = np.sum(ops.conj(weighted) * x, 0) + _inner(vectors, moved) / 2
    return x - vectors * (along / norms)  # which keeps the norm and the phase


def _passing_on(name: str, which: int, jvp: Any) -> Any:
    """Its operands are the values, the vectors, and the entries of Hermitian `A` and `M`."""

    def chosen(*operands: Any) -> Any:
        return operands[which]

    def fits(values: Spec, vectors: Spec, *entries: Spec) -> bool:
        return vectors.shape[1:] == values.shape and _are_entries(values, vectors, *entries)

    operands = takes(1, 2, *[1] * 6, fits=fits)
    return general(name, chosen, operands, infer=chosen, jvp=jvp, batch=one_by_one)


eigenvalues = _passing_on("sparse_eigenvalues", 0, _values_jvp)
eigenvectors = _passing_on("sparse_eigenvectors", 1, _vectors_jvp)


def _hermitian(values: Array, rows: Array, columns: Array) -> list[Array]:
    pairs = (values / 2, ops.conj(values) / 2), (rows, columns), (columns, rows)
    return [np.concatenate(pair) for pair in pairs]


@extends(linalg.eigsh)
def eigsh(
    A: Any,
    k: int = 6,
    M: Any = None,
    sigma: Any = None,
    which: str = "LM",
    v0: Any = None,
    ncv: int | None = None,
    maxiter: int | None = None,
    tol: float = 0,
    return_eigenvectors: bool = True,
    Minv: Any = None,
    OPinv: Any = None,
    mode: str = "normal",
    rng: Any = 0,
) -> Any:
    if isinstance(A, linalg.LinearOperator) or isinstance(M, linalg.LinearOperator):
        raise NoRuleError("eigsh has a derivative rule for matrices, not for a LinearOperator")
    A = as_sparse(A)
    size, weights = A.shape[0], as_sparse(sparse.eye_array(A.shape[0]) if M is None else M)
    if not A.shape == weights.shape == (size, size):
        raise ShapeError(f"eigsh needs square matrices of one shape, but A has shape {A.shape}")
    dtype = ops.linalg_dtype(A.dtype, A.dtype if M is None else weights.dtype)
    a, m = (x.astype(dtype).entries for x in (A, weights))
    start = np.random.default_rng(rng).uniform(-1, 1, size) if v0 is None else array(v0)
    shift = np.zeros(0) if sigma is None else np.reshape(array(sigma), 1)
    given = [ops.cast(start, dtype), shift, *a, *(m if M is not None else [x[:0] for x in m])]
    options = {"which": which, "ncv": ncv, "maxiter": maxiter, "tol": float(tol), "mode": mode}
    found = eigenpairs(
        *map(ops.stop_gradient, given),
        k=int(k),
        options=as_pairs(options),
        as_values=not return_eigenvectors,
    )
    inputs = *found, *_hermitian(*a), *_hermitian(*m)
    if not return_eigenvectors:
        return eigenvalues(*inputs)
    vectors = eigenvectors(*inputs)
    if mode == "buckling":  # where it is `A` that measures them
        vectors = vectors / np.sqrt(_inner(vectors, A @ vectors))
    return eigenvalues(*inputs), in_order(vectors, UNKNOWN)
