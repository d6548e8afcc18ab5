"""Scalar losses through `scipy.sparse`, each of a square array."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import cg, splu, spsolve


def _grid_edges(side):
    cell = np.arange(side * side).reshape(side, side)
    return np.concatenate([cell[:-1].ravel(), cell[:, :-1].ravel()]), np.concatenate(
        [cell[1:].ravel(), cell[:, 1:].ravel()]
    )


def compliance(density):
    """Assembly with repeated entries, a boundary cut out by indexing, and a direct solve."""
    i, j = _grid_edges(len(density))
    stiff = 1e-3 + density.ravel() ** 3
    k = 2 * stiff[i] * stiff[j] / (stiff[i] + stiff[j])
    rows, columns = np.concatenate([i, j, i, j]), np.concatenate([i, j, j, i])
    matrix = sp.coo_matrix(
        (np.concatenate([k, k, -k, -k]), (rows, columns)), shape=(density.size,) * 2
    ).tocsc()
    free, load, heat = (
        np.arange(len(density), density.size),
        np.full(density.size, 1e-3),
        np.zeros(density.size),
    )
    heat[free] = spsolve(matrix[free, :][:, free], load[free])
    return load @ heat


def _laplacian(side):
    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return sp.kron(line, sp.eye_array(side)) + sp.kron(sp.eye_array(side), line)


def implicit_steps(decay):
    """One factorisation, used twenty times."""
    solver = splu((_laplacian(len(decay)) + sp.diags_array(1 + decay.ravel())).tocsc())
    u = np.ones(decay.size)
    for _ in range(20):
        u = solver.solve(2 * u)
    return np.mean(u**2)


def screened(charge):
    """An iterative solve, and products with a constant matrix."""
    operator = _laplacian(len(charge)).tocsr()
    u, _ = cg(operator + sp.diags_array(charge.ravel()), np.ones(charge.size), rtol=1e-12)
    return u @ (operator @ u)
