"""What later layers plug in, so that `_core` needs to import none of them."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from autotape._core.context import Context
from autotape._core.foreign import home_of
from autotape._core.op import Op
from autotape._core.tensor import Tensor
from autotape._core.types import Array, Arrays, Data, Home, Params, Rule, Values

# NumPy or SciPy function, ufunc or (ufunc, method name) -> its implementation on tensors.
FUNCTIONS: dict[Hashable, Rule] = {}

# Module name -> the module of ours that fills FUNCTIONS for it, imported on first use.
LAZY_FUNCTIONS: dict[str, str] = {}


class Transfers(NamedTuple):
    gather: Callable[[Context, Op, Arrays], list[Array] | None]  # onto the op's device
    move: Callable[[Array, Home], Array]  # to a device, or for `None` to the host
    fetch: Callable[[Array, Home], Array]  # from a device to the host


class Hooks:
    operand: Callable[[object], Array]  # a tensor or an ndarray, from any array-like
    tensor: Callable[..., Tensor]  # `at.tensor`
    text: Callable[[Any], str]  # how a graph prints
    svg: Callable[[Any], str | None]  # how a graph or a tape looks in a notebook
    compiled: Callable[[Any], Rule]  # a graph as the `numpy` backend runs it
    # Native code for large eager work, or `None`: for one op, and for a sweep
    fused_op: Callable[[Op, Values, Params], Data]
    fused_sweep: Callable[..., list[Array] | None]
    to_device: Callable[..., Tensor]  # of a tensor or another library's array, and a device's name
    accelerator: Callable[[str], Home]  # the one of this name
    transfers: Transfers  # set before there can be a device


hooks = Hooks()


def accelerator_of(x: Array) -> Home:
    """The device of `x` if that is one of JAX's, where new values should join it; or `None`."""
    home = home_of(x)
    return home if home is not None and home._is_accelerator else None


def beside(x: Array, other: Array) -> Array:
    """`x`, a new value that is to be used with `other`."""
    return on_device_of(x, other) if accelerator_of(other) else x


def on_device_of(x: Array, other: Array) -> Array:
    home = home_of(other)
    return x if home_of(x) is home else hooks.transfers.move(x, home)
