"""The few ways in which lowering rules put work on the schedule."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from autotape._backends.native.functions import FUNCTIONS, Key
from autotape._backends.native.index_maps import broadcast
from autotape._backends.native.schedule import Direct, Fallback, Schedule, Step, Task
from autotape._backends.native.sources import Computed, Source, Strided, constant, fresh
from autotape._compiler.graph import Graph
from autotape._core import Op
from autotape._core.types import DTypeLike, Func, Rule
from autotape._ops import primitives as ops

CACHE_LINE = 64  # bytes
RULES: dict[Op, Rule] = {}
OF_ANY_DTYPE: set[Op] = set()  # their rules only move whole arrays


def lowers(*keys: Op, any_dtype: bool = False) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        RULES.update(dict.fromkeys(keys, rule))
        OF_ANY_DTYPE.update(keys if any_dtype else ())
        return rule

    return register


def is_native(x: Any) -> bool:
    """Whether kernels can handle an array; others pass between NumPy's kernels only."""
    dtype = x.dtype
    return (dtype.char in "fd" or dtype.kind in "iub") and dtype.isnative and 0 not in x.shape


def cast(x: Source, dtype: DTypeLike) -> Source:
    return x if x.dtype == dtype else Computed(ops.astype, [x], np.dtype(dtype))


def compute(key: Key, x: Source, *others: object, dtype: DTypeLike | None = None) -> Computed:
    """An elementwise function of `x`, and of other sources or numbers that broadcast to it."""
    operands = [y if isinstance(y, Source) else constant(x.dtype.type(y)) for y in others]
    operands = [x, *[broadcast(y, x.shape) for y in operands]]
    return Computed(key, operands, np.dtype(dtype or x.dtype), FUNCTIONS[key].cost)


class Emitter:
    def __init__(self) -> None:
        self.schedule = Schedule()
        self.stores: dict[Any, Strided] = {}  # valid until the end of the branch or loop body

    def block(
        self, graph: Graph, operands: Sequence[Source], borrowed: Iterable[Source] = ()
    ) -> list[Source]:
        """Lower a graph, which must leave alone the memory that `borrowed` sources read."""
        raise NotImplementedError

    def claim(self, position: int, source: Source, only: bool = False) -> Strided | None:
        """An operand of the present node as a buffer to overwrite, if nothing else needs that.

        With `only`, the node has no further use for its other operands' memory.
        """
        raise NotImplementedError

    def dense(self, source: Source) -> Strided:
        """The source as the whole of a buffer."""
        if isinstance(source, Strided) and source.is_whole:
            return source
        key = (
            (source.buffer, source.shape, source.strides, source.offset)
            if isinstance(source, Strided)
            else source
        )
        if key not in self.stores:
            self.stores[key] = target = fresh(source.shape, source.dtype)
            self.assign(target, source, alone=False)
        return self.stores[key]

    def stored(self, source: Source) -> Strided:
        return source if isinstance(source, Strided) else self.dense(source)

    def assign(
        self, target: Any, source: Source, combine: np.ufunc | None = None, alone: bool = True
    ) -> None:
        """Unless it is `alone`, the store may be moved up into an earlier loop."""
        if not is_native(source):
            self._call(lambda x: x, [self.stored(source)], [target])
            return
        loop = self.schedule.add(Task(target, broadcast(source, target.shape), combine), alone)
        is_copy = all(isinstance(x, Strided) and x.is_whole for x in (source, target))
        if is_copy and alone and combine is None and source.size == target.size:
            loop.copies = *source.reads, target.buffer  # type: ignore[assignment]

    def copy(self, source: Source) -> Strided:
        """The source in a buffer of its own, which may be updated."""
        target = fresh(source.shape, source.dtype)
        self.assign(target, source)
        return target

    def spaced(self, source: Source) -> Strided:
        """A copy whose rows lie an odd number of lines apart, and so do not evict each other."""
        *rows, length = source.shape
        line = CACHE_LINE // source.dtype.itemsize
        room = fresh((*rows, (-(-length // line) | 1) * line), source.dtype)
        strides = *room.strides[:-1], int(length > 1)
        self.assign(target := Strided(room.buffer, source.shape, strides), source)
        return target

    def require(self, condition: Source, otherwise: Step | type[Exception]) -> None:
        self.schedule.add(Task(None, condition), alone=True).otherwise = otherwise

    def direct(
        self,
        kernel: Any,
        operands: Sequence[Strided],
        likes: Sequence[Any],
        name: str,
        otherwise: type[Exception] | None = None,
    ) -> list[Strided]:
        """Run a kernel whose pointers are to the operands, and then to new dense results."""
        results = [fresh(like.shape, like.dtype) for like in likes]
        reads, writes = ({x.buffer: False for x in xs} for xs in (operands, results))
        self.schedule.append(
            Direct(reads, writes, None, otherwise, kernel, [*operands, *results], name)
        )
        return results

    def fallback(
        self, kernel: Func, operands: Sequence[Source], likes: Sequence[Any], name: str
    ) -> list[Strided]:
        results = [fresh(like.shape, like.dtype) for like in likes]
        self._call(kernel, [self.stored(x) for x in operands], results, name)
        return results

    def _call(
        self,
        kernel: Any,
        operands: Sequence[Strided],
        results: Sequence[Strided],
        name: str = "copy",
    ) -> None:
        reads, writes = ({x.buffer: False for x in xs} for xs in (operands, results))
        self.schedule.append(
            Fallback(reads, writes, function=kernel, operands=operands, results=results, name=name)
        )
