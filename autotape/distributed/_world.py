"""The ranks of the job, and the means by which none of them waits for ever.

Each exchange opens with `agree`, whose message has one size whatever follows. Ranks that are out
of step therefore always meet there, and learn of it together.
"""

import atexit
import hashlib
import sys
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from autotape._core import AutotapeError, ShapeError, StateError, require
from autotape.distributed import _launcher as launcher

_FINISHED = "has reached the end of its program"


@cache
def world() -> Any:
    """A communicator of our own, or `None` if this is the only rank."""
    if not launcher.is_launched() and "mpi4py.MPI" not in sys.modules:
        return None
    mpi = require("mpi4py.MPI", "mpi")
    if mpi.COMM_WORLD.size == 1:
        if launcher.is_one_of_several():
            raise StateError(
                "mpiexec started several ranks, but MPI sees one: this mpiexec belongs to another "
                "MPI library than the one that mpi4py loaded. Use the matching mpiexec."
            )
        return None
    launcher.abort_on_an_error(mpi)
    if not launcher.is_one_of_several():  # another launcher, which only MPI could tell us of
        atexit.register(_leave)
    return mpi.COMM_WORLD.Dup()


def rank() -> int:
    """The number of this process, from 0."""
    return 0 if world() is None else world().rank


@cache
def local_rank() -> int:
    """The number of this process among those on its machine, as in `device=f"gpu:{local_rank()}"`.

    The first call is a collective one.
    """
    if world() is None:
        return 0
    agree("calls local_rank()")
    return world().Split_type(require("mpi4py.MPI", "mpi").COMM_TYPE_SHARED).rank


def size() -> int:
    """The number of processes in the job."""
    return 1 if world() is None else world().size


def _disagreement(plan: str) -> list[str] | None:
    """Each rank's plan, unless they are all the same."""
    digest = hashlib.blake2b(plan.encode(), digest_size=8).digest()
    digests = np.empty(size(), np.int64)
    world().Allgather(np.frombuffer(digest, np.int64), digests)
    return world().allgather(plan) if (digests != digests[0]).any() else None


def agree(plan: str) -> None:
    """Wait for every rank, and raise on all of them unless all have the same plan."""
    if (plans := _disagreement(plan)) is not None:
        lines = [f"rank {plans.index(each)} {each}" for each in dict.fromkeys(plans)]
        raise (StateError if _FINISHED in plans else ShapeError)(
            "\n  ".join(["every rank must make the same call on the same shapes, but", *lines])
        )


def _leave() -> None:
    """Answer those who still expect an exchange, as after `sys.exit` on one rank.

    They may be waiting for MPI to start, which takes every rank, so this starts it if need be.
    """
    mpi = sys.modules.get("mpi4py.MPI")
    has_joined = world.cache_info().currsize > 0
    if (mpi and mpi.Is_finalized()) or not (has_joined or launcher.is_awaited()):
        return
    with suppress(AutotapeError):  # without a working MPI, nobody waits
        while world() is not None and _disagreement(_FINISHED):
            pass


if launcher.is_one_of_several():  # importing this package is how a rank joins the job
    atexit.register(_leave)
