"""Kernels that do the same to each matrix of a stack, and the means to write what they do."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from autotape._backends.native.ir import Code, Val
from autotape._backends.native.sources import Shape, Strided
from autotape._core.types import DType

Index: TypeAlias = Val | int

UNROLLED = 4  # up to this length there are no loops, so that an optimiser needs no memory either


def each(code: Code, start: Index, stop: Index, body: Callable[[Any], object]) -> None:
    """Call `body(i)` for `i` in a range, which may be empty."""
    if isinstance(start, Val):
        code.when(start < stop, lambda: code.each(start, stop, body))
    elif isinstance(stop, Val):
        code.when(stop > start, lambda: code.each(start, stop, body))
    elif stop - start > UNROLLED:
        code.each(start, stop, body)
    else:
        for i in range(start, stop):
            body(i)


class Matrix(NamedTuple):
    code: Code
    pointer: str
    dtype: DType
    shape: Shape
    strides: Shape

    def _address(self, i: Index, j: Index) -> str:
        row = self.code.offset(self.pointer, self.dtype, i * self.strides[0])
        return self.code.offset(row, self.dtype, j * self.strides[1])

    def load(self, i: Index, j: Index = 0, lanes: int = 1) -> Val:
        """The element, and those that follow it in its row."""
        if lanes == 1 or self.strides[1] == 1:
            return self.code.load(self._address(i, j), self.dtype, lanes)
        return self.code.vector([self.load(i, j + lane) for lane in range(lanes)])

    def store(self, i: Index, j: Index, x: Val) -> None:
        if x.lanes == 1 or self.strides[1] == 1:
            self.code.store(self._address(i, j), x.cast(self.dtype))
        else:
            for lane in range(x.lanes):
                self.store(i, j + lane, x.lane(lane))

    def part(self, i: Index, j: Index, shape: Shape) -> "Matrix":
        return self._replace(pointer=self._address(i, j), shape=shape)

    def upside_down(self) -> "Matrix":
        last = self.part(self.shape[0] - 1, 0, self.shape)
        return last._replace(strides=(-self.strides[0], self.strides[1]))

    def transposed(self) -> "Matrix":
        return self._replace(shape=self.shape[::-1], strides=self.strides[::-1])


def scratch(code: Code, dtype: DType, rows: int, columns: int = 1) -> Matrix:
    return Matrix(code, code.local(dtype, rows * columns), dtype, (rows, columns), (columns, 1))


Layout = tuple[DType, Shape, Shape]  # a matrix's shape, and all the strides


def matrices_at(
    code: Code, pointers: Sequence[str], layouts: Sequence[Layout], stack: Shape, number: Val
) -> list[Matrix]:
    """Of each operand, the matrix that has this number in `stack`."""
    for axis in reversed(range(len(stack))) if math.prod(stack) > 1 else ():
        number, i = divmod(number, stack[axis])
        pointers = [
            code.offset(p, dtype, i * strides[axis])
            for p, (dtype, _, strides) in zip(pointers, layouts)
        ]
    return [
        Matrix(code, p, dtype, shape, strides[-2:])
        for p, (dtype, shape, strides) in zip(pointers, layouts)
    ]


class StackKernel(NamedTuple):
    """`function(*matrices)` at each index of `stack`, which all the operands begin with."""

    function: Callable[..., object]
    stack: Shape
    layouts: tuple[Layout, ...]
    parts: int = 1

    def emit(self, code: Code) -> None:
        bases = [code.operand(i) for i in range(len(self.layouts))]

        def one(number: Val) -> None:
            self.function(*matrices_at(code, bases, self.layouts, self.stack, number))

        code.each(0, math.prod(self.stack), one)


def stack_kernel(function: Callable[..., object], views: Sequence[Strided]) -> StackKernel:
    layouts = tuple((x.dtype, x.shape[-2:], x.strides) for x in views)
    return StackKernel(function, views[0].shape[:-2], layouts)
