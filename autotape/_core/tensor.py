"""`Tensor`: a mutable handle on an immutable value.

Its fields are private to `_core`. Its operators and methods come from `autotape.numpy`.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar

from autotape._core.errors import ArgumentError
from autotape._core.links import TapeTensor
from autotape._core.types import Array, Data, DType, NDArray, Order


class Handle:
    """The fields of a tensor. A compiled class is closed, and `Tensor` gets methods later."""

    __slots__ = ("__weakref__", "_data", "_history", "_node", "_order", "_view")
    _data: Data  # never changes while anything but this handle refers to it
    _node: TapeTensor | None  # made when a recorder first takes an interest
    _order: Order | None  # its memory order in NumPy, if the data does not show it
    _view: Any  # a `views.View`, if it is one
    _history: Any  # a `views.History`, once it has views or has been written

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._data.shape

    @shape.setter
    def shape(self, shape: object) -> None:
        raise AttributeError(
            "the shape of a tensor cannot be assigned. Write x = x.reshape(shape)."
        )

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._data.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._data.shape)

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self._data.shape)


class Tensor(Handle):
    """An array whose operations tapes, accumulators, `vmap` and traces can follow.

    Make one with `at.tensor`. It has the operators, methods, indexing and view behaviour of an
    ndarray, and NumPy's functions accept it.
    """

    __slots__ = ()
    _execute: ClassVar[Callable[..., Any]]  # an op asks its operands to run it, as a ufunc does
    _apparent_class: ClassVar[Callable[[Tensor], type]]

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise ArgumentError("make a Tensor with at.tensor(x)")

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d tensor")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """What `isinstance` falls back on, so that type tests answer as for the plain value."""
        return Tensor._apparent_class(self) if type(self) is Tensor else type(self)

    def _rebind(self, value: Tensor) -> None:
        self._data, self._node = value._data, value._node

    if TYPE_CHECKING:

        def numpy(self) -> NDArray: ...
        def __array__(self) -> NDArray: ...
        def __float__(self) -> float: ...
        def __int__(self) -> int: ...
        def __index__(self) -> int: ...
        def __add__(self, other: Array) -> Tensor: ...
        def __radd__(self, other: Array) -> Tensor: ...
        def __sub__(self, other: Array) -> Tensor: ...
        def __rsub__(self, other: Array) -> Tensor: ...
        def __mul__(self, other: Array) -> Tensor: ...
        def __rmul__(self, other: Array) -> Tensor: ...
        def __truediv__(self, other: Array) -> Tensor: ...
        def __rtruediv__(self, other: Array) -> Tensor: ...
        def __floordiv__(self, other: Array) -> Tensor: ...
        def __mod__(self, other: Array) -> Tensor: ...
        def __pow__(self, other: Array) -> Tensor: ...
        def __rpow__(self, other: Array) -> Tensor: ...
        def __matmul__(self, other: Array) -> Tensor: ...
        def __rmatmul__(self, other: Array) -> Tensor: ...
        def __and__(self, other: Array) -> Tensor: ...
        def __or__(self, other: Array) -> Tensor: ...
        def __xor__(self, other: Array) -> Tensor: ...
        def __lt__(self, other: Array) -> Tensor: ...
        def __le__(self, other: Array) -> Tensor: ...
        def __gt__(self, other: Array) -> Tensor: ...
        def __ge__(self, other: Array) -> Tensor: ...
        def __neg__(self) -> Tensor: ...
        def __abs__(self) -> Tensor: ...
        def __invert__(self) -> Tensor: ...
        def __getitem__(self, index: object) -> Tensor: ...
        def __setitem__(self, index: object, value: Array) -> None: ...
        def __getattr__(self, name: str) -> Any: ...


_Tensor = Tensor  # which the compiled core can allocate without looking it up


def wrap(data: object, node: TapeTensor | None = None) -> Tensor:
    """A new handle on `data`, which the caller gives up the right to change."""
    tensor = _Tensor.__new__(_Tensor)
    tensor._data = data
    tensor._node = node
    tensor._view = tensor._history = tensor._order = None
    return tensor


def data_of(x: Array) -> Data:
    """What a tensor holds, past all scopes and with no refresh; anything else as it is."""
    if not isinstance(x, Handle):
        return x
    tensor = x
    return tensor._data


def swap_data(x: Tensor, old: Data, new: Data) -> None:
    """Another form of the same value, unless another thread has assigned `x` meanwhile."""
    if x._data is old:  # no call comes between, so no switch of threads
        x._data = new


def set_data(tensor: Tensor, data: Data) -> None:
    """Change what a tensor holds, and let no scope or view know."""
    tensor._data = data


def node_if_any(x: Array) -> TapeTensor | None:
    return x._node if isinstance(x, Handle) else None


def node_of(tensor: Tensor) -> TapeTensor:
    if tensor._node is None:
        node = TapeTensor(tensor._data.shape, tensor._data.dtype)
        if tensor._node is None:  # another thread may have got there first
            tensor._node = node
    return tensor._node


def twin(tensor: Tensor) -> Tensor:
    """Another handle on the value that `tensor` last had, unseen by any scope."""
    other = wrap(tensor._data, tensor._node)
    other._order = tensor._order
    return other
