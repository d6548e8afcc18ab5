"""`scipy.linalg`: matrices made from vectors and blocks, and their fast products and solves."""

import itertools
from typing import Any

import numpy as np
from scipy import linalg

from autotape._core import ArgumentError, ShapeError
from autotape._core.shapes import broadcast_shapes
from autotape._core.types import Array, Data
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array
from autotape.numpy._dispatch import implements
from autotape.numpy._solving import solve_matrices, square
from autotape.numpy._spectra import holds
from autotape.scipy._binding import stands_for
from autotape.scipy._solving import by_columns


def _vectors(x: Data) -> Array:
    x = array(x)
    return x if x.ndim else ops.reshape(x, shape=(1,))


def _chained(first: Array, second: Array) -> Array:
    stack = broadcast_shapes(first.shape[:-1], second.shape[:-1])
    return ops.join([ops.expand(x, (*stack, x.shape[-1])) for x in (first, second)], len(stack))


def _diagonal_values(c: Data, r: object = None) -> tuple[Array, int, int]:
    """A Toeplitz matrix's diagonals from top right to bottom left, its rows and its columns."""
    c = _vectors(c)
    r = ops.conj(c) if r is None else _vectors(r)
    return _chained(r[..., :0:-1], c), int(c.shape[-1]), int(r.shape[-1])


@stands_for(linalg.toeplitz)
def toeplitz(c: Data, r: object = None) -> Array:
    values, m, n = _diagonal_values(c, r)
    return values[..., np.subtract.outer(range(m), range(n)).astype(int) + n - 1]


@stands_for(linalg.hankel)
def hankel(c: Data, r: Any = None) -> Array:
    c = np.ravel(array(c))
    r = ops.zeros(c) if r is None else np.ravel(array(r))
    return _chained(c, r[1:])[np.add.outer(np.arange(len(c)), np.arange(len(r)))]


@stands_for(linalg.circulant)
def circulant(c: Data) -> Array:
    c = _vectors(c)
    steps = np.arange(int(c.shape[-1]))
    return c[..., steps[:, None] - steps]


@stands_for(linalg.convolution_matrix)
def convolution_matrix(a: Data, n: int, mode: str = "full") -> Array:
    a = _vectors(a)
    short, long = sorted((int(a.shape[-1]), n))
    spans = {
        "full": (0, long + short - 1),
        "same": ((short - 1) // 2, long),
        "valid": (short - 1, long - short + 1),
    }
    if mode not in spans or short < 1:
        raise ArgumentError("mode must be 'full', 'same' or 'valid', and both lengths positive")
    start, rows = spans[mode]
    padded = ops.window(a, (start - n + 1,), (rows + n - 1,))
    return padded[..., np.arange(rows)[:, None] - np.arange(n) + n - 1]


@stands_for(linalg.companion)
def companion(a: Data) -> Array:
    a = _vectors(a)
    n = int(a.shape[-1]) - 1
    if n < 1 or not holds(a[..., 0] != 0, True):
        raise ArgumentError("a companion matrix needs two or more coefficients, the first not zero")
    top = ops.as_row(-a[..., 1:] / a[..., :1])
    return ops.where(ops.as_column(np.arange(n)) == 0, top, np.eye(n, k=-1, dtype=top.dtype))


@stands_for(linalg.fiedler)
def fiedler(a: Data) -> Array:
    a = _vectors(a)
    # The diagonal is constant, so it is kept off the kink of abs.
    same = np.eye(a.shape[-1], dtype=bool)
    return ops.where(same, 0, abs(ops.where(same, 1, ops.as_column(a) - ops.as_row(a))))


@implements(linalg.block_diag)
def block_diag(*arrs: object) -> Array:
    blocks = [x if x.ndim > 1 else ops.reshape(x, shape=(1, x.size)) for x in map(array, arrs)]
    stack = broadcast_shapes(*[x.shape[:-2] for x in blocks])
    *starts, width = itertools.accumulate([int(x.shape[-1]) for x in blocks], initial=0)
    rows = [ops.window(x, (-start,), (width,)) for x, start in zip(blocks, starts)]
    return ops.join([ops.expand(x, (*stack, *x.shape[-2:])) for x in rows], len(stack))


@stands_for(linalg.khatri_rao)
def khatri_rao(a: Data, b: Data) -> Array:
    a, b = array(a), array(b)
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"khatri_rao needs equally many columns, not {a.shape} and {b.shape}")
    pairs = a[..., :, None, :] * b[..., None, :, :]
    return ops.reshape(pairs, shape=(*pairs.shape[:-3], a.shape[-2] * b.shape[-2], a.shape[-1]))


def _column_and_row(c_or_cr: object) -> Any:
    return c_or_cr if isinstance(c_or_cr, tuple) else (c_or_cr,)


@stands_for(linalg.matmul_toeplitz)
def matmul_toeplitz(c_or_cr: object, x: Data) -> Array:
    values, m, n = _diagonal_values(*_column_and_row(c_or_cr))

    def times(x: Array) -> Array:
        if x.shape[-2] != n:
            raise ShapeError(f"a matrix with {n} columns cannot multiply shape {x.shape}")
        operands = ops.as_row(ops.at_least_double(values)), ops.swap_last(x)
        return ops.swap_last(ops.convolve(*operands, starts=(n - 1,), lengths=(m,), method="auto"))

    return by_columns(times, x)


@stands_for(linalg.solve_toeplitz)
def solve_toeplitz(c_or_cr: object, b: Data) -> Array:
    a = square(ops.at_least_double(toeplitz(*_column_and_row(c_or_cr))))
    return by_columns(lambda b: solve_matrices(a, b), b)


@stands_for(linalg.solve_circulant)
def solve_circulant(
    c: Data,
    b: Data,
    singular: str = "raise",
    tol: Any = None,
    caxis: int = -1,
    baxis: int = 0,
    outaxis: int = 0,
) -> Array:
    c, b = ops.move_axis(_vectors(c), caxis, -1), ops.move_axis(_vectors(b), baxis, -1)
    if c.shape[-1] != b.shape[-1]:
        raise ShapeError(f"c and b differ in length: {c.shape[-1]} and {b.shape[-1]}")
    gains = np.fft.fft(c)
    if tol is None:
        tol = ops.largest(ops.as_row(gains))[..., 0, 0] * (
            int(c.shape[-1]) * float(np.finfo(float).eps)
        )
    is_null = ops.magnitude(gains) <= ops.as_column(array(tol))
    if singular != "raise":
        ratio = np.fft.fft(b) * ops.reciprocal_unless(is_null, gains)
    elif holds(~is_null, True):
        ratio = np.fft.fft(b) / gains
    else:
        raise np.linalg.LinAlgError("the circulant matrix is singular")
    x = np.fft.ifft(ratio)
    return ops.move_axis(x if "c" in (c.dtype.kind, b.dtype.kind) else ops.real(x), -1, outaxis)
