"""LLVM IR for the linear algebra of one small matrix. As in `np.linalg`, it works in float64."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from autotape._backends.native.ir import INDEX, Val
from autotape._backends.native.stacks import UNROLLED, Index, Matrix, each, scratch
from autotape._backends.native.tiles import overlapping
from autotape._backends.native.vector_math import by_lane

_DOUBLE = np.dtype(np.float64)
_TINY = np.finfo(_DOUBLE).tiny
_LANES = 8  # right-hand sides that are solved for at once


def _size(x: Val) -> Val:
    return x.intrinsic("fabs")


def _everywhere(a: Matrix, body: Callable[[Index, Index], object]) -> None:
    each(a.code, 0, a.shape[0], lambda i: each(a.code, 0, a.shape[1], partial(body, i)))


def _fold(a: Matrix, start: object, combine: Callable[[Val, Val], Val]) -> Val:
    """Over the diagonal."""
    total = scratch(a.code, _DOUBLE, 1)
    total.store(0, 0, a.code.literal(start, _DOUBLE))
    each(a.code, 0, a.shape[0], lambda i: total.store(0, 0, combine(total.load(0), a.load(i, i))))
    return total.load(0)


def _copy(a: Matrix) -> Matrix:
    copy = scratch(a.code, _DOUBLE, *a.shape)
    _everywhere(a, lambda i, j: copy.store(i, j, a.load(i, j)))
    return copy


def _require_regular(triangle: Matrix) -> None:
    code = triangle.code
    each(code, 0, triangle.shape[0], lambda i: code.require(triangle.load(i, i).compare("ne", 0)))


class _Factors:
    """`a[order] = L @ U` by partial pivoting, which a singular matrix has too."""

    def __init__(self, a: Matrix) -> None:
        self.code, self.n = code, n = a.code, a.shape[0]
        self.lu, self.order, self.parity = (
            _copy(a),
            scratch(code, INDEX, n),
            scratch(code, INDEX, 1),
        )
        self.parity.store(0, 0, code.literal(1))
        each(code, 0, n, lambda i: self.order.store(i, 0, code.index(i)))
        each(code, 0, n, self._eliminate)

    def _swap(self, i: Index, j: Index, wanted: Val) -> None:
        def exchange(a: Matrix, column: Index) -> None:
            x, y = a.load(i, column), a.load(j, column)
            a.store(i, column, wanted.select(y, x))
            a.store(j, column, wanted.select(x, y))

        each(self.code, 0, self.n, partial(exchange, self.lu))
        exchange(self.order, 0)
        self.parity.store(0, 0, self.parity.load(0) * wanted.select(self.code.literal(-1), 1))

    def _pivot(self, j: Index) -> None:
        lu, code = self.lu, self.code
        if isinstance(j, int):  # no address may depend on a value
            for i in range(j + 1, self.n):
                self._swap(i, j, _size(lu.load(i, j)) > _size(lu.load(j, j)))
            return

        def search(i: Val, found: list[Val]) -> list[Val]:
            size = _size(lu.load(i, j))
            return [(size > found[1]).select(new, old) for new, old in zip((i, size), found)]

        best, _ = code.repeat(j, self.n, search, [j, _size(lu.load(j, j))])
        code.when(best > j, lambda: self._swap(best, j, best > j))

    def _eliminate(self, j: Index) -> None:
        self._pivot(j)
        lu, pivot = self.lu, self.lu.load(j, j)
        pivot = pivot.compare("eq", 0).select(1, pivot)  # then all below it are zero already

        def row(i: Index) -> None:
            lu.store(i, j, factor := lu.load(i, j) / pivot)

            def update(k: Index) -> None:
                lu.store(i, k, lu.load(i, k) - factor * lu.load(j, k))

            each(self.code, j + 1, self.n, update)

        each(self.code, j + 1, self.n, row)

    def sign(self) -> Val:
        return self.parity.load(0).cast(_DOUBLE)

    def row_of(self, b: Matrix, i: Index, column: Index, lanes: int) -> Val:
        """Of `b[order]`."""
        wanted = self.order.load(i)
        if self.n > UNROLLED:
            return b.load(wanted, column, lanes)
        row = b.load(0, column, lanes)
        for k in range(1, self.n):
            row = wanted.compare("eq", k).select(b.load(k, column, lanes), row)
        return row

    def row_of_identity(self, i: Index, column: Index, lanes: int) -> Val:
        wanted = self.order.load(i)
        ones = [wanted.compare("eq", column + lane).cast(_DOUBLE) for lane in range(lanes)]
        return self.code.vector(ones)


def _by_columns(
    out: Matrix, given: Callable[[Index, Index, int], Val], *steps: Callable[[Matrix], None]
) -> None:
    """Fill `out` with the `given(row, column, lanes)`, after each of `steps` has changed them."""
    code, (n, count) = out.code, out.shape
    lanes = min(count, _LANES)
    x = scratch(code, _DOUBLE, n, lanes)

    def block(column: Index) -> None:
        each(code, 0, n, lambda i: x.store(i, 0, given(i, column, lanes)))
        for step in steps:
            step(x)
        each(code, 0, n, lambda i: out.store(i, column, x.load(i, 0, lanes)))

    if count == lanes:
        block(0)
    else:
        overlapping(code, count, lanes, block)


def _substitute(triangle: Matrix, x: Matrix, lower: bool, unit: bool = False) -> None:
    code, (n, lanes) = x.code, x.shape

    def entry(i: Index, j: Index) -> Val:
        return triangle.load(i, j).cast(_DOUBLE).spread(lanes)

    def finish(step: Index) -> None:
        j = step if lower else -step + (n - 1)
        known = x.load(j, 0, lanes)
        if not unit:
            x.store(j, 0, known := known / entry(j, j))

        def update(i: Index) -> None:
            x.store(i, 0, x.load(i, 0, lanes) - entry(i, j) * known)

        each(code, j + 1, n, update) if lower else each(code, 0, j, update)

    each(code, 0, n, finish)


def _solve(factors: _Factors, given: Callable[[Index, Index, int], Val], out: Matrix) -> None:
    _require_regular(factors.lu)
    forward = partial(_substitute, factors.lu, lower=True, unit=True)
    _by_columns(out, given, forward, partial(_substitute, factors.lu, lower=False))


def solve(a: Matrix, b: Matrix, out: Matrix) -> None:
    factors = _Factors(a)
    _solve(factors, partial(factors.row_of, b), out)


def inv(a: Matrix, out: Matrix) -> None:
    factors = _Factors(a)
    _solve(factors, factors.row_of_identity, out)


def solve_lower(a: Matrix, b: Matrix, out: Matrix) -> None:
    _require_regular(a)
    _by_columns(out, b.load, partial(_substitute, a, lower=True))


def solve_upper(a: Matrix, b: Matrix, out: Matrix) -> None:
    _require_regular(a)
    _by_columns(out, b.load, partial(_substitute, a, lower=False))


def _sign(factors: _Factors) -> Val:
    def times(sign: Val, pivot: Val) -> Val:
        return pivot.compare("eq", 0).select(0, (pivot < 0).select(-sign, sign))

    return _fold(factors.lu, 1, times) * factors.sign() + 0  # which makes -0 into 0


def _volume(
    factors: _Factors, of_product: Callable[[Val], Val], of_log: Callable[[Val], Val]
) -> Val:
    """A function of `abs(det)`, by way of logarithms if a partial product is out of range."""

    def times(product: Val, pivot: Val) -> Val:
        return (product < _TINY).select(0, product * _size(pivot))

    def by_logs() -> Val:
        total = _fold(factors.lu, 0, lambda total, pivot: total + by_lane("log", _size(pivot)))
        return of_log(_sign(factors).compare("eq", 0).select(-math.inf, total))

    product = _fold(factors.lu, 1, times)
    is_normal = (product > _TINY) & (product < math.inf)
    return factors.code.when(is_normal ^ 1, by_logs, of_product(product))


def det(a: Matrix, out: Matrix) -> None:
    factors = _Factors(a)
    out.store(0, 0, _sign(factors) * _volume(factors, lambda x: x, partial(by_lane, "exp")))


def slogdet(a: Matrix, sign: Matrix, log: Matrix) -> None:
    factors = _Factors(a)
    sign.store(0, 0, _sign(factors))
    log.store(0, 0, _volume(factors, partial(by_lane, "log"), lambda x: x))


def cofactors(a: Matrix, out: Matrix) -> None:
    """The adjugate is `det(U) * inv(U) @ inv(L)`, and is found with no division by a pivot."""
    factors, code, n = _Factors(a), a.code, a.shape[0]
    lu, scale = factors.lu, scratch(code, _DOUBLE, 1)

    def backward(x: Matrix) -> None:
        """Row `i` of `det(U) * inv(U) @ x`, over the product of the pivots before the `i`th."""
        lanes = x.shape[1]

        def finish(step: Index) -> None:
            j = -step + (n - 1)
            known, pivot = x.load(j, 0, lanes), lu.load(j, j).spread(lanes)

            def update(i: Index) -> None:
                x.store(i, 0, x.load(i, 0, lanes) * pivot - lu.load(i, j).spread(lanes) * known)

            each(code, 0, j, update)

        each(code, 0, n, finish)

    def rescale(x: Matrix) -> None:
        def row(i: Index) -> None:
            x.store(i, 0, x.load(i, 0, x.shape[1]) * scale.load(0).spread(x.shape[1]))
            scale.store(0, 0, scale.load(0) * lu.load(i, i))

        scale.store(0, 0, start)
        each(code, 0, n, row)

    # As in the kernel, one entry that is not finite spoils them all. It has reached a pivot.
    start = _fold(lu, 0, lambda total, pivot: total + pivot * 0) + factors.sign()
    forward = partial(_substitute, lu, lower=True, unit=True)
    _by_columns(out.transposed(), factors.row_of_identity, forward, backward, rescale)


def cholesky(a: Matrix, out: Matrix) -> None:
    code, n, factor = a.code, a.shape[0], _copy(a)

    def column(j: Index) -> None:
        square = factor.load(j, j)
        code.require(square.compare("le", 0) ^ 1)  # NumPy lets NaN through
        factor.store(j, j, root := square.intrinsic("sqrt"))

        def row(i: Index) -> None:
            factor.store(i, j, entry := factor.load(i, j) / root)
            factor.store(j, i, entry.like(0))

            def update(k: Index) -> None:
                factor.store(i, k, factor.load(i, k) - entry * factor.load(k, j))

            each(code, j + 1, i + 1, update)

        each(code, j + 1, n, row)

    each(code, 0, n, column)
    _everywhere(out, lambda i, j: out.store(i, j, factor.load(i, j)))
