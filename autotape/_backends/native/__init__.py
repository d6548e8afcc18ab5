"""The `native` backend: fused, vectorised loops compiled by LLVM.

`lowering` and its `rules` describe each value of the graph as a lazy `sources.Source`, and
`schedule` gathers the ones that must be stored into loops. `loop_nests` resolves a loop to plain
strided expressions, which `loops` writes as LLVM IR for `jit`. `memory` lays out the buffers, and
`executable` runs the steps.
"""

from autotape._backends.expanding import expand
from autotape._backends.native.complex_values import OnPairs, as_real
from autotape._backends.native.executable import Executable
from autotape._backends.native.kernels import is_vectorised
from autotape._backends.native.lowering import lower
from autotape._backends.native.rules.stacks import STACKS
from autotape._backends.numpy_backend import Report, Runner
from autotape._compiler.control_ops import loop
from autotape._compiler.graph import Graph, walk
from autotape._compiler.unwinding import unwound


def compile_graph(graph: Graph) -> Runner:
    """A function from arrays to arrays that share memory with nothing else."""
    real = as_real(graph, compile_graph)
    # How much a loop with no limit saves depends on the data, so that memory is given back.
    keeps_stacks = all(node.params["limit"] is not None for node in walk(real) if node.op is loop)
    executable = Executable(*lower(expand(unwound(real, STACKS)), compile_graph), keeps_stacks)
    return executable.run if real is graph else OnPairs(graph, executable).run


def for_eager_use(graph: Graph, only_vectors: bool) -> Runner | None:
    """For a graph with no loops. With `only_vectors`, `None` unless it would beat NumPy's loops."""
    schedule, inputs, outputs = lower(expand(graph), compile_graph)
    if only_vectors and not all(map(is_vectorised, schedule.steps)):
        return None
    return Executable(schedule, inputs, outputs, False, keeps_workspace=False).run


def timed(graph: Graph, run: Runner, report: Report) -> Runner:
    return run.__self__.timed(report)  # type: ignore[attr-defined]
