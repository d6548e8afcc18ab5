"""`execute`: the one path that every op on a tensor takes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from autotape._core.context import Context, Interpreter, Recorder, current, using
from autotape._core.dispatch import HOOKS
from autotape._core.errors import ShapeError
from autotape._core.following import absent_followers, mark_stray
from autotape._core.links import TapeTensor
from autotape._core.shapes import shape_of
from autotape._core.tensor import Foreign, Tensor, node_of, read, wrap

if TYPE_CHECKING:
    from autotape._core.op import Op, Params

NO_PARAMS: Params = MappingProxyType({})
RAW_TYPES = frozenset({np.ndarray, float, int, bool, complex, *np.sctypeDict.values()})


def execute(
    op: Op,
    operands: Sequence[Any],
    params: Params = NO_PARAMS,
    kernel: Callable[..., Any] | None = None,
) -> Any:
    """Compute `op`, show it to the active recorders, and return a tensor or a tuple of them.

    `kernel` stands in for the op's own if the op runs here and now, on NumPy data.
    """
    context = current()
    if context.shortcut is not None and kernel is None:
        result = context.shortcut(op, operands, params)
        if result is not None:
            return result
    routine = context.routine
    if context.interceptors:
        operands = [_settled(x) for x in operands]
    values: list[Any] = []
    nodes: list[TapeTensor | None] = []
    linked = shared = False
    for x in operands:
        if type(x) is Tensor:
            if x._view is not None:
                x._view.refresh(x)
            data, node = x._data, x._node
            if type(data) not in RAW_TYPES and isinstance(data, Foreign):
                routine = False
            if node is not None and (link := node._link) is not None:
                linked = True
                if link.recorder is not context.sole or link.next is not None:
                    shared = True
            values.append(data)
            nodes.append(node)
        elif type(x) in RAW_TYPES:
            if type(x) is complex:  # its operators take np.float64 for a float, and return no dtype
                kernel = kernel or op.ufunc
            values.append(x)
            nodes.append(None)
        else:
            return execute(op, [_settled(x) for x in operands], params, kernel)

    absent = absent_followers(nodes, context) if shared else ()
    recorders: Sequence[Recorder] = context.recorders if linked else ()
    try:
        if not routine:
            if _has_device(context, values) and (moved := HOOKS["gather"](context, op, operands)):
                return execute(op, moved, params)
            data, recorders = _interpret(context, op, operands, values, params)
        elif params:
            data = (kernel or op.kernel)(*values, **params)
        else:
            data = (kernel or op.kernel)(*values)
    except ValueError as error:
        if type(error) is not ValueError:
            raise
        raise shape_error(op, values, error) from None

    result = tuple(map(_handle, data)) if type(data) is tuple else wrap(data)
    if absent or not routine:
        for recorder in recorders:
            recorder.plain = False
        for monitor in context.monitors:
            monitor.saw(outputs_of(result), linked)
        for mark in absent:
            for output in outputs_of(result):
                mark_stray(node_of(output), mark)
    for recorder in recorders:
        recorder.record(op, operands, values, nodes, params, result)
    return result


def _handle(data: Any) -> Tensor:
    """One of several results may come from an interpreter as a tensor of the scopes before it."""
    return data if type(data) is Tensor else wrap(data)


def outputs_of(result: Any) -> tuple[Any, ...]:
    """An op's one or many results, or their specs, as a tuple."""
    return result if type(result) is tuple else (result,)


def shape_error(op: Op, values: Sequence[Any], reason: object) -> ShapeError:
    shapes = " and ".join(str(shape_of(value)) for value in values)
    return ShapeError(f"{op.name} cannot take operands of shape {shapes}: {str(reason).strip()}")


def _settled(x: Any) -> Any:
    if type(x) not in RAW_TYPES and not isinstance(x, Tensor):
        x = HOOKS["operand"](x)
    return read(x) if isinstance(x, Tensor) else x


def _has_device(context: Context, values: list[Any]) -> bool:
    for value in values:
        if isinstance(value, Foreign) and value.home is not None:
            return True
    return bool(context.placements)


def _interpret(
    context: Context, op: Op, operands: Sequence[Any], values: list[Any], params: Params
) -> tuple[Any, list[Recorder]]:
    """The result's data, and the recorders that have not seen the op in some other form."""
    recorders: list[Recorder] = []
    for scope in reversed(context.active):
        if isinstance(scope, Recorder):
            recorders.insert(0, scope)
        elif isinstance(scope, Interpreter) and scope.claims(values):
            with using(context.before(scope)):
                return scope.run(op, operands, params), recorders
    compute: Callable[..., Any] = compute_op
    for monitor in context.monitors:
        if monitor.open:  # a view may be refreshed in a context that has ended
            compute = partial(monitor.around, proceed=compute)
            if monitor.defers:
                values = [
                    x.copy("K") if type(x) is np.ndarray else v for x, v in zip(operands, values)
                ]
    return compute(op, values, params), recorders


def compute_op(op: Op, values: Sequence[Any], params: Params) -> Any:
    for value in values:
        if isinstance(value, Foreign):
            return value.compute(op, values, params)
    if op.ufunc and type(values[0]) is complex:  # as in `execute`
        return op.ufunc(*values)
    return op.kernel(*values, **params)
