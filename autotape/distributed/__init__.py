"""Data parallelism over MPI. Without `mpiexec`, the same script runs as the only rank.

Every rank must make the same calls in the same order, on nests of one structure, shape and dtype;
if they do not, all of them get an error. Derivatives are those of the sum of all ranks' targets.

>>> at.distributed.all_reduce({"loss": np.array([1.0, 2.0])}, "mean")
{'loss': array([1., 2.])}
"""

from autotape.distributed._collectives import all_gather, all_reduce, barrier, broadcast
from autotape.distributed._world import local_rank, rank, size

__all__ = ["all_gather", "all_reduce", "barrier", "broadcast", "local_rank", "rank", "size"]
