"""Eigenvalues of sparse matrices."""

import numpy as np

from tests.samples.table import row

SIZE = 7


@row("sparse.eigsh", oracle="differences", float32=False)
def _(d):
    side = d.array((SIZE - 1,), 0.2, 0.5, complex=True)
    options = {
        "which": d.choice("LM", "SA", "LA"),
        "sigma": d.choice(None, 3.4),
        "v0": np.ones(SIZE),
    }
    has_mass, has_vectors = d.flag(), d.flag()

    def f(xp, middle, side, masses):
        sparse = xp.scipy.sparse
        bands = [side, middle + np.arange(1, SIZE + 1), xp.conj(side)]
        a = sparse.diags_array(bands, offsets=[-1, 0, 1], format="csc")
        m = sparse.diags_array(masses, format="csc", dtype=a.dtype) if has_mass else None
        found = sparse.linalg.eigsh(a, 2, m, return_eigenvectors=has_vectors, **options)
        return (found[0], found[1][1:] * xp.conj(found[1][:-1])) if has_vectors else found

    return f, d.array((SIZE,), 0, 0.1), side, d.array((SIZE,), 1, 1.05)
