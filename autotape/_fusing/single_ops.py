"""One op of a forward pass as a native loop, with the vectors and threads that NumPy's lacks."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from autotape._compiler.pipeline import optimise
from autotape._core import Op
from autotape._core.orders import as_ufunc, order_by
from autotape._core.shapes import shape_of
from autotape._core.types import Array, Arrays, Data, NDArray, Params, Values
from autotape._fusing.ledger import LEDGER, Fused, work_of
from autotape._fusing.packing import is_argument, kind_of, traced
from autotape._ops import primitives as ops

_OTHERS = {
    ops.reduce_sum,
    ops.reduce_max,
    ops.reduce_min,
    ops.cumsum,
    ops.matmul,
    ops.correlate_images,
}
_LEAST_WORK = 100_000  # below it, the call costs as much as it gains
_COST = 15_000_000
_SHORT_ROW = 128  # NumPy starts its loop again for each row


def _work_of_product(x: NDArray, y: NDArray) -> int:
    """More than it takes: BLAS would wake threads that compete with ours long after."""
    if min(x.ndim, y.ndim) < 2 or 1 in (x.shape[-2], y.shape[-1]) or 0 in x.shape + y.shape:
        return 0
    if x.shape == y.shape[::-1] and np.may_share_memory(x, y):  # BLAS does half of `x @ x.T`
        return 0
    multiplications = max(x.size * y.shape[-1], y.size * x.shape[-2])
    return multiplications * x.itemsize // 40 + 2 * x.size * (x.ndim > 2)  # a call for each matrix


def _work(op: Op, values: Values, params: Params) -> int:
    arrays = [x for x in values if type(x) is np.ndarray]
    first = arrays[0]
    if op is ops.matmul:
        return _work_of_product(*arrays) if len(arrays) == 2 else 0
    if op is ops.correlate_images:
        places = math.prod(first.shape[:-3]) * params["rows"].stops * params["columns"].stops
        return places * arrays[1].nbytes // 40
    if not op.elementwise:
        is_short = first.shape[-1] < _SHORT_ROW or op is ops.cumsum
        return (
            work_of(op, first.size, first.dtype) * (4 if is_short else 1) * first.flags.c_contiguous
        )
    dtype = arrays[-1].dtype
    if all(x.shape == first.shape and x.strides == first.strides for x in arrays[1:]):
        return work_of(op, first.size, dtype)
    try:
        whole = np.broadcast(*arrays)
    except ValueError:  # which the kernel will raise too
        return 0
    return work_of(op, whole.size, dtype) + whole.size * (whole.shape[-1] < _SHORT_ROW)


def fused_op(op: Op, values: Values, params: Params) -> Data:
    """The op's result, or `None` if its kernel is to compute it."""
    if op.compares or not ((op.elementwise and op.allocates) or op in _OTHERS):
        return None
    if (work := _work(op, values, params)) < _LEAST_WORK or np.geterr()["under"] != "ignore":
        return None
    key, build = (op, *map(kind_of, values), *params.items()), partial(_build, op, values, params)
    results = LEDGER.run(key, work, _COST, build, [x for x in values if is_argument(x)])
    return None if results is None else results[0]


def _build(op: Op, values: Values, params: Params) -> Fused | None:
    if any(np.result_type(x).char not in "fd?" for x in values if type(x) is not int):
        return None
    layout = as_ufunc if op.elementwise else op.layout if op is ops.matmul else None
    order = order_by(layout, values, {}) if layout else ()
    axes = tuple(sorted(range(len(order)), key=lambda i: -(order[i] or len(order) + 1)))
    back = ops.inverse_permutation(axes)

    def in_memory_order(*operands: Array) -> Arrays:
        y = op(*operands, **params)
        return [ops.transpose(y, axes=axes) if axes else y]

    run = as_native(in_memory_order, values, only_vectors=True)
    if run is None or not back:
        return run
    return lambda arrays: (ys := run(arrays)) and [ys[0].transpose(back)]  # as NumPy lays it out


def as_native(function: Callable[..., Arrays], values: Values, only_vectors: bool) -> Fused | None:
    """For values of these kinds, and results of one shape. It gives none unless all are finite."""
    from autotape._backends.native import for_eager_use

    def with_peak(arguments: Arrays) -> Arrays:
        given = iter(arguments)
        results = function(*[next(given) if is_argument(x) else x for x in values])
        sizes = reduce(ops.maximum, map(ops.absolute, results))
        everywhere = tuple(range(len(shape_of(sizes))))
        return *results, ops.reduce_max(sizes, axis=everywhere, keepdims=False)

    graph, pack = traced(with_peak, [x for x in values if is_argument(x)])
    is_real = graph.outputs[0].dtype.kind == "f"
    if not is_real or not (run := for_eager_use(optimise(graph), only_vectors)):
        return None

    def fused(arrays: Sequence[Data]) -> list[Data] | None:
        *results, peak = run(*pack(arrays))
        return results if peak < math.inf else None

    return fused
