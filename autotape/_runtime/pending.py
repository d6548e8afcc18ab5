"""Tensor data that an executor has yet to compute."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from autotape._core.context import Scope, current
from autotape._core.errors import AutotapeError
from autotape._core.execute import compute_op
from autotape._core.foreign import Foreign, concrete, settled
from autotape._core.op import Op, Params
from autotape._core.shapes import Data, Home, Spec


class AsyncError(AutotapeError, RuntimeError):
    """An op failed on the worker of an `AsyncExecutor`. `__cause__` is the op's own error."""


@dataclass
class Failure:
    what: str
    cause: BaseException
    is_reported: bool = False

    def error(self, consequence: str) -> AsyncError:
        self.is_reported = True
        error = AsyncError(f"{self.what} ({type(self.cause).__name__}: {self.cause}) {consequence}")
        error.__cause__ = self.cause
        return error


class Pending(Foreign):
    """In the end it has either `data` or the `failure` that it was dropped for."""

    __slots__ = ("data", "dtype", "failure", "home", "queue", "shape", "wait")

    def __init__(
        self, spec: Spec, queue: Scope, wait: "Callable[[Pending], None]", home: Home
    ) -> None:
        self.shape, self.dtype, self.home = spec.shape, spec.dtype, home
        self.queue, self.wait = queue, wait
        self.data: Data = None
        self.failure: Failure | None = None

    def settled(self) -> Data:
        if self.data is None:
            self.wait(self)
        return self.data

    @property
    def stays(self) -> bool:
        return self.queue in current().active or getattr(self.data, "stays", False)

    def compute(self, op: Op, values: Sequence[Any], params: Params) -> Any:
        return compute_op(op, list(map(settled, values)), params)

    def concrete(self, action: str) -> Any:
        return concrete(settled(self), action)

    def shown(self) -> Any:
        data = settled(self)
        return data.shown() if isinstance(data, Foreign) else data
