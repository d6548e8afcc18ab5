"""What `mpiexec` tells a process before MPI starts, and how that process ends the job."""

import os
import stat
import sys
import time
from types import ModuleType, TracebackType

_SIZE_VARIABLES = ("PMI_SIZE", "OMPI_COMM_WORLD_SIZE")
_RANK_VARIABLES = ("PMI_RANK", "PMI_ID", "PMIX_RANK")


def is_launched() -> bool:
    return any(name in os.environ for name in _SIZE_VARIABLES + _RANK_VARIABLES)


def is_one_of_several() -> bool:
    return any(os.environ.get(name, "1") != "1" for name in _SIZE_VARIABLES)


def is_awaited() -> bool:
    """Whether the other ranks would wait for ever if this process ended without starting MPI.

    MPICH's launcher hands each rank a socket, which a rank's children inherit the number of only.
    """
    try:
        return stat.S_ISSOCK(os.fstat(int(os.environ["PMI_FD"])).st_mode)
    except (KeyError, ValueError, OSError):
        return False


def abort_on_an_error(mpi: ModuleType) -> None:
    """Let an uncaught error end the job, whatever the other ranks and threads are waiting for."""
    report = sys.excepthook

    def abort(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        try:
            report(kind, error, trace)
            sys.stdout.flush()
            sys.stderr.flush()
            time.sleep(1)  # an abort discards the output that mpiexec has not passed on yet
        finally:
            if not mpi.Is_finalized():
                mpi.COMM_WORLD.Abort(1)

    sys.excepthook = abort
