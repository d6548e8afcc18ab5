"""LLVM IR for stacks of matrix products: BLAS for large matrices, a tiled loop for small ones."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from autotape._backends.native.ir import Code, Val
from autotape._backends.native.sources import Shape
from autotape._core.types import DType, DTypeLike
from autotape._kernels.blas import routine

# Up to this many multiplications, BLAS spends more on packing and on waking threads than it gains.
SMALL_PRODUCT = 1 << 19
_ACCUMULATORS = 12  # with the operands, they fill sixteen registers


def blas_layout(shape: Shape, strides: Shape) -> tuple[bool, int] | None:
    """Whether BLAS must transpose such a matrix, and its leading dimension, if it can take it."""
    (rows, columns), (down, across) = shape[-2:], strides[-2:]
    if (across == 1 or columns == 1) and (down >= columns or rows == 1):
        return False, max(down, columns)
    if (down == 1 or rows == 1) and (across >= rows or columns == 1):
        return True, max(across, rows)
    return None


class ProductKernel(NamedTuple):
    """`c = a @ b` for each index of `stack`. The rows of a small `b` must be contiguous."""

    dtype: DType
    stack: Shape
    sizes: tuple[int, int, int]  # of a's rows, b's columns, and the sum
    strides: tuple[Shape, Shape, Shape]
    parts: int

    def emit(self, code: Code, vector_bytes: int) -> None:
        bases = [code.operand(i) for i in range(3)]
        is_small = math.prod(self.sizes) <= SMALL_PRODUCT
        multiply = self._tiled(code, vector_bytes) if is_small else self._blas(code)

        def one(number: Val, _: object) -> list[Val]:
            pointers = bases
            for axis in reversed(range(len(self.stack))):
                i, number = (number.binary(opcode, self.stack[axis]) for opcode in ("urem", "udiv"))
                pointers = [
                    code.offset(p, self.dtype, i * s[axis]) for p, s in zip(pointers, self.strides)
                ]
            multiply(*pointers)
            return []

        code.share(math.prod(self.stack), self.parts, lambda low, high: code.repeat(low, high, one))

    def _blas(self, code: Code) -> Callable[[str, str, str], None]:
        (m, n, k), gemm = self.sizes, routine("gemm", self.dtype)
        layouts = blas_layout((m, k), self.strides[0]), blas_layout((k, n), self.strides[1])
        (turn_a, lead_a), (turn_b, lead_b) = (layout for layout in layouts if layout)

        def cell(number: object, dtype: DTypeLike = gemm.integer) -> str:
            pointer = code.temporary("alloca i64")
            code.store(pointer, code.literal(number, np.dtype(dtype)))
            return pointer

        # BLAS reads columns, so it is asked for c.T = b.T @ a.T.
        turns = [cell(ord("T" if turn else "N"), np.uint8) for turn in (turn_b, turn_a)]
        head = [*turns, cell(n), cell(m), cell(k), cell(1, self.dtype)]
        leads, zero = [cell(lead_b), cell(lead_a), cell(n)], cell(0, self.dtype)
        function = code.temporary(f"inttoptr i64 {gemm.address} to ptr")

        def multiply(a: str, b: str, c: str) -> None:
            arguments = [*head, b, leads[0], a, leads[1], zero, c, leads[2]]
            code.lines.append(f"call void {function}({', '.join(f'ptr {x}' for x in arguments)})")

        return multiply

    def _tiled(self, code: Code, vector_bytes: int) -> Callable[[str, str, str], None]:
        (m, n, k), dtype = self.sizes, self.dtype
        (a_down, a_across), b_down = self.strides[0][-2:], self.strides[1][-2]
        lanes = min(vector_bytes // dtype.itemsize, 1 << n.bit_length() - 1)

        def loads(tile: tuple[int, int]) -> float:
            """For each step of the sum, a tile takes a cycle for two loads or two products."""
            rows, vectors = tile
            tiles = -(-m // rows) * -(-n // (vectors * lanes))
            return tiles * (max(rows * vectors, rows + vectors, 8) + 0.2 * (rows + vectors))

        shapes = [(r, v) for v in range(1, 4) for r in range(1, _ACCUMULATORS // v + 1)]
        rows, vectors = min(
            ((r, v) for r, v in shapes if r <= m and (v - 1) * lanes < n), key=loads
        )
        width = min(vectors * lanes, n)
        starts = [min(v * lanes, width - lanes) for v in range(vectors)]

        def tiles(extent: int, size: int, body: Callable[[Val], None]) -> None:
            def step(i: Val, _: object) -> list[Val]:  # the last tile overlaps the one before
                body((i * size > extent - size).select(extent - size, i * size))
                return []

            code.repeat(0, -(-extent // size), step)

        def tile(a: str, b: str, c: str) -> None:
            def step(p: Val, sums: list[Val]) -> list[Val]:
                left, right = code.offset(a, dtype, p * a_across), code.offset(b, dtype, p * b_down)
                ys = [code.load(code.offset(right, dtype, start), dtype, lanes) for start in starts]
                updated = []
                for i in range(rows):
                    x = code.load(code.offset(left, dtype, i * a_down), dtype).spread(lanes)
                    updated += [x.fma(y, total) for y, total in zip(ys, sums[i * vectors :])]
                return updated

            sums = iter(code.repeat(0, k, step, [code.literal(0, dtype, lanes)] * (rows * vectors)))
            for i in range(rows):
                for start in starts:
                    code.store(code.offset(c, dtype, i * n + start), next(sums))

        def multiply(a: str, b: str, c: str) -> None:
            def column(j: Val) -> None:
                def row(i: Val) -> None:
                    tile(
                        code.offset(a, dtype, i * a_down),
                        code.offset(b, dtype, j),
                        code.offset(c, dtype, i * n + j),
                    )

                tiles(m, rows, row)

            tiles(n, width, column)

        return multiply
