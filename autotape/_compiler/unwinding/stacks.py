"""How one pass of a loop hands values to the next, which visits the iterations the other way."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from autotape._compiler.graph import Builder, Node, Value, constant
from autotape._core import Op
from autotape._core.types import Data, DType, Result
from autotape._ops import primitives as ops


@dataclass(slots=True)
class Frame:
    below: Any
    values: Sequence[Data]


def _push(stack: Data, *values: Data) -> Frame:
    return Frame(stack, [x.copy() if x.__class__ is np.ndarray else x for x in values])


def _pop(stack: Frame, specs: object) -> Result:
    return stack.below, *stack.values


# A stack is a value like any other: a push leaves the old one as it was, and it may be pushed too.
push = Op("push", _push, None, infer=lambda stack, *values: stack, batch=NotImplemented)
pop = Op("pop", _pop, None, infer=lambda stack, specs: (stack, *specs), batch=NotImplemented)


def filler(like: Value, builder: Builder) -> Value:
    """A value that nothing will read. As a stack, it is empty."""
    data = np.intp(0) if like.dtype == object else like.dtype.type(0)
    zero = Value((), like.dtype, data)
    return builder.add(ops.broadcast_to, zero, shape=like.shape) if like.shape else zero


class Linked(NamedTuple):
    """One stack of frames, which grows as it must."""

    dtype: DType

    def empty(self, values: Sequence[Value], builder: Builder) -> list[Value]:
        return [filler(Value((), self.dtype), builder)] if values else []

    def write(self, held: Any, i: Value, values: Sequence[Value], builder: Builder) -> list[Value]:
        return [builder.add(push, stack, *values) for stack in held]

    def read(self, held: Any, i: Value, values: Sequence[Value], builder: Builder) -> list[Value]:
        rest = [Value((), self.dtype) for _ in held]
        for stack, below in zip(held, rest):
            specs = tuple(x.spec for x in values)
            builder.append(Node(pop, (stack,), {"specs": specs}, (below, *values)))
        return rest


class Rows(NamedTuple):
    """An array for each value, with a row for each iteration that there may be."""

    limit: int

    def empty(self, values: Sequence[Value], builder: Builder) -> list[Value]:
        return [filler(Value((max(self.limit, 1), *x.shape), x.dtype), builder) for x in values]

    def write(self, held: Any, i: Value, values: Sequence[Value], builder: Builder) -> list[Value]:
        return [builder.add(ops.setitem, rows, x, i, index=()) for rows, x in zip(held, values)]

    def read(self, held: Any, i: Value, values: Sequence[Value], builder: Builder) -> list[Value]:
        for rows, x in zip(held, values):
            builder.append(Node(ops.getitem, (rows, i), {"index": ()}, (x,)))
        return list(held)


class Stacks(NamedTuple):
    """What a backend can run."""

    dtype: DType  # of a stack
    prefers_rows: bool = False

    def choose(self, values: Sequence[Value], limit: int | None) -> Linked | Rows:
        has_stack = any(x.dtype == self.dtype for x in values)
        fits = self.prefers_rows and limit is not None and not has_stack
        return Rows(limit or 0) if fits else Linked(self.dtype)


IN_PYTHON = Stacks(np.dtype(object))
IN_ROWS = Stacks(np.dtype(object), prefers_rows=True)
ONE = constant(np.intp(1))
