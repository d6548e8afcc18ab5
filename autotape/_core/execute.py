"""`execute`: the one path that every op on a tensor takes."""

from functools import partial
from types import MappingProxyType

import numpy as np

from autotape._core.adoption import ADOPTION
from autotape._core.context import Compute, Context, Interpreter, Recorder, current, using
from autotape._core.errors import ShapeError
from autotape._core.following import mark_unseen, unseen_by
from autotape._core.foreign import Foreign, home_of
from autotape._core.hooks import hooks
from autotape._core.links import TapeTensor
from autotape._core.op import Op, outputs_of
from autotape._core.orders import pass_order
from autotape._core.reading import read
from autotape._core.shapes import shape_of
from autotape._core.tensor import Tensor, node_of, wrap
from autotape._core.types import Array, Arrays, Data, Func, Kernel, NDArray, Params, Result, Values

NO_PARAMS: Params = MappingProxyType({})
RAW_TYPES = _RAW_TYPES = frozenset({np.ndarray, float, int, bool, complex, *np.sctypeDict.values()})
_ndarray = np.ndarray


def execute(
    op: Op, operands: Arrays, params: Params = NO_PARAMS, kernel: Kernel | None = None
) -> Result:
    """Compute `op`, show it to the active recorders, and return a tensor or a tuple of them.

    `kernel` stands in for the op's own if the op runs here and now, on NumPy data.
    """
    context = current()
    routine = context.routine
    if context.interceptors:
        operands = [_as_read(x) for x in operands]
    values: list[Data] = []
    nodes: list[TapeTensor | None] = []
    linked = shared = is_large = has_order = False
    for x in operands:
        if type(x) is Tensor:
            tensor = x
            if tensor._view is not None:
                tensor._view.refresh(tensor)
            if tensor._order is not None:
                has_order = True
            data, node = tensor._data, tensor._node
            if type(data) is _ndarray:
                is_large = is_large or _is_large(data)
            elif type(data) not in _RAW_TYPES and isinstance(data, Foreign):
                routine = False
            if node is not None and (link := node._link) is not None:
                linked = True
                if link.recorder is not context.sole or link.next is not None:
                    shared = True
            values.append(data)
            nodes.append(node)
        elif type(x) in _RAW_TYPES:
            if type(x) is complex:  # its operators take np.float64 for a float, and return no dtype
                kernel = kernel or op.ufunc
            elif type(x) is _ndarray:
                is_large = is_large or _is_large(x)
            values.append(x)
            nodes.append(None)
        else:
            return execute(op, [_as_read(x) for x in operands], params, kernel)

    if not routine and op.is_shortcut and op.expansion:
        return op.expansion(*operands, **params)
    marks = unseen_by(nodes, context) if shared else ()
    recorders = context.recorders if linked else []
    try:
        if not routine:
            has_device = context.placements or any([home_of(x) is not None for x in values])  # noqa: C419
            if has_device and (moved := hooks.transfers.gather(context, op, operands)):
                return execute(op, moved, params)
            data, recorders = _interpret(context, op, operands, values, params, kernel)
        elif is_large and not kernel:
            data = _compute_large(recorders, op, values, params)
        elif params is not NO_PARAMS and params:
            data = (kernel or op.kernel)(*values, **params)
        else:
            data = (kernel or op.kernel)(*values)
    except ValueError as error:
        if type(error) is not ValueError or op.volatile:
            raise
        raise shape_error(op, values, error) from None

    result = tuple(map(_handle, data)) if type(data) is tuple else wrap(data)
    if has_order or not routine:
        pass_order(op, operands, params, result, has_order)
    if marks or not routine:
        for recorder in recorders:
            recorder.plain = False
        for monitor in context.monitors:
            monitor.saw(outputs_of(result), linked)
        for mark in marks:
            for output in outputs_of(result):
                mark_unseen(node_of(output), mark)
    if ADOPTION:
        ADOPTION[0].made(result)
    for recorder in recorders:
        recorder.record(op, operands, values, nodes, params, result)
    return result


Tensor._execute = staticmethod(execute)


def _is_large(x: NDArray) -> bool:
    """Fewer elements will do with three axes, which often broadcast to far more."""
    return x.size >= (512 if x.ndim > 2 else 8192)


def _compute_large(recorders: list[Recorder], op: Op, values: Values, params: Params) -> Result:
    size, ndim, data = 0, 0, None
    for x in values:
        if type(x) is _ndarray:
            size, ndim = max(size, x.size), max(ndim, x.ndim)
    recorder = recorders[0] if len(recorders) == 1 else None
    if recorder is not None and recorder.may_fuse:
        recorder.large_elements += size
        if not op.is_cheap or size >= 1 << 15 or ndim > 2:
            data = hooks.fused_op(op, values, params)
    if data is None:
        data = ((ndim > 2 and op.tuned and op.tuned(*values)) or op.kernel)(*values, **params)
    return data


def _handle(data: Data) -> Tensor:
    """One of several results may come from an interpreter as a tensor of the scopes before it."""
    return data if type(data) is Tensor else wrap(data)


def shape_error(op: Op, values: Values, reason: object) -> ShapeError:
    shapes = " and ".join(str(shape_of(value)) for value in values)
    return ShapeError(f"{op.name} cannot take operands of shape {shapes}: {str(reason).strip()}")


def _as_read(x: object) -> Array:
    if type(x) not in RAW_TYPES and not isinstance(x, Tensor):
        x = hooks.operand(x)
    return read(x) if isinstance(x, Tensor) else x


def _interpret(
    context: Context, op: Op, operands: Arrays, values: Values, params: Params, kernel: Func | None
) -> tuple[Result, list[Recorder]]:
    """The result's data, and the recorders that have not seen the op in some other form."""
    recorders: list[Recorder] = []
    for scope in reversed(context.active):
        if isinstance(scope, Recorder):
            recorders.insert(0, scope)
        elif isinstance(scope, Interpreter) and scope.claims(values):
            with using(context.before(scope)):
                return scope.run(op, operands, params), recorders
    is_watched = context.monitors or context.interceptors  # which may keep the operands
    if kernel and not is_watched and not any(isinstance(x, Foreign) for x in values):
        return kernel(*values, **params), recorders
    compute: Compute = compute_op
    for monitor in context.monitors:
        if monitor.open:  # a view may be refreshed in a context that has ended
            compute = partial(monitor.around, proceed=compute)
            if monitor.defers:
                values = [
                    x.copy("K") if type(x) is np.ndarray else v for x, v in zip(operands, values)
                ]
    return compute(op, values, params), recorders


def compute_op(op: Op, values: Values, params: Params) -> Result:
    for value in values:
        if isinstance(value, Foreign):
            return value.compute(op, values, params)
    if op.ufunc and type(values[0]) is complex:  # as in `execute`
        return op.ufunc(*values)
    return op.kernel(*values, **params)
