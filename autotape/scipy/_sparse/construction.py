"""SciPy's sparse classes, and the functions that build sparse matrices out of others."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from autotape._core import NoRuleError, Tensor
from autotape._core.context import is_transforming
from autotape._core.types import Array, ArrayLike, DTypeLike, Func, is_a
from autotape._ops import primitives as ops
from autotape.numpy._compiled import fixed_value
from autotape.numpy._conversion import array
from autotape.numpy._counterparts import counterpart
from autotape.numpy._extending import extends, extends_class, unwrapped
from autotape.scipy._sparse.matrix import (
    FOR_WRITING,
    FORMATS,
    Sparse,
    as_sparse,
    entries_of,
    kind_of,
)
from autotape.scipy._sparse.placeholders import WRITERS, Unwritten

_OPERATORS = "add radd sub rsub mul rmul truediv pow matmul rmatmul neg abs getitem"


def _from_parts(kind: type, parts: Sequence[Any], shape: Any) -> Any:
    """SciPy builds the matrix of the values' positions, and so checks the rest."""
    values, *structure = parts
    values, format = array(values), kind.__name__[:3]
    positions = np.arange(1, values.size + 1).reshape(values.shape)
    structure = [
        tuple(map(np.asarray, x)) if type(x) is tuple else np.asarray(x) for x in structure
    ]
    is_listed = len(parts) == 2 and format != "dia"
    pattern = (sparse.coo_array if is_listed else kind)((positions, *structure), shape=shape)
    places, rows, columns = entries_of(pattern)
    is_in_order = values.ndim == 1 and np.array_equal(places, positions)
    entries = values if is_in_order else np.ravel(values)[places - 1], rows, columns
    return Sparse(entries, pattern.shape, kind, as_given=pattern.format == format)


def _build(
    kind: type, arg1: Any, shape: Any = None, dtype: DTypeLike | None = None, copy: bool = False
) -> Sparse:
    if type(arg1) is tuple:
        made = _from_parts(kind, arg1, shape)
    else:
        made = as_sparse(arg1)
        made = Sparse(made.entries, made.shape, kind, as_given=made.format == kind.__name__[:3])
    made = made.copy() if copy else made
    return made if dtype is None else made.astype(dtype)


def _writer(original: Func, name: str) -> Func:
    """A compressed matrix of SciPy's takes a followed value by getting a tensor for its `data`."""

    @functools.wraps(original)
    def write(self: Any, *args: Any, **kwargs: Any) -> Any:
        if plain := unwrapped((self, *args), kwargs):
            return plain.call(original)
        if name in ("__iadd__", "__isub__") and self.format not in FOR_WRITING:
            return getattr(as_sparse(self), name)(*args)
        if self.format not in ("csr", "csc"):
            raise NoRuleError(
                f"this {self.format} matrix cannot take a followed value. Inside the "
                "differentiated function, make a LIL matrix of it, and write into that."
            )
        result = getattr(ours := as_sparse(self), name)(*args, **kwargs)
        self.data, self.indices, self.indptr = ours.data, ours.indices, ours.indptr
        return self if result is ours else result

    return write


def _write(matrix: Any, name: str, args: Any, options: Any) -> Any:
    if plain := unwrapped((matrix._plain, *args), options):
        result = plain.call(getattr(matrix._stands_for, name))
        return matrix if result is matrix._plain else result
    ours = as_sparse(matrix._plain)
    vars(object)["__class__"].__set__(matrix, Sparse)
    matrix.__dict__ = vars(ours)
    return getattr(matrix, name)(*args, **options)


def _open_to_tensors(made: Any) -> Any:
    is_open = is_transforming() and type(made) not in (Sparse, Unwritten)
    return Unwritten(counterpart(made), _write) if is_open else made


def _for_writing(convert: Func) -> Func:
    return functools.wraps(convert)(
        lambda *args, **options: _open_to_tensors(convert(*args, **options))
    )


def _extend(kind: type) -> None:
    public = [
        name for name in dir(kind) if name[0] != "_" and inspect.isfunction(getattr(kind, name))
    ]
    operators = [f"__{name}__" for name in _OPERATORS.split() if hasattr(kind, f"__{name}__")]
    methods = [name for name in public + operators if name not in WRITERS]
    # These are made to be written into, and SciPy's could not take a tensor later.
    is_eager = is_transforming if kind.__name__[:3] in FOR_WRITING else lambda: False

    def build(*args: Any, **kwargs: Any) -> Any:
        plain = unwrapped(args, kwargs)
        return _open_to_tensors(plain.call(kind)) if plain else _build(kind, *args, **kwargs)

    extends_class(kind, as_sparse, methods, is_eager)(build)
    for format in FOR_WRITING:
        if format != kind.__name__[:3]:
            ours, name = counterpart(kind), f"to{format}"
            setattr(ours, name, _for_writing(getattr(ours, name)))
    for name in WRITERS:
        if hasattr(kind, name):
            setattr(counterpart(kind), name, _writer(getattr(kind, name), name))


for _format in FORMATS:
    _extend(kind_of(_format, is_matrix=False))
    _extend(kind_of(_format, is_matrix=True))


class _Numbering:
    """Hands out positions in place of values, for a function of SciPy's that only moves them."""

    def __init__(self) -> None:
        self.values: list[Array] = []
        self._count = 0

    def of_dense(self, x: ArrayLike) -> Any:
        self.values.append(np.ravel(x := array(x)))
        self._count += x.size
        return np.arange(self._count - x.size + 1.0, self._count + 1).reshape(x.shape)

    def of_sparse(self, x: Any) -> Any:
        if x is None:
            return None
        if not sparse.issparse(x):  # it must stay dense, since that decides the result's class
            fixed = fixed_value(x) if isinstance(x := array(x), Tensor) else x
            return self.of_dense(x) * (fixed is None or fixed != 0)
        is_matrix, format = isinstance(x, sparse.spmatrix), x.format
        values, rows, columns = (summed := as_sparse(x)._summed()).entries
        positions = sparse.coo_array((self.of_dense(values), (rows, columns)), summed.shape)
        return kind_of(format, is_matrix)(positions)

    def result(self, pattern: Any, dtype: DTypeLike | None) -> Sparse:
        places, rows, columns = entries_of(pattern)
        kept = places > 0
        values = np.concatenate(self.values)[places[kept].astype(np.intp) - 1]
        kind = kind_of(pattern.format, isinstance(pattern, sparse.spmatrix))
        values = values if dtype is None else ops.cast(values, dtype)
        return Sparse((values, rows[kept], columns[kept]), pattern.shape, kind)


def _moves(function: Func, number: Callable[[_Numbering, Any], Any]) -> None:
    """`number` replaces the values in the function's first argument."""

    @extends(function)
    def build(*args: Any, **kwargs: Any) -> Sparse:
        call, numbering = inspect.signature(function).bind(*args, **kwargs), _Numbering()
        first, dtype = next(iter(call.arguments)), call.arguments.pop("dtype", None)
        call.arguments[first] = number(numbering, call.arguments[first])
        return numbering.result(function(*call.args, **call.kwargs), dtype)


def _diagonals(numbering: _Numbering, given: Any) -> Any:
    """Those in a list may differ in length."""
    return (
        list(map(numbering.of_dense, given))
        if is_a(given, list | tuple)
        else numbering.of_dense(given)
    )


for _function in (sparse.diags, sparse.diags_array, sparse.spdiags):
    _moves(_function, _diagonals)
for _function in (sparse.tril, sparse.triu):
    _moves(_function, _Numbering.of_sparse)
for _function in (sparse.hstack, sparse.vstack, sparse.block_diag):
    _moves(_function, lambda numbering, row: list(map(numbering.of_sparse, row)))
for _function in (sparse.bmat, sparse.block_array):
    _moves(_function, lambda numbering, rows: [list(map(numbering.of_sparse, x)) for x in rows])
for _function in (
    sparse.eye,
    sparse.eye_array,
    sparse.identity,
    sparse.random,
    sparse.random_array,
):
    extends(_function)(_function)  # so that what they make takes tensors


@extends(sparse.kron)
def kron(A: Any, B: Any, format: str | None = None) -> Sparse:
    is_matrix = not any(isinstance(x, sparse.sparray) for x in (A, B))
    a, b = as_sparse(A), as_sparse(B)
    values = np.ravel(np.outer(a.entries[0], b.entries[0]))
    rows, columns = (np.add.outer(i * n, j).ravel() for i, j, n in zip(a.coords, b.coords, b.shape))
    shape = np.multiply(a.shape, b.shape)
    return Sparse((values, rows, columns), shape, kind_of(format or "coo", is_matrix))
