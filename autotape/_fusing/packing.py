"""Arrays in any layout as arguments of native code, which takes them in C order."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from autotape._compiler.graph import Graph
from autotape._compiler.tracing import trace_flat
from autotape._core import Spec
from autotape._core.shapes import unstretched
from autotape._core.types import Array, Arrays, Axes, Data
from autotape._ops import primitives as ops


def kind_of(x: Data) -> Any:
    """All that compiled code assumes of an operand. A Python number is one of its constants."""
    if type(x) is np.ndarray:
        return x.shape, x.dtype, x.strides
    return (type(x), repr(x)) if type(x) in (int, float, bool, complex) else type(x)


def is_argument(x: Data) -> bool:
    return type(x) is np.ndarray or issubclass(type(x), np.generic)


class Packing(NamedTuple):
    """A broadcast is passed without its repeats, and a transpose in the order of its memory."""

    is_stretched: bool
    axes: Axes | None

    @staticmethod
    def of(x: Data) -> "Packing":
        if x.flags.c_contiguous:
            return Packing(False, None)
        strides = x.strides
        return Packing(0 in strides, tuple(sorted(range(x.ndim), key=lambda i: -abs(strides[i]))))

    def pack(self, x: Data) -> Data:
        x = unstretched(x) if self.is_stretched else x
        return x if self.axes is None else x.transpose(self.axes)

    def unpack(self, packed: Array, like: Data) -> Array:
        if self.axes is not None:
            packed = ops.transpose(packed, axes=ops.inverse_permutation(self.axes))
        return ops.expand(packed, like.shape) if self.is_stretched else packed


def traced(
    function: Callable[[Arrays], Arrays], arrays: Sequence[Data]
) -> tuple[Graph, Callable[[Sequence[Data]], Sequence[Data]]]:
    """The graph of `function` for arrays of these kinds, and what makes its arguments of them."""
    packings = list(map(Packing.of, arrays))

    def pack(arrays: Sequence[Data]) -> Sequence[Data]:
        return list(map(Packing.pack, packings, arrays))

    def unpacking(*packed: Array) -> Arrays:
        return function(list(map(Packing.unpack, packings, packed, arrays)))

    graph = trace_flat(unpacking, [Spec(x.shape, x.dtype) for x in pack(arrays)])
    return graph, pack if any(x.axes for x in packings) else lambda arrays: arrays
