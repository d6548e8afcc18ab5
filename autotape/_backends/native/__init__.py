"""The `native` backend: fused, vectorised loops compiled by LLVM.

`lowering` and its `rules` describe each value of the graph as a lazy `sources.Source`, and
`schedule` gathers the ones that must be stored into loops. `loop_nests` resolves a loop to plain
strided expressions, which `loops` writes as LLVM IR for `jit`. `memory` lays out the buffers, and
`executable` runs the steps.
"""

from autotape._backends.native.complex_values import OnPairs, as_real
from autotape._backends.native.executable import Executable
from autotape._backends.native.expanding import expand
from autotape._backends.native.lowering import lower
from autotape._backends.numpy_backend import Report, Runner
from autotape._compiler.graph import Graph


def compile_graph(graph: Graph, keeps_memory: bool = True) -> Runner:
    """A function from arrays to arrays that share memory with nothing else."""
    real = as_real(graph, compile_graph)
    executable = Executable(*lower(expand(real), compile_graph), keeps_memory)
    return executable.run if real is graph else OnPairs(graph, executable).run


def timed(graph: Graph, run: Runner, report: Report) -> Runner:
    return run.__self__.timed(report)  # type: ignore[attr-defined]
