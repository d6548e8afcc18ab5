"""The methods and attributes of an ndarray that are not operators or plain NumPy functions."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from autotape._core import ShapeError, Tensor
from autotape._core.context import no_scopes
from autotape._core.following import check_escape, is_followed
from autotape._core.foreign import Foreign, home_of
from autotape._core.hooks import accelerator_of, hooks
from autotape._core.reading import plain_data, read
from autotape._core.shapes import read_only
from autotape._core.tensor import data_of, node_if_any
from autotape._core.types import Array, ArrayLike, DTypeLike, is_a
from autotape._core.views import history_of, is_read_only, is_scalar, layout, view, view_of
from autotape._ops import primitives as ops
from autotape.numpy._conversion import Deferred, check_cast, tensor
from autotape.numpy._creation import asarray
from autotape.numpy._dispatch import call, store
from autotape.numpy._indexing import get_item, set_item
from autotape.numpy._inspecting import root_of
from autotape.numpy._joining import stack
from autotape.numpy._methods import define, method
from autotape.numpy._rearranging import as_order, ravel, reshape, transpose
from autotape.numpy._subclasses import viewed_as
from autotape.numpy._writing import set_flat

_READ_ONLY = "this tensor is read-only; call .setflags(write=True), or write to a .copy()"


@method
def _reshape(self: Tensor, *shape: Any, **options: Any) -> Any:
    """As `np.reshape`; the shape may also be given as separate numbers."""
    return reshape(self, shape[0] if len(shape) == 1 else shape, **options)


@method
def _transpose(self: Tensor, *axes: Any) -> Any:
    """As `np.transpose`; the axes may also be given as separate numbers."""
    return transpose(self, axes[0] if len(axes) == 1 else axes or None)


@method
def _copy(self: Tensor, order: str = "C") -> Array:
    """A tensor with the same value and derivative, which later writes to either leave alone."""
    return tensor(ops.copy(self, order=as_order(order)))


@method
def _flatten(self: Tensor, order: str = "C") -> Array:
    """As `np.ravel`, but never a view."""
    return ops.identity(ravel(self, order))


@method
def _astype(
    self: Tensor,
    dtype: DTypeLike,
    order: str = "K",
    casting: str = "unsafe",
    subok: bool = True,
    copy: bool = True,
) -> Any:
    """The values in another dtype. Derivatives flow between floating and complex types."""
    check_cast(self, dtype := np.dtype(dtype), casting)
    if dtype.kind not in "biufc":
        return plain_data(self, f".astype({dtype})").astype(dtype, order)
    if not copy:
        return asarray(self, dtype, order)
    return ops.astype(self if order == "K" else _copy(self, order), dtype=dtype)


@method
def _view(self: Tensor, dtype: DTypeLike | None = None) -> Array:
    """A view of the whole tensor. Derivatives flow between complex numbers and pairs of reals."""
    if dtype is None or getattr(dtype, "__name__", None) == "ndarray" or self.dtype == dtype:
        return get_item(self, ...)
    if self.ndim and {self.dtype.char, np.dtype(dtype).char} in ({"f", "F"}, {"d", "D"}):
        return view(self, _recast, lambda _, new: _recast(new))
    if is_a(dtype, type) and issubclass(dtype, np.ndarray) and is_followed(node_if_any(read(self))):
        return viewed_as(get_item(self, ...), dtype)
    return read_only(np.asarray(plain_data(self, ".view(dtype)"))).view(dtype)


def _recast(x: Array) -> Array:
    """Complex numbers as pairs of reals along the last axis, or the reverse."""
    if x.dtype.kind == "c":
        pairs = stack([ops.real(x), ops.imag(x)], -1)
        return ops.reshape(pairs, shape=(*x.shape[:-1], 2 * x.shape[-1]))
    if x.shape[-1] % 2:
        raise ShapeError(f"the last axis of shape {x.shape} does not hold pairs")
    return ops.from_parts(x[..., ::2], x[..., 1::2])


@method
def _conj(self: Tensor) -> Array:
    """The complex conjugate; as in NumPy, a real tensor is its own."""
    return np.conjugate(self) if self.dtype.kind == "c" else self


define("conjugate", _conj)


@method
def _clip(self: Tensor, min: Any = None, max: Any = None, out: Any = None, **options: Any) -> Any:
    """As `np.clip`."""
    return call(np.clip, (self, min, max), {"out": out, **options})


@method
def _compress(self: Tensor, condition: ArrayLike, *args: object, **options: object) -> Array:
    """As `np.compress`."""
    return call(np.compress, (condition, self, *args), options)


@method
def _fill(self: Tensor, value: object) -> None:
    """Write one value everywhere."""
    set_item(self, ..., value)


@method
def _sort(self: Tensor, axis: int = -1, *args: Any, **options: Any) -> None:
    """As `np.sort`, in place."""
    store(self, np.sort(self, int(axis), *args, **options))


@method
def _partition(self: Tensor, kth: Any, axis: int = -1, *args: Any, **options: Any) -> None:
    """As `np.partition`, in place."""
    store(self, np.partition(self, kth, int(axis), *args, **options))


@method
def _setflags(self: Tensor, write: bool | None = None) -> None:
    """Refuse or allow writes. A view follows the tensor that it shows."""
    if write is not None and view_of(self) is None and not is_scalar(self):
        history = history_of(self)
        if history.lock in (None, _READ_ONLY):
            history.lock = None if write else _READ_ONLY


@method
def _tobytes(self: Tensor, order: str = "C") -> bytes:
    """The raw bytes of the value."""
    return plain_data(self, ".tobytes()").tobytes(order)


@method
def _tofile(self: Tensor, *args: object, **options: object) -> None:
    """As `ndarray.tofile`."""
    plain_data(self, ".tofile()").tofile(*args, **options)


@method
def _to_device(self: Tensor, device: object, /, *, stream: object = None) -> Tensor:
    """A differentiable copy on a device, such as "gpu"; the tensor itself if it is there."""
    return self if device == self.device else hooks.to_device(self, device)


def _for_dlpack(self: Tensor, copy: bool) -> Any:
    tensor = read(self)
    check_escape(node_if_any(tensor), "DLPack")
    lent = data.lent(copy) if isinstance(data := data_of(tensor), Foreign) else None
    return np.asarray(self) if lent is None else lent


@method
def __dlpack__(self: Tensor, **options: Any) -> Any:
    """Others get a copy, which they may write to, unless they ask for none on an accelerator."""
    return _for_dlpack(self, options.get("copy") is not False).__dlpack__(**options)


@method
def __dlpack_device__(self: Tensor) -> tuple[int, int]:
    home = accelerator_of(self)
    return home.dlpack_device if home else np.empty(0).__dlpack_device__()


class Flat(Deferred):
    """`x.flat`: the elements in C order, to iterate over, read and write."""

    def __init__(self, base: Tensor) -> None:
        self.base, self.index = base, 0

    def __len__(self) -> int:
        return self.base.size

    def __iter__(self) -> Iterator[Tensor]:
        return self

    def __next__(self) -> Tensor:
        if self.index >= len(self):
            raise StopIteration
        self.index += 1
        return self[self.index - 1]

    def _coordinates(self, i: int) -> tuple[Any, ...]:
        return np.unravel_index(range(len(self))[i], self.base.shape)

    def __getitem__(self, key: object) -> Tensor:
        if type(key) is int:
            return get_item(self.base, self._coordinates(key))
        return ops.identity(get_item(ravel(self.base), key))

    def __setitem__(self, key: object, values: ArrayLike) -> None:
        if type(key) is int:
            set_item(self.base, self._coordinates(key), values)
        else:
            set_flat(self.base, get_item(np.arange(len(self)), key), values)

    def copy(self) -> Tensor:
        return self.base.flatten()

    def as_operand(self) -> Array:
        return self.copy()

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.asarray(self.copy(), dtype)


for _name in ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__"):
    setattr(Flat, _name, lambda self, other, name=_name: getattr(self.copy(), name)(other))


def _flags(self: Tensor) -> Any:
    """If the order is unknown, they promise neither C's nor Fortran's."""
    if (strided := layout(self)) is None:
        strided = np.empty(3)[::2]
    strided = as_strided(np.empty(1, strided.dtype), strided.shape, strided.strides)  # never read
    return (read_only(strided) if is_read_only(self) else strided).flags


def _part(function: Any) -> property:
    return property(function, lambda self, value: set_item(function(self), ..., value))


for _name, _attribute in {
    "base": property(lambda self: None if view_of(self) is None else root_of(self)),
    "device": property(lambda self: getattr(home_of(self), "name", "cpu")),
    "flags": property(_flags),
    "flat": property(Flat, lambda self, values: Flat(self).__setitem__(..., values)),
    "imag": _part(np.imag),
    "itemsize": property(lambda self: self.dtype.itemsize),
    "nbytes": property(lambda self: self.size * self.dtype.itemsize),
    "real": _part(np.real),
    "__floor__": lambda self: int(np.floor(self)),
    "__ceil__": lambda self: int(np.ceil(self)),
    "__trunc__": lambda self: int(self),
}.items():
    define(_name, _attribute)


@method
def __round__(self: Tensor, ndigits: int | None = None) -> Array:
    return int(np.rint(self)) if ndigits is None else np.round(self, ndigits)


@method
def __hash__(self: Tensor) -> int:
    """As in NumPy, a scalar hashes by its value, and an array not at all."""
    if self.shape or not is_scalar(self):
        raise TypeError("unhashable type: 'Tensor'")
    return hash(plain_data(self, "hash()") if self.dtype.kind in "fc" else int(self))


@method
def _is_integer(self: Tensor) -> bool:
    """Whether a scalar is a whole number."""
    return bool(np.isfinite(self) & (np.floor(self) == self))


@method
def __contains__(self: Tensor, value: object) -> bool:
    return bool(np.any(self == value))


@method
def __copy__(self: Tensor) -> Array:
    if type(self) is not Tensor:
        given, home = self.__reduce__()[1], accelerator_of(self)
        with no_scopes():
            value = hooks.to_device(given[0], home) if home else given[0]
        return type(self)(value, *given[1:])
    return ops.identity(self) if is_scalar(self) else tensor(self)


@method
def __deepcopy__(self: Tensor, memo: object) -> Array:
    return __copy__(self)


@method
def __reduce__(self: Tensor) -> Any:
    return tensor, (plain_data(self, "Pickling"),)
