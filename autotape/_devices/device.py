"""`Device`: what a user writes to decide how ops are computed, and the registry of names."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from autotape._core.dispatch import HOOKS
from autotape._core.errors import ArgumentError
from autotape._core.op import Op
from autotape._core.shapes import Array

HOST = "cpu"

_REGISTERED: dict[str, "Device"] = {}


@dataclass(frozen=True, slots=True)
class Operation:
    """An op as a device receives it. Call it on NumPy arrays to get NumPy's result."""

    _op: Op
    params: Mapping[str, Any]

    @property
    def name(self) -> str:
        return self._op.name

    def __call__(self, *arrays: Any) -> Any:
        return self._op.kernel(*[x if x.ndim else x[()] for x in arrays], **self.params)


class Device:
    """The base of custom devices. A device holds each value in a form of its own, its payload.

    Override any of `copy_in`, `copy_out` and `execute`. Shapes, dtypes and derivatives are not the
    device's concern: the ops of a backward pass reach it like any others. A payload must not be
    changed once it is returned.
    """

    whole_calls = True
    """Whether a compiled call arrives as the one op `call`, rather than op by op."""

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or name == HOST:
            raise ArgumentError(f"a device needs a string other than {HOST!r} for a name")
        self.name = name

    def copy_in(self, array: np.ndarray[Any, Any]) -> Any:
        """The payload for a read-only NumPy array."""
        return array

    def copy_out(self, payload: Any) -> Any:
        """The NumPy array for a payload."""
        return payload

    def execute(self, op: Operation, *payloads: Any) -> Any:
        """The payload of the op's result, or a tuple of them if it has several.

        `op` has a `name` and static `params`, and `op(*arrays)` computes it with NumPy. By default
        the operands are copied out for that, and the results copied in.
        """
        result = op(*[np.asarray(self.copy_out(payload)) for payload in payloads])
        if type(result) is tuple:
            return tuple([self.copy_in(np.asarray(x)) for x in result])
        return self.copy_in(np.asarray(result))

    def __repr__(self) -> str:
        return f"<device {self.name}>"

    def _contents(self, payload: Any) -> list[Any]:
        """The arrays that a payload stands for."""
        return [self.copy_out(payload)]

    def _fetch(self, x: Array) -> Array:
        """A tensor of this device as one on the host."""
        return HOOKS["copy_out"](x, self)

    def _fetch_shared(self, x: Array) -> Array:
        """As `_fetch`, for a result that is known to be one array."""
        return self._fetch(x)

    def _fetch_gradient(self, g: Array) -> Array:
        """The transpose of copying in."""
        return self._fetch(g)


D = TypeVar("D", bound=Device)


def register_device(device: D) -> D:
    """Let `device.name` stand for the device, in place of any earlier one, and return it."""
    if not isinstance(device, Device) or not hasattr(device, "name"):
        raise ArgumentError(
            f"register_device takes a Device that has run Device.__init__(name), not {type(device)}"
        )
    _REGISTERED[device.name] = device
    return device


def find_device(device: Device | str) -> Device | None:
    """The device of that name; the host is `None`."""
    if isinstance(device, Device):
        return device
    if not isinstance(device, str) or (device != HOST and device not in _REGISTERED):
        raise ArgumentError(
            f"there is no device {device!r}. Use one of {[HOST, *_REGISTERED]}, or add it with "
            "at.runtime.register_device."
        )
    return _REGISTERED.get(device)
