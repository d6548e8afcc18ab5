"""From what users pass (lists, scalars, ndarrays, tensors) to operands and tensors."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from autotape._core import ArgumentError, ShapeError, Spec, Tensor
from autotape._core.adoption import counted
from autotape._core.context import current
from autotape._core.execute import RAW_TYPES, execute
from autotape._core.foreign import is_weak
from autotape._core.hooks import hooks
from autotape._core.indexed_slices import IndexedSlices
from autotape._core.nests import map_leaves
from autotape._core.orders import C_ORDER
from autotape._core.rich import REFUSED, cure_for, masks_nothing
from autotape._core.shapes import UnknownDimension
from autotape._core.tensor import data_of, wrap
from autotape._core.types import Array, ArrayLike, DTypeLike, Func, is_a
from autotape._core.views import as_array, pending_runs
from autotape._ops import primitives as ops
from autotape.numpy._result_orders import in_order


class Deferred:
    """The base of array-likes that stand for a tensor."""

    def as_operand(self) -> Array:
        raise NotImplementedError


class Yielding:
    """An adopted class's `__array__`, whose code may give a tensor where NumPy wants an ndarray."""

    def __init__(self, method: Func) -> None:
        self.method = method

    def __get__(self, instance: object, owner: object = None) -> Any:
        if instance is None:
            return self
        return lambda *args, **options: np.asanyarray(self.method(instance, *args, **options))


def yielded(x: Any) -> Any:
    """What `x` converts itself to, if that may be a tensor."""
    convert = getattr(type(x), "__array__", None)
    return convert.method(x) if type(convert) is Yielding else x


_OURS = (Tensor, IndexedSlices, UnknownDimension, Deferred)


def holds_tensor(x: Array) -> bool:
    if isinstance(x, list | tuple):
        return any(type(item) not in RAW_TYPES and holds_tensor(item) for item in x)
    return isinstance(x, _OURS)


def operand(x: Array) -> Array:
    """A tensor, an ndarray or a scalar. Python's scalars stay as they are, weakly typed."""
    if type(x) in RAW_TYPES or isinstance(x, Tensor):
        return x
    if isinstance(x, UnknownDimension | Deferred):
        return x.as_operand()
    if isinstance(x, IndexedSlices):
        empty = ops.zeros(Spec(x.shape, x.dtype))
        return ops.add_at(empty, x.values, x.indices, index=())
    if holds_tensor(x):
        return _stacked(x)
    if isinstance(x, REFUSED) and not masks_nothing(x):
        raise ArgumentError(f"a {type(x).__name__} does not mix with tensors. {cure_for(type(x))}")
    return x if isinstance(x := yielded(x), Tensor) else np.asarray(x)


def array(x: Array) -> Array:
    """An operand that has `shape`, `ndim` and `dtype`."""
    if type(x) is Tensor and type(data_of(x)) is np.ndarray:
        return x
    x = operand(x)
    if type(x) is Tensor and is_weak(x):
        return ops.identity(x)  # a traced Python number gets a dtype of its own too
    return x if hasattr(x, "dtype") else np.asarray(x)[()]


def doubles(x: ArrayLike) -> Array:
    """SciPy's distributions and solvers compute in double precision."""
    return ops.cast(array(x), np.float64)


def check_cast(x: Array, dtype: Any, casting: Any) -> Array:
    """`x`, provided that the rule `casting` lets it become `dtype`."""
    if x.dtype != dtype and not np.can_cast(x.dtype, dtype, casting):
        raise ArgumentError(f"cannot cast {x.dtype} to {np.dtype(dtype)} under rule {casting!r}")
    return x


def _blocks(items: Iterable[ArrayLike]) -> Iterator[Array]:
    """The items as rows. Those that a compiled loop has collected are rows of one array already."""
    for x, span in pending_runs(items):
        if span:
            yield ops.getitem(x, index=(span,))
        else:
            yield ops.reshape(row := array(x), shape=(1, *row.shape))


def _stacked(items: Iterable[ArrayLike]) -> Array:
    parts = list(_blocks(items))
    if any(part.shape[1:] != parts[0].shape[1:] for part in parts):
        shapes = ", ".join(str(part.shape[1:]) for part in parts)
        raise ShapeError(f"a list of tensors must be rectangular, but its shapes are {shapes}")
    return in_order(ops.join(parts, 0), C_ORDER)


def constant(data: Any) -> Tensor:
    """A tensor that takes over an ndarray or NumPy scalar which nothing else will change."""
    if not data.ndim:
        data = data[()]
    # A trace must be able to tell what was made inside it from what it captured.
    return execute(ops.identity, (data,)) if current().interceptors else counted(wrap(data))


def tensor(x: ArrayLike, dtype: DTypeLike | None = None, *, device: object = None) -> Tensor:
    """A new tensor with a copy of `x`: an array, a scalar, a tensor or a nested list of them.

    Derivatives flow from the tensors in `x`, and later writes to either leave the other alone.
    `device` may be "cpu", "gpu", "gpu:1" and so on; by default a tensor stays where it is.

    >>> at.tensor([1, 2], "float32") * 2
    Tensor([2., 4.], dtype=float32)
    """
    if device is not None:
        is_lent = hasattr(x, "__dlpack__") and not isinstance(x, Tensor | np.ndarray)
        moved = hooks.to_device(x if is_lent else tensor(x, dtype), device)
        return as_mutable(moved if dtype is None else ops.cast(moved, dtype))
    if holds_tensor(x) or is_a(x, np.ndarray):
        x = operand(x)
    if isinstance(x, Tensor):
        result = ops.cast(ops.copy(x, order="K"), x.dtype if dtype is None else dtype)
    else:
        data = np.array(x, dtype)
        if data.dtype.kind not in "biufc":
            raise ArgumentError(f"a tensor holds numbers, not {type(x).__name__} ({data.dtype})")
        result = constant(data if data.dtype.isnative else data.astype(data.dtype.newbyteorder()))
    return as_mutable(result)


def as_mutable(result: Array) -> Array:
    """Make a 0-d tensor act as a 0-d array, whose aliases see `+=`, rather than as a scalar."""
    return result if result.shape or type(result) is not Tensor else as_array(result)


def stop_gradient(x: ArrayLike) -> Array:
    """The value of `x`, a tensor or a nest of them, with no derivative flowing through it."""
    return map_leaves(lambda leaf: ops.stop_gradient(as_tensor(leaf)), x)


def as_tensor(x: ArrayLike) -> Tensor:
    return x if isinstance(x, Tensor) else tensor(x)


hooks.operand, hooks.tensor = operand, tensor
