"""Small pieces that rules on stacks of matrices share."""

import math
from typing import Any

import numpy as np

from autotape._core.op import outputs_of
from autotape._core.shapes import Array, DType, Shape, Spec
from autotape._ops.elementwise import conj, where
from autotape._ops.indexing import getitem, setitem
from autotape._ops.linear import reshape, zeros
from autotape._ops.reductions import reduce_max, reduce_sum
from autotape._ops.structure import stop_gradient, swap_last


def adjoint(x: Array) -> Array:
    return conj(swap_last(x))


def linalg_dtype(*dtypes: DType) -> DType:
    """The dtype in which `np.linalg` answers."""
    return np.result_type(*[dtype if dtype.kind in "fc" else float for dtype in dtypes])


def real_dtype(dtype: DType) -> DType:
    return np.finfo(linalg_dtype(dtype)).dtype


def epsilon(x: Array) -> float:
    return float(np.finfo(linalg_dtype(x.dtype)).eps)


def check_matrices(a: Spec) -> None:
    if a.ndim < 2:
        raise np.linalg.LinAlgError(f"expected matrices, not shape {a.shape}")


def check_square(a: Spec) -> None:
    if a.ndim < 2 or a.shape[-1] != a.shape[-2]:
        raise np.linalg.LinAlgError(f"expected square matrices, not shape {a.shape}")


def with_scipy(name: str, specs: Any, *stacks: Any, **options: Any) -> Any:
    """A kernel: a function of `scipy.linalg` on each matrix, whose results have `specs`."""
    from scipy import linalg

    stack = np.broadcast_shapes(*[x.shape[:-2] for x in stacks])
    dtype = linalg_dtype(*[x.dtype for x in stacks])
    inputs = [np.broadcast_to(np.asarray(x, dtype), stack + x.shape[-2:]) for x in stacks]
    results = tuple(np.empty(*spec) for spec in outputs_of(specs))
    for at in np.ndindex(stack) if results[0].size else ():
        # Some of SciPy's compiled code refuses read-only arrays.
        parts = getattr(linalg, name)(*[x[at].copy() for x in inputs], **options)
        for result, part in zip(results, outputs_of(parts)):
            result[at] = part
    return results if type(specs) is tuple else results[0]


def on_diagonal(a: Array) -> Array:
    return np.eye(*a.shape[-2:], dtype=bool)


def identity_like(a: Array) -> Array:
    return np.eye(*a.shape[-2:], dtype=a.dtype)


def triangle(a: Array, lower: bool, strict: bool = False) -> Array:
    """One triangle and zeros; if `strict`, without the diagonal."""
    below = np.tri(a.shape[-2], a.shape[-1], -strict if lower else strict - 1, bool)
    return where(below if lower else ~below, a, 0)


def hermitian_part(a: Array) -> Array:
    return (a + adjoint(a)) / 2


def symmetric_from(a: Array, lower: bool) -> Array:
    """The symmetric matrix that one triangle of `a` stands for."""
    below = np.tri(a.shape[-1], dtype=bool)
    return where(below if lower else below.T, a, swap_last(a))


def hermitian_from(a: Array, lower: bool) -> Array:
    """The Hermitian matrix that one triangle of `a` stands for."""
    if a.dtype.kind != "c":
        return symmetric_from(a, lower)
    below = np.tri(a.shape[-1], dtype=bool)
    return hermitian_part(where(below if lower else below.T, a, adjoint(a)))


def diagonal(a: Array) -> Array:
    m, n = map(int, a.shape[-2:])
    flat = reshape(a, shape=(*a.shape[:-2], m * n))
    return getitem(flat, index=(..., slice(0, min(m, n) * (n + 1), n + 1)))


def as_row(x: Array) -> Array:
    return reshape(x, shape=(*x.shape[:-1], 1, x.shape[-1]))


def as_column(x: Array) -> Array:
    return reshape(x, shape=(*x.shape, 1))


def as_matrix(x: Array) -> Array:
    """One number for each matrix of a stack, made to broadcast against it."""
    return reshape(x, shape=(*x.shape, 1, 1))


def matrix_sums(a: Array) -> Array:
    return reduce_sum(a, axis=(a.ndim - 2, a.ndim - 1), keepdims=False)


def column_sums(a: Array) -> Array:
    """As a row, so that it broadcasts against `a`."""
    return reduce_sum(a, axis=(a.ndim - 2,), keepdims=True)


def magnitude(x: Array) -> Array:
    """`abs(x)` as a constant, for tests and scales, whose kinks are nobody's concern."""
    return abs(stop_gradient(x))


def largest(a: Array) -> Array:
    """The largest `magnitude` in each matrix, made to broadcast against it."""
    if not math.prod(a.shape[-2:]):
        return real_dtype(a.dtype).type(0)
    return reduce_max(magnitude(a), axis=(a.ndim - 2, a.ndim - 1), keepdims=True)


def reciprocal_unless(skipped: Array, x: Array) -> Array:
    """`1 / x`, but zero where `skipped`."""
    return where(skipped, 0, 1 / where(skipped, 1, x))


def flipped(x: Array, count: int) -> Array:
    """`x` reversed along its last `count` axes."""
    return getitem(x, index=(..., *[slice(None, None, -1)] * count))


def window(x: Array, starts: Shape, lengths: Shape) -> Array:
    """A part of the last axes of `x`, with zeros where it reaches outside."""
    lead = x.shape[: x.ndim - len(lengths)]
    source, target = [], []
    for start, length, size in zip(starts, map(int, lengths), map(int, x.shape[len(lead) :])):
        first = max(start, 0)
        last = max(first, min(start + length, size))
        source.append(slice(first, last))
        target.append(slice(first - start, last - start))
    common, shape = getitem(x, index=(..., *source)), (*lead, *lengths)
    if common.shape == shape:
        return common
    return setitem(zeros(Spec(shape, x.dtype)), common, index=(..., *target))


def resized(x: Array, *lengths: int) -> Array:
    """`x` with its last axes cut, or padded with zeros, to `lengths`."""
    fits = x.shape[x.ndim - len(lengths) :] == lengths
    return x if fits else window(x, (0,) * len(lengths), lengths)
