"""A sparse matrix whose stored values are a tensor.

Its pattern comes from structure alone, so a value that happens to be 0 stays stored.
"""

import copy
import math
import operator
from collections.abc import Callable
from functools import partialmethod
from typing import Any, Self

import numpy as np
from scipy import sparse

from autotape._core import NoRuleError, ShapeError, Spec, Tensor
from autotape._core.types import Array, ArrayLike, DTypeLike, Func, NDArray, is_a
from autotape._ops import primitives as ops
from autotape.numpy._compiled import fixed_value
from autotape.numpy._conversion import array, as_tensor, holds_tensor, operand, tensor
from autotape.numpy._substitutes import Substitute
from autotape.scipy._sparse import ops as sparse_ops
from autotape.scipy._sparse.placeholders import Matrix

FORMATS = ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
FOR_WRITING = ("dok", "lil")
Entries = tuple[Array, NDArray, NDArray]  # values, rows and columns


def kind_of(format: str, is_matrix: bool) -> type:
    return getattr(sparse, f"{format}_{'matrix' if is_matrix else 'array'}")


def added_up(values: Array, places: NDArray, size: int) -> Array:
    return ops.add_at(np.zeros(size, values.dtype), values, places, index=())


def entries_of(x: Any) -> Entries:
    """Of any sparse matrix. One of SciPy's may have been given a tensor for its `data`."""
    if type(x) is Sparse:
        return x.entries
    if x.ndim != 2:
        raise NoRuleError(f"a sparse array has rules only with two axes, not shape {x.shape}")
    if x.format in ("csr", "csc"):
        outer = np.repeat(np.arange(len(x.indptr) - 1), np.diff(x.indptr))
        rows, columns = (outer, x.indices) if x.format == "csr" else (x.indices, outer)
        return x.data, rows, columns
    if x.format in ("bsr", "dia") and isinstance(values := x.data, Tensor):
        x = copy.copy(x)
        x.data = np.arange(1, values.size + 1).reshape(values.shape)
        places, rows, columns = entries_of(x)
        return np.ravel(values)[places - 1], rows, columns
    coo = x if x.format == "coo" else kind_of(x.format, False).tocoo(x)  # type: ignore[attr-defined]
    return coo.data, *coo.coords


def as_sparse(x: Any, format: str | None = None) -> "Sparse":
    """A followed dense matrix has every element stored."""
    if type(x) is not Sparse and not sparse.issparse(x):
        x = np.atleast_2d(array(x))
        if not isinstance(x, Tensor):
            return as_sparse(sparse.coo_array(x), format)
        rows, columns = np.indices(x.shape).reshape(2, -1)
        return Sparse((np.ravel(x), rows, columns), x.shape, kind_of(format or "coo", False))
    if type(x) is Sparse and format in (None, x.format):
        return x
    kind = kind_of(format or x.format, isinstance(x, sparse.spmatrix))
    return Sparse(entries_of(x), x.shape, kind, as_given=format in (None, x.format))


class Sparse(Substitute):
    """Its entries come once each and sorted, CSC's by columns, unless it is COO or `as_given`."""

    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]
    ndim = 2

    def __init__(self, entries: Entries, shape: Any, kind: type, as_given: bool = False) -> None:
        """`as_given` also shares a tensor of values, as SciPy shares an array."""
        self._stands_for, self.shape = kind, tuple(map(operator.index, shape))
        self.format, self._is_matrix = kind.__name__[:3], issubclass(kind, sparse.spmatrix)
        self._written: dict[tuple[int, int], Array] = {}  # single elements, not yet among the rest
        as_given = as_given and self.format in ("coo", "csc", "csr")
        self._keep(*entries, as_given=as_given, combine=not as_given and self.format != "coo")

    def _keep(
        self,
        values: Array,
        rows: NDArray,
        columns: NDArray,
        as_given: bool = False,
        combine: bool = True,
    ) -> None:
        is_shared = as_given and isinstance(values, Tensor)
        values, rows, columns = array(values), rows.astype(np.intp), columns.astype(np.intp)
        keys = self._key(rows, columns)
        is_sorted = np.all(keys[1:] > keys[:-1])
        if combine and not is_sorted:
            keys, first, places = np.unique(keys, True, True)
            values, rows, columns = added_up(values, places, len(keys)), rows[first], columns[first]
        self._values = values if is_shared else tensor(values)
        self._rows, self._columns = rows, columns
        self._keys = keys if combine or is_sorted else None

    def _without_tensors(self, plain: Func) -> Any:
        values, places = plain(self._values), (self._rows, self._columns)
        written = {place: plain(x) for place, x in self._written.items()}
        if holds_tensor([values, *written.values()]):
            return self
        if self.format in ("csc", "csr") and not written:
            return self._stands_for((values, self.indices, self.indptr), self.shape)
        matrix = sparse.coo_array((values, places), self.shape)
        for place, x in written.items():
            (matrix := matrix.tolil())[place] = x
        return self._stands_for(matrix)

    def _key(self, rows: Any, columns: Any) -> Any:
        height, width = self.shape
        return columns * height + rows if self.format == "csc" else rows * width + columns

    @property
    def entries(self) -> Entries:
        if written := self._written:
            self._written = {}
            is_zero = [not holds_tensor(x) and x == 0 for x in written.values()]
            rows, columns = np.array(list(written)).T
            self._replace(array(list(written.values())), rows, columns, np.array(is_zero))
        return self._values, self._rows, self._columns

    def _replace(self, values: Array, rows: NDArray, columns: NDArray, is_zero: Any) -> None:
        """Of several writes to one place the last counts. A constant 0 is not stored."""
        old, old_rows, old_columns = self.entries
        keys = self._key(rows, columns)
        stays = ~np.isin(self._key(old_rows, old_columns), keys)
        new = len(keys) - 1 - np.unique(keys[::-1], True)[1]
        new = new[~np.broadcast_to(is_zero, keys.shape)[new]]
        parts = zip((old, old_rows, old_columns), (values, rows, columns))
        values, rows, columns = (np.concatenate([a[stays], b[new]]) for a, b in parts)
        self._keep(values, rows, columns)

    def _like(
        self, entries: Entries, shape: Any = None, format: str | None = None, as_given: bool = False
    ) -> Self:
        kind = kind_of(format or self.format, self._is_matrix)
        return type(self)(entries, self.shape if shape is None else shape, kind, as_given)

    def _mapped(self, function: Callable[[Array], Array]) -> Self:
        values, rows, columns = self.entries
        return self._like((tensor(function(values)), rows, columns), as_given=True)

    def _summed(self, format: str | None = None) -> Self:
        """With each entry once."""
        if self._keys is not None and format in (None, self.format):
            return self
        return self._like(self.entries, None, format or self._compressed)

    def rearranged(self, move: Callable[[Any], Any]) -> Any:
        """SciPy's `move` of a matrix of positions says where each value goes."""
        values, rows, columns = self._summed().entries
        positions = np.arange(1, len(rows) + 1), (rows, columns)
        format = self.format if self.format in ("coo", "csc") else "csr"
        moved = move(kind_of(format, self._is_matrix)(positions, self.shape))
        if not sparse.issparse(moved):
            return np.concatenate([np.zeros(1, self.dtype), values])[np.asarray(moved)]
        if moved.ndim != 2:
            raise NoRuleError("a sparse array has rules only with two axes; index with [[i]]")
        places, rows, columns = entries_of(moved)
        kept = places > 0
        entries = values[places[kept] - 1], rows[kept], columns[kept]
        return self._like(
            entries, moved.shape, moved.format if format == self.format else None, True
        )

    def _dense(self, x: Array) -> Any:
        return Matrix(x) if self._is_matrix else x

    # What SciPy's formats show of themselves.

    @property
    def data(self) -> Array:
        if self.format not in ("coo", "csr", "csc"):
            raise NoRuleError(f"followed values are not laid out as {self.format}; call .tocsr()")
        return self.entries[0]

    @data.setter
    def data(self, values: ArrayLike) -> None:
        if (values := as_tensor(values)).shape != self.data.shape:
            raise ShapeError(f"{self.nnz} values are stored, and shape {values.shape} does not fit")
        self._values = values

    row = property(lambda self: self.entries[1])
    col = property(lambda self: self.entries[2])
    coords = property(lambda self: self.entries[1:])
    indices = property(lambda self: self.row if self.format == "csc" else self.col)
    dtype = property(lambda self: self._values.dtype)
    nnz = size = property(lambda self: len(self.row))
    T = property(lambda self: self.transpose())
    real = property(lambda self: self._mapped(np.real))
    imag = property(lambda self: self._mapped(np.imag))

    @property
    def indptr(self) -> NDArray:
        is_by_columns = self.format == "csc"
        outer = self.col if is_by_columns else self.row
        return np.searchsorted(outer, np.arange(self.shape[is_by_columns] + 1))

    def __repr__(self) -> str:
        return f"<{self._stands_for.__name__} of shape {self.shape}, {self.nnz} values in a tensor>"

    def __getattr__(self, name: str) -> Any:
        if name[:1] == "_" != name[1:2]:  # only SciPy's own code asks for these
            raise AttributeError(
                "SciPy's own code was given a sparse matrix of followed values. Take functions "
                "from autotape.scipy.sparse, and pass a matrix of SciPy's through its csr_array."
            )
        return super().__getattr__(name)

    # Conversions and rearrangements.

    def asformat(self, format: str | None, copy: bool = False) -> Self:
        if format in (None, self.format):
            return self.copy() if copy else self
        return self._like(self.entries, None, format)

    tocoo = partialmethod(asformat, "coo")
    tocsc = partialmethod(asformat, "csc")
    tocsr = partialmethod(asformat, "csr")
    todia = partialmethod(asformat, "dia")
    todok = partialmethod(asformat, "dok")
    tolil = partialmethod(asformat, "lil")

    def copy(self) -> Self:
        return self._mapped(lambda x: x)

    def astype(self, dtype: DTypeLike, casting: str = "unsafe", copy: bool = True) -> Self:
        return self._mapped(lambda x: x.astype(dtype, casting=casting))

    def toarray(self) -> Array:
        return ops.add_at(ops.zeros(Spec(self.shape, self.dtype)), *self.entries, index=())

    def todense(self) -> Array:
        return self._dense(self.toarray())

    def transpose(self, axes: object = None, copy: bool = False) -> Self:
        values, rows, columns = self.entries
        format = {"csr": "csc", "csc": "csr"}.get(self.format)
        flipped = self._like((values, columns, rows), self.shape[::-1], format, as_given=True)
        return flipped.copy() if copy else flipped

    def reshape(self, *shape: Any, **options: Any) -> Any:
        return as_sparse(self, "coo").rearranged(lambda x: x.reshape(*shape, **options))

    def diagonal(self, k: int = 0) -> Array:
        return self.rearranged(lambda x: x.diagonal(k))

    def sum_duplicates(self) -> None:
        self._keep(*self.entries)

    sort_indices = sum_duplicates

    def eliminate_zeros(self) -> None:
        """A value that is 0 here may still have a derivative, so it stays."""

    # Elements.

    def _place(self, key: Any) -> tuple[int, int] | None:
        if (
            type(key) is not tuple
            or len(key) != 2
            or not all(is_a(i, int | np.integer) for i in key)
        ):
            return None
        return range(self.shape[0])[key[0]], range(self.shape[1])[key[1]]

    def __getitem__(self, key: Any) -> Any:
        if (place := self._place(key)) is None or self._keys is None:
            return self.rearranged(lambda x: x.tocsr()[key] if x.format == "coo" else x[key])
        if place in self._written:
            return self._written[place]
        i = int(np.searchsorted(self._keys, wanted := self._key(*place)))
        is_stored = i < len(self._keys) and self._keys[i] == wanted
        return self._values[i] if is_stored else self.dtype.type(0)

    def getrow(self, i: int) -> Any:
        return self.tocsr()[[i], :]

    def getcol(self, j: int) -> Any:
        return self[:, [j]]

    def __setitem__(self, key: Any, value: Any) -> None:
        value = value.toarray() if sparse.issparse(value) else array(value)
        if isinstance(value, Tensor):
            value = tensor(value) if (fixed := fixed_value(value)) is None else np.array(fixed)
        value = ops.cast(value, self.dtype)
        if (place := self._place(key)) is not None:
            self._written[place] = np.reshape(value, ())[()]
            return
        grids = np.indices(self.shape, sparse=True)
        rows, columns = (np.broadcast_to(grid, self.shape)[key] for grid in grids)
        fits = np.reshape(value, rows.shape) if value.size == rows.size else value
        values = np.ravel(np.broadcast_to(fits, rows.shape))
        is_zero = not holds_tensor(values) and values == 0
        self._replace(values, rows.ravel(), columns.ravel(), is_zero)

    def setdiag(self, values: ArrayLike, k: int = 0) -> None:
        values, (height, width) = array(values), self.shape
        places = np.arange(max(0, -k), min(height, width - k))[
            : len(values) if values.ndim else None
        ]
        self[places, places + k] = values[: len(places)] if values.ndim else values

    # Arithmetic.

    def sum(self, axis: int | None = None, dtype: DTypeLike | None = None, out: Any = None) -> Any:
        values, *places = (self if dtype is None else self.astype(dtype)).entries
        if axis is None:
            total = np.sum(values)
        else:
            kept = 1 - range(2)[axis]
            total = added_up(values, places[kept], self.shape[kept])
            total = np.expand_dims(total, axis) if self._is_matrix else total
        if out is None:
            return total if axis is None else self._dense(total)
        if out.shape != total.shape:
            raise ShapeError(f"out has shape {out.shape}, but the sum has shape {total.shape}")
        return np.positive(total, out=out)

    def mean(self, axis: int | None = None, dtype: DTypeLike | None = None, out: Any = None) -> Any:
        count = math.prod(self.shape) if axis is None else self.shape[axis]
        return self._mapped(lambda x: x / count).sum(axis, dtype, out)

    def trace(self, offset: int = 0) -> Array:
        return np.sum(self.diagonal(offset))

    def conjugate(self, copy: bool = True) -> Self:
        return self._mapped(np.conjugate)

    conj = conjugate

    def power(self, n: ArrayLike) -> "Sparse":
        return self._summed()._mapped(lambda x: x**n)

    def __neg__(self) -> Self:
        return self._mapped(np.negative)

    def __abs__(self) -> "Sparse":
        return self._summed()._mapped(np.abs)

    @property
    def _compressed(self) -> str:
        return "csc" if self.format == "csc" else "csr"

    def __add__(self, other: Any) -> Any:
        if not sparse.issparse(other):
            if is_a(other, int | float) and other == 0:
                return self.copy()
            if not array(other).ndim:
                raise NoRuleError("a number cannot be added to a sparse matrix, as in SciPy")
            return self._dense(self.toarray() + other)
        if other.shape != self.shape:
            raise ShapeError(f"sparse matrices of shapes {self.shape} and {other.shape} differ")
        joined = [np.concatenate(pair) for pair in zip(self.entries, entries_of(other))]
        return self._like((joined[0], joined[1], joined[2]), None, self._compressed)

    __radd__ = __add__

    def __iadd__(self, other: Any) -> Any:
        """As in SciPy, only the formats for writing change in place."""
        if not sparse.issparse(other) and array(other).ndim:
            if self.format not in FOR_WRITING:
                return self.toarray() + other
            other = as_sparse(np.broadcast_to(array(other), self.shape))
        if self.format not in FOR_WRITING:
            return NotImplemented
        self._keep(*(self + other).entries)
        return self

    def __isub__(self, other: Any) -> Any:
        return self.__iadd__(-other)

    def __sub__(self, other: Any) -> Any:
        return self + (-other)

    def __rsub__(self, other: Any) -> Any:
        return -self + other

    def multiply(self, other: Any) -> "Sparse":
        """Element by element. A dense operand may broadcast."""
        if not sparse.issparse(other):
            other, (_, rows, columns) = operand(other), self.entries
            factors = np.broadcast_to(other, self.shape)[rows, columns] if np.ndim(other) else other
            return self._mapped(lambda x: x * factors)
        if other.shape != self.shape:
            return self.multiply(other.toarray())
        ours, theirs = self._summed("csr"), as_sparse(other)._summed("csr")
        keys = [x._key(*x.coords) for x in (ours, theirs)]
        _, i, j = np.intersect1d(keys[0], keys[1], True, True)
        entries = ours.data[i] * theirs.data[j], ours.row[i], ours.col[i]
        return self._like(entries, None, self._compressed)

    def __mul__(self, other: Any) -> Any:
        return self @ other if self._is_matrix and _has_axes(other) else self.multiply(other)

    def __rmul__(self, other: Any) -> Any:
        is_product = self._is_matrix and _has_axes(other)
        return self.__rmatmul__(other) if is_product else self.multiply(other)

    def __imul__(self, other: Any) -> Any:
        if _has_axes(other):
            return NotImplemented
        self.entries[0][...] *= other
        return self

    def __truediv__(self, other: Any) -> "Sparse":
        return self.multiply(1 / operand(other))

    def __itruediv__(self, other: Any) -> Any:
        return self.__imul__(1 / array(other))

    def __pow__(self, n: Any) -> Any:
        if not self._is_matrix:
            return self.power(n)
        if operator.index(n) < 1:
            raise NoRuleError("a sparse matrix has a rule only for a positive power")
        return self.copy() if n == 1 else self @ self ** (n - 1)

    def __matmul__(self, other: Any) -> Any:
        other = other if sparse.issparse(other) else array(other)
        if other.ndim not in (1, 2) or other.shape[0] != self.shape[1]:
            raise ShapeError(f"a sparse matrix of shape {self.shape} cannot multiply {other.shape}")
        if sparse.issparse(other):
            return self._times_sparse(as_sparse(other, "csr"))
        columns = other if other.ndim == 2 else ops.as_column(other)
        result = sparse_ops.product(*self.entries, columns, height=self.shape[0])
        return result if other.ndim == 2 else ops.reshape(result, shape=self.shape[:1])

    def _times_sparse(self, other: "Sparse") -> Self:
        """Each entry meets the whole row of `other` that its column names."""
        (values, rows, columns), starts = self.entries, other.indptr
        counts = np.diff(starts)[columns]
        left = np.repeat(np.arange(len(rows)), counts)
        right = np.arange(len(left)) + (starts[columns] - np.cumsum(counts) + counts)[left]
        entries = values[left] * other.data[right], rows[left], other.col[right]
        return self._like(entries, (self.shape[0], other.shape[1]), self._compressed)

    def __rmatmul__(self, other: Any) -> Any:
        if sparse.issparse(other):
            return as_sparse(other) @ self
        return (self.T @ array(other).T).T

    def dot(self, other: Any) -> Any:
        return self @ other if _has_axes(other) else self.multiply(other)


def _has_axes(x: Any) -> bool:
    return sparse.issparse(x) or array(x).ndim > 0
