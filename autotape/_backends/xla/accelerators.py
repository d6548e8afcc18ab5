"""JAX's devices as `Device`s: a value stays on one, and XLA runs each op that is applied to it."""

import re
from collections.abc import Hashable
from functools import cache, cached_property
from typing import Any

import jax
import jax.dlpack
import numpy as np

from autotape._backends.xla.arrays import DTYPES, Copies, JaxArray, JaxDevice, copied, name_of
from autotape._backends.xla.residents import Holder, default_mirror, mirror_of
from autotape._backends.xla.stages import compile_graph
from autotape._compiler.graph import Graph, Node, Value, frozen
from autotape._compiler.pipeline import optimise
from autotape._compiler.specs import result_specs, typed
from autotape._core import ArgumentError, Op, Tensor
from autotape._core.foreign import home_of, is_foreign
from autotape._core.op import outputs_of
from autotape._core.tensor import data_of, swap_data
from autotape._core.types import Array, NDArray, Params, Result, Rule, Values
from autotape._core.views import view_of
from autotape._devices.device import ACCELERATORS, DeviceError, Placed, placed

_DLPACK_HOST = 1
_MOST_PROGRAMS = 2048
_programs: dict[Hashable, Rule] = {}  # of single ops
_INSTALL = {"gpu": "pip install 'jax[cuda13]'", "tpu": "pip install 'jax[tpu]'"}


class Accelerator(Holder):
    _is_accelerator = True

    def __init__(self, engine: JaxDevice) -> None:
        super().__init__(engine)
        self.mirror = mirror_of(engine)

    @cached_property
    def dlpack_device(self) -> tuple[int, int]:
        return self.uploaded(np.float32(0)).__dlpack_device__()

    def copy_in(self, array: NDArray) -> Copies:
        if array.dtype not in DTYPES:
            raise DeviceError(f"{self} cannot hold {array.dtype} values; cast them first")
        return Copies(self.uploaded(array))

    def copy_out(self, payload: Copies) -> NDArray:
        return payload.on_host()

    def _shares(self, x: Placed) -> Placed | None:
        if x.device is not self.mirror:
            return None
        x.payload.on_device(self.engine)
        return Placed(x.payload, x, self)

    def _run(self, op: Op, values: Values, params: Params) -> Result:
        if "program" in params:
            return params["program"].on_xla.run(*[placed(x, self) for x in values])
        if set(map(type, values)) != {Placed}:
            values = [placed(x, self) for x in typed(op, values)]
        operands = [x if x.device is self else placed(x, self) for x in values]
        return _runner(op, operands, params)(*operands)

    def _taken(self, x: Any, copy: bool) -> Placed | None:
        is_jax = isinstance(x, jax.Array)
        if copy and not is_jax and x.__dlpack_device__()[0] == _DLPACK_HOST:
            return placed(np.from_dlpack(x), self)
        with jax.enable_x64(True):
            array = x if is_jax else _imported(x, copy)
            if array.dtype not in DTYPES:
                return None
            array = jax.device_put(array, self.engine)
        if copy:  # its owner may write to it as soon as we return
            array = copied(array).block_until_ready()
        return Placed(Copies(array, is_lent=not copy), array, self)

    def _lent(self, payload: Copies, copy: bool) -> JaxArray:
        array = payload.on_device(self.engine)
        payload.is_lent |= not copy
        return copied(array) if copy else array


def _imported(x: Any, is_to_be_copied: bool) -> JaxArray:
    cure = "make it contiguous in its own library first"
    try:
        array = jax.dlpack.from_dlpack(x)
    except jax.errors.JaxRuntimeError as error:
        raise BufferError(f"XLA cannot take this array; {cure}. It says: {error}") from None
    if not is_to_be_copied and array.format.layout.major_to_minor != tuple(range(array.ndim)):
        raise BufferError(f"XLA can share only an array in C order; {cure}, or allow a copy")
    return array


def _compiled(op: Op, operands: list[Placed], params: Params) -> Rule:
    specs = result_specs(op, operands, params)
    count, is_single = len(outputs_of(specs)), type(specs) is not tuple
    if op.marker:
        return lambda *operands: operands[0] if is_single else operands[:count]
    inputs = [Value(x.shape, x.dtype) for x in operands]
    node = Node.inferred(op, inputs, params)
    run = compile_graph(optimise(Graph(inputs, [node], list(node.outputs))))
    return (lambda *operands: run(*operands)[0]) if is_single else run


def _runner(op: Op, operands: list[Placed], params: Params) -> Rule:
    if op.takes is None or (op.marker and params):  # a key would keep the user's code alive
        return _compiled(op, operands, params)
    key = op, frozen(params) if params else None, *[(x.shape, x.dtype) for x in operands]
    if (run := _programs.get(key)) is None:
        if len(_programs) >= _MOST_PROGRAMS:
            _programs.clear()
        run = _programs[key] = _compiled(op, operands, params)
    return run


@cache
def accelerator(engine: JaxDevice) -> Accelerator:
    return Accelerator(engine)


def _present(platform: str) -> list[JaxDevice]:
    try:
        return list(jax.local_devices(backend=platform))
    except RuntimeError:
        return []


def named(name: str) -> Accelerator:
    """For "gpu", "tpu" or "xla_cpu", each with ":0" or another number if there are several."""
    kind, _, number = name.partition(":")
    engines = _present(kind.removeprefix("xla_"))
    if not re.fullmatch(r"\d*", number, re.ASCII) or int(number or 0) >= len(engines):
        present = ["cpu", *[name_of(x) for each in ("gpu", "tpu", "cpu") for x in _present(each)]]
        cure = (
            f" To get JAX's support for one: {_INSTALL[kind]}"
            if kind in _INSTALL and not engines
            else ""
        )
        raise ArgumentError(f"there is no device {name!r}; those present are {present}.{cure}")
    ACCELERATORS.add(found := accelerator(engines[int(number or 0)]))
    return found


def holder_for(operands: list[Array]) -> Holder:
    """Where a compiled call runs. The host's tensors among the operands remember their copies."""
    home = next((x for x in map(home_of, operands) if type(x) is Accelerator), None)
    mirror = home.mirror if home else default_mirror()
    for x in operands:
        if not isinstance(x, Tensor) or view_of(x) or is_foreign(data := data_of(x)):
            continue
        # Which reshapes are views depends on the order in memory, and the device's is C.
        if x.dtype in DTYPES and data.flags.c_contiguous:
            swap_data(x, data, placed(data, mirror))
    return home or mirror
