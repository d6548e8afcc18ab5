"""Which line of the user's an op runs for, in a derivative, a graph or another thread too."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import lru_cache, partial
from typing import Any, NamedTuple, Self

from autotape._compiler.graph import Value
from autotape._compiler.tracing import Symbol, Trace, Untraceable, is_tracing
from autotape._core import Op, Tensor
from autotape._core.context import BoundRule, Compute, Monitor, current
from autotape._core.library import user_line
from autotape._core.links import TapeTensor
from autotape._core.tensor import data_of, node_of
from autotape._core.types import Params, Result, Values


class Origin(NamedTuple):
    line: str  # in the forward pass
    phase: str = "forward"  # or "backward", or "tangent"
    rule: str | None = None  # the op whose derivative is being computed

    def describe(self, op: str) -> str:
        if self.rule is None:
            return op if self.phase == "forward" else f"{op} in the backward pass"
        return f"the {'gradient' if self.phase == 'backward' else 'tangent'} of {self.rule}"


ORIGIN: ContextVar[Origin | None] = ContextVar("autotape.origin", default=None)


_origin = lru_cache(maxsize=1024)(Origin)  # an unrolled loop makes the same few again and again


def origin() -> Origin:
    return ORIGIN.get() or _origin(user_line())


def _on_behalf_of(source: Origin, function: Callable[[Any], Any], argument: object) -> Any:
    token = ORIGIN.set(source)
    try:
        return function(argument)
    finally:
        ORIGIN.reset(token)


def require_eager(what: str) -> None:
    if is_tracing():
        raise Untraceable(f"{what} cannot be part of a graph; put it around the compiled call")


class Attributing(Monitor):
    """A monitor under which `origin` names the line of the forward pass."""

    def around(self, op: Op, values: Values, params: Params, proceed: Compute) -> Result:
        return proceed(op, values, params)

    def saw(self, outputs: Sequence[Tensor], linked: bool) -> None:
        if linked:
            line = origin().line
            for output in outputs:
                node_of(output)._line = line

    def sweep(self, run: BoundRule) -> BoundRule:
        return partial(_on_behalf_of, origin()._replace(phase="backward"), run)

    def backward(self, op: Op, node: TapeTensor, rule: BoundRule) -> BoundRule:
        line = getattr(node, "_line", None) or origin().line
        return partial(_on_behalf_of, _origin(line, "backward", op.name), rule)

    def tangent(self, op: Op, outputs: Sequence[Tensor], rule: BoundRule) -> BoundRule:
        return partial(_on_behalf_of, Origin(origin().line, "tangent", op.name), rule)


class Watching(Attributing):
    """A monitor that a user opens, and that needs kernels to run."""

    name: str

    def __enter__(self) -> Self:
        require_eager(self.name)
        return super().__enter__()


class GraphOrigins(Attributing):
    """Notes, inside a trace, where each value of the graph comes from."""

    enters_traces = True

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.found: dict[Value, Origin] = {}
        self.differentiates_in_a_body = False  # the user does, in a loop or a branch

    def __enter__(self) -> Self:
        self._token = ORIGIN.set(None)  # the graph outlives the rule that may be tracing it
        return super().__enter__()

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        ORIGIN.reset(self._token)
        super().__exit__(kind, error, traceback)

    def sweep(self, run: BoundRule) -> BoundRule:
        if origin().rule is None and self.trace not in current().active:
            self.differentiates_in_a_body = True
        return super().sweep(run)

    def saw(self, outputs: Sequence[Tensor], linked: bool) -> None:
        source = origin()
        is_recorded = linked and current().recorders  # most ops of a backward pass are not
        for output in outputs:
            if is_recorded:
                node_of(output)._line = source.line
            if isinstance(data_of(output), Symbol):
                self.found[data_of(output).value] = source
