"""`ParallelDevice`: a value has several components, and an op runs for each on its own thread.

A copy from the host gives each component the same array, so its transpose is the sum over them. A
derivative on the host, for a value on the device, stands for such a copy.
"""

import weakref
from collections.abc import Sequence
from functools import reduce
from typing import Any, Self

import numpy as np

from autotape._compiler.origins import require_eager
from autotape._compiler.tracing import Trace
from autotape._core import ArgumentError, ShapeError, Spec, Tensor, nests
from autotape._core.execute import execute
from autotape._core.foreign import concrete
from autotape._core.op import declare, save_nothing
from autotape._core.shapes import read_only, spec_of
from autotape._core.types import Array, Arrays, Data, NDArray, Nest, Params, Result, Shaped
from autotape._devices.device import PARALLEL_DEVICES, Device, DeviceError, Operation, Placed
from autotape._devices.placement import move, transfer
from autotape._devices.workers import Workers
from autotape._ops.linear import batch_all, zeros
from autotape.numpy._conversion import as_tensor

_PATIENCE = 1.0  # seconds to wait for a running op after Ctrl-C


class ParallelDevice(Device):
    """A device whose tensors have `size` components of one shape, each with a thread of its own.

    >>> with at.runtime.ParallelDevice(2) as parallel:
    ...     x = parallel.pack([1.0, 2.0])
    ...     parallel.unpack(parallel.all_reduce(x * x) + x)
    [Tensor(6., dtype=float64), Tensor(7., dtype=float64)]

    A gradient is that of the sum over the components. So a tensor or variable on the host, which
    all components share, gets the sum of their gradients. Leaving the block calls `close`.
    """

    def __init__(self, size: int, name: str = "parallel") -> None:
        if not isinstance(size, int) or size < 1:
            raise ArgumentError(f"a parallel device has 1 or more components, not {size!r}")
        super().__init__(name)
        self.size = size
        self._workers = Workers(size, name)
        PARALLEL_DEVICES.add(id(self))
        weakref.finalize(self, PARALLEL_DEVICES.discard, id(self))
        weakref.finalize(self, self._workers.dismiss)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._workers.dismiss()
        self._workers.join(None if error is None or isinstance(error, Exception) else _PATIENCE)

    def close(self) -> None:
        """Stop the threads. Tensors on the device can still be unpacked."""
        self.__exit__(None, None, None)

    def pack(self, components: Sequence[object]) -> Nest:
        """One tensor on this device from an array for each component; or a nest, from nests."""
        require_eager("pack")
        if len(components) != self.size:
            raise ArgumentError(f"pack needs {self.size} components, not {len(components)}")
        structure = nests.flatten(components[0])[1]
        leaves = [nests.flatten_like(structure, x, "each component") for x in components]
        return structure.unflatten(_packed(parts, self) for parts in zip(*leaves))

    def unpack(self, x: object) -> list[Any]:
        """A tensor on the host for each component of `x`; or for a nest, a nest for each."""
        require_eager("unpack")
        leaves, structure = nests.flatten(x)
        parts = [_unpacked(leaf, self) for leaf in leaves]
        return [structure.unflatten(part[i] for part in parts) for i in range(self.size)]

    def all_reduce(self, x: object) -> Nest:
        """The sum of the components of a tensor, or of each in a nest, in every component.

        It is differentiable, and also works inside a compiled function that runs on this device.
        """
        return nests.map_leaves(lambda leaf: _reduced(leaf, self), x)

    def copy_in(self, array: NDArray) -> Any:
        """Give every component the array."""
        return [array] * self.size

    def copy_out(self, payload: Any) -> Any:
        """The array that all components hold, or an error if they differ."""
        first, *others = payload
        if not all(np.array_equal(first, other, equal_nan=True) for other in others):
            raise DeviceError(
                f"one value is needed, but the components of this tensor on {self} differ. Take "
                "them apart with unpack, or sum them with all_reduce."
            )
        return first

    def execute(self, op: Operation, *payloads: Any) -> Result:
        """Run the op for each component on its thread."""
        if "program" in op.params:
            _ = op.params["program"].run  # compiled once, not by each thread
        results = self._workers.run(op, [[x[i] for x in payloads] for i in range(self.size)])
        return tuple(map(list, zip(*results))) if type(results[0]) is tuple else results

    def _contents(self, payload: Any) -> list[Any]:
        return list(payload)

    def _fetch(self, x: Array) -> Array:
        return _unpacked(x, self, agreed=True)[0]

    def _fetch_gradient(self, g: Array) -> Array:
        return _summed(g, self)

    def _fetch_in_graph(self, trace: Trace, g: Array) -> Data:
        """`_fetch_gradient` in a graph that each component runs."""
        return Trace.run(trace, all_reduce, [g], {"device": self})

    def _fetch_shared(self, x: Array) -> Array:
        return _unpacked(x, self)[0]


def _packed(parts: Arrays, target: ParallelDevice) -> Tensor:
    return execute(pack, [move(as_tensor(x), None) for x in parts], {"target": target})


def _unpacked(x: Array, source: ParallelDevice, agreed: bool = False) -> tuple[Tensor, ...]:
    return execute(unpack, (move(x, source),), {"source": source, "agreed": agreed})


def _summed(x: Array, source: ParallelDevice) -> Tensor:
    return execute(sum_out, (move(x, source),), {"source": source})


def _reduced(x: Array, device: ParallelDevice) -> Tensor:
    return execute(all_reduce, (move(x, device),), {"device": device})


def _filled(derivatives: Arrays, like: Shaped) -> list[Array]:
    return [zeros(like) if x is None else x for x in derivatives]


def _infer_pack(*parts: Spec, target: ParallelDevice) -> Spec:
    if any(part != parts[0] for part in parts):
        given = ", ".join(f"{part.dtype}{list(part.shape)}" for part in parts)
        raise ShapeError(f"the components must have one shape and dtype, but are {given}")
    return parts[0]


def _pack(*parts: object, target: ParallelDevice) -> Placed:
    spec = _infer_pack(*map(spec_of, parts), target=target)
    return Placed([concrete(x, "pack") for x in parts], spec, target)


def _pack_vjp(g: Array, wanted: int, out: Result, inputs: Arrays, params: Params) -> Any:
    return [x if wanted >> i & 1 else None for i, x in enumerate(_unpacked(g, params["target"]))]


def _unpack(x: Placed, source: ParallelDevice, agreed: bool) -> tuple[Any, ...]:
    if agreed:
        source.copy_out(x.payload)
    return tuple([read_only(np.asarray(part))[()] for part in x.payload])


pack = declare(
    "pack",
    _pack,
    None,
    infer=_infer_pack,
    batch=lambda op, mapped, *parts, target: _packed(batch_all(mapped, parts), target),
    vjp=_pack_vjp,
    jvp=lambda tangents, out, inputs, params: _packed(_filled(tangents, out), params["target"]),
    saves=save_nothing,
    transfers=True,
)
unpack = transfer(
    "unpack",
    _unpack,
    _unpacked,
    lambda g, x, source, agreed: _packed(_filled(g, x), source),
    infer=lambda x, source, agreed: (x,) * source.size,
    jvp=lambda tangents, out, inputs, params: _unpacked(tangents[0], params["source"]),
)
sum_out = transfer(
    "sum_out",
    lambda x, source: reduce(np.add, x.payload)[()],
    _summed,
    lambda g, x, source: move(g, source),
)
all_reduce = transfer(
    "parallel_all_reduce",
    lambda x, device: device._workers.total(x),
    _reduced,
    lambda g, x, device: _reduced(g, device),
    transfers=False,
    effect=True,
)
