"""`Variable`: state that tapes watch by themselves and compiled functions update."""

import threading
from typing import Any, Self

import numpy as np

from autotape._core.context import current, no_scopes
from autotape._core.errors import ArgumentError, ShapeError
from autotape._core.foreign import concrete, home_of
from autotape._core.hooks import hooks, on_device_of
from autotape._core.links import TapeTensor
from autotape._core.reading import read, snapshot
from autotape._core.shapes import dtype_of, shape_of
from autotape._core.tensor import Tensor, wrap
from autotape._core.views import History, write


class Variable(Tensor):
    """A tensor that keeps its identity when it is assigned.

    A tape watches each trainable variable that is read inside it, and its gradient is the sum over
    those reads. No gradient flows through an assignment. `v -= x` and `v[i] = x` assign too. It
    stays on `device`, such as "gpu", or else on the device of its first value.
    """

    __slots__ = ("_lock", "name", "trainable")
    _node: TapeTensor

    __hash__ = object.__hash__  # type: ignore[assignment]

    def __init__(
        self,
        value: object,
        trainable: bool = True,
        name: str | None = None,
        *,
        device: object = None,
    ) -> None:
        if (
            device is not None
            and hasattr(value, "__dlpack__")
            and not isinstance(value, Tensor | np.ndarray)
        ):
            with no_scopes():
                value = hooks.to_device(value, device)
        value = initial = hooks.operand(value)
        if isinstance(value, Tensor):
            initial = read(value)
            value = initial._data
        if home_of(value) is not None and value.owner is None:
            self._data = value  # a variable stays on the device of its first value
        else:
            value = concrete(value, "Creating a Variable")
            self._data = np.array(value)[()] if np.ndim(value) == 0 else np.array(value)
        if self.dtype.kind not in "biufc":
            raise ArgumentError(f"a Variable holds numbers, not values of dtype {self.dtype}")
        if device is not None:
            with no_scopes():
                self._data = hooks.to_device(wrap(self._data), device)._data
        self._node = TapeTensor(self.shape, self.dtype)
        self._view, self._order, self._history = None, None, History()
        self._lock = threading.RLock()  # held from the read to the assignment of an update
        self.trainable = trainable
        self.name = name
        for scope in current().active:
            scope.created(self)
        if isinstance(initial, Tensor):
            for recorder in current().recorders:
                recorder.assign(self, initial)

    def assign(self, value: object) -> Self:
        """Replace the value by one of the same shape, cast to this variable's dtype."""
        value = hooks.operand(value)
        if shape_of(value) != self.shape:
            raise ShapeError(
                f"cannot assign a value of shape {shape_of(value)} to {self._label()}, "
                f"which has shape {self.shape}"
            )
        if not np.can_cast(dtype_of(value), self.dtype, "same_kind") and type(value) is not int:
            raise ArgumentError(
                f"cannot assign {dtype_of(value)} values to {self._label()}, which holds "
                f"{self.dtype}; cast them with .astype, or create the variable from floats"
            )
        write(self, lambda _: hooks.tensor(value, self.dtype))
        return self

    def assign_add(self, delta: object) -> Self:
        """Add `delta` to the value."""
        with self._lock:
            return self.assign(self + delta)

    def assign_sub(self, delta: object) -> Self:
        """Subtract `delta` from the value."""
        with self._lock:
            return self.assign(self - delta)

    def _label(self) -> str:
        return f"variable {self.name!r}" if self.name else "a variable"

    def _rebind(self, value: Tensor) -> None:
        for scope in reversed(current().active):
            if scope.assign(self, value):
                return
        if getattr(value._data, "owner", None):
            concrete(value._data, f"Assigning to {self._label()}")
        self._data = on_device_of(value, self)._data

    def __reduce__(self) -> tuple[Any, ...]:
        return Variable, (snapshot(self).numpy(), self.trainable, self.name)
