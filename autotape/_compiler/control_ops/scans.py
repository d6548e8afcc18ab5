"""`scan` and `while_loop`, as uses of the `loop` op."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autotape._compiler.control_ops.lists import split
from autotape._compiler.control_ops.loops import COUNTER, ENDLESS, iterate, repeat
from autotape._compiler.graph import Builder, Graph, Value
from autotape._compiler.staging import Flat, stage
from autotape._core import Spec
from autotape._core.execute import execute
from autotape._core.shapes import UnknownDimension, spec_of
from autotape._core.types import Array, Arrays, Result
from autotape._ops import primitives as ops

Body = Callable[[list[Array], list[Array]], tuple[Arrays, Arrays]]


def scan(
    body: Body,
    carry: Arrays,
    xs: Arrays,
    length: Any,
    reverse: bool = False,
    budget: int | None = None,
) -> Result:
    """The last carry and the stacked results of `body(carry, row of xs)`."""
    count = length.as_operand() if isinstance(length, UnknownDimension) else np.intp(length)

    def step(i: Array, going: Array, *carry: Array) -> list[Array]:
        position = count - 1 - i if reverse else i
        rows = [execute(ops.getitem, (x, position), {"index": ()}) for x in xs]
        new, ys = body(list(carry), rows)
        return [position, going, *new, *ys]

    # The stacks join the state only now that the shapes of their rows are known.
    state = [np.True_, *carry]
    staged = stage([step], [COUNTER, *map(spec_of, state)])
    (graph,), builder = staged.graphs, Builder()
    stacked = len(graph.outputs) - 1 - len(state) - len(staged.state)
    (position,), new, ys, assigned = split(graph.outputs, 1, len(state), stacked)
    stacks = [Value((length, *y.shape), y.dtype) for y in ys]
    new += [builder.add(ops.setitem, x, y, position, index=()) for x, y in zip(stacks, ys)]
    inputs, captured = split(graph.inputs, 1 + len(state))
    graph = Graph(inputs + stacks + captured, graph.nodes + builder.nodes, new + assigned)
    state += [ops.zeros(Spec(x.shape, x.dtype)) for x in stacks]
    results = iterate(count, staged._replace(graphs=[graph]), state, length, budget)
    return split(results[1:], len(carry))


def repeat_while(test: Callable[..., Array], body: Flat, carry: Arrays) -> list[Array]:
    def step(i: Array, going: Array, *xs: Array) -> list[Array]:
        return [test(*(new := body(*xs))), *new]

    return repeat(ENDLESS, step, [test(*carry), *carry])[1:]
