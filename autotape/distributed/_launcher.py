"""What `mpiexec` tells a process before MPI starts, and how that process ends the job."""

import os
import signal
import sys
import time
from functools import cache
from typing import Any

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_RANK_VARIABLES = ("PMI_RANK", "PMI_ID", "PMIX_RANK")


def is_launched() -> bool:
    return any(name in os.environ for name in _SIZE_VARIABLES + _RANK_VARIABLES)


def is_one_of_several() -> bool:
    return any(os.environ.get(name, "1") != "1" for name in _SIZE_VARIABLES)


def is_the_rank_itself() -> bool:
    """A rank's children inherit its environment, so the first process to ask leaves its mark."""
    pid = str(os.getpid())
    return os.environ.setdefault("_AUTOTAPE_RANK_PID", pid) == pid


@cache
def end_the_job_on_an_error() -> None:
    report = sys.excepthook

    def abort(*error: Any) -> None:
        try:
            report(*error)
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(1)  # an abort discards the output that mpiexec has not passed on yet
        finally:
            mpi = sys.modules.get("mpi4py.MPI")
            if mpi and mpi.Is_initialized() and not mpi.Is_finalized():
                mpi.COMM_WORLD.Abort(1)
            # Before MPI starts, mpiexec ignores an exit status and reacts only to a signal.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)

    sys.excepthook = abort


if is_one_of_several():
    is_the_rank_itself()  # before any child can ask
    end_the_job_on_an_error()
