"""Long loops of NumPy's, which release the GIL, shared between the threads of its OpenBLAS.

Those threads spin for a while after each product, and would keep a pool of our own off the cores.
"""

import ctypes
import sys
import threading
from collections.abc import Callable
from contextvars import copy_context
from typing import Any

from autotape._kernels.blas import thread_routines

MAX_THREADS = 8

_Count = ctypes.PYFUNCTYPE(ctypes.c_int)
_Task = ctypes.CFUNCTYPE(None, ctypes.c_ssize_t)
_Start = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, _Task, ctypes.c_ssize_t, ctypes.c_int)


def share(job: Callable[[slice], Any], length: int) -> None:
    """Call `job` on the parts of `range(length)`. It must not use BLAS."""
    routines = thread_routines()
    # A task needs the GIL, so another Python thread that held it in BLAS would wait for ever.
    is_safe = threading.active_count() <= 1 and not sys.is_finalizing()
    count = min(_Count(routines.available)(), MAX_THREADS, length) if routines and is_safe else 1
    if count < 2 or routines is None:
        job(slice(None))
        return
    contexts = [copy_context() for _ in range(count)]  # they hold `np.errstate`
    # What escapes a callback is lost, and only a signal can end one before its `try`.
    errors: list[BaseException | None] = [KeyboardInterrupt()] * count

    def task(i: int) -> None:
        try:
            contexts[i].run(job, slice(length * i // count, length * (i + 1) // count))
            errors[i] = None
        except BaseException as error:
            errors[i] = error

    _Start(routines.start)(count, _Task(task), 0, 1)
    for error in filter(None, errors):
        raise error
