"""Changing several variables as one step, whatever other threads and Ctrl-C do."""

from collections.abc import Callable, Iterable
from contextlib import suppress

from autotape._core.variable import Variable


class Locks:
    """Keeps other threads from updating some variables between a read and an assignment."""

    def __init__(self, variables: Iterable[Variable]) -> None:
        self._locks = sorted({variable._lock for variable in variables}, key=id)  # no deadlock

    def __enter__(self) -> None:
        taken = 0
        try:
            for lock in self._locks:
                taken += lock.acquire()
        except BaseException:
            for lock in self._locks[: taken + 1]:
                with suppress(RuntimeError):  # the last may not have been taken
                    lock.release()
            raise

    def __exit__(self, *exception: object) -> None:
        for lock in self._locks:
            lock.release()


def to_completion(assign: Callable[[], object]) -> None:
    """Make assignments that may be repeated, and finish them before passing an interrupt on."""
    try:
        assign()
    except BaseException:
        assign()
        raise
