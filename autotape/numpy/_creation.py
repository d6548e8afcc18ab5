"""Functions that make, copy or convert arrays."""

import enum
import itertools
import operator
from functools import partial
from typing import Any

import numpy as np

from autotape._core import ArgumentError, Tensor
from autotape._core.context import current
from autotape._core.hooks import accelerator_of, hooks
from autotape._core.orders import UNKNOWN
from autotape._core.shapes import dtype_of
from autotape._core.types import Array, ArrayLike, DType, DTypeLike, is_a
from autotape._core.views import is_scalar, view
from autotape._ops import primitives as ops
from autotape.numpy import _conversion
from autotape.numpy._conversion import as_mutable, as_tensor, holds_tensor, operand, tensor
from autotape.numpy._dispatch import implements, without_rule
from autotape.numpy._rearranging import (
    as_order,
    as_shape,
    at_least,
    copied_for_order,
    has_order,
    is_fortran,
    reshape,
)
from autotape.numpy._result_orders import in_order, kept_order


def _on(device: object, x: Array) -> Array:
    return (
        x if device is None or device == getattr(x, "device", "cpu") else hooks.to_device(x, device)
    )


@implements(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Array:
    x, order = _conversion.array(object), as_order(order, "K")
    if is_a(copy, enum.Enum):  # NumPy's older way to say it
        copy = {"ALWAYS": True, "NEVER": False}.get(copy.name)
    if copy and isinstance(object, list | tuple) and isinstance(x, Tensor):
        copy = None  # stacking has made one
    is_new = copy or (dtype is not None and x.dtype != dtype)
    if not x.shape and type(x) is Tensor and is_scalar(x) and not is_new:
        return at_least(tensor(x), ndmin)  # an array, whose writes leave the scalar alone
    if is_new or not has_order(x, order):
        if copy is False:
            raise ArgumentError("unable to avoid a copy while creating an array as requested")
        new = tensor(ops.copy(x, order=order) if order != "K" else x, dtype)
        x = new if is_new else copied_for_order(new, x)
    return at_least(x, ndmin)


@implements(np.asarray, np.asanyarray)
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None
) -> Array:
    return _on(device, array(a, dtype, copy=copy, order=order))


implements(np.copy)(lambda a, order="K", subok=False: array(a, order=order))
implements(np.ascontiguousarray)(lambda a, dtype=None: at_least(asarray(a, dtype, "C"), 1))
implements(np.asfortranarray)(lambda a, dtype=None: at_least(asarray(a, dtype, "F"), 1))


@implements(np.asarray_chkfinite)
def asarray_chkfinite(a: ArrayLike, dtype: DTypeLike | None = None, order: object = None) -> Array:
    a = asarray(a, dtype, order)
    checked = ops.refuse_where(a, ~np.isfinite(a), message="array must not contain infs or NaNs")
    return view(a, ops.identity, lambda _, new: new, checked)


@implements(np.require)
def require(a: ArrayLike, dtype: DTypeLike | None = None, requirements: Any = None) -> Array:
    flags = {name[0].upper() for name in requirements or ()}
    if not flags <= set("CFAWOE") or flags >= set("CF"):
        raise ArgumentError(f"the requirements {requirements!r} cannot be met")
    a = asarray(a, dtype, "F" if "F" in flags else "C" if "C" in flags else None)
    lacks = ("O" in flags and a.base is not None) or ("W" in flags and not a.flags.writeable)
    return array(a) if lacks else a


@implements(np.astype)
def astype(x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: object = None) -> Array:
    return _on(device, _conversion.array(x).astype(dtype, copy=copy))


def _is_numeric(dtype: DTypeLike) -> bool:
    return np.dtype(dtype).kind in "biufc"


@implements(np.full)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> Array:
    value, shape = operand(fill_value), as_shape(shape)
    if not _is_numeric(dtype := dtype_of(value) if dtype is None else dtype):
        return np.full(shape, fill_value, dtype, as_order(order))  # type: ignore[call-overload]
    value = _on(device, as_tensor(ops.cast(value, dtype)))
    return as_mutable(ops.copy(ops.expand(value, shape), order=as_order(order)))


@implements(np.full_like)
def full_like(
    a: ArrayLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    order: str = "K",
    subok: bool = True,
    shape: object = None,
    *,
    device: object = None,
) -> Array:
    a = _conversion.array(a)
    shape, dtype = a.shape if shape is None else shape, a.dtype if dtype is None else dtype
    if device is None and (home := accelerator_of(a)) and not current().interceptors:
        device = home
    if as_order(order, "K") != "K":
        return full(shape, fill_value, dtype, "F" if is_fortran(a, order) else "C", device=device)
    order_of_a = kept_order(a)
    if order_of_a and shape is not a.shape and as_shape(shape) != a.shape:
        order_of_a = UNKNOWN
    is_reversed = order_of_a == tuple(range(1, a.ndim + 1))
    return in_order(
        full(shape, fill_value, dtype, "F" if is_reversed else "C", device=device), order_of_a
    )


def _register_filled(fresh: list[Any], like: list[Any]) -> None:
    element = partial(fresh[0], ())  # "zero" is also "" or a record, as the dtype has it

    @implements(*fresh)
    def filled(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Array:
        return full(shape, element(dtype), None, order, device=device)

    @implements(*like)
    def filled_like(a: Array, dtype: Any = None, *args: Any, **options: Any) -> Array:
        return full_like(a, element(dtype), dtype, *args, **options)


_register_filled([np.zeros, np.empty], [np.zeros_like, np.empty_like])
_register_filled([np.ones], [np.ones_like])


@implements(np.fromiter)
def fromiter(iter: Any, dtype: DTypeLike, count: int = -1) -> Array:
    items = list(itertools.islice(iter, None if count < 0 else count))
    if len(items) < count or not _is_numeric(dtype) or not holds_tensor(items):
        return np.fromiter(items, dtype, count)
    return array(items, dtype)


@implements(np.fromfunction)
def fromfunction(function: Any, shape: Any, *, dtype: DTypeLike = float, **kwargs: Any) -> Any:
    return function(*np.indices(as_shape(shape), dtype), **kwargs)


@implements(np.arange)
def arange(*bounds: Any, dtype: DTypeLike | None = None, device: Any = None, **named: Any) -> Array:
    """Derivatives reach the start and the step. The stop decides only the length."""
    given = dict(zip(("start", "stop", "step"), bounds)) | named
    if given.get("stop") is None:
        given["stop"] = given.pop("start")
    start, stop, step = given.get("start", 0), given["stop"], given.get("step")
    start, stop, step = operand(start), operand(stop), 1 if step is None else operand(step)
    dtype = np.result_type(start, stop, step, np.intp) if dtype is None else np.dtype(dtype)
    if dtype.kind != "f":
        return without_rule(np.arange, (start, stop, step), {"dtype": dtype})
    return _on(
        device,
        ops.cast(np.arange(max(int(np.ceil((stop - start) / step)), 0)) * step + start, dtype),
    )


def _floating(*values: Array) -> DType:
    return np.result_type(*values, 1.0)


def _with_end(samples: Array, position: int, value: Array) -> Array:
    """`samples`, exactly `value` at a position on the first axis."""
    chosen = np.arange(len(samples)) == position
    return ops.where(ops.on_axis(chosen, samples.ndim, 0), value, samples)


def _finished(samples: Array, dtype: DTypeLike, axis: int) -> Array:
    samples = ops.move_axis(samples, 0, axis)
    return samples if dtype is None else ops.cast(samples, dtype)


@implements(np.linspace)
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: object = None,
) -> Any:
    if (num := operator.index(num)) < 0:
        raise ArgumentError(f"the number of samples cannot be negative, but it is {num}")
    start, stop = operand(start), operand(stop)
    start, stop = (ops.cast(x, _floating(start, stop)) for x in (start, stop))
    intervals = num - bool(endpoint)
    step = (stop - start) / max(intervals, 1)
    if step.ndim > 1 and np.lib.NumpyVersion(np.__version__) >= "2.6.0":  # earlier, as the ends
        step = ops.copy(step, order="C")
    samples = ops.on_axis(np.arange(num).astype(step.dtype), step.ndim + 1, 0) * step + start
    if endpoint and num > 1:
        samples = _with_end(samples, num - 1, stop)
    if dtype is not None and np.dtype(dtype).kind in "iu":
        samples = np.floor(samples)
    samples = _on(device, _finished(samples, dtype, axis))
    return (samples, step if intervals > 0 else np.nan) if retstep else samples


@implements(np.logspace)
def logspace(
    start: Array,
    stop: Array,
    num: int = 50,
    endpoint: bool = True,
    base: Any = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Array:
    start, base = operand(start), operand(base)
    if np.ndim(base) > np.ndim(start):
        start = at_least(start, base.ndim)
    return _finished(np.power(base, linspace(start, stop, num, endpoint)), dtype, axis)


@implements(np.geomspace)
def geomspace(
    start: Any, stop: Any, num: int = 50, endpoint: bool = True, dtype: Any = None, axis: int = 0
) -> Array:
    start, stop = _conversion.array(start), _conversion.array(stop)
    working = _floating(start, stop, np.dtype(dtype))
    start, stop = (
        ops.refuse_where(ops.cast(x, working), x == 0, message="a geometric sequence has no zero")
        for x in (start, stop)
    )
    turn = np.sign(start)  # the sequence is made from a positive start, and then turned back
    samples = turn * logspace(np.log10(start / turn), np.log10(stop / turn), num, endpoint)
    if endpoint:
        samples = _with_end(samples, num - 1, stop)
    return _finished(_with_end(samples, 0, start), dtype, axis)


@implements(np.meshgrid)
def meshgrid(
    *xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Array, ...]:
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(xi)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    grids = [reshape(x, [-1 if i == at else 1 for i in sorted(axes)]) for x, at in zip(xi, axes)]
    if not sparse:
        grids = list(np.broadcast_arrays(*grids))
    return tuple(grid.copy() if copy else grid for grid in grids)
