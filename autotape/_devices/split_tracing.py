"""Tracing a function that is called on a parallel device.

The graph runs once for each component, on copies of the values that they share. A tape inside must
still give a shared value the sum of the components' gradients, as it does eagerly. So symbols know
their device and tapes see the copies, while the graph gets nothing for a copy and an all-reduce for
its transpose.
"""

from typing import Any, NamedTuple

from autotape._compiler.guards import GuardedTrace
from autotape._compiler.tracing import Symbol
from autotape._core import Op, Tensor
from autotape._core.context import Placement, Scope, current
from autotape._core.foreign import home_of
from autotape._core.tensor import data_of, set_data
from autotape._core.types import Arrays, Params, Result, Shaped
from autotape._devices.device import PARALLEL_DEVICES


def split_home(x: object) -> Any:
    """The parallel device that `x` is on, if any."""
    home = home_of(x)
    return home if id(home) in PARALLEL_DEVICES else None


class Split(NamedTuple):
    """Where the operands of a call are, and which parallel device's block it is in, if any."""

    homes: tuple[Any, ...]
    block: Any


def _innermost_block() -> Placement | None:
    return next((scope for scope in reversed(current().placements) if scope.open), None)


def _may_split() -> bool:
    block = _innermost_block()
    return bool(PARALLEL_DEVICES) if block is None else id(block.target) in PARALLEL_DEVICES


def split_of(operands: Arrays) -> Split | None:
    """How a call on these operands is split, or `None` if it is not on a parallel device."""
    if not _may_split():
        return None
    block = _innermost_block()
    split = Split(tuple(map(split_home, operands)), block and block.target)
    return split if any(split.homes) or split.block else None


def new_trace(examples: Arrays) -> tuple[GuardedTrace, Scope]:
    """A trace for a call, and a scope to carry the caller's block into it."""
    if not _may_split():
        return GuardedTrace(examples), Scope()
    block = _innermost_block()
    return SplitTrace(examples), Placement(block.target) if block else Scope()


def _on(symbol: Symbol, home: object) -> Symbol:
    return Symbol(symbol.value, symbol.owner, symbol.weak, home)


class SplitTrace(GuardedTrace):
    def __init__(self, examples: Arrays) -> None:
        super().__init__(examples)
        self._homes = list(map(split_home, examples))

    def argument(self, spec: Shaped, weak: bool = False) -> Tensor:
        home, tensor = self._homes[len(self.arguments)], super().argument(spec, weak)
        set_data(tensor, _on(data_of(tensor), home))
        return tensor

    def read(self, tensor: Tensor) -> Tensor:
        seen = super().read(tensor)
        if seen is not tensor:
            set_data(seen, _on(data_of(seen), split_home(tensor)))
        return seen

    def run(self, op: Op, operands: Arrays, params: Params) -> Result:
        if op.transfers and "target" in params:
            return _on(data_of(operands[0]), params["target"])
        if op.transfers:
            return params["source"]._fetch_in_graph(self, operands[0])
        home = next(filter(None, map(home_of, operands)), None)
        result = super().run(op, operands, params)
        if type(result) is tuple:
            return tuple([_on(symbol, home) for symbol in result])
        return _on(result, home)


def splits_here() -> bool:
    """Whether the innermost trace keeps track of devices; that of a loop body does not."""
    return any(type(scope) is SplitTrace for scope in current().active)
