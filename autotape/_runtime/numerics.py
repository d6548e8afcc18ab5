"""`check_numerics`: stop at the op that makes a NaN or an infinity.

A rule may pass through an infinity on its way to a finite derivative, and a graph has such rules in
it. So a rule or a compiled call is judged by its results, and only then searched for the cause.
"""

import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial, reduce
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from autotape._autodiff.batching import Batched
from autotape._autodiff.totals import dense
from autotape._compiler.control_ops import with_length
from autotape._compiler.graph import Graph, Node, Value, evaluate
from autotape._compiler.guards import communicates
from autotape._compiler.origins import Origin, Watching, origin
from autotape._compiler.tracing import GuardFailed
from autotape._compiler.unwinding import unwound
from autotape._core import AutotapeError, Op, Tensor
from autotape._core.context import BoundRule, Compute, no_scopes
from autotape._core.foreign import concrete, settled
from autotape._core.links import TapeTensor
from autotape._core.op import outputs_of
from autotape._core.shapes import dtype_of
from autotape._core.tensor import data_of
from autotape._core.types import Arrays, Data, Params, Result, Values
from autotape._devices.device import Placed
from autotape._function.program import Program, call
from autotape._ops.cotangents import Cleared, Masked, Scattered
from autotape._ops.elementwise import unmasked


class NumericsError(AutotapeError, FloatingPointError):
    """An op made a NaN or an infinity under `check_numerics`."""


def _arrays(x: object) -> list[Any]:
    """The floating-point NumPy data behind a value, a derivative or a sequence of them."""
    if isinstance(x, tuple | list):
        return [array for item in x for array in _arrays(item)]
    if isinstance(x, Masked):
        return [] if _is_finite(x.value) else _arrays(unmasked(x))
    if isinstance(x, Scattered | Cleared):
        return _arrays(x.value)
    if isinstance(x, Tensor):
        return _arrays(data_of(x))
    if isinstance(x, Batched):
        return _arrays(x.whole)
    if x is None or dtype_of(x).kind not in "fc":
        return []
    x = settled(x)
    return x.device._contents(x.payload) if type(x) is Placed else [concrete(x, "check_numerics")]


def _is_finite(x: object) -> bool:
    return all(np.isfinite(array).all() for array in _arrays(x))


def _made(results: object, inputs: Arrays, elementwise: bool = False) -> str | None:
    """What is new in `results`: a NaN where no input had one, or an infinity from finite inputs."""
    outputs = _arrays(results)
    if _is_finite(outputs):
        return None
    inputs = _arrays(inputs)
    each: Any = np.asarray if elementwise and len(outputs) == 1 else np.any

    def where(test: Any, arrays: Arrays) -> Any:
        return reduce(np.logical_or, [each(test(array)) for array in arrays], np.False_)

    had_nan = where(np.isnan, inputs)
    if np.any(where(np.isnan, outputs) & ~had_nan):
        return "a NaN"
    is_new = where(np.isinf, outputs) & ~had_nan & ~where(np.isinf, inputs)
    return "an infinity" if np.any(is_new) else None


class _Fault(NamedTuple):
    position: int
    node: Node
    operands: list[Any]
    what: str


def _replay(graph: Graph, values: Sequence[object], apply: Compute) -> tuple[Any, _Fault | None]:
    """The graph's results, and the first op whose NaN or infinity reaches one of them."""
    faults: dict[Value, _Fault] = {}
    positions = itertools.count()

    def examine(node: Node, operands: list[Data]) -> Result:
        position, results = next(positions), outputs_of(apply(node.op, operands, node.params))
        spoilt = {y: x for y, x in zip(node.outputs, results) if not _is_finite(x)}
        causes = [faults[x] for x in node.inputs if x in faults]
        if what := _made(list(spoilt.values()), operands, node.op.elementwise):
            causes.append(_Fault(position, node, operands, what))
        if causes:
            faults.update(dict.fromkeys(spoilt, min(causes, key=lambda fault: fault.position)))
        return results

    results = tuple(evaluate(graph, values, examine))
    found = [faults[y] for y in graph.outputs if y in faults]
    return results, min(found, key=lambda fault: fault.position, default=None)


def _innermost(fault: _Fault, apply: Compute) -> _Fault:
    """The op at fault, which may be in the body of a loop or a branch."""
    node, inner = fault.node, list[_Fault]()

    def run(graph: Graph, *values: object) -> Any:
        results, fault = _replay(graph, values, apply)
        inner.extend([fault] if fault else [])
        return results

    def searched(graph: Graph) -> Any:
        return SimpleNamespace(outputs=graph.outputs, run=partial(run, graph))

    is_plain = not any(type(settled(x)) is Placed for x in fault.operands)
    if any(node.subgraphs()) and node.op is not with_length and is_plain:
        apply(node.op, fault.operands, node.with_subgraphs(searched).params)
    return _innermost(inner[0], apply) if inner else fault


def _error(culprit: str, what: str, source: Origin, detail: str = "") -> NumericsError:
    cure = (
        "Keep its inputs in range, for instance with np.where or np.clip before the op."
        if source.phase == "forward"
        else "The derivative is not finite there: keep the op's input away from that point, or "
        "select its result with np.where."
    )
    return NumericsError(f"{culprit} made {what} at {source.line}{detail}. {cure}")


def _is_explained(program: Program, values: Any, proceed: Compute, caller: Origin) -> bool:
    """Whether a call's results only pass on what it was given. Raises for an op at fault."""
    if communicates(program.graph.nodes):
        return False
    with np.errstate(all="ignore"):
        try:
            results, fault = _replay(unwound(program.graph), values, proceed)
        except GuardFailed:  # the compiled code rounded differently
            return False
        if fault is None:
            return not _is_finite(results)
        fault = _innermost(fault, proceed)
    name, source = fault.node.op.name, program.origins.get(fault.node.outputs[0], caller)
    culprit = f"{name}, in {source.describe(name)}," if source.rule else source.describe(name)
    raise _error(culprit, fault.what, source, f", inside the compiled call at {caller.line}")


class _Checker(Watching):
    name = "check_numerics()"

    def around(self, op: Op, values: Values, params: Params, proceed: Compute) -> Result:
        source = origin()
        with no_scopes():
            result = proceed(op, values, params)
            if (source.rule is not None and op is not call) or _is_finite(result):
                return result
            if op is call and _is_explained(params["program"], values, proceed, source):
                return result
            if what := _made(result, values, op.elementwise):
                raise _error(source.describe(op.name), what, source)
        return result

    def backward(self, op: Op, node: TapeTensor, rule: BoundRule) -> BoundRule:
        is_nested = origin().rule is not None  # the outer rule may yet discard the result
        return super().backward(op, node, rule if is_nested else partial(_checked, rule, ()))

    def tangent(self, op: Op, outputs: Sequence[Tensor], rule: BoundRule) -> BoundRule:
        return super().tangent(op, outputs, partial(_checked, rule, outputs))


def _checked(rule: Callable[[Any], Any], primals: Sequence[Tensor], derivative: object) -> Any:
    results = rule(derivative)
    if not _is_finite(results):
        given = derivative if type(derivative) is Masked else dense(derivative)
        if what := _made(results, [given, *primals]):
            raise _error(origin().describe(""), what, origin())
    return results


def check_numerics() -> AbstractContextManager[Any]:
    """Raise `NumericsError` at the first op or derivative that makes a NaN or an infinity.

    The error names the op, and the line that ran it in the forward pass. An op that only passes on
    what its inputs hold, such as the `-inf` of a mask, is not at fault.

    >>> with at.runtime.check_numerics():
    ...     at.grad(np.sqrt)(0.0)  # doctest: +IGNORE_EXCEPTION_DETAIL
    Traceback (most recent call last):
    NumericsError: the gradient of sqrt made an infinity at example.py:2.
    """
    return _Checker()
