"""`execute` and `Recording.record` in one pass, for the commonest op under a tape that is alone.

That is an op on one or two NumPy values, which no other recorder knows. Its bookkeeping costs more
than its arithmetic, so this has no loop and inlines its constructors. It must leave the step that
the general path would, to which it hands every other op by returning `None`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any
from weakref import ref

from numpy import ndarray

from autotape._autodiff.steps import Step, private_copy
from autotape._core.execute import RAW_TYPES, shape_error
from autotape._core.links import TapeTensor, next_id
from autotape._core.op import Op, Params
from autotape._core.tensor import Tensor, wrap
from autotape._ops.large_loops import LARGE, kernel_for

if TYPE_CHECKING:
    from autotape._autodiff.recording import Recording

_CONSTANTS = RAW_TYPES - {complex}  # `execute` has a special case for Python's complex
_new = object.__new__


def shortcut(tape: Recording, op: Op, operands: Sequence[Any], params: Params) -> Any:
    count = len(operands)
    if not 0 < count < 3 or op.vjp is None or tape.spent:
        return None
    reach = wanted = 0

    x = first = operands[0]
    x_node = None
    if type(first) is Tensor:
        if first._view is not None:
            first._view.refresh(first)
        x, x_node = first._data, first._node
        if x_node is not None and (link := x_node._link) is not None:
            if link.recorder is not tape or link.next is not None:
                return None
            reach = link.reach
            if reach & tape.source_bits:
                wanted = 1

    y = second = operands[-1]
    y_node = None
    if count == 1:
        y = x
    elif type(second) is Tensor:
        if second._view is not None:
            second._view.refresh(second)
        y, y_node = second._data, second._node
        if y_node is not None and (link := y_node._link) is not None:
            if link.recorder is not tape or link.next is not None:
                return None
            reach |= link.reach
            if link.reach & tape.source_bits:
                wanted += 2

    if not wanted or type(x) not in _CONSTANTS or type(y) not in _CONSTANTS:
        return None
    kernel = op.kernel
    if op.ufunc is not None and (
        (type(x) is ndarray and (x.size >= LARGE or x.ndim > 2))
        or (type(y) is ndarray and y is not x and (y.size >= LARGE or y.ndim > 2))
    ):
        kernel = kernel_for(op, x) if count == 1 else kernel_for(op, x, y)
    try:
        if count == 1:
            nodes: Any = (x_node,)
            data = kernel(x, **params) if params else kernel(x)
        else:
            nodes = x_node, y_node
            data = kernel(x, y, **params) if params else kernel(x, y)
    except ValueError as error:
        if type(error) is not ValueError:
            raise
        raise shape_error(op, [x, y][:count], error) from None
    if type(data) is tuple or (dtype := data.dtype).kind not in "fc":
        results = tuple(map(wrap, data)) if type(data) is tuple else wrap(data)
        tape.record(op, operands, [x, y][:count], list(nodes), params, results)
        return results

    step = Step()
    step.recorder, step.reach, step.wanted = tape, reach, wanted
    step.op, step.params, step.nodes = op, params, nodes
    step.next = step.siblings = None
    saved, saves_out = op.saves(wanted)
    step.out = data if saves_out else None
    if not saved:
        step.inputs = nodes
    else:
        if not saved & 1:
            x = x_node
        elif x is first and type(x) is ndarray:
            x = private_copy(x)
        if not saved & 2:
            y = y_node
        elif y is second and type(y) is ndarray:
            y = private_copy(y)
        step.inputs = (x,) if count == 1 else (x, y)

    node = _new(TapeTensor)
    node.id, node.shape, node.dtype = next_id(), data.shape, dtype
    node._link = step
    if len(tape._linked) < tape._sweep_at:
        tape._linked.append(ref(node))
    else:
        tape.remember(node)
    result = _new(Tensor)
    result._data, result._node = data, node
    result._view = result._history = None
    return result
