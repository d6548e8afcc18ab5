"""Which elements of an operand go into which elements of an op's result.

Only the ops that a derivative is pushed through matter here, so most are linear. A rule returns
boolean matrices to apply one after another: a block that is dense is two thin ones.
"""

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from scipy import sparse

from autotape._autodiff.totals import UNFINISHED, dense, fitted
from autotape._core import Op, Spec
from autotape._core.types import NDArray, Params, Shape
from autotape._ops import primitives as ops
from autotape._ops.cotangents import Cleared
from autotape.scipy._sparse import ops as sparse_ops

Pattern: TypeAlias = Any  # a boolean `csr_array`
Factors: TypeAlias = Iterator[Pattern]


class Use(NamedTuple):
    """One call of an op, with the data of its integer operands."""

    op: Op
    params: Params
    shapes: tuple[Shape, ...]
    integers: list[Any]  # `None` for other operands
    out: Shape


def pattern_at(rows: NDArray, columns: NDArray, shape: Shape) -> Pattern:
    return sparse.csr_array((np.ones(rows.size, bool), (rows.ravel(), columns.ravel())), shape)


def _places(shape: Shape) -> NDArray:
    return np.arange(math.prod(shape)).reshape(shape)


def _gather(places: NDArray, shape: Shape) -> Pattern:
    """Reads these flat `places` of an array of `shape`."""
    count = places.size
    parts = np.ones(count, bool), places.ravel(), np.arange(count + 1)
    return sparse.csr_array(parts, (count, math.prod(shape)))


def _spread(shape: Shape, target: Shape) -> Pattern:
    return _gather(np.broadcast_to(_places(shape), target), shape)


def everything(shape: Shape, out: Shape) -> Factors:
    yield _spread((), shape).T
    yield _spread((), out)


def _mixing(shape: Shape, out: Shape, *axes: int) -> Factors:
    """Dense along `axes`, which count from the end. The other axes broadcast."""
    kept = tuple(1 if i in axes else n for i, n in enumerate(shape, -len(shape)))
    yield _spread(kept, shape).T
    yield _spread(kept, out)


def _elementwise(use: Use, i: int) -> Factors:
    if use.shapes[i] != use.out:
        yield _spread(use.shapes[i], use.out)


def _rearranging(use: Use, i: int) -> Factors:
    moved = use.op.kernel(_places(use.shapes[0]), *use.integers[1:], **use.params)
    yield _gather(np.asarray(moved), use.shapes[0])


def _routing(use: Use, i: int) -> Factors:
    """The VJP takes the number of each element of the result back to those that went into it."""
    assert use.op.vjp
    likes = [Spec(shape, np.dtype(np.intp)) for shape in use.shapes]
    inputs = [like if x is None else x for like, x in zip(likes, use.integers)]
    term = use.op.vjp(_places(use.out) + 1, 1 << i, None, inputs, use.params)[i]
    if type(term) in UNFINISHED:
        term = fitted(term, likes[i]) if type(term) is Cleared else dense(term)
    targets, sources = np.broadcast_arrays(term, _places(use.shapes[i]))
    used = targets > 0
    yield pattern_at(targets[used] - 1, sources[used], (math.prod(use.out), likes[i].size))


def _along(shape: Shape, axis: int, matrix: Pattern) -> Pattern:
    """`matrix`, applied along a non-negative axis."""
    before, after = (math.prod(part) for part in (shape[:axis], shape[axis + 1 :]))
    inner = sparse.kron(matrix, sparse.eye_array(after, dtype=bool), "csr")
    return sparse.kron(sparse.eye_array(before, dtype=bool), inner, "csr").astype(bool)


def _trailing(shape: Shape, axis: int, width: int) -> Factors:
    """Each element reads the `width` that end with it, by doubling the reach."""
    length, reach = shape[axis], 1
    while reach < min(width, length):
        step = min(reach, width - reach)
        band = sparse.eye_array(length, dtype=bool) + sparse.eye_array(length, k=-step, dtype=bool)
        yield _along(shape, axis, band)
        reach += step


def _cumsum(use: Use, i: int) -> Factors:
    axis = use.params["axis"]
    return _trailing(use.out, axis, use.out[axis])


def _recurrence(use: Use, i: int) -> Factors:
    yield from _elementwise(use, i)
    yield from _trailing(use.out, len(use.out) - 1, use.out[-1])


def _convolution(use: Use, i: int) -> Factors:
    shape, lengths = use.shapes[i], use.params["lengths"]
    for back, (start, length) in enumerate(zip(use.params["starts"], lengths), -len(lengths)):
        axis, taps = len(shape) + back, use.shapes[1 - i][back]
        full = shape[axis] + taps - 1
        yield _along(shape, axis, _window(full, shape[axis], 0))
        shape = (*shape[:axis], full, *shape[axis + 1 :])
        yield from _trailing(shape, axis, taps)
        yield _along(shape, axis, _window(length, full, start))
        shape = (*shape[:axis], length, *shape[axis + 1 :])
    yield _spread(shape, use.out)


def _window(length: int, size: int, start: int) -> Pattern:
    rows = np.arange(max(0, -start), min(length, size - start))
    return pattern_at(rows, rows + start, (length, size))


def _matmul(use: Use, i: int) -> Factors:
    shape, out = use.shapes[i], use.out
    if len(use.shapes[1]) == 1:
        out = (*out, 1)
    if len(use.shapes[0]) == 1:
        out = (*out[:-1], 1, *out[-1:])
    return everything(shape, out) if len(shape) == 1 else _mixing(shape, out, -1 - i)


def _solve(use: Use, i: int) -> Factors:
    """Each column of the right-hand side is a problem of its own."""
    return _mixing(use.shapes[i], use.out, *([-2] if i == 1 else [-2, -1]))


def _fourier(use: Use, i: int) -> Factors:
    return _mixing(use.shapes[i], use.out, use.params["axis"])


def _sparse_product(use: Use, i: int) -> Factors:
    rows, columns, height = use.integers[1], use.integers[2], use.out[0]
    if i:
        yield _along(use.shapes[i], 0, pattern_at(rows, columns, (height, use.shapes[i][0])))
    else:
        yield _gather(rows, (height,)).T
        yield _spread((height, 1), use.out)


_RULES: dict[Op, Callable[[Use, int], Factors]] = {
    ops.convolve: _convolution,
    ops.cumsum: _cumsum,
    ops.matmul: _matmul,
    ops.overlap_add: _routing,
    ops.recurrence: _recurrence,
    ops.windows: _rearranging,
    sparse_ops.product: _sparse_product,
    **dict.fromkeys([ops.fft, ops.ifft, ops.rfft, ops.irfft, ops.trigonometric], _fourier),
    **dict.fromkeys([ops.solve, ops.solve_factored, ops.solve_triangular], _solve),
}


@functools.cache
def rule_of(op: Op) -> Callable[[Use, int], Factors] | None:
    """`rule(use, i)` gives the factors for operand `i`. An op with none counts as dense."""
    if op.elementwise:
        return _elementwise
    return _rearranging if op.rearranges else _routing if op.routes else _RULES.get(op)
