"""`scipy.sparse.linalg`: direct solves. Their derivatives use the same factors."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import linalg

from autotape._autodiff.custom import custom_gradient
from autotape._core import ArgumentError, NoRuleError, ShapeError
from autotape._core.context import is_transforming
from autotape._core.foreign import is_foreign
from autotape._core.tensor import data_of
from autotape._core.types import Array, ArrayLike, Func
from autotape._function.foreign_code import numpy_function
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, tensor
from autotape.numpy._counterparts import CONVERSIONS, stands_in_for
from autotape.numpy._extending import extends, unwrapped
from autotape.numpy._substitutes import Substitute
from autotape.scipy._sparse.matrix import as_sparse
from autotape.scipy._sparse.ops import factors_of, solve


class Factors(Substitute):
    """As the result of `splu`, for a followed matrix."""

    _stands_for = linalg.SuperLU

    def __init__(self, matrix: Any) -> None:
        matrix = as_sparse(matrix)
        if matrix.shape[0] != matrix.shape[1]:
            raise ShapeError(f"a matrix to solve with must be square, not of shape {matrix.shape}")
        values, self._rows, self._columns = matrix.entries
        self.shape, self._values = matrix.shape, tensor(values, ops.linalg_dtype(values.dtype))

    def check(self) -> None:
        """Raise SciPy's error for a singular matrix, if its values are at hand."""
        if not is_foreign(self._values):
            factors_of(data_of(self._values), self._rows, self._columns, self.shape[0])

    def solve(self, rhs: ArrayLike, trans: str = "N") -> Array:
        b = array(rhs)
        if b.ndim not in (1, 2) or b.shape[0] != self.shape[0]:
            raise ShapeError(f"a matrix of shape {self.shape} does not fit a side of {b.shape}")
        if trans not in ("N", "T", "H"):
            raise ArgumentError(f"trans must be 'N', 'T' or 'H', not {trans!r}")
        if trans == "H":
            return ops.conj(self.solve(ops.conj(b), "T"))
        dtype = np.result_type(self._values.dtype, b.dtype)
        columns = ops.cast(b if b.ndim == 2 else ops.as_column(b), dtype)
        x = solve(
            ops.cast(self._values, dtype),
            self._rows,
            self._columns,
            columns,
            transposed=trans == "T",
        )
        return ops.reshape(x, shape=b.shape)


class Constant(Substitute):
    """SciPy's own factors, whose solve is linear and so its own derivative."""

    _stands_for = linalg.SuperLU

    def __init__(self, lu: Any) -> None:
        self._lu = lu

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_lu"), name)

    def solve(self, rhs: ArrayLike, trans: str = "N") -> Array:
        if plain := unwrapped((rhs, trans), {}):
            return plain.call(self._lu.solve)
        if trans == "T":
            return ops.conj(self.solve(ops.conj(array(rhs)), "H"))
        kernel = numpy_function(lambda b: self._lu.solve(np.array(b), trans))
        adjoint = "H" if trans == "N" else "N"
        return custom_gradient(lambda b: (kernel(b), lambda g: self.solve(g, adjoint)))(array(rhs))


CONVERSIONS[linalg.SuperLU] = Constant


@stands_in_for(linalg.splu)
def splu(A: Any, *args: Any, **options: Any) -> Any:
    """`scipy.sparse.linalg.splu`. For a followed matrix it has `solve`, and SciPy's defaults."""
    if unwrapped([A], {}):
        lu = linalg.splu(A, *args, **options)
        return Constant(lu) if is_transforming() else lu
    (factors := Factors(A)).check()
    return factors


@stands_in_for(linalg.spilu)
def spilu(A: Any, *args: Any, **options: Any) -> Any:
    """`scipy.sparse.linalg.spilu`, of a matrix that nothing follows."""
    lu = linalg.spilu(A, *args, **options)
    return Constant(lu) if is_transforming() else lu


@stands_in_for(linalg.factorized)
def factorized(A: Any) -> Func:
    """`scipy.sparse.linalg.factorized`."""
    return splu(A).solve if is_transforming() or not unwrapped([A], {}) else linalg.factorized(A)


@extends(linalg.spsolve)
def spsolve(A: Any, b: Any, permc_spec: object = None, use_umfpack: bool = True) -> Array:
    if sparse.issparse(b) and b.shape[1] != 1:
        raise NoRuleError("spsolve has a derivative rule only for a dense right-hand side")
    x = Factors(A).solve(b.toarray() if sparse.issparse(b) else b)
    return x[:, 0] if x.shape[1:] == (1,) else x


@extends(linalg.spsolve_triangular)
def spsolve_triangular(
    A: Any,
    b: ArrayLike,
    lower: bool = True,
    overwrite_A: bool = False,
    overwrite_b: bool = False,
    unit_diagonal: bool = False,
) -> Array:
    matrix, skipped = as_sparse(A), int(unit_diagonal)
    matrix = matrix.rearranged(
        lambda x: sparse.tril(x, -skipped) if lower else sparse.triu(x, skipped)
    )
    if unit_diagonal:
        matrix = matrix + sparse.eye_array(matrix.shape[0], dtype=matrix.dtype)
    factors = Factors(matrix)
    try:
        factors.check()
    except RuntimeError:
        raise np.linalg.LinAlgError("A is singular: zero entry on diagonal.") from None
    return factors.solve(b)
