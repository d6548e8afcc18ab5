"""LLVM IR for stacks of matrix products, whose operands may have any strides.

A *tile* of the result stays in registers while a *stretch* of the sum is added up. The tiles below
one another all read the same *panel* of `b`, which is first copied to where it lies together in
the nearest cache. The stretches are fixed, so a result does not depend on who computes which tile.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from autotape._backends.native.ir import Code, Val, part_of
from autotape._backends.native.sources import Shape
from autotape._backends.native.stacks import Index, Matrix, matrices_at, scratch
from autotape._backends.native.tiles import Tile, copy_panel, tile_shape
from autotape._core.types import DType

_PANEL_BYTES, _NEAR_BYTES = 1 << 15, 1 << 20  # about the first cache, and the second
_MOST_ROWS = 512  # that share a panel, so that their part of the result stays in cache
_TINY = 32  # elements of a `b` that are gathered sooner than copied and read back
_LONGEST = 512  # of stretches, which also bounds the rounding error of a long sum


def _either(
    code: Code, condition: Val | bool, yes: Callable[[], None], no: Callable[[], None]
) -> None:
    if isinstance(condition, Val):
        code.when(condition, yes)
        code.when(condition ^ 1, no)
    else:
        yes() if condition else no()


class ProductKernel(NamedTuple):
    """`c = a @ b` for each index of `stack`, plus a fourth operand if there is one."""

    dtype: DType
    stack: Shape
    sizes: Shape  # of a's rows, b's columns, and the sum
    strides: tuple[Shape, ...]
    parts: int

    def emit(self, code: Code) -> None:
        (m, n, k), itemsize = self.sizes, self.dtype.itemsize
        rows, width = tile_shape(m, n, itemsize, code.vector_bytes)
        lanes, panels, count = code.vector_bytes // itemsize, -(-n // width), math.prod(self.stack)
        longest = min(_PANEL_BYTES // (width * itemsize), _LONGEST)
        blocks, stretches = -(-m // _MOST_ROWS), -(-k // longest)
        while blocks < m // rows and self._is_uneven(count * blocks * panels):
            blocks += 1
        depth, (b_down, b_across) = -(-k // stretches), self.strides[1][-2:]
        is_near = abs(b_down) * depth * itemsize <= _PANEL_BYTES
        is_copied = m > 2 * rows * blocks and not is_near if b_across == 1 else k * n > _TINY
        room = scratch(code, self.dtype, depth, width) if is_copied else None
        bases = [code.operand(i) for i in range(len(self.strides))]
        layouts = [(self.dtype, *x) for x in zip([(m, k), (k, n), (m, n), (m, n)], self.strides)]

        def multiply(a: Matrix, b: Matrix, cs: list[Matrix], block: Val, stretch: Val) -> None:
            """One block of rows, by one panel."""
            start, stop = part_of(k, stretches, stretch)
            length = stop - start
            panel = b.part(start, 0, (k // stretches, b.shape[1]))
            panel = copy_panel(panel, length, room, lanes) if room else panel

            def tile(i: Index, height: int) -> None:
                out, *addend = (Tile(c.part(i, 0, (height, c.shape[1])), lanes) for c in cs)
                sums = out.product(a.part(i, start, a.shape), panel, length)
                _either(
                    code, start > 0, lambda: out.store(sums, out), lambda: out.store(sums, *addend)
                )

            code.each(*part_of(m // rows, blocks, block), lambda i: tile(i * rows, rows))
            if m % rows:
                code.when(block < 1, lambda: tile(m - m % rows, m % rows))

        def task(stretch: Val, number: Val) -> None:
            number, panel = divmod(number, panels)
            number, block = divmod(number, blocks)
            (a, b, *cs), j = matrices_at(code, bases, layouts, self.stack, number), panel * width

            def columns(size: int) -> None:
                parts = [c.part(0, j, (m, size)) for c in cs]
                multiply(a, b.part(0, j, (k, size)), parts, block, stretch)

            is_whole = not n % width or panel < n // width
            _either(code, is_whole, lambda: columns(width), lambda: columns(n % width))

        def part(low: Index, high: Index) -> None:
            """What stays in cache is a piece of `a` for the next panel, or else the result."""
            if k > n and count * m * n * itemsize <= self.parts * _NEAR_BYTES:
                code.each(0, stretches, lambda i: code.each(low, high, lambda j: task(i, j)))
            else:
                code.each(low, high, lambda j: code.each(0, stretches, lambda i: task(i, j)))

        code.share(count * blocks * panels, self.parts, part)

    def _is_uneven(self, tasks: int) -> bool:
        return 3 * self.parts * -(-tasks // self.parts) > 4 * tasks
