"""The namespace of the Array API standard: NumPy's, except that every array is a tensor.

Code written to the standard refuses to mix arrays of two libraries, so even the integers and
booleans that `autotape.numpy` leaves as ndarrays are tensors here.
"""

import functools
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from autotape import numpy as _mirror
from autotape._core import Tensor
from autotape._core.context import current
from autotape._core.hooks import hooks
from autotape._core.types import Array, ArrayLike, is_a
from autotape.numpy._conversion import tensor
from autotape.numpy._methods import method
from autotape.numpy._twins import map_results

_GPUS = (2, 10)  # DLPack's numbers for CUDA and ROCm

__array_api_version__ = np.__array_api_version__


def _as_tensor(x: ArrayLike) -> Any:
    is_numeric = is_a(x, np.ndarray | np.generic) and x.dtype.kind in "biufc"
    return tensor(x) if is_numeric else x


def _finder(library: ModuleType) -> Callable[[str], Any]:
    @functools.cache
    def find(name: str) -> Any:
        found = getattr(np if name == "__array_namespace_info__" else library, name)
        if not callable(found) or isinstance(found, type):
            return found

        @functools.wraps(found, updated=())
        def call(*args: object, **kwargs: object) -> Any:
            device = kwargs.pop("device", None)
            result = map_results(_as_tensor, found(*args, **kwargs))
            is_a_traces = device == "cpu" and current().interceptors  # where all values say so
            return result if device is None or is_a_traces else result.to_device(device)

        return call

    return find


def _extension(name: str) -> ModuleType:
    module = ModuleType(f"{__name__}.{name}")
    vars(module)["__getattr__"] = _finder(getattr(_mirror, name))
    return module


@method
def __array_namespace__(self: Array, *, api_version: Any = None) -> ModuleType:
    np.empty(0).__array_namespace__(api_version=api_version)  # checks it
    return sys.modules[__name__]


__getattr__ = _finder(_mirror)
linalg, fft = _extension("linalg"), _extension("fft")


def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Array:
    kind, number = x.__dlpack_device__()
    device = device or (
        x.device if isinstance(x, Tensor) else f"gpu:{number}" if kind in _GPUS else "cpu"
    )
    if isinstance(x, Tensor) or device == "cpu":
        return tensor(
            x if isinstance(x, Tensor) else np.from_dlpack(x, device="cpu"), device=device
        )
    return hooks.to_device(x, device, copy is not False)


def argsort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    if not descending:
        return np.argsort(x, axis, stable=stable)
    return x.shape[axis] - 1 - np.flip(np.argsort(np.flip(x, axis), axis, stable=stable), axis)


def sort(x: Array, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Array:
    result = np.sort(x, axis, stable=stable)
    return np.flip(result, axis) if descending else result
