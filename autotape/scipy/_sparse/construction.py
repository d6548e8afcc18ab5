"""SciPy's sparse classes, and the functions that build sparse matrices out of others."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from autotape._core import NoRuleError
from autotape._core.context import is_transforming
from autotape._core.types import Array, ArrayLike, DTypeLike, Func, is_a
from autotape._ops import primitives as ops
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

_WRITERS = ("__setitem__", "setdiag", "__imul__", "__itruediv__")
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
    return Sparse((np.ravel(values)[places - 1], rows, columns), pattern.shape, kind)


def _build(
    kind: type, arg1: Any, shape: Any = None, dtype: DTypeLike | None = None, copy: bool = False
) -> Sparse:
    if type(arg1) is tuple:
        made = _from_parts(kind, arg1, shape)
    else:
        made = as_sparse(arg1)
        made = Sparse(made.entries, made.shape, kind)
    return made if dtype is None else made.astype(dtype)


def _writer(original: Func, name: str) -> Func:
    """A compressed matrix of SciPy's takes a followed value by getting a tensor for its `data`."""

    @functools.wraps(original)
    def write(self: Any, *args: Any, **kwargs: Any) -> Any:
        if plain := unwrapped((self, *args), kwargs):
            return plain.call(original)
        if self.format not in ("csr", "csc"):
            raise NoRuleError(
                f"this {self.format} matrix cannot take a followed value. Inside the "
                "differentiated function, make a LIL matrix of it, and write into that."
            )
        result = getattr(ours := as_sparse(self), name)(*args, **kwargs)
        self.data, self.indices, self.indptr = ours.data, ours.indices, ours.indptr
        return self if result is ours else result

    return write


def _for_writing(original: Func, format: str) -> Func:
    @functools.wraps(original)
    def convert(self: Any, copy: bool = False) -> Any:
        is_plain = not is_transforming() and unwrapped([self], {})
        return original(self, copy) if is_plain else as_sparse(self).asformat(format, copy)

    return convert


def _extend(kind: type) -> None:
    public = [
        name for name in dir(kind) if name[0] != "_" and inspect.isfunction(getattr(kind, name))
    ]
    operators = [f"__{name}__" for name in _OPERATORS.split() if hasattr(kind, f"__{name}__")]
    methods = [name for name in public + operators if name not in _WRITERS]
    # These are made to be written into, and SciPy's could not take a tensor later.
    is_eager = is_transforming if kind.__name__[:3] in FOR_WRITING else lambda: False

    def build(*args: Any, **kwargs: Any) -> Sparse:
        plain = unwrapped(args, kwargs)
        return as_sparse(plain.call(kind)) if plain else _build(kind, *args, **kwargs)

    extends_class(kind, as_sparse, methods, is_eager)(build)
    for format in FOR_WRITING:
        name = f"to{format}"
        setattr(counterpart(kind), name, _for_writing(getattr(kind, name), format))
    for name in _WRITERS:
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
        is_matrix, format = isinstance(x, sparse.spmatrix), getattr(x, "format", "coo")
        values, rows, columns = (summed := as_sparse(x, "csr")).entries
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
