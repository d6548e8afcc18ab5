"""What the programs of XLA need of the device that their operands are on."""

from functools import cache

import jax
import numpy as np

from autotape._backends.xla.arrays import Copies, JaxArray, JaxDevice, download, name_of, upload
from autotape._core import Op, warn
from autotape._core.foreign import concrete
from autotape._core.shapes import read_only, unstretched
from autotape._core.types import Data, NDArray, Params, Result, Values
from autotape._devices.device import Device, Placed

_ANNOUNCED: set[str] = set()


class Holder(Device):
    """A device whose payloads are `Copies`."""

    def __init__(self, engine: JaxDevice) -> None:
        super().__init__(name_of(engine))
        self.engine = engine

    def holds(self, x: object) -> bool:
        holder = x.device if type(x) is Placed else None
        return isinstance(holder, Holder) and holder.engine is self.engine

    def uploaded(self, x: Data) -> JaxArray:
        """A copy of an array that its owner may go on to change."""
        return upload(np.broadcast_to(unstretched(x).copy(), x.shape) if x.ndim else x, self.engine)

    def to_jax(self, x: Data) -> JaxArray:
        if self.holds(x):
            return x.payload.on_device(self.engine)
        return x if isinstance(x, jax.Array) else self.uploaded(to_host(x))

    def kept(self, x: JaxArray) -> Data:
        """A result of a call, as a tensor is to hold it."""
        if isinstance(x, jax.Array):
            return Placed(Copies(x), x, self)
        if type(x) is Placed and x.device is self:
            return x
        return owned(x) if self._mirrors_host else Placed(Copies(self.to_jax(x)), x, self)

    def announce(self, names: list[str], reason: str) -> None:
        """Say once for each op that it goes to the host, unless the values are there anyway."""
        if self._mirrors_host and self.engine.platform == "cpu":
            return
        if news := [name for name in dict.fromkeys(names) if name not in _ANNOUNCED]:
            _ANNOUNCED.update(news)
            warn(
                f"{', '.join(news)} ran on the host, with a copy from {self.name} and back, as "
                f"{reason}. This is said once."
            )


class Mirror(Holder):
    """Keeps copies of the host's values on a device, between the calls that XLA runs there."""

    _mirrors_host = True

    def copy_in(self, array: NDArray) -> Copies:
        return Copies(numpy=array)

    def copy_out(self, payload: Copies) -> NDArray:
        payload.numpy = payload.on_host()
        return payload.numpy

    def _run(self, op: Op, values: Values, params: Params) -> Result:
        stays = getattr(params.get("program"), "backend", None) == "xla"
        arrays = [x if stays and self.holds(x) else concrete(x, op.name) for x in values]
        return op.kernel(*arrays, **params)


mirror_of = cache(Mirror)


def default_mirror() -> Mirror:
    chosen = jax.config.jax_default_device  # type: ignore[attr-defined]
    is_open = chosen is None or type(chosen) is str
    return mirror_of(jax.local_devices(backend=chosen)[0] if is_open else chosen)


def holder_of(operands: tuple[Data, ...]) -> Holder | None:
    found = None
    for x in operands:
        if type(x) is Placed and isinstance(x.device, Holder):
            if not x.device._mirrors_host:
                return x.device
            found = found or x.device
    return found


def to_host(x: JaxArray) -> Data:
    """NumPy data, which may share memory with `x`."""
    if isinstance(x, jax.Array):
        return read_only(download(x))[()]
    return concrete(x, "running on the host")


def owned(x: JaxArray) -> Data:
    return np.array(to_host(x))[()]
