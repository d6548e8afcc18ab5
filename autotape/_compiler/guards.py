"""Letting Python look at traced values: each answer is kept in the graph as a guard."""

import operator
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import numpy as np

from autotape._compiler.dimensions import substitute
from autotape._compiler.graph import Graph, Node, Value, evaluate
from autotape._compiler.tracing import GuardFailed, Trace, Untraceable, any_variable
from autotape._core import AutotapeError, EscapeError, Op, Spec, Tensor
from autotape._core.context import using
from autotape._core.cures import diagnose
from autotape._core.errors import DataError
from autotape._core.execute import compute_op
from autotape._core.foreign import concrete, owner_of
from autotape._core.op import declare
from autotape._core.reading import read
from autotape._core.tensor import data_of
from autotape._core.types import Array, Arrays, Data, Flags, Result, Shaped
from autotape._ops import primitives as ops
from autotape._ops.parameters import TEXT, keeps_shape, takes

# What ops raise for some values and not others.
DATA_ERRORS = (np.linalg.LinAlgError, IndexError, DataError)


def _check(x: Any, expected: Any) -> Any:
    if not np.array_equal(x, np.broadcast_to(expected, np.shape(x)), equal_nan=True):
        raise GuardFailed
    return np.True_


def _refuse_batch(op: Op, mapped: Flags, x: Array, expected: Array) -> None:
    raise GuardFailed  # tracing again then says that a batch cannot steer Python


guard = declare(
    "guard",
    _check,
    takes(0, 0, fits=keeps_shape),
    infer=lambda x, expected: Spec((), np.dtype(bool)),
    batch=_refuse_batch,
    effect=True,
    checks=True,
)


class Unmet(DataError):
    """A compiled loop has met a case that only Python can deal with."""


def _require(condition: Data, message: str) -> Data:
    if not np.all(condition):
        raise Unmet(message)
    return condition


# Where Python would raise, or do what the graph cannot. A call that fails it runs again eagerly.
require = declare(
    "require",
    _require,
    takes(0, message=TEXT, fits=lambda condition, message: condition.dtype == bool),
    infer=lambda condition, message: condition,
    batch=ops.over_leading_axes,
    effect=True,
    checks=True,
)


def communicates(nodes: Sequence[Node]) -> bool:
    return any(node.has_effect and node.communicates for node in nodes)


class GuardedTrace(Trace):
    """The trace of one call, which can work out any of its values from the call's arguments."""

    def __init__(self, examples: Arrays) -> None:
        super().__init__()
        self.revealed: list[Tensor] = []  # captured tensors whose values Python has seen
        self.around_kernels: Callable[[], AbstractContextManager[None]] = nullcontext
        self._examples = examples
        self._numbers: set[Value] = set()  # the arguments that are Python floats
        self._known: dict[Value, Any] = {}
        self._evaluated = 0

    def argument(self, spec: Shaped, weak: bool = False) -> Tensor:
        tensor = super().argument(spec, weak)
        if weak:
            self._numbers.add(self.arguments[-1])
        return tensor

    def decide(self, value: Value, kind: Callable[[Any], Any]) -> Any:
        answer = kind(self.example(value, f"{kind.__name__}()"))
        dtype = np.dtype(bool if kind is bool else np.int64)
        if abs(answer) >= 2**63:  # so large a float is its own integer part
            dtype = value.dtype
        seen = value if value.dtype == dtype else self.builder.add(ops.astype, value, dtype=dtype)
        self.builder.add(guard, seen, self._constant(np.array(answer, dtype)))
        return answer

    def reveal(self, value: Value, action: str) -> Data:
        """The data of a value that seldom changes: no array argument or variable is behind it."""
        _, arguments, captured = self._ancestry(value)
        is_mask = value.dtype == bool  # which is so many branches, and has no derivative
        if not is_mask and (arguments - self._numbers or any_variable(captured.values())):
            if value.dtype.kind in "iu":  # no derivative is at stake
                raise Untraceable(
                    "it needs traced integers as plain values, perhaps to index an ndarray; index "
                    "at.tensor(table) instead"
                )
            cause, cure = diagnose(action)
            raise EscapeError(
                f"{cause} needs a plain value, but this one is traced. Keep it a tensor. {cure}"
            )
        data = self.example(value, action)
        self.builder.add(guard, value, self._constant(np.asarray(data)))
        if not is_mask and action != ".numpy()":
            self.revealed += captured.values()
        return data

    def last_value(self, value: Value) -> Data:
        with suppress(AutotapeError, GuardFailed, Untraceable), np.errstate(all="ignore"):
            return self.example(value, "Keeping")
        return None

    def example(self, value: Value, action: str) -> Data:
        """What `value` is in the call that is being traced."""
        nodes, self._evaluated = self.builder.nodes[self._evaluated :], len(self.builder.nodes)
        if communicates(nodes):
            raise Untraceable(f"it needs {action} of a traced value after communicating")
        handles = [*self._examples, *[handle for handle, _ in self.captures.values()]]
        with using(self.outer):
            for x, given in zip(handles, self.graph([]).inputs):
                if given not in self._known:
                    self._known[given] = data_of(read(x)) if isinstance(x, Tensor) else x
        try:
            with self.around_kernels():
                (data,) = evaluate(Graph([], nodes, [value]), [], _compute, known=self._known)
        except DATA_ERRORS:  # here they would reach the function at the wrong line
            raise GuardFailed from None
        for dim in value.shape:
            operator.index(dim)  # the answer holds only for this size
        return concrete(data, action)


def _compute(node: Node, operands: list[Data]) -> Result:
    for data in filter(owner_of, operands):  # batched: an error only if Python asks for the result
        return (data,) * len(node.outputs)
    params = {
        name: substitute(x, lambda dim: dim if dim.example is None else dim.example)
        for name, x in node.params.items()
    }
    return compute_op(node.op, operands, params)
