"""The device on which values stay between the calls that XLA runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeAlias

import jax
import numpy as np

from autotape._core import Op, Tensor
from autotape._core.foreign import concrete, is_foreign
from autotape._core.shapes import read_only
from autotape._core.tensor import data_of, set_data
from autotape._core.types import Array, Data, NDArray, Params, Result, Values
from autotape._core.views import view_of
from autotape._devices.device import Device, Placed, placed

JaxArray: TypeAlias = Any  # or a tracer, or NumPy data

DTYPES = frozenset(map(np.dtype, "? i1 i2 i4 i8 u1 u2 u4 u8 f2 f4 f8 c8 c16".split()))


@dataclass(slots=True)
class Copies:
    """One value in JAX's memory, in NumPy's or in both; it is copied across at most once."""

    jax: JaxArray = None
    numpy: Data = None


class _Mirror(Device):
    _mirrors_host = True

    def copy_in(self, array: NDArray) -> Copies:
        return Copies(numpy=array)

    def copy_out(self, payload: Copies) -> Data:
        if payload.numpy is None:
            payload.numpy = np.asarray(payload.jax)
        return payload.numpy

    def _run(self, op: Op, values: Values, params: Params) -> Result:
        stays = getattr(params.get("program"), "backend", None) == "xla"
        arrays = [x if stays and is_resident(x) else concrete(x, op.name) for x in values]
        return op.kernel(*arrays, **params)


_XLA = _Mirror("xla")


def is_resident(x: Data) -> bool:
    return type(x) is Placed and x.device is _XLA


def resident(x: JaxArray) -> Placed:
    return Placed(Copies(jax=x), x, _XLA)


def to_jax(x: Data) -> JaxArray:
    """Needs 64-bit types to be enabled."""
    if not is_resident(x):
        return x
    if x.payload.jax is None:
        x.payload.jax = jax.device_put(x.payload.numpy)
    return x.payload.jax


def to_host(x: JaxArray) -> Data:
    """NumPy data, which may share memory with `x`."""
    if isinstance(x, jax.Array):
        return read_only(np.asarray(x))[()]
    return concrete(x, "running on the host")


def keep_on_device(operands: Iterable[Array]) -> None:
    """Let the tensors among the operands of a call remember their copy on the device."""
    for x in operands:
        if not isinstance(x, Tensor) or view_of(x) or is_foreign(x):
            continue
        # Which reshapes are views depends on the order in memory, and the device's is C.
        if x.dtype in DTYPES and data_of(x).flags.c_contiguous:
            set_data(x, placed(data_of(x), _XLA))
