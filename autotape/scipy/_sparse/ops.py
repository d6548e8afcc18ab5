"""The product and the solve of a matrix that is given as its values, their rows and their columns.

Repeated entries add up. The other operand is a matrix, with a column for each vector.
"""

import warnings
import weakref
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from autotape._autodiff.batching import map_flat
from autotape._core import Op, ShapeError, Spec
from autotape._core.types import Array, Data, Flags, Result, Tangents, is_a
from autotape._ops import primitives as ops
from autotape._ops.families import general
from autotape._ops.parameters import FLAG, SIZE, takes
from autotape.scipy._solvers.functions import one_by_one

_SINGULAR = "a derivative was taken through the solve of a singular sparse matrix, and is NaN."


def _infer(values: Spec, rows: Spec, columns: Spec, x: Spec, height: int) -> Spec:
    if not (values.ndim == 1 and x.ndim == 2 and values.shape == rows.shape == columns.shape):
        raise ShapeError("each stored value needs one row and one column")
    return Spec((height, x.shape[1]), np.result_type(values.dtype, x.dtype))


def _has_positions(values: Spec, rows: Spec, columns: Spec, x: Spec, **_: object) -> bool:
    return rows.dtype.kind == columns.dtype.kind == "i"


def _stored(g: Array, rows: Array, x: Array, columns: Array) -> Array:
    """The elements of `g @ x.T` that the pattern has."""
    return np.sum(ops.getitem(g, rows, index=()) * ops.getitem(x, columns, index=()), 1)


def _product(values: Data, rows: Data, columns: Data, x: Data, height: int) -> Data:
    return sparse.coo_array((values, (rows, columns)), (height, len(x))) @ x


def _product_jvp(t: Tangents, out: Array, *inputs: Array, height: int) -> Array:
    terms = [product(*inputs[:i], t[i], *inputs[i + 1 :], height=height) for i in _moving(t)]
    return sum(terms[1:], terms[0])


def _moving(tangents: Tangents) -> list[int]:
    return [i for i, t in enumerate(tangents) if t is not None]


def _product_vjp(
    g: Array,
    wanted: Flags,
    out: Array,
    values: Array,
    rows: Array,
    columns: Array,
    x: Array,
    **_: int,
) -> Result:
    pulled = product(values, columns, rows, g, height=int(x.shape[0])) if wanted[3] else None
    return _stored(g, rows, x, columns) if wanted[0] else None, None, None, pulled


def _side_by_side(op: Op, *operands: Array, **params: object) -> Array:
    """One matrix for a whole batch of operands."""
    count, length, width = operands[-1].shape
    wide = ops.reshape(ops.move_axis(operands[-1], 0, 1), shape=(length, count * width))
    result = op(*operands[:-1], wide, **params)
    return ops.move_axis(ops.reshape(result, shape=(result.shape[0], count, width)), 1, 0)


def _product_batch(op: Op, mapped: Flags, *operands: Array, height: int) -> Array:
    def composed(values: Array, rows: Array, columns: Array, x: Array) -> list[Array]:
        terms = ops.as_column(values) * ops.getitem(x, columns, index=())
        return [
            ops.add_at(ops.zeros(Spec((height, x.shape[1]), terms.dtype)), terms, rows, index=())
        ]

    if not any(mapped[:3]):
        return _side_by_side(op, *operands, height=height)
    return map_flat(composed, mapped, operands)[0]


product = general(
    "sparse_product",
    _product,
    takes(1, 1, 1, 2, height=SIZE, fits=_has_positions),
    infer=_infer,
    jvp=_product_jvp,
    vjp=_product_vjp,
    batch=_product_batch,
)

# By the address of a matrix's values: copies of its three arrays, and its factors.
_factors: dict[int, tuple[list[Data], Any]] = {}


def factors_of(values: Data, rows: Data, columns: Data, size: int) -> Any:
    """They last as long as the values do, so that a tape's sweep finds them again."""
    arrays, address = [values, rows, columns], values.ctypes.data
    known, lu = _factors.get(address, ([], None))
    is_known = lu is not None and (lu.shape[0], known[0].dtype) == (size, values.dtype)
    if is_known and all(map(np.array_equal, known, arrays)):
        return lu
    lu = linalg.splu(sparse.csc_array((values, (rows, columns)), (size, size)))
    owner = values.base if is_a(values.base, np.ndarray) else values
    if address not in _factors:
        weakref.finalize(owner, _factors.pop, address, None)
    _factors[address] = list(map(np.array, arrays)), lu
    return lu


def _solve(values: Data, rows: Data, columns: Data, b: Data, transposed: bool) -> Data:
    try:
        return factors_of(values, rows, columns, len(b)).solve(b, "T" if transposed else "N")
    except RuntimeError:
        warnings.warn("Matrix is exactly singular", linalg.MatrixRankWarning, stacklevel=2)
        return np.full_like(b, np.nan)


def _unless_singular(derivative: Array, out: Array) -> Array:
    return ops.warn_where(derivative, np.any(np.isnan(out)), message=_SINGULAR)


def _solve_jvp(t: Tangents, out: Array, *inputs: Array, transposed: bool) -> Array:
    values, rows, columns, b = inputs
    change = ops.zeros(b) if t[3] is None else t[3]
    if t[0] is not None:
        places = (columns, rows) if transposed else (rows, columns)
        change = change - product(t[0], *places, out, height=int(b.shape[0]))
    return _unless_singular(solve(values, rows, columns, change, transposed=transposed), out)


def _solve_vjp(g: Array, wanted: Flags, out: Array, *inputs: Array, transposed: bool) -> Result:
    values, rows, columns, _ = inputs
    adjoint = solve(values, rows, columns, ops.cast(g, out.dtype), transposed=not transposed)
    adjoint = _unless_singular(adjoint, out)
    rows, columns = (columns, rows) if transposed else (rows, columns)
    pulled = -_stored(adjoint, rows, out, columns) if wanted[0] else None
    return pulled, None, None, adjoint if wanted[3] else None


def _solve_batch(op: Op, mapped: Flags, *operands: Array, **params: object) -> Array:
    if any(mapped[:3]):
        return one_by_one(op, mapped, *operands, **params)
    return _side_by_side(op, *operands, **params)


def _can_solve(values: Spec, rows: Spec, columns: Spec, b: Spec, **_: object) -> bool:
    return _has_positions(values, rows, columns, b) and values.dtype == b.dtype


solve = general(
    "sparse_solve",
    _solve,
    takes(1, 1, 1, 2, transposed=FLAG, fits=_can_solve),
    infer=lambda values, rows, columns, b, transposed: _infer(values, rows, columns, b, b.shape[0]),
    jvp=_solve_jvp,
    vjp=_solve_vjp,
    batch=_solve_batch,
)
