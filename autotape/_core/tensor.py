"""`Tensor`: a mutable handle on an immutable value."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from autotape._core.context import Scope, current
from autotape._core.dispatch import HOOKS
from autotape._core.errors import ArgumentError
from autotape._core.following import (
    VARIABLE_WATCHERS,
    check_deliberate_escape,
    check_escape,
    read_unseen,
)
from autotape._core.links import TapeTensor
from autotape._core.shapes import Shape

if TYPE_CHECKING:
    from autotape._core.op import Op, Params
    from autotape._core.views import History, View


class Foreign:
    """Data that is not a NumPy array: traced, batched, on a device or still to be computed."""

    __slots__ = ()
    shape: Shape
    dtype: np.dtype[Any]
    owner: Scope | None = None  # the interpreter that it belongs to, if any
    home: Any = None  # the custom device that it is on, if any

    @property
    def device(self) -> str:
        return "cpu" if self.home is None else self.home.name

    @property
    def stays(self) -> bool:
        """Whether a transform must return it as a tensor rather than as NumPy data."""
        return self.owner is not None

    def shown(self) -> Any:
        """What to print."""
        return self if self.owner else self.concrete("printing")

    def compute(self, op: Op, values: Sequence[Any], params: Params) -> Any:
        """Run an op on this data that no active interpreter claimed."""
        raise NotImplementedError

    def concrete(self, action: str) -> Any:
        """The NumPy value, or an error that says why `action` cannot have it."""
        raise NotImplementedError

    def decide(self, kind: Callable[[Any], Any]) -> Any:
        """`kind(value)`, for `bool`, `int` or `operator.index`, to steer Python."""
        return kind(self.concrete(f"{kind.__name__}()"))


class Tensor:
    """An array whose operations tapes, accumulators, `vmap` and traces can follow.

    Make one with `at.tensor`. It has the operators, methods, indexing and view behaviour of an
    ndarray, and NumPy's functions accept it.
    """

    __slots__ = ("__weakref__", "_data", "_history", "_node", "_view")
    _data: Any  # never changes while anything but this handle refers to it
    _node: TapeTensor | None  # made when a recorder first takes an interest
    _view: View | None
    _history: History | None

    __hash__ = None  # type: ignore[assignment]

    def __init__(self, *args: object, **kwargs: object) -> None:
        raise ArgumentError("make a Tensor with at.tensor(x)")

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._data.shape

    @property
    def dtype(self) -> np.dtype[Any]:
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

    def numpy(self) -> Any:
        """A NumPy copy of the value, which no derivative flows through."""
        tensor = read(self)
        check_deliberate_escape(tensor._node)
        return np.array(concrete(tensor._data, ".numpy()"))[()]

    def item(self, *index: Any) -> Any:
        """One element as a Python number."""
        return plain_data(self, ".item()").item(*index)

    def tolist(self) -> Any:
        """The value as nested lists of Python numbers."""
        return plain_data(self, ".tolist()").tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
        data = plain_data(self, "Converting to an ndarray (np.asarray, np.array, a write into one)")
        return read_only(np.asarray(data, dtype)) if copy is False else np.array(data, dtype)

    def __float__(self) -> float:
        return float(plain_data(self, "float() (or `math`, or a write into an ndarray)"))

    def __complex__(self) -> complex:
        return complex(plain_data(self, "complex()"))

    def _decide(self, kind: Callable[[Any], Any]) -> Any:
        data = read(self)._data
        return data.decide(kind) if isinstance(data, Foreign) else kind(data)

    def __bool__(self) -> bool:
        return self._decide(bool)

    def __int__(self) -> int:
        return self._decide(int)

    def __index__(self) -> int:
        if self.dtype.kind not in "iu" or self.shape:
            raise TypeError("only integer scalar tensors can be used as an index")
        return self._decide(operator.index)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a 0-d tensor")
        return operator.index(self.shape[0])

    def __iter__(self) -> Iterator[Tensor]:
        return map(self.__getitem__, range(len(self)))

    def _shown(self) -> Any:
        data = read(self)._data
        return data.shown() if isinstance(data, Foreign) else data

    def __repr__(self) -> str:
        data, name = self._shown(), type(self).__name__
        if not isinstance(data, Foreign):
            data = np.array2string(np.asarray(data), separator=", ", prefix=f"{name}(")
        return f"{name}({data}, dtype={self.dtype})"

    def __str__(self) -> str:
        return str(self._shown())

    def __format__(self, spec: str) -> str:
        data = self._shown()
        return str(data) if isinstance(data, Foreign) else format(data, spec)

    def _rebind(self, value: Tensor) -> None:
        self._data, self._node = value._data, value._node

    if TYPE_CHECKING:  # `autotape.numpy` supplies the operators and the ndarray methods

        def __add__(self, other: Any) -> Tensor: ...
        def __radd__(self, other: Any) -> Tensor: ...
        def __sub__(self, other: Any) -> Tensor: ...
        def __rsub__(self, other: Any) -> Tensor: ...
        def __mul__(self, other: Any) -> Tensor: ...
        def __rmul__(self, other: Any) -> Tensor: ...
        def __truediv__(self, other: Any) -> Tensor: ...
        def __rtruediv__(self, other: Any) -> Tensor: ...
        def __floordiv__(self, other: Any) -> Tensor: ...
        def __mod__(self, other: Any) -> Tensor: ...
        def __pow__(self, other: Any) -> Tensor: ...
        def __rpow__(self, other: Any) -> Tensor: ...
        def __matmul__(self, other: Any) -> Tensor: ...
        def __rmatmul__(self, other: Any) -> Tensor: ...
        def __and__(self, other: Any) -> Tensor: ...
        def __or__(self, other: Any) -> Tensor: ...
        def __xor__(self, other: Any) -> Tensor: ...
        def __lt__(self, other: Any) -> Tensor: ...
        def __le__(self, other: Any) -> Tensor: ...
        def __gt__(self, other: Any) -> Tensor: ...
        def __ge__(self, other: Any) -> Tensor: ...
        def __neg__(self) -> Tensor: ...
        def __abs__(self) -> Tensor: ...
        def __invert__(self) -> Tensor: ...
        def __getitem__(self, index: Any) -> Tensor: ...
        def __setitem__(self, index: Any, value: Any) -> None: ...
        def __getattr__(self, name: str) -> Any: ...


_new = object.__new__


def wrap(data: Any, node: TapeTensor | None = None) -> Tensor:
    """A new handle on `data`, which the caller gives up the right to change."""
    tensor = _new(Tensor)
    tensor._data = data
    tensor._node = node
    tensor._view = tensor._history = None
    return tensor


def read(tensor: Tensor) -> Tensor:
    """The tensor's present value, as the active scopes see it. May be `tensor` itself."""
    if tensor._view is not None:
        tensor._view.refresh(tensor)
    context = current()
    if type(tensor) is Tensor:
        for interceptor in context.interceptors:
            tensor = interceptor.read(tensor)
        return tensor
    if VARIABLE_WATCHERS and not context.entered and tensor.trainable:
        return wrap(tensor._data, read_unseen(node_of(tensor)))
    for scope in reversed(context.active):
        if type(tensor) is not Tensor or scope in context.interceptors:
            tensor = scope.read(tensor)
    return wrap(tensor._data, tensor._node)


def snapshot(tensor: Tensor) -> Tensor:
    """A handle on the present value that later writes to `tensor` leave alone."""
    tensor = read(tensor)
    return wrap(tensor._data, tensor._node)


def node_of(tensor: Tensor) -> TapeTensor:
    if tensor._node is None:
        node = TapeTensor(tensor._data.shape, tensor._data.dtype)
        if tensor._node is None:  # another thread may have got there first
            tensor._node = node
    return tensor._node


def identity_of(tensor: Tensor) -> TapeTensor:
    """The node that reads of `tensor` have here, without reading it."""
    for interceptor in current().interceptors:
        tensor = interceptor.stand_in(tensor)
    return node_of(tensor)


def home_of(x: Any) -> Any:
    """The custom device of a tensor or of its data, or `None` for the host."""
    data = x._data if isinstance(x, Tensor) else x
    return data.home if isinstance(data, Foreign) else None


def on_device_of(x: Any, other: Any) -> Any:
    """`x` on the device of `other`."""
    if "move" not in HOOKS or home_of(x) is home_of(other):
        return x
    return HOOKS["move"](x, home_of(other))


def concrete(data: Any, action: str) -> Any:
    return data.concrete(action) if isinstance(data, Foreign) else data


def plain_data(tensor: Tensor, action: str) -> Any:
    """The tensor's own NumPy data, provided that no derivative is lost by taking it."""
    tensor = read(tensor)
    check_escape(tensor._node, action)
    return concrete(tensor._data, action)


def read_only(array: Any) -> Any:
    if isinstance(array, np.ndarray):
        array = array.view()
        array.flags.writeable = False
    return array
