"""`Device`: what a user writes to decide how ops are computed, and the registry of names."""

from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from autotape._compiler.graph import evaluate
from autotape._compiler.specs import result_specs, typed
from autotape._core import ArgumentError, AutotapeError, Op
from autotape._core.context import no_scopes
from autotape._core.foreign import Foreign, concrete, settled
from autotape._core.hooks import hooks
from autotape._core.shapes import read_only
from autotape._core.types import Array, Data, NDArray, Params, Result, Shaped, Values

HOST = "cpu"

Payload: TypeAlias = Any  # a value in the form that its device chooses

PARALLEL_DEVICES: set[int] = set()  # the ids of all that exist; with none, calls skip some work
ACCELERATORS: set["Device"] = set()  # those that have been asked for; likewise
_PLATFORMS = ("gpu", "tpu", "xla_cpu")
_REGISTERED: dict[str, "Device"] = {}


class DeviceError(AutotapeError, RuntimeError):
    """Values are on devices that do not go together, or a device broke its contract."""


@dataclass(frozen=True, slots=True)
class Operation:
    """An op as a device receives it. Call it on NumPy arrays to get NumPy's result."""

    _op: Op
    params: Params

    @property
    def name(self) -> str:
        return self._op.name

    def __call__(self, *arrays: NDArray) -> Result:
        return self._op.kernel(*[x if x.ndim else x[()] for x in arrays], **self.params)


class Device:
    """The base of custom devices. A device holds each value in a form of its own, its payload.

    Override any of `copy_in`, `copy_out` and `execute`. Shapes, dtypes and derivatives are not the
    device's concern: the ops of a backward pass reach it like any others. A payload must not be
    changed once it is returned.
    """

    whole_calls = True
    """Whether a compiled call arrives as the one op `call`, rather than op by op."""

    _mirrors_host = False  # its values count as the host's, and it only keeps copies of them
    _is_accelerator = False

    def __init__(self, name: str) -> None:
        if not isinstance(name, str) or name == HOST:
            raise ArgumentError(f"a device needs a string other than {HOST!r} for a name")
        self.name = name

    def copy_in(self, array: NDArray) -> Payload:
        """The payload for a read-only NumPy array."""
        return array

    def copy_out(self, payload: Payload) -> Data:
        """The NumPy array for a payload."""
        return payload

    def execute(self, op: Operation, *payloads: Payload) -> Payload:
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

    def _run(self, op: Op, values: Values, params: Params) -> Result:
        if "program" in params and not self.whole_calls:
            graph = params["program"].graph
            results = evaluate(graph, values, lambda node, xs: self._run(node.op, xs, node.params))
            return tuple([placed(x, self) for x in results])
        values = typed(op, values)
        specs = result_specs(op, values, params)
        result = self.execute(Operation(op, params), *[placed(x, self).payload for x in values])
        if type(specs) is not tuple:
            return Placed(result, specs, self)
        if not isinstance(result, tuple | list) or len(result) != len(specs):
            raise DeviceError(f"{self} must return a tuple of {len(specs)} results for {op.name}")
        return tuple([Placed(payload, spec, self) for payload, spec in zip(result, specs)])

    def _shares(self, x: "Placed") -> "Placed | None":
        """Another device's value as this one's, if that needs no copy."""
        return None

    def _taken(self, x: Any, copy: bool) -> "Placed | None":
        """Another library's array, if DLPack can bring it here without the host."""
        return None

    def _lent(self, payload: Payload, copy: bool) -> Any:
        """An array with `__dlpack__` for a payload, if it can be had without the host."""
        return None

    def _contents(self, payload: Payload) -> list[Data]:
        """The arrays that a payload stands for."""
        return [self.copy_out(payload)]

    def _fetch(self, x: Array) -> Array:
        """A tensor of this device as one on the host."""
        return hooks.transfers.fetch(x, self)

    def _fetch_shared(self, x: Array) -> Array:
        """As `_fetch`, for a result that is known to be one array."""
        return self._fetch(x)

    def _fetch_gradient(self, g: Array) -> Array:
        """The transpose of copying in."""
        return self._fetch(g)


class Placed(Foreign):
    """Tensor data that a device holds."""

    __slots__ = ("device", "dtype", "home", "payload", "shape")

    def __init__(self, payload: Payload, like: Shaped, device: Device) -> None:
        self.payload, self.shape, self.dtype, self.device = payload, like.shape, like.dtype, device
        self.home = None if device._mirrors_host else device

    @property
    def stays(self) -> bool:
        return self.device._is_accelerator or id(self.home) in PARALLEL_DEVICES

    def lent(self, copy: bool) -> Any:
        return self.device._lent(self.payload, copy)

    def compute(self, op: Op, values: Values, params: Params) -> Result:
        with no_scopes():
            values = list(map(settled, values))
            if op.transfers:
                return op.kernel(*values, **params)
            return self.device._run(op, values, params)

    def concrete(self, action: str) -> Data:
        with no_scopes():
            array = np.asarray(self.device.copy_out(self.payload), self.dtype)
        if array.shape != self.shape:
            raise DeviceError(
                f"{self.device} gave an array of shape {array.shape} for a value of shape "
                f"{self.shape}; check what its execute and copy_out return"
            )
        return read_only(array)[()]

    def shown(self) -> Data:
        try:
            return self.concrete("printing")
        except DeviceError:  # its components differ
            return self

    def __str__(self) -> str:
        return f"<{self.device.name}: {', '.join(map(str, self.device._contents(self.payload)))}>"


def placed(x: Data, target: Device) -> Placed:
    if type(x) is Placed and x.device is target:
        return x
    if type(x) is Placed and (shared := target._shares(x)):
        return shared
    array = read_only(np.asarray(concrete(x, f"Copying to {target}")))
    with no_scopes():
        return Placed(target.copy_in(array), array, target)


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
    if (
        isinstance(device, str)
        and device not in _REGISTERED
        and device.partition(":")[0] in _PLATFORMS
    ):
        return hooks.accelerator(device)
    if not isinstance(device, str) or (device != HOST and device not in _REGISTERED):
        raise ArgumentError(
            f"there is no device {device!r}. Use one of {[HOST, *_REGISTERED]}, or 'gpu' "
            "for a GPU, or add it with at.runtime.register_device."
        )
    return _REGISTERED.get(device)
