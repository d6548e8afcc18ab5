"""A graph that XLA can run whole, compiled for each device that it is asked to run on."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.sharding import SingleDeviceSharding

from autotape._backends.xla import control, draws, linalg, pointwise, signals, special, structure  # noqa: F401
from autotape._backends.xla.arrays import JaxArray, JaxDevice, clear_errors
from autotape._backends.xla.lowering import FINE, Emitter
from autotape._compiler.graph import Graph

# The results and the status or `None`, which the device may still be working on.
Launched = tuple[list[JaxArray], JaxArray]
Launcher = Callable[[Sequence[JaxArray]], Launched]


class DeviceProgram:
    """`updates` maps outputs to the inputs whose buffers they take over, which uses those up.

    If the status is not `FINE`, those outputs have the values of those inputs.
    """

    def __init__(self, graph: Graph, updates: Mapping[int, int] | None = None) -> None:
        self.graph, self.updates = graph, updates or {}
        # JAX gives a buffer to the first result of its shape, so those results come first.
        first = sorted(self.updates, key=self.updates.__getitem__)
        self._sequence = first + [i for i in range(len(graph.outputs)) if i not in self.updates]
        self._places = sorted(range(len(self._sequence)), key=self._sequence.__getitem__)
        self._executables: dict[Any, Any] = {}

    def _main(self, *operands: JaxArray) -> JaxArray:
        emitter = Emitter()
        results = emitter.run(self.graph, operands)
        status = None if emitter.status is FINE else emitter.status
        for i, old in self.updates.items() if status is not None else ():
            results[i] = jnp.where(status == FINE, results[i], operands[old])
        # JAX would hand back the very buffer of an operand.
        given = set(map(id, operands))
        return [
            jnp.copy(x) if id(x) in given else x for x in map(results.__getitem__, self._sequence)
        ], status

    def lowered(self, engine: JaxDevice = None) -> Any:
        """Its last result is the status, unless nothing can go wrong."""
        where = engine and SingleDeviceSharding(engine)
        specs = [jax.ShapeDtypeStruct(*x.spec, sharding=where) for x in self.graph.inputs]  # type: ignore[no-untyped-call]

        def main(*operands: JaxArray) -> JaxArray:
            return self._main(*operands)

        with (
            jax.enable_x64(True),
            jax.numpy_rank_promotion("allow"),
            jax.numpy_dtype_promotion("standard"),
        ):
            donated = tuple(self.updates.values())
            return jax.jit(
                main, keep_unused=True, donate_argnums=donated, out_shardings=where
            ).lower(*specs)

    def launcher(self, engine: JaxDevice) -> Launcher:
        key = engine, jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
        if key not in self._executables:
            with clear_errors(engine):
                self._executables[key] = self.lowered(engine).compile()
        return partial(self._launch, engine, self._executables[key])

    def _launch(self, engine: JaxDevice, executable: Any, operands: Sequence[JaxArray]) -> Launched:
        with jax.enable_x64(True), clear_errors(engine):
            results, status = executable(*operands)
        return [results[i] for i in self._places] if self.updates else results, status
