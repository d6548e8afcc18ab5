"""The memory order that a tensor would have in NumPy, which decides whether a reshape is a view.

It is that of the tensor's data, unless the tensor says otherwise. Foreign data has no strides, so
the order of each result is worked out from the operands', on models: arrays two elements wide.
"""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from autotape._core.op import Op, outputs_of
from autotape._core.shapes import is_one, shape_of
from autotape._core.tensor import Tensor
from autotape._core.types import (
    Array,
    Arrays,
    Data,
    DType,
    NDArray,
    Order,
    Params,
    Result,
    Rule,
    Shape,
    is_a,
)

C_ORDER: Order = ()
UNKNOWN: Order = (-1,)


def _ranked(shape: Shape, strides: Shape) -> Order:
    axes = [i for i, n in enumerate(shape) if not is_one(n)]
    ranked = sorted([i for i in reversed(axes) if strides[i]], key=lambda i: abs(strides[i]))
    if len(axes) < 2 or ranked[::-1] == axes:
        return C_ORDER
    return tuple([ranked.index(i) + 1 if i in ranked else 0 for i in range(len(shape))])


def _order_of_data(data: Data) -> Order:
    if not is_a(data, np.ndarray) or data.flags.c_contiguous:
        return C_ORDER
    return _ranked(data.shape, data.strides)


def order_of(x: Array) -> Order:
    if not isinstance(x, Tensor):
        return _order_of_data(x)
    return _order_of_data(x._data) if x._order is None else x._order


def set_order(tensor: Tensor, order: Order) -> Tensor:
    """Say what order NumPy would have given a new tensor."""
    if order is UNKNOWN and two_wide(tensor.shape).count(2) < 2:
        order = C_ORDER
    elif order and order is not UNKNOWN:  # a model is two wide even where a slice has left one
        order = _ranked(tensor.shape, order)
    is_plain = order is not UNKNOWN and order == _order_of_data(tensor._data)
    tensor._order = None if is_plain else order
    return tensor


def two_wide(shape: Shape) -> Shape:
    return tuple([1 if isinstance(n, int) and n == 1 else 2 for n in shape])


def blank(shape: Shape, dtype: DType, order: Order) -> NDArray:
    """An array with no gaps, in a known order. An axis that was broadcast is an outer one."""
    if not order:
        return np.empty(shape, dtype)
    axes = sorted(range(len(shape)), key=lambda i: -(order[i] or len(shape) + 1))
    whole = np.empty([shape[i] for i in axes], dtype)
    return whole.transpose([axes.index(i) for i in range(len(shape))])


def _model(shape: Shape, order: Order) -> NDArray:
    if not order:
        return np.zeros(shape, bool)
    strides = [1 << rank >> 1 for rank in order]
    return np.ndarray(shape, bool, bytes(sum(strides) + 1), 0, strides)


def _on_models(
    rule: Rule, shapes: Sequence[Shape], orders: Sequence[Order], **params: object
) -> Order:
    if UNKNOWN in orders:  # the result is known if both extremes give the same, as in a product
        backward = [tuple(range(1, len(shape) + 1)) for shape in shapes]
        first, second = (
            _on_models(
                rule, shapes, [g if o is UNKNOWN else o for o, g in zip(orders, guess)], **params
            )
            for guess in ([C_ORDER] * len(shapes), backward)
        )
        return first if first == second else UNKNOWN
    try:
        return _order_of_data(rule(*map(_model, shapes, orders), **params))
    except ValueError:  # an unknown dimension has met a known one
        return UNKNOWN


_remembered = lru_cache(maxsize=1024)(_on_models)
_HASHABLE = {"axes", "axis", "keepdims", "order"}  # hashing others might fix a dimension


def order_by(rule: Rule, operands: Arrays, params: Params) -> Order:
    """The order of `rule(*operands, **params)`, if they were ndarrays."""
    shapes = tuple([two_wide(shape_of(x)) for x in operands])
    run = _remembered if params.keys() <= _HASHABLE else _on_models
    return run(rule, shapes, tuple(map(order_of, operands)), **params)


def as_ufunc(*models: NDArray) -> NDArray:
    return np.nditer([*models, None]).operands[-1]


def _result_order(op: Op, operands: Arrays, params: Params) -> Order:
    if op.layout:
        return order_by(op.layout, operands, params)
    return order_by(as_ufunc, operands, {}) if op.elementwise else UNKNOWN


def pass_order(op: Op, operands: Arrays, params: Params, result: Result, is_told: bool) -> None:
    """Give the results of an op the order that their data may not show.

    NumPy data does show it, unless an operand `is_told` another order than that of its own data.
    """
    is_c = not op.reorders and not any(map(order_of, operands))
    if is_told or not is_c:
        for y in outputs_of(result):
            if len(y._data.shape) > 1 and (is_told or type(y._data) is not np.ndarray):
                set_order(y, C_ORDER if is_c else _result_order(op, operands, params))
