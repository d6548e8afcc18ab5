"""LLVM IR for triangular solves and Cholesky factors of middling order, in place and by tiles."""

from autotape._backends.native.ir import Val
from autotape._backends.native.stacks import Index, Matrix, each
from autotape._backends.native.tiles import Tile, pieces

_VECTORS = 3  # in a row of a tile


def _tiling(x: Matrix) -> tuple[int, int]:
    """The lanes, and the width of a panel. A tile has as many rows as a vector has lanes."""
    lanes = x.code.vector_bytes // x.dtype.itemsize
    return lanes, _VECTORS * lanes


def _reduced(triangle: Matrix, x: Matrix, i: Index, known: Index, out: Tile) -> list[list[Val]]:
    """The rows of the tile at row `i` of `x`, less what the first `known` rows account for."""
    vectors, count = out.load(), len(out.starts)
    if isinstance(known, Val) or known:
        sums = out.product(triangle.part(i, 0, triangle.shape), x, known)
        vectors = [y - total for y, total in zip(vectors, sums)]
    return [vectors[row * count : (row + 1) * count] for row in range(out.height)]


def _substitute(triangle: Matrix, x: Matrix, i: Index, height: int, lanes: int, unit: bool) -> None:
    """Finish some rows of a panel of `x`, given those above them."""
    out, corner = (
        Tile(x.part(i, 0, (height, x.shape[1])), lanes),
        triangle.part(i, i, triangle.shape),
    )
    rows = _reduced(triangle, x, i, i, out)
    for j in range(height):
        if not unit:
            pivot = corner.load(j, j).spread(out.lanes)
            rows[j] = [y / pivot for y in rows[j]]
        for below in range(j + 1, height):
            factor = (-corner.load(below, j)).spread(out.lanes)
            rows[below] = [factor.fma(y, total) for y, total in zip(rows[j], rows[below])]
    out.store([y for row in rows for y in row])


def _forward(triangle: Matrix, x: Matrix, count: Index, first: int, lanes: int, unit: bool) -> None:
    """A panel's `first` rows as one tile, and then `count` whole tiles."""
    _substitute(triangle, x, 0, first, lanes, unit)

    def tile(i: Val) -> None:
        _substitute(triangle, x, i * lanes + first, lanes, lanes, unit)

    if isinstance(count, Val) or count:
        x.code.each(0, count, tile)


def solve_lower(triangle: Matrix, x: Matrix, unit: bool = False) -> None:
    """`x = inv(triangle) @ x`. It reads neither the upper half nor, if `unit`, the diagonal."""
    code, (n, columns), (lanes, width) = x.code, x.shape, _tiling(x)
    if not unit:
        code.each(0, n, lambda i: code.require(triangle.load(i, i).compare("ne", 0)))

    def panel(j: Index, size: int) -> None:
        _forward(
            triangle, x.part(0, j, (n, size)), (n - 1) // lanes, (n - 1) % lanes + 1, lanes, unit
        )

    pieces(code, columns, width, panel)


def solve_upper(triangle: Matrix, x: Matrix, unit: bool = False) -> None:
    backward = triangle.upside_down().transposed().upside_down().transposed()
    solve_lower(backward, x.upside_down(), unit)


def _swap_rows(x: Matrix, swaps: Matrix, lanes: int, backward: bool) -> None:
    code, (n, columns) = x.code, x.shape

    def swap(step: Val) -> None:
        i = -step + (n - 1) if backward else step
        other = swaps.load(0, i).cast(i.dtype)

        def exchange(j: Index, size: int) -> None:
            first, second = (Tile(x.part(row, j, (1, size)), lanes) for row in (i, other))
            kept = first.load()
            first.store(second.load())
            second.store(kept)

        pieces(code, columns, lanes, exchange)

    code.each(0, n, swap)


def solve_factored(packed: Matrix, swaps: Matrix, x: Matrix) -> None:
    _swap_rows(x, swaps, _tiling(x)[0], backward=False)
    solve_lower(packed, x, unit=True)
    solve_upper(packed, x)


def solve_transposed(packed: Matrix, swaps: Matrix, x: Matrix) -> None:
    solve_lower(packed.transposed(), x)
    solve_upper(packed.transposed(), x, unit=True)
    _swap_rows(x, swaps, _tiling(x)[0], backward=True)


def _factor_corner(corner: Matrix, lanes: int) -> None:
    """A row at a time. What is left under the diagonal means nothing."""
    code, size = corner.code, corner.shape[0]

    def row(i: Val) -> Tile:
        return Tile(corner.part(i, 0, (1, size)), lanes)

    def finish(j: Val) -> None:
        square, done = corner.load(j, j), row(j)
        code.require(square.compare("le", 0) ^ 1)  # NumPy lets NaN through
        root = square.intrinsic("sqrt")
        done.store(ys := [y / root.spread(y.lanes) for y in done.load()])
        corner.store(j, j, root)

        def update(i: Val) -> None:
            factor, below = (-corner.load(j, i)).spread(done.lanes), row(i)
            below.store([factor.fma(y, total) for y, total in zip(ys, below.load())])

        each(code, j + 1, size, update)

    code.each(0, size, finish)


def cholesky(upper: Matrix) -> None:
    """The upper half becomes `u`, such that `u.T @ u` is what it held. Panels go left to right."""
    code, n, (lanes, width) = upper.code, upper.shape[0], _tiling(upper)
    lower = upper.transposed()

    def panel(start: Index, size: int) -> None:
        x, j = upper.part(0, start, (n, size)), code.index(start)

        def reduce(i: Index, height: int) -> None:
            out = Tile(x.part(j + i, 0, (height, size)), lanes)
            out.store([y for row in _reduced(lower, x, j + i, j, out) for y in row])

        def from_the_left() -> None:
            _forward(lower, x, j // lanes - 1, lanes, lanes, unit=False)
            pieces(code, size, lanes, reduce)

        code.when(j > 0, from_the_left)
        _factor_corner(x.part(j, 0, (size, size)), lanes)

    pieces(code, n, width, panel)
