"""Running a graph on a batch."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from autotape._autodiff.batching import Batch, Shared, map_flat
from autotape._autodiff.boundary import as_result
from autotape._compiler.control_ops.flags import Guesses
from autotape._compiler.graph import Graph
from autotape._core.types import Array, Arrays, Flags
from autotape._ops import primitives as ops


class Mapping:
    """Gives a batch axis only to the results that need one.

    A counter or a random state that all examples share thus stays one value, as it does eagerly.
    """

    def __init__(self, mapped: Flags, operands: Arrays, flags: Iterable[bool]) -> None:
        self.size = operands[list(mapped).index(True)].shape[0]
        self.flags = Guesses(flags)  # for the results

    def call(self, graph: Graph, mapped: Flags, operands: Arrays, assumed: int) -> list[Array]:
        with Batch(self.size) as batch:
            results = graph.replay(
                *[batch.example(x) if m else x for x, m in zip(operands, mapped)]
            )
            results = [as_result(x, "a result") for x in results]
        self.flags.include(map(batch.owns, results), assumed)
        return [batch.whole(x) if flag else x for x, flag in zip(results, self.flags)]

    def start(self, mapped: Flags, carry: Arrays) -> list[Array]:
        """The first carry of a loop, with a batch axis wherever a later one has it."""
        return [
            ops.expand(x, (self.size, *x.shape)) if flag and not m else x
            for x, m, flag in zip(carry, mapped, self.flags)
        ]

    def finish(self, results: Arrays) -> tuple[Any, ...]:
        return tuple([x if flag else Shared(x) for x, flag in zip(results, self.flags)])


def for_some(taken: Array, graph: Graph, mapped: Flags, operands: Arrays) -> list[Array]:
    """Run `graph` for the examples that are `taken`, of which there must be one.

    The others repeat the work of the first, since on their own operands the graph might fail, warn,
    never end or have a derivative of NaN.
    """
    first = np.sum(np.cumsum(taken) == 0)
    operands = [
        select(taken, x, ops.stop_gradient(ops.getitem(x, first, index=()))) if m else x
        for x, m in zip(operands, mapped)
    ]
    return map_flat(lambda _, *xs: graph.replay(*xs), [True, *mapped], [taken, *operands])


def select(taken: Array, x: Array, y: Array) -> Array:
    return ops.where(ops.with_rank(taken, x.ndim - 1), x, y)
