"""What a tape notes about a value."""

from typing import Any

import numpy as np

from autotape._core.links import Link
from autotape._core.op import Op
from autotape._core.shapes import unstretched


class Reach(Link):
    """A bit for each source, and each place where a path from a source was cut, behind a value."""

    __slots__ = ("reach",)
    reach: int


class Step(Reach):
    """How a value was computed. It owns the nodes of its inputs, and so the steps behind them."""

    __slots__ = ("inputs", "nodes", "op", "out", "params", "siblings", "wanted")
    op: Op | None
    params: Any
    nodes: Any  # of the inputs
    wanted: int  # a bit for each input that the tape follows
    inputs: Any  # the saved data of each input, or else its node
    out: Any  # the saved data of the output or outputs
    siblings: Any  # the nodes of all the outputs, if there are several

    def release(self) -> None:
        self.op = self.params = self.nodes = self.inputs = self.out = self.siblings = None


def private_copy(array: np.ndarray[Any, Any]) -> np.ndarray[Any, Any]:
    """A copy of a caller's array that does not spell out its broadcast axes."""
    if 0 not in array.strides:
        return array.copy("K")
    distinct = unstretched(array)
    return np.broadcast_to(distinct.copy(), array.shape)
