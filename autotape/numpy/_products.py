"""Products of vectors, matrices and tensors."""

import itertools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from autotape._core import ArgumentError, ShapeError
from autotape._core.orders import C_ORDER
from autotape._core.shapes import is_known
from autotape._core.types import Array, ArrayLike
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, as_mutable
from autotape.numpy._dispatch import if_present, implements
from autotape.numpy._einsum import contract, einsum
from autotape.numpy._joining import stack, unstack
from autotape.numpy._rearranging import at_least, expand_dims, moveaxis, ravel
from autotape.numpy._result_orders import c_if_all_are, in_order


@implements(np.matmul, np.linalg.matmul)
def matmul(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    a, b = array(x1), array(x2)
    left, right = a.shape, b.shape
    if len(left) == 2 == len(right) and left[1] == right[0]:
        return ops.matmul(a, b)
    if not left or not right or left[-1] != right[-2 if len(right) > 1 else 0]:
        raise ShapeError(
            f"matmul cannot take operands of shape {a.shape} and {b.shape}: the last axis of the "
            "first must be as long as the rows of the second"
        )
    return ops.product(a, b)


def tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    a, b = array(a), array(b)
    left, right = axes if np.iterable(axes) else (range(-axes, 0), range(axes))
    left, right = normalize_axis_tuple(left, a.ndim), normalize_axis_tuple(right, b.ndim)
    if [a.shape[i] for i in left] != [b.shape[i] for i in right]:
        raise ShapeError(f"axes {left} of shape {a.shape} do not match {right} of shape {b.shape}")
    shared = dict(zip(right, left))
    labels = tuple(shared.get(i, a.ndim + i) for i in range(b.ndim))
    keep = set(range(a.ndim + b.ndim)).difference(left)
    return contract((a, tuple(range(a.ndim))), (b, labels), keep)[0]


@implements(np.tensordot, np.linalg.tensordot)
def tensordot_as_array(a: Array, b: Array, axes: Any = 2) -> Array:
    return as_mutable(tensordot(a, b, axes))


@implements(np.dot)
def dot(a: ArrayLike, b: ArrayLike) -> Array:
    a, b = array(a), array(b)
    if not a.ndim or not b.ndim:
        return in_order(a * b, c_if_all_are([a, b]))
    return matmul(a, b) if b.ndim <= 2 else in_order(tensordot(a, b, (-1, -2)), C_ORDER)


@implements(np.inner)
def inner(a: ArrayLike, b: ArrayLike, /) -> Array:
    a, b = array(a), array(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@implements(np.vdot)
def vdot(a: ArrayLike, b: ArrayLike, /) -> Array:
    return matmul(ops.conj(ravel(a)), ravel(b))


@implements(np.outer)
def outer(a: ArrayLike, b: ArrayLike) -> Array:
    a, b = array(a), array(b)
    return ops.product(ops.reshape(a, shape=(a.size, 1)), ops.reshape(b, shape=(1, b.size)))


@implements(np.linalg.outer)
def outer_of_vectors(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    a, b = array(x1), array(x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ShapeError(f"linalg.outer takes two vectors, not shapes {a.shape} and {b.shape}")
    return outer(a, b)


@implements(np.kron)
def kron(a: ArrayLike, b: ArrayLike) -> Array:
    a, b = array(a), array(b)
    a, b = at_least(a, b.ndim), at_least(b, a.ndim)
    coarse = ops.reshape(a, shape=tuple(n for dim in a.shape for n in (dim, 1)))
    fine = ops.reshape(b, shape=tuple(n for dim in b.shape for n in (1, dim)))
    return ops.reshape(coarse * fine, shape=tuple(m * n for m, n in zip(a.shape, b.shape)))


@implements(np.vecdot, np.linalg.vecdot)
def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1, keepdims: bool = False) -> Array:
    a, b = moveaxis(x1, axis, -1), moveaxis(x2, axis, -1)
    if a.shape[-1] != b.shape[-1]:
        raise ShapeError(f"vecdot cannot pair vectors of length {a.shape[-1]} and {b.shape[-1]}")
    result = einsum("...i,...i", ops.conj(a), b)
    return expand_dims(result, axis) if keepdims else result


def _matrices(x: ArrayLike) -> Array:
    if (x := array(x)).ndim < 2:
        raise ShapeError(f"expected a matrix or a stack of them, not shape {x.shape}")
    return x


@implements(*if_present("matvec"))
def matvec(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    columns = matmul(_matrices(x1), _matrices(expand_dims(x2, -1)))
    return ops.reshape(columns, shape=columns.shape[:-1])


@implements(*if_present("vecmat"))
def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    return matvec(ops.swap_last(_matrices(x2)), ops.conj(array(x1)))


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any) -> Array:
    chain = [array(x) for x in arrays]
    if len(chain) < 2:
        raise ArgumentError("multi_dot needs at least two arrays")
    if len(chain) == 2:
        return dot(*chain)
    if chain[0].ndim > 2 or chain[-1].ndim > 2 or any(x.ndim != 2 for x in chain[1:-1]):
        raise np.linalg.LinAlgError("multi_dot takes matrices, and vectors at either end")
    lengths = [chain[0].size // (chain[0].shape[-1] or 1), *[x.shape[-1] for x in chain[:-1]]]
    lengths.append(chain[-1].shape[1] if chain[-1].ndim == 2 else 1)
    # For each run of matrices: the fewest multiplications, and where to cut the run to get them.
    best = {(i, i + 1): (0, i) for i in range(len(chain))}
    for i, k in sorted(itertools.combinations(range(len(lengths)), 2), key=lambda r: r[1] - r[0]):
        if k > i + 1:
            best[i, k] = min(
                (best[i, j][0] + best[j, k][0] + lengths[i] * lengths[j] * lengths[k], j)
                for j in range(i + 1, k)
            )

    def run(i: int, k: int) -> Array:
        return chain[i] if k == i + 1 else matmul(run(i, best[i, k][1]), run(best[i, k][1], k))

    return run(0, len(chain))


def _moved(x: Array, source: int, destination: int) -> Array:
    return x if x.ndim and source == destination == -1 else moveaxis(x, source, destination)


def _next(x: Array) -> Array:
    return ops.roll(x, shift=-1, axis=x.ndim - 1)


@implements(np.cross)
def cross(
    a: Array, b: Array, axisa: int = -1, axisb: int = -1, axisc: int = -1, axis: int | None = None
) -> Array:
    if axis is not None:
        axisa = axisb = axisc = axis
    a, b = _moved(array(a), axisa, -1), _moved(array(b), axisb, -1)
    if a.shape[-1] not in (2, 3) or b.shape[-1] not in (2, 3):
        raise ShapeError(f"cross takes vectors of length 2 or 3, not {a.shape[-1]}, {b.shape[-1]}")
    if is_known(a.shape + b.shape) and a.shape[-1] == 3 == b.shape[-1] and a.size + b.size < 8192:
        vectors = _next(a * _next(b) - _next(a) * b)  # a quarter of the ops, on short rows
        return _moved(in_order(vectors, C_ORDER), -1, axisc)
    u, v = ([*unstack(x, axis=-1), x.dtype.type(0)] for x in (a, b))
    third = u[0] * v[1] - u[1] * v[0]
    if a.shape[-1] == 2 == b.shape[-1]:
        return in_order(third, C_ORDER)
    vectors = stack([u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], third], -1)
    return _moved(in_order(vectors, C_ORDER), -1, axisc)


@implements(np.linalg.cross)
def cross_in_space(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Array:
    a, b = array(x1), array(x2)
    if a.shape[axis] != 3 or b.shape[axis] != 3:
        raise ShapeError(f"linalg.cross takes vectors of length 3, not {a.shape} and {b.shape}")
    return cross(a, b, axis=axis)
