"""Pieces of a matrix that fit in the registers, and the panels that feed them."""

from collections.abc import Callable, Sequence

from autotape._backends.native.ir import Code, Val
from autotape._backends.native.stacks import Index, Matrix

_MOST_ROWS = 12  # each is a stream for the caches to follow


def _vectors(width: int, most_lanes: int) -> tuple[int, list[int]]:
    """The lanes and the starts of vectors that cover a row. The last may overlap the one before."""
    lanes = min(most_lanes, 1 << width.bit_length() - 1)
    return lanes, [min(start, width - lanes) for start in range(0, width, lanes)]


def _lengths(extent: int, size: int) -> list[tuple[int, int]]:
    """How many pieces of each length cover the extent."""
    return [(extent // size, size), (int(extent % size > 0), extent % size)]


def pieces(code: Code, extent: int, size: int, body: Callable[[Index, int], None]) -> None:
    """`body(start, length)` for each piece of `range(extent)`. Only the last may be short."""
    if extent >= size:
        code.each(0, extent // size, lambda i: body(i * size, size))
    if extent % size:
        body(extent - extent % size, extent % size)


def tile_shape(m: int, n: int, itemsize: int, vector_bytes: int) -> tuple[int, int]:
    """That in which a product with `m` rows and `n` columns takes the fewest cycles."""
    lanes, starts = _vectors(n, vector_bytes // itemsize)
    registers = 32 if vector_bytes == 64 else 16

    def cycles(tile: tuple[int, int]) -> float:
        """A cycle starts two loads or two products, and a product takes four."""
        return sum(
            down * across * (max(r * v, r + v, 8) + 0.2 * (r + v))
            for down, r in _lengths(m, tile[0])
            for across, v in _lengths(len(starts), tile[1])
        )

    shapes = [
        (r, v) for v in range(1, min(len(starts), 4) + 1) for r in range(1, min(m, _MOST_ROWS) + 1)
    ]
    fitting = [(r, v) for r, v in shapes if r * v <= 3 * registers // 4 and (r + 1) * v < registers]
    rows, vectors = min(fitting, key=cycles)
    return rows, min(vectors * lanes, n)


class Tile:
    """A small matrix, whose value is a list of vectors, row after row."""

    def __init__(self, matrix: Matrix, most_lanes: int) -> None:
        self.matrix, (self.height, width) = matrix, matrix.shape
        self.lanes, self.starts = _vectors(width, most_lanes)
        self.places = [(i, j) for i in range(self.height) for j in self.starts]

    def load(self) -> list[Val]:
        return [self.matrix.load(i, j, self.lanes) for i, j in self.places]

    def store(self, vectors: Sequence[Val], plus: "Tile | None" = None) -> None:
        if plus:  # all is read first, as vectors may overlap
            vectors = [x + y for x, y in zip(plus.load(), vectors)]
        for (i, j), x in zip(self.places, vectors):
            self.matrix.store(i, j, x)

    def product(self, a: Matrix, b: Matrix, length: Index) -> list[Val]:
        """`a[:, :length] @ b[:length]`, as far as it reaches."""
        code, lanes, count = a.code, self.lanes, len(self.starts)

        def step(p: Val, sums: list[Val]) -> list[Val]:
            ys, column = [b.load(p, j, lanes) for j in self.starts], a.part(0, p, a.shape)
            updated = []
            for i in range(self.height):
                x = column.load(i).spread(lanes)
                updated += [x.fma(y, total) for y, total in zip(ys, sums[i * count :])]
            return updated

        return code.repeat(0, length, step, [code.literal(0, a.dtype, lanes)] * len(self.places))


def _transposed(rows: list[Val]) -> list[Val]:
    """Of a square of vectors. Each round weaves the upper half into the lower."""
    size, half = len(rows), len(rows) // 2
    weaves = [[start + i // 2 + i % 2 * size for i in range(size)] for start in (0, half)]
    for _ in range(size.bit_length() - 1):
        rows = [x.shuffle(picks, y) for x, y in zip(rows, rows[half:]) for picks in weaves]
    return rows


def overlapping(code: Code, extent: Index, size: int, body: Callable[[Val], None]) -> None:
    """`body(start)` for pieces of one size. The last overlaps the one before."""
    last = extent - size
    code.each(
        0, (extent + (size - 1)) // size, lambda i: body((i * size > last).select(last, i * size))
    )


def copy_panel(source: Matrix, height: Index, room: Matrix, most_lanes: int) -> Matrix:
    """The first `height` rows, which are no fewer than its shape says, as they lie in `room`."""
    code, (least, width) = source.code, source.shape

    def row(i: Val) -> None:
        Tile(room.part(i, 0, (1, width)), most_lanes).store(
            Tile(source.part(i, 0, (1, width)), most_lanes).load()
        )

    def square(i: Val, j: Val) -> None:
        columns = Tile(source.part(i, j, (side, side)).transposed(), side).load()
        Tile(room.part(i, j, (side, side)), side).store(_transposed(columns))

    if source.strides[0] == 1 != source.strides[1]:
        side, _ = _vectors(min(least, width), most_lanes)
        overlapping(
            code, width, side, lambda j: overlapping(code, height, side, lambda i: square(i, j))
        )
    else:
        code.each(0, height, row)
    return room
