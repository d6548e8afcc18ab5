"""The `while_loop` op, and `with_length`, which its gradient needs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autotape._autodiff.batching import map_flat
from autotape._autodiff.transforms import pull_back, push_tangents
from autotape._compiler.control_ops.branches import branch
from autotape._compiler.control_ops.flags import settled
from autotape._compiler.control_ops.lists import split
from autotape._compiler.control_ops.mapping import Mapping, for_some, select
from autotape._compiler.control_ops.packing import Packing, hazards_in
from autotape._compiler.control_ops.scans import loop
from autotape._compiler.control_ops.shared import check_alike, check_inputs, specs_of
from autotape._compiler.dimensions import Dim, specialise
from autotape._compiler.graph import GRAPH, Graph
from autotape._compiler.staging import Flat, stage
from autotape._core import Op, Spec
from autotape._core.execute import execute
from autotape._core.shapes import spec_of
from autotape._core.types import Array, Arrays, Cotangent, Data, Flags, Result, Tangents, Values
from autotape._ops import primitives as ops
from autotape._ops.families import general
from autotape._ops.parameters import COUNT, of, takes


def repeat(test: Callable[..., Array], body: Flat, carry: Arrays) -> list[Array]:
    """`body` applied while `test` holds. The op also counts the iterations, for its VJP."""
    functions = [lambda count, *xs: [test(*xs)], lambda count, *xs: [count + 1, *body(*xs)]]
    staged = stage(functions, [spec_of(np.intp(0)), *map(spec_of, carry)])
    (testing, stepping), assigned = staged.graphs, len(staged.state)
    if testing.outputs[:assigned] != testing.inputs[:assigned]:
        # The op's test can assign nothing, so the body runs this one and carries its answer.
        def step(goes_on: Array, *xs: Array) -> list[Array]:
            return [test(*(new := body(*xs))), *new]

        return repeat(lambda goes_on, *xs: goes_on, step, [test(*carry), *carry])[1:]
    testing = Graph(testing.inputs, testing.nodes, testing.outputs[assigned:])
    operands = *staged.state, np.intp(0), *carry, *staged.constants
    params = {"test": testing, "body": stepping, "counter": assigned}
    return staged.commit(execute(while_loop, operands, params))[1:]


def _while(*operands: Data, test: Graph, body: Graph, counter: int) -> Result:
    carry: Values
    carry, constants = split(operands, len(body.outputs))
    while test.run(*carry, *constants)[0]:
        carry = body.run(*carry, *constants)
    return tuple(carry)


def _infer_while(*specs: Spec, test: Graph, body: Graph, counter: int) -> Result:
    check_inputs(test, specs)
    check_inputs(body, specs)
    check_alike(test.outputs, [Spec((), np.dtype(bool))], "a condition must be one boolean")
    carry = specs[: len(body.outputs)]
    check_alike(body.outputs, carry, "a loop must return a carry like the one it took")
    return carry


def _has_counter(*specs: Spec, test: Graph, body: Graph, counter: int) -> bool:
    return counter < len(body.outputs) and body.outputs[counter].spec == spec_of(np.intp(0))


def _while_jvp(
    tangents: Tangents,
    out: Result,
    *operands: Array,
    test: Graph,
    body: Graph,
    hazards: int,
    **_: int,
) -> Result:
    carry, constants = split(operands, count := len(out))
    t_start, t_constants = split(tangents, count)
    carried = Packing(t_start, hazards)

    def goes_on(*state: Array) -> Array:
        return test.replay(*state[:count], *constants)[0]

    def forward(*state: Array) -> list[Array]:
        given = carried.unpack(state[count:]) + t_constants
        outputs, pushed = push_tangents(body.replay, [*state[:count], *constants], given, hazards)
        carried.include(pushed)
        return outputs + carried.pack(pushed, outputs)

    def attempt() -> list[Array]:
        carried.include(t_start, 0)
        return repeat(goes_on, forward, carry + carried.pack(t_start, carry))

    return tuple(carried.unpack(settled(attempt)[count:]))


def _while_vjp(
    g: Any,
    wanted: Flags,
    out: Any,
    *operands: Array,
    body: Graph,
    counter: int,
    hazards: int,
    **_: Graph,
) -> Result:
    """The loop has ended, so it equals a scan of that length, whose stacks die with this op."""
    count, length = out[counter], Dim(None, [])

    def as_scan(*operands: Array) -> list[Array]:
        carry, constants = split(operands, len(out))

        def step(carry: list[Array], row: list[Array]) -> Result:
            # In a batch, the scan is as long as the longest example.
            goes_on = carry[counter] < count
            return branch(goes_on, lambda: body.replay(*carry, *constants), lambda: carry), []

        return loop(step, carry, [], length)[0]

    return _with_length(count, length, lambda: pull_back(as_scan, operands, wanted, g, hazards))


def _while_batch(
    op: Op, mapped: Any, *operands: Array, test: Graph, body: Graph, counter: int
) -> Result:
    carry, constants = split(operands, count := len(body.outputs))
    mapping, testing = Mapping(mapped, operands, mapped[:count]), Mapping(mapped, operands, [False])

    def goes_on(*carry: Array) -> Array:
        (answer,) = testing.call(test, mapping.flags + mapped[count:], [*carry, *constants], 0)
        mapping.flags.include(testing.flags * count, count)  # examples that stop apart, differ
        return answer

    def step(*carry: Array) -> list[Array]:
        flags, xs = mapping.flags + mapped[count:], [*carry, *constants]
        if not testing.flags[0]:
            return mapping.call(body, flags, xs, count)
        taken = goes_on(*carry)
        return [select(taken, *pair) for pair in zip(for_some(taken, body, flags, xs), carry)]

    return mapping.finish(
        settled(
            lambda: repeat(lambda *xs: np.any(goes_on(*xs)), step, mapping.start(mapped, carry))
        )
    )


while_loop = general(
    "while_loop",
    _while,
    takes(..., test=GRAPH, body=GRAPH, counter=COUNT, fits=_has_counter),
    infer=_infer_while,
    jvp=_while_jvp,
    vjp=_while_vjp,
    batch=_while_batch,
    takes_masks=True,
    hazards=hazards_in,
)


# A graph in which one dimension is a number that is computed at run time.


def _with_length(count: Array, length: Dim, function: Flat) -> list[Array]:
    """`function` may return derivatives: `None` or `Masked` ones among them."""
    packings = []

    def compact() -> list[Array]:
        packings.append(Packing(results := function()))
        return packings[-1].pack(results)

    staged = stage([compact], [])
    params = {"body": staged.graphs[0], "length": Binding(length)}
    return packings[-1].unpack(execute(with_length, (count, *staged.constants), params))


class Binding:
    """Marks the dimension that a `with_length` op gives a value, so that no other op does."""

    def __init__(self, dim: Dim) -> None:
        self.dim = dim

    def graph_for(self, body: Graph, count: Any) -> Graph:
        return specialise(body, {id(self.dim): int(count)})


def _infer_with_length(count: Spec, *specs: Spec, body: Graph, length: Binding) -> Result:
    check_alike([count], [spec_of(np.intp(0))], "a length must be one integer")
    check_inputs(body, specs)
    return specs_of(body.outputs)


def _keeps_length_inside(*specs: Spec, body: Graph, length: Binding) -> bool:
    return not any(dim is length.dim for x in (*specs, *specs_of(body.outputs)) for dim in x.shape)


def _length_vjp(
    g: Cotangent,
    wanted: Flags,
    out: Result,
    count: Array,
    *xs: Array,
    body: Graph,
    length: Binding,
    hazards: int,
) -> Result:
    pulled = partial(pull_back, body.replay, xs, wanted[1:], g, hazards)
    return None, *_with_length(count, length.dim, pulled)


def _length_jvp(
    tangents: Tangents,
    out: Result,
    count: Array,
    *xs: Array,
    body: Graph,
    length: Binding,
    hazards: int,
) -> Result:
    pushed = partial(push_tangents, body.replay, xs, tangents[1:], hazards)
    return tuple(_with_length(count, length.dim, lambda: pushed()[1]))


def _length_batch(
    op: Op, mapped: Flags, count: Array, *xs: Array, body: Graph, length: Binding
) -> Result:
    longest = ops.reduce_max(count, axis=(0,), keepdims=False) if mapped[0] else count

    def batched() -> list[Array]:
        return map_flat(lambda _, *xs: body.replay(*xs), mapped, [count, *xs])

    return tuple(_with_length(longest, length.dim, batched))


with_length: Op = general(
    "with_length",
    lambda count, *xs, body, length: length.graph_for(body, count).run(*xs),
    takes(0, ..., body=GRAPH, length=of(Binding), fits=_keeps_length_inside),
    infer=_infer_with_length,
    jvp=_length_jvp,
    vjp=_length_vjp,
    batch=_length_batch,
    takes_masks=True,
    hazards=hazards_in,
)
