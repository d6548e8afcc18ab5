"""What the control-flow ops have in common: checks and replays."""

from collections.abc import Callable, Sequence

from autotape._autodiff.pullbacks import pull_back
from autotape._autodiff.transforms import push_tangents
from autotape._compiler.control_ops.lists import inexact, pick
from autotape._compiler.graph import Graph, Value
from autotape._core import ShapeError, Spec
from autotape._core.shapes import same_shape
from autotape._core.types import Array, Arrays, Cotangent, Flags
from autotape._ops.elementwise import unmasked
from autotape._ops.linear import zeros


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


def value_and_pull(
    function: Callable[..., list[Array]], xs: Arrays, wanted: Flags, gs: Arrays, hazards: int
) -> tuple[list[Array], list[Cotangent]]:
    outputs: list[Array] = []

    def noting(*inputs: Array) -> list[Array]:
        outputs.extend(function(*inputs))
        return outputs

    return outputs, pull_back(noting, xs, wanted, gs, hazards)


def _filled(flags: Flags, terms: Arrays, likes: Arrays) -> list[Array]:
    return [zeros(y) if x is None else unmasked(x) for x, y in pick(flags, [*zip(terms, likes)])]


def pull_through(graph: Graph, operands: Arrays, wanted: Flags, gs: Arrays) -> list[Array]:
    return _filled(wanted, pull_back(graph.replay, operands, wanted, gs), operands)


def push_through(
    graph: Graph, operands: Arrays, tangents: Arrays
) -> tuple[list[Array], list[Array]]:
    outputs, pushed = push_tangents(graph.replay, operands, tangents, 0)
    return outputs, _filled(inexact(outputs), pushed, outputs)
