"""The ops that a seed goes through on its way to a derivative, which alone decide the pattern.

Following the seed, and not the argument, sees what each rule really does, a user's own included.
"""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from autotape._autodiff.boundary import fresh
from autotape._core import Op, Tensor
from autotape._core.context import Recorder
from autotape._core.foreign import is_foreign
from autotape._core.links import Link, Nodes, find
from autotape._core.op import outputs_of
from autotape._core.reading import snapshot
from autotape._core.shapes import dtype_of, shape_of
from autotape._core.tensor import node_if_any, node_of
from autotape._core.types import Array, Arrays, DType, NDArray, Params, Result, Shape, Values
from autotape._sparsity.rules import rule_of


class Frozen(NamedTuple):
    """An array that compares by value, and that its owner cannot change afterwards."""

    data: bytes
    dtype: DType
    shape: Shape

    def thawed(self) -> NDArray:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)


def frozen(x: Any) -> Frozen:
    x = x.numpy() if isinstance(x, Tensor) else np.asarray(x)
    return Frozen(x.tobytes(), x.dtype, x.shape)


class Step(NamedTuple):
    """Values that depend on the seed are known by their numbers."""

    op: Op
    params: Params | None  # `None` if they make no difference to the pattern
    sources: tuple[int | None, ...]
    shapes: tuple[Shape, ...]
    integers: tuple[Frozen | int | None, ...]  # an int is a place among the traced ones
    targets: tuple[tuple[int, Shape], ...]


class Run(NamedTuple):
    seed: int
    result: int | None
    is_reverse: bool


@dataclasses.dataclass(frozen=True)
class Path:
    steps: tuple[Step, ...]
    runs: tuple[Run, ...]
    has_dense_op: bool  # inside which a branch or an index may change unseen


class _Number(Link):
    __slots__ = ("value",)

    def __init__(self, value: int) -> None:
        self.value = value


class Tracker(Recorder):
    """Notes the path of each seed that is given to `follow`."""

    probing = True

    def __init__(self) -> None:
        super().__init__()
        self.traced: list[Tensor] = []  # indices that only a run of the graph will tell
        self._steps: list[Step] = []
        self._runs: list[Run] = []
        self._numbers = itertools.count()

    def follows(self, link: Link) -> bool:
        return self.open

    def follow(
        self, linear: Callable[[Tensor], Array], seed: Array, is_reverse: bool = False
    ) -> Array:
        seed = fresh(seed)
        with self:
            start = self._numbered(seed)
            result = linear(seed)
        link = find(node_if_any(result), self)
        self._runs.append(Run(start, link and link.value, is_reverse))
        return result

    def path(self) -> Path:
        self.discarded = True
        has_dense_op = not all(rule_of(step.op) for step in self._steps)
        return Path(tuple(self._steps), tuple(self._runs), has_dense_op)

    def _numbered(self, x: Tensor) -> int:
        self.link_new(node_of(x), _Number(number := next(self._numbers)))
        return number

    def record(
        self, op: Op, operands: Arrays, values: Values, nodes: Nodes, params: Params, result: Result
    ) -> None:
        sources = tuple([link and link.value for link in [find(node, self) for node in nodes]])
        followed = [i for i, source in enumerate(sources) if source is not None]
        outputs = [y for y in outputs_of(result) if y.dtype.kind in "fc"]
        if not followed or not outputs or self.discarded:
            return
        shapes = tuple([tuple(map(int, shape_of(x))) for x in values])
        first = followed[0]
        is_unary = op.elementwise and all(sources[i] == sources[first] for i in followed)
        if is_unary and shapes[first] == outputs[0].shape:
            for y in outputs:
                self.link_new(node_of(y), _Number(sources[first]))
            return
        has_details = not op.elementwise and rule_of(op) is not None
        integers = tuple([self._integer(x) if has_details else None for x in operands])
        targets = tuple([(self._numbered(y), tuple(map(int, y.shape))) for y in outputs])
        step = Step(op, params if has_details else None, sources, shapes, integers, targets)
        self._steps.append(step)

    def _integer(self, x: Array) -> Frozen | int | None:
        if dtype_of(x).kind not in "iu":
            return None
        if not is_foreign(x):
            return frozen(x)
        self.traced.append(snapshot(x))
        return len(self.traced) - 1
