"""Checking a sparse derivative against one product with a random vector."""

import numpy as np

from autotape._core import Tensor
from autotape._core.types import Array, DType, Func, NDArray
from autotape._sparsity.passes import Call
from autotape._sparsity.rules import Pattern


def plain(x: Array) -> NDArray:
    return x.numpy() if isinstance(x, Tensor) else x


def probe(push: Func, call: Call) -> tuple[NDArray, Array]:
    """A vector with no small element, which would hide an entry, and its product."""
    draws = np.random.default_rng(0).uniform(-1, 1, call.size)
    vector = (draws + np.sign(draws)).astype(call.dtype)
    return vector, push(vector)


def _rounding(dtype: DType) -> float:
    return float(np.finfo(dtype).eps) ** 0.75


def doubtful_rows(matrix: Pattern, vector: NDArray, product: NDArray) -> set[int]:
    """Those whose product is furthest out, absolutely and for their size, if it is out at all."""
    with np.errstate(all="ignore"):
        errors, sizes = abs(matrix @ vector - product), abs(matrix) @ abs(vector)
        rows = np.flatnonzero(~(errors <= _rounding(vector.dtype) * sizes) & np.isfinite(sizes))
        measures = errors[rows], errors[rows] / sizes[rows]
    return {int(rows[np.argmax(measure)]) for measure in measures if rows.size}


def _outside(line: NDArray, stored: NDArray) -> int | None:
    """Where a row or a column has its largest nonzero that is not stored."""
    sizes = abs(line)
    floor = _rounding(line.dtype) * sizes[np.isfinite(sizes)].max(initial=0)
    sizes[stored] = 0
    return None if np.all(sizes <= floor) else int(np.argmax(sizes))


def missing_entry(call: Call, matrix: Pattern, rows: set[int]) -> tuple[int, int] | None:
    """A nonzero that explains doubtful rows. With none, the cause is rounding or a tolerance."""
    pull, (height, width) = call.pullback(), matrix.shape
    for i in sorted(rows):
        row, stored = plain(pull(np.eye(1, height, i, call.dtype)[0])), matrix[[i]]
        if (j := _outside(row, stored.indices)) is not None:
            return i, j
        # A reverse or a symmetric pass adds what is missing to another row of the same column.
        with np.errstate(invalid="ignore"):
            j = int(np.argmax(abs(row - stored.toarray()[0])))
        column = plain(call.push(np.eye(1, width, j, call.dtype)[0]))
        if (k := _outside(column, matrix[:, [j]].tocsc().indices)) is not None:
            return k, j
    return None
