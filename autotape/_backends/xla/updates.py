"""A compiled step that updates variables in their own buffers, and does not wait for the device."""

import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from autotape._backends.xla.arrays import DTYPES, Copies, JaxArray, copied, download
from autotape._backends.xla.lowering import FINE, GUARD_FAILED, can_lower
from autotape._backends.xla.programs import DeviceProgram, Launched, Launcher
from autotape._backends.xla.residents import Holder
from autotape._backends.xla.stages import prepared
from autotape._compiler.graph import Graph
from autotape._compiler.tracing import GuardFailed
from autotape._core import Tensor
from autotape._core.tensor import data_of, set_data
from autotape._core.types import Array, Data
from autotape._core.updates import to_completion
from autotape._core.views import is_sole_holder
from autotape._devices.device import Placed

_DEPUTY = ThreadPoolExecutor(1, "autotape-steps")  # its thread starts at the first step


def compile_update(graph: Graph, updates: Mapping[int, int]) -> DeviceProgram | None:
    """`None` if part of the graph needs the host."""
    graph = prepared(graph)
    fits = all(x.dtype in DTYPES for x in (*graph.inputs, *graph.outputs))
    return DeviceProgram(graph, updates) if fits and all(map(can_lower, graph.nodes)) else None


class _Handover:
    """One variable's part in a step."""

    def __init__(self, variable: Tensor, coming: threading.Event) -> None:
        self.variable, self.old = variable, data_of(variable)
        self.new = Placed(Copies(coming=coming), self.old, self.old.device)
        self.result: JaxArray = None

    def buffer(self, holder: Holder) -> JaxArray:
        """The old value's own, unless something else can still see that."""
        set_data(self.variable, self.new)  # first, so that no other thread can get at the old one
        holder.to_jax(self.old)
        is_free = (
            is_sole_holder(self, "old")
            and is_sole_holder(self.old, "payload")
            and is_sole_holder(self.old.payload, "jax")
            and not self.old.payload.is_lent
            and self.old.payload.numpy is None
        )
        return self.old.payload.jax if is_free else copied(self.old.payload.jax)

    def finish(self) -> None:
        """With no result, it keeps the old value, which is lost only if the device used it up."""
        new, old = self.new.payload, self.old.payload
        new.jax, new.numpy = (old.jax, old.numpy) if self.result is None else (self.result, None)
        new.is_lent, new.coming = self.result is None and old.is_lent, None


def run_update(
    program: DeviceProgram, holder: Holder, operands: Sequence[Array]
) -> list[Data] | None:
    """The outputs, with the variables assigned; or `None` and no change, if NumPy must do it.

    The caller holds the variables' locks.
    """
    if not all(holder.holds(data_of(operands[i])) for i in program.updates.values()):
        return None
    step = partial(_step, program.launcher(holder.engine), program.updates, holder, operands)
    results, status = _uninterrupted(step)
    if status is not None and (status := download(status)) != FINE:
        if status == GUARD_FAILED:
            raise GuardFailed
        return None
    return [None if i in program.updates else holder.kept(x) for i, x in enumerate(results)]


def _uninterrupted(step: Callable[[], Launched]) -> Launched:
    """Signal handlers run in the main thread. There, Ctrl-C could drop the results after the old
    values were used up, and a handler that saves a checkpoint would wait for its own thread."""
    main = threading.main_thread()
    if threading.current_thread() is not main or not main.is_alive():
        return step()
    future = _DEPUTY.submit(step)
    to_completion(future.exception)
    return future.result()


def _step(
    launch: Launcher, updates: Mapping[int, int], holder: Holder, operands: Sequence[Array]
) -> Launched:
    coming = threading.Event()
    handovers = {i: _Handover(operands[i], coming) for i in updates.values()}
    others = {i: data_of(x) for i, x in enumerate(operands) if i not in handovers}
    try:
        arrays = [
            holder.to_jax(others[i]) if i in others else handovers[i].buffer(holder)
            for i in range(len(operands))
        ]
        results, status = launch(arrays)
        for output, operand in updates.items():
            handovers[operand].result, results[output] = results[output], None
    finally:
        for handover in handovers.values():
            handover.finish()
        coming.set()
    return results, status
