"""See inside a step, and choose where and when its ops run."""

from autotape._core.counters import Counter
from autotape._devices.device import Device, DeviceError, register_device
from autotape._devices.parallel import ParallelDevice
from autotape._devices.placement import device, mixed_inputs
from autotape._runtime.counting import counters
from autotape._runtime.executor import AsyncError, AsyncExecutor
from autotape._runtime.numerics import NumericsError, check_numerics
from autotape._runtime.profiling import profile

__all__ = [
    "AsyncError",
    "AsyncExecutor",
    "Counter",
    "Device",
    "DeviceError",
    "NumericsError",
    "ParallelDevice",
    "check_numerics",
    "counters",
    "device",
    "mixed_inputs",
    "profile",
    "register_device",
]
