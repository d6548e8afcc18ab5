"""Values in JAX's memory, and each copy of one to or from the host."""

import threading
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from autotape._core import counters
from autotape._core.shapes import unstretched
from autotape._core.types import Data, DType, NDArray
from autotape._devices.device import DeviceError

JaxArray: TypeAlias = Any  # or a tracer, or NumPy data
JaxDevice: TypeAlias = Any

DTYPES = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()))

_LOST = (
    "this value was lost: its memory had been given to a compiled step, which then failed. Assign "
    "the variable anew, or restore it from a checkpoint."
)


@dataclass(slots=True)
class Copies:
    """One value in JAX's memory, in NumPy's or in both; it is copied across at most once."""

    jax: JaxArray = None
    numpy: Data = None
    is_lent: bool = False  # another library may see the same memory
    coming: threading.Event | None = None  # a step in another thread has yet to put it here

    def on_device(self, device: JaxDevice) -> JaxArray:
        if self.coming:
            self.coming.wait()
        if self.jax is None:
            self.jax = upload(self.numpy, device)
        elif self.jax.is_deleted():
            raise DeviceError(_LOST)
        return self.jax

    def on_host(self) -> NDArray:
        if self.numpy is not None:
            return self.numpy
        array = self.on_device(None)
        self.is_lent |= array.device.platform == "cpu"  # where a download is no copy
        return download(array)


@cache
def name_of(device: JaxDevice) -> str:
    kind = "xla_cpu" if device.platform == "cpu" else device.platform
    return f"{kind}:{jax.local_devices(backend=device.platform).index(device)}"


class clear_errors:
    """A device works behind our back, so its failure may show only when a result is read."""

    def __init__(self, device: JaxDevice) -> None:
        self.device = device

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        is_xlas = isinstance(error, jax.errors.JaxRuntimeError | ValueError)
        if is_xlas and "RESOURCE_EXHAUSTED" in str(error):
            raise DeviceError(
                f"{name_of(self.device)} ran out of memory, in this call or in the one that was to "
                "compute a value that it reads; such a value is lost, and so is a variable that "
                f"was to hold it. Use smaller batches, or at.recompute_grad. XLA says: {error}"
            ) from None


def _counted(size: int, device: JaxDevice, direction: str) -> None:
    counters.transferred_bytes.add(size, device=name_of(device), direction=direction)


def _put(array: NDArray, device: JaxDevice) -> JaxArray:
    _counted(array.nbytes, device, "to")
    with jax.enable_x64(True), clear_errors(device):
        return jax.device_put(array, device)


@lru_cache(maxsize=256)
def _number(data: bytes, dtype: DType, device: JaxDevice) -> JaxArray:
    return _put(np.frombuffer(data, dtype).reshape(()), device)


def upload(x: Data, device: JaxDevice) -> JaxArray:
    """JAX may read `x` later, or keep it, so it must not change."""
    if not x.ndim:
        return _number(x.tobytes(), x.dtype, device)
    if 0 not in x.strides or x.size <= 1:
        return _put(x, device)
    core = unstretched(x)
    core = upload(core.reshape(()) if core.size == 1 else core.copy(), device)
    with jax.enable_x64(True), clear_errors(device):
        return jnp.broadcast_to(core, x.shape)


def download(x: JaxArray) -> NDArray:
    _counted(x.nbytes, x.device, "from")
    with clear_errors(x.device):
        return np.asarray(x)


def copied(x: JaxArray) -> JaxArray:
    with jax.enable_x64(True), clear_errors(x.device):
        return jnp.copy(x)
