"""Which device an op runs on, and the copies that bring its operands there.

Each copy of a tensor is an op that recorders see, so a value's derivative is on the value's device.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Self

import numpy as np

from autotape._compiler.graph import step
from autotape._compiler.origins import require_eager, unseen
from autotape._compiler.specs import result_specs, typed
from autotape._compiler.tracing import is_tracing
from autotape._core.context import Context, Placement
from autotape._core.dispatch import HOOKS
from autotape._core.errors import ArgumentError, AutotapeError, warn
from autotape._core.execute import execute
from autotape._core.op import Op, Params
from autotape._core.shapes import Array, Spec, spec_of
from autotape._core.tensor import Foreign, Tensor, concrete, home_of, read, read_only
from autotape._devices.device import HOST, Device, Operation, find_device
from autotape._devices.split_tracing import PARALLEL_DEVICES, splits_here
from autotape._function.program import call
from autotape._ops.families import linear
from autotape._ops.structure import copy, identity, stop_gradient
from autotape._runtime.pending import settled
from autotape.numpy._conversion import as_tensor

_POLICIES = ("copy", "warn", "error")
_policy = ContextVar("autotape.mixed_inputs", default="copy")


class DeviceError(AutotapeError, RuntimeError):
    """Values are on devices that do not go together, or a device broke its contract."""


class Placed(Foreign):
    __slots__ = ("dtype", "home", "payload", "shape")
    home: Device

    def __init__(self, payload: Any, spec: Spec, home: Device) -> None:
        self.payload, self.shape, self.dtype, self.home = payload, spec.shape, spec.dtype, home

    @property
    def stays(self) -> bool:
        return id(self.home) in PARALLEL_DEVICES

    def compute(self, op: Op, values: Sequence[Any], params: Params) -> Any:
        with unseen():
            values = list(map(settled, values))
            if op in TRANSFERS:
                return op.kernel(*values, **params)
            return _run(self.home, op, values, params)

    def concrete(self, action: str) -> Any:
        with unseen():
            array = np.asarray(self.home.copy_out(self.payload), self.dtype)
        if array.shape != self.shape:
            raise DeviceError(
                f"{self.home} gave an array of shape {array.shape} for a value of shape "
                f"{self.shape}; check what its execute and copy_out return"
            )
        return read_only(array)[()]

    def shown(self) -> Any:
        try:
            return self.concrete("printing")
        except DeviceError:  # its components differ
            return self

    def __str__(self) -> str:
        return f"<{self.home.name}: {', '.join(map(str, self.home._contents(self.payload)))}>"


def _placed(x: Any, target: Device) -> Placed:
    if type(x) is Placed and x.home is target:
        return x
    array = read_only(np.asarray(concrete(x, f"Copying to {target}")))
    return Placed(target.copy_in(array), spec_of(array), target)


def _run(device: Device, op: Op, values: Sequence[Any], params: Params) -> Any:
    if op is call and not device.whole_calls:
        graph = params["program"].graph
        known = dict(zip(graph.inputs, values))
        for node in graph.nodes:
            step(node, known, partial(_run, device))
        return tuple([_placed(known.get(y, y.data), device) for y in graph.outputs])
    values = typed(op, values)
    specs = result_specs(op, values, params)
    result = device.execute(Operation(op, params), *[_placed(x, device).payload for x in values])
    if type(specs) is not tuple:
        return Placed(result, specs, device)
    if not isinstance(result, tuple | list) or len(result) != len(specs):
        raise DeviceError(f"{device} must return a tuple of {len(specs)} results for {op.name}")
    return tuple([Placed(payload, spec, device) for payload, spec in zip(result, specs)])


def _copy_in_kernel(x: Any, target: Device) -> Placed:
    with unseen():
        return _placed(x, target)


def _fetched(x: Array, source: Device) -> Array:
    return copy_out(move(x, source), source=source)


copy_in = linear(
    "copy_in",
    _copy_in_kernel,
    transpose=lambda g, x, target: target._fetch_gradient(move(g, target)),
    infer=lambda x, target: x,
    batch=lambda x, target: move(x, target),
)
copy_in.jvp = lambda tangents, out, inputs, params: move(tangents[0], params["target"])

copy_out: Op = linear(
    "copy_out",
    lambda x, source: concrete(x, "Copying to the host"),
    transpose=lambda g, x, source: move(g, source),
    infer=lambda x, source: x,
    batch=_fetched,
)
copy_out.jvp = lambda tangents, out, inputs, params: _fetched(tangents[0], params["source"])

# Their kernels take and make `Placed` values, on the device `target` or else on the host.
TRANSFERS = {copy_in, copy_out}

# These give a value a new identity, as to the arguments of `grad`, and must not move it.
_STAY_PUT = {identity, copy, stop_gradient}


def move(x: Array, target: Device | None) -> Array:
    """`x` on `target`, by way of the host; `x` itself if it is there."""
    source = home_of(read(x) if isinstance(x, Tensor) else x)
    if source is target:
        return x
    if is_tracing() and not (source is None and id(target) in PARALLEL_DEVICES and splits_here()):
        return x  # the whole graph will run in one place
    if source is not None:
        x = source._fetch(x)
    return x if target is None else execute(copy_in, (as_tensor(x),), {"target": target})


def _to_device(x: Tensor, device: Device | str) -> Tensor:
    require_eager("to_device")
    return move(x, find_device(device))


def home_of_result(op: Op, values: Sequence[Any], params: Params) -> Device | None:
    return (
        params.get("target") if op in TRANSFERS else next(filter(None, map(home_of, values)), None)
    )


def _gathered(context: Context, op: Op, operands: Sequence[Any]) -> list[Any] | None:
    """The operands on the op's device, or `None` if they are there. Arrays have no device."""
    if op in TRANSFERS:
        return None
    homes = [home_of(x) for x in operands if isinstance(x, Tensor)]
    scopes = [x for x in context.placements if x.open]
    is_chosen = scopes and op not in _STAY_PUT
    target = scopes[-1].target if is_chosen else next(filter(None, homes), None)
    if not homes and target is not None and operands:
        return [move(typed(op, operands)[0], target), *operands[1:]]
    if all(home is target for home in homes):
        return None
    if not is_chosen and _policy.get() != "copy":
        _complain(op, homes)
    moved = [move(x, target) if isinstance(x, Tensor) else x for x in operands]
    return moved if any(x is not y for x, y in zip(moved, operands)) else None


def _complain(op: Op, homes: Sequence[Device | None]) -> None:
    names = " and ".join(repr(home.name if home else HOST) for home in dict.fromkeys(homes))
    message = (
        f"{op.name} has inputs on {names}. Move them with x.to_device(...), or choose the device "
        "with at.runtime.device(...)."
    )
    if _policy.get() == "error":
        raise DeviceError(message)
    warn(message)


class _Scope(Placement):
    def __enter__(self) -> Self:
        require_eager("a device block")
        return super().__enter__()


def device(device: Device | str) -> AbstractContextManager[Any]:
    """Run the ops of a `with` block on a device, given itself or its name, copying their inputs.

    Outside such a block an op runs where its inputs are. A derivative is computed where its op ran.
    """
    return _Scope(find_device(device))


@contextmanager
def mixed_inputs(policy: str) -> Iterator[None]:
    """Choose, for this thread and block, what an op does with tensors from different devices.

    "copy", the default, brings them to the first device that is not the host; "warn" also warns,
    and "error" raises `DeviceError`. Arrays and numbers are always copied, as is all in a `device`
    block.
    """
    if policy not in _POLICIES:
        raise ArgumentError(f"the policy must be one of {_POLICIES}, not {policy!r}")
    token = _policy.set(policy)
    try:
        yield
    finally:
        _policy.reset(token)


HOOKS.update(
    gather=_gathered,
    move=move,
    copy_out=_fetched,
    to_device=_to_device,
)
