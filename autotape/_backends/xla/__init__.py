"""The `xla` backend: the graph, already differentiated, compiled by XLA through `jax.jit`.

XLA raises no errors, so compiled code only notes that something is amiss: an index is out of
bounds, a matrix is singular, or the two libraries would disagree. That part of the graph then runs
again on NumPy's kernels, which raise, warn or answer as they do in eager code.
"""

from autotape._backends.xla.accelerators import holder_for, named
from autotape._backends.xla.stages import compile_graph, stablehlo
from autotape._backends.xla.updates import compile_update, run_update

__all__ = ["compile_graph", "compile_update", "holder_for", "named", "run_update", "stablehlo"]
