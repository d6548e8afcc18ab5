"""LLVM IR for loop nests, with the innermost loop written in vectors.

No optimiser runs on it, which keeps compilation fast: each expression is placed in the outermost
loop that it can be, and the last vector of a row overlaps the one before instead of having a loop
of its own. Reductions add in an order fixed by the shapes, so results repeat exactly.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape._backends.native.functions import COSTLY, FUNCTIONS
from autotape._backends.native.ir import INDEX, Code, Val
from autotape._backends.native.loop_nests import Access, Expression, Nest, Output
from autotape._core.types import DType
from autotape._ops import primitives as ops

_WIDE_SUM_FROM = 1024  # longer sums of float32 are kept in float64, as NumPy's are pairwise


class LoopKernel(NamedTuple):
    nests: tuple[Nest, ...]
    parts: int  # calls that share the outermost loops between them
    private: tuple[tuple[int, int], ...]  # (operand, size) of reductions with a copy for each part

    def emit(self, code: Code) -> None:
        pointers: dict[int, str] = {}
        for nest in self.nests:
            writer = _Writer(
                code, nest, pointers if len(self.nests) == 1 else {}, dict(self.private)
            )
            code.share(writer.counts[0], self.parts, writer.run)


def reduced_from(output: Output) -> int:
    """The outermost loop from which on, inwards, the target stays the same element."""
    if output.target is None:
        return 0
    strides = output.target.strides
    if output.combine is None or output.target.shift is not None:
        return len(strides)
    return max((axis + 1 for axis, stride in enumerate(strides) if stride), default=0)


def _cost(expression: Expression) -> int:
    return FUNCTIONS[expression.function].cost if expression.function in FUNCTIONS else 1


class _Writer:
    def __init__(
        self, code: Code, nest: Nest, pointers: dict[int, str], private: dict[int, int]
    ) -> None:
        self.code, self.nest, self.pointers, self.private = code, nest, pointers, private
        self.last = len(nest.extents) - 1
        self.levels: list[int] = []  # for each expression, the innermost loop that it varies in
        for x in nest.expressions:
            is_load = x.function is None
            self.levels.append(
                self._level(x.operands) if is_load else max(self.levels[i] for i in x.operands)
            )
        self.lanes = self._choose_lanes()
        self.counts = [*nest.extents[:-1], -(-nest.extents[-1] // self.lanes)]
        self.values: dict[int, Val] = {}
        self.vectors: dict[int, Val] = {}
        self.index: list[Val] = []
        self.new_lanes: Val | None = None  # in an overlapping vector, those not yet done

    def _level(self, access: Access) -> int:
        level = max((axis for axis, stride in enumerate(access.strides) if stride), default=-1)
        return level if access.shift is None else max(level, self.levels[access.shift])

    def _choose_lanes(self) -> int:
        extent, outputs = self.nest.extents[-1], self.nest.outputs
        inner = [x for x, level in zip(self.nest.expressions, self.levels) if level == self.last]
        targets = [x.target for x in outputs if x.target]
        if any(x.shift is not None and self.levels[x.shift] == self.last for x in targets):
            return 1  # lanes might collide
        cost = sum(map(_cost, inner))
        steps = [x.strides[-1] for x in targets + [x.operands for x in inner if x.function is None]]
        if cost < COSTLY and 1 not in steps:
            return 1
        sizes = [x.dtype.itemsize for x in inner if x.dtype.kind == "f"] or [8]
        lanes = self.code.vector_bytes // max(sizes)
        if extent <= lanes * (4 if cost < 2 * COSTLY else 2):
            return extent
        reduces = any(reduced_from(x) <= self.last for x in outputs)
        return lanes * 2 if reduces or cost < 3 * COSTLY else lanes  # hides latency

    def run(self, start: Val, stop: Val) -> None:
        self.bounds: list[tuple[Val | int, Val | int]] = [
            (start, stop),
            *[(0, count) for count in self.counts[1:]],
        ]
        if len(self.nest.extents) > 1 or self.nest.extents[0] > 1:
            for x in self.nest.expressions:
                if x.function is None:
                    self._pointer(x.operands.operand, x.dtype)
            for output in self.nest.outputs:
                if output.target:
                    self._pointer(output.target.operand, self.nest.expressions[output.value].dtype)
        self._evaluate(-1)
        self._loop(0, {})

    def _pointer(self, operand: int, dtype: DType) -> str:
        if operand not in self.pointers:
            pointer = self.code.operand(operand)
            if operand in self.private:
                copy = Val(self.code, "%part", INDEX) * self.private[operand]
                pointer = self.code.offset(pointer, dtype, copy)
            self.pointers[operand] = pointer
        return self.pointers[operand]

    def _address(self, access: Access, dtype: DType, shift: Val | None = None) -> str:
        pointer = self.code.offset(self._pointer(access.operand, dtype), dtype, access.offset)
        for i, stride in zip(self.index, access.strides):
            if stride:
                pointer = self.code.offset(pointer, dtype, i if stride == 1 else i * stride)
        if access.shift is not None:
            pointer = self.code.offset(pointer, dtype, shift or self.values[access.shift])
        return pointer

    def _load(self, access: Access, dtype: DType, lanes: int) -> Val:
        code, step = self.code, access.strides[-1]
        if access.shift is not None and self.values[access.shift].lanes > 1:
            shifts = [self.values[access.shift].lane(i) + i * step for i in range(lanes)]
            return code.vector([code.load(self._address(access, dtype, x), dtype) for x in shifts])
        pointer = self._address(access, dtype)
        if step == 1:
            return code.load(pointer, dtype, lanes)
        return code.vector(
            [code.load(code.offset(pointer, dtype, i * step), dtype) for i in range(lanes)]
        )

    def _store(self, access: Access, x: Val) -> None:
        pointer, step = self._address(access, x.dtype), access.strides[-1]
        if step == 1:
            self.code.store(pointer, x)
        else:
            for i in range(x.lanes):
                self.code.store(self.code.offset(pointer, x.dtype, i * step), x.lane(i))

    def _vector(self, position: int) -> Val:
        if position not in self.vectors:
            self.vectors[position] = self.values[position].spread(self.lanes)
        return self.vectors[position]

    def _evaluate(self, level: int) -> None:
        is_inner = level == self.last
        for position, (function, dtype, operands) in enumerate(self.nest.expressions):
            if self.levels[position] != level:
                continue
            if function is None:
                value = self._load(operands, dtype, self.lanes if is_inner else 1)
            else:
                values = [self._vector(i) if is_inner else self.values[i] for i in operands]
                value = (
                    values[0].cast(dtype)
                    if function is ops.astype
                    else FUNCTIONS[function].emit(*values)
                )
            self.values[position] = value

    def _loop(self, level: int, totals: dict[int, Val]) -> dict[int, Val]:
        """Write one loop. `totals` are the reductions that are kept in registers across it."""
        outputs, code = self.nest.outputs, self.code
        own = [i for i, output in enumerate(outputs) if reduced_from(output) == level]
        totals = totals | {i: self._neutral(outputs[i], level) for i in own}

        def body(i: Val, carried: list[Val]) -> list[Val]:
            self.index[level:] = [self._position(i) if level == self.last else i]
            self._evaluate(level)
            inside = dict(zip(totals, carried))
            return [
                *(
                    self._write(inside) if level == self.last else self._loop(level + 1, inside)
                ).values()
            ]

        totals = dict(zip(totals, code.repeat(*self.bounds[level], body, [*totals.values()])))
        del self.index[level:]
        for i in own:
            self._finish(outputs[i], totals.pop(i))
        return totals

    def _position(self, step: Val) -> Val:
        extent, lanes = self.nest.extents[-1], self.lanes
        start = step * lanes
        if not extent % lanes:
            return start
        position = (start > extent - lanes).select(extent - lanes, start)
        if any(output.combine is np.add for output in self.nest.outputs):
            small = np.dtype(np.int32)
            numbers = self.code.vector([self.code.literal(i, small) for i in range(lanes)])
            self.new_lanes = numbers.compare("ge", (start - position).cast(small).spread(lanes))
        return position

    def _neutral(self, output: Output, level: int) -> Val:
        dtype = self.nest.expressions[output.value].dtype
        if (
            output.combine is np.add
            and dtype.kind == "f"
            and math.prod(self.nest.extents[level:]) >= _WIDE_SUM_FROM
        ):
            dtype = np.dtype(np.float64)
        return self.code.literal(
            neutral(output.combine or np.bitwise_and, dtype), dtype, self.lanes
        )

    def _write(self, totals: dict[int, Val]) -> dict[int, Val]:
        for i, (target, position, combine, _) in enumerate(self.nest.outputs):
            value = self._vector(position)
            if combine is np.add and self.new_lanes is not None:
                value = self.new_lanes.select(value, -0.0)
            function = FUNCTIONS[combine or np.bitwise_and].emit
            if i in totals:
                totals[i] = function(totals[i], value.cast(totals[i].dtype))
            elif target is not None:
                if combine:
                    value = function(self._load(target, value.dtype, self.lanes), value)
                self._store(target, value)
        return totals

    def _finish(self, output: Output, total: Val) -> None:
        if output.target is None:
            self.code.require((total ^ 1).any() ^ 1)
            return
        assert output.combine is not None
        function = FUNCTIONS[output.combine].emit
        while total.lanes > 1:
            half = 1 << (total.lanes - 1).bit_length() - 1
            upper = [min(i, total.lanes) for i in range(half, 2 * half)]
            padding = neutral(output.combine, total.dtype)
            total = function(total.shuffle(range(half)), total.shuffle(upper, padding))
        dtype = self.nest.expressions[output.value].dtype
        total, pointer = total.cast(dtype), self._address(output.target, dtype)
        if output.start is None:
            total = function(self.code.load(pointer, dtype), total)
        self.code.store(pointer, total)


def neutral(combine: np.ufunc, dtype: DType) -> Any:
    if combine in (np.add, np.bitwise_or, np.bitwise_and):
        return int(combine is np.bitwise_and)
    limits: Sequence[Any] = (-math.inf, math.inf) if dtype.kind == "f" else (0, 1)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype).min, np.iinfo(dtype).max
    return limits[combine is np.minimum]
