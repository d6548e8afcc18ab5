"""Which device an op runs on, and the copies that bring its operands there.

Each copy of a tensor is an op that recorders see, so a value's derivative is on the value's device.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from autotape._compiler.origins import require_eager
from autotape._compiler.specs import typed
from autotape._compiler.tracing import is_tracing
from autotape._core import ArgumentError, Op, Tensor, warn
from autotape._core.adoption import counted
from autotape._core.context import Context, Placement
from autotape._core.execute import execute
from autotape._core.foreign import concrete, home_of
from autotape._core.hooks import Transfers, hooks
from autotape._core.reading import read
from autotape._core.tensor import wrap
from autotape._core.types import Array, Arrays, Kernel, Params, Rule, Values, is_a
from autotape._devices.device import PARALLEL_DEVICES, Device, DeviceError, find_device, placed
from autotape._devices.split_tracing import splits_here
from autotape._ops.linear import linear
from autotape.numpy._conversion import as_tensor

_POLICIES = ("copy", "warn", "error")
_policy = ContextVar("autotape.mixed_inputs", default="copy")


def _fetched(x: Array, source: Device) -> Array:
    return copy_out(move(x, source), source=source)


def transfer(name: str, kernel: Kernel, apply: Rule, transpose: Rule, **fields: object) -> Op:
    """A linear op between devices. Batches and tangents go through `apply`, which moves them."""
    derived = {
        "infer": lambda x, **params: x,
        "jvp": lambda tangents, out, inputs, params: apply(tangents[0], **params),
        "batch": lambda op, mapped, x, **params: apply(x, **params),
        "transfers": True,
    }
    return linear(name, kernel, None, transpose=transpose, **derived | fields)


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


copy_in = transfer(
    "copy_in", placed, move, lambda g, x, target: target._fetch_gradient(move(g, target))
)
copy_out = transfer(
    "copy_out",
    lambda x, source: concrete(x, "Copying to the host"),
    _fetched,
    lambda g, x, source: move(g, source),
)


def to_device(x: Any, device: Device | str, copy: bool = True) -> Tensor:
    """`x` may be another library's array, which stays where it is if `device` is there too."""
    target = find_device(device)
    if not isinstance(x, Tensor):
        is_lender = hasattr(x, "__dlpack__") and not is_a(x, np.ndarray)
        taken = target._taken(x, copy) if target and is_lender else None
        x = as_tensor(x) if taken is None else counted(wrap(taken))
    if home_of(x) is not target:
        require_eager("to_device")
    return move(x, target)


def copies_silently() -> bool:
    return _policy.get() == "copy"


def home_of_result(op: Op, values: Values, params: Params) -> Device | None:
    return params.get("target") if op.transfers else next(filter(None, map(home_of, values)), None)


def _gathered(context: Context, op: Op, operands: Arrays) -> list[Any] | None:
    """The operands on the op's device, or `None` if they are there. Arrays have no device."""
    if op.transfers:
        return None
    homes = [home_of(x) for x in operands if isinstance(x, Tensor)]
    scopes = [x for x in context.placements if x.open]
    # A new identity for a value, as `grad` gives its arguments, must not move it.
    is_chosen = scopes and not (op.marker and len(operands) == 1)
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
    names = " and ".join(repr(getattr(home, "name", "cpu")) for home in dict.fromkeys(homes))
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


hooks.transfers = Transfers(_gathered, move, _fetched)
