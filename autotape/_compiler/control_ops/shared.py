"""What the control-flow ops have in common: flat lists, checks and replays."""

from collections.abc import Sequence
from typing import Any

from autotape._autodiff.transforms import pull_back, push_tangents
from autotape._compiler.graph import Graph, Value
from autotape._core.errors import ShapeError
from autotape._core.shapes import Array, Spec, same_shape
from autotape._ops.linear import zeros

Arrays = Sequence[Array]


def split(values: Sequence[Any], *counts: int) -> list[list[Any]]:
    remaining = iter(values)
    return [*[[next(remaining) for _ in range(count)] for count in counts], list(remaining)]


def inexact(values: Arrays) -> list[bool]:
    return [x.dtype.kind in "fc" for x in values]


def present(values: Sequence[Any]) -> list[bool]:
    return [x is not None for x in values]


def pick(flags: Sequence[bool], values: Sequence[Any]) -> list[Any]:
    return [x for flag, x in zip(flags, values) if flag]


def spread(flags: Sequence[bool], values: Sequence[Any]) -> list[Any]:
    """The inverse of `pick`, with `None` in the gaps."""
    remaining = iter(values)
    return [next(remaining) if flag else None for flag in flags]


def filled(flags: Sequence[bool], values: Arrays, likes: Arrays) -> list[Array]:
    return [zeros(like) if x is None else x for x, like in pick(flags, [*zip(values, likes)])]


def check_alike(got: Arrays, expected: Arrays, what: str) -> None:
    for a, b in zip(got, expected, strict=True):
        if not same_shape(a.shape, b.shape) or a.dtype != b.dtype:
            raise ShapeError(
                f"{what}, but one is {b.dtype} of shape {b.shape} and the other {a.dtype} of shape "
                f"{a.shape}"
            )


def specs_of(values: Sequence[Value]) -> tuple[Spec, ...]:
    return tuple(value.spec for value in values)


def check_inputs(graph: Graph, specs: Sequence[Spec]) -> None:
    check_alike(specs, graph.inputs, "the operands must match the inputs of the called graph")


def pull_through(graph: Graph, operands: Arrays, wanted: Sequence[bool], gs: Arrays) -> list[Array]:
    return filled(wanted, pull_back(graph.replay, operands, wanted, gs), operands)


def push_through(
    graph: Graph, operands: Arrays, tangents: Arrays
) -> tuple[list[Array], list[Array]]:
    outputs, pushed = push_tangents(graph.replay, operands, tangents)
    return outputs, filled(inexact(outputs), pushed, outputs)
