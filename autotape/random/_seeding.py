"""A generator's first state, and a new one for an unseeded generator in a forked child."""

import operator
import os
from contextvars import Context
from functools import cache
from weakref import WeakValueDictionary

import numpy as np

from autotape._core import ArgumentError, Variable
from autotape._core.types import NDArray

# By the key that the operating system gave. A state that now has another was seeded or restored.
_unseeded = WeakValueDictionary[int, Variable]()


def first_state(seed: int | None) -> NDArray:
    key = int.from_bytes(os.urandom(8)) if seed is None else operator.index(seed)
    if not 0 <= key < 2**64:
        raise ArgumentError(f"a seed must be an integer from 0 to 2**64 - 1, not {seed}")
    return np.array([key, 0], np.uint64).view(np.int64)


def renew_after_fork(state: Variable, first: NDArray) -> None:
    """Compiled functions read the variable without asking us, so a check at each draw won't do."""
    _watch_forks()
    _unseeded[int(first[0])] = state


@cache
def _watch_forks() -> None:
    if hasattr(os, "register_at_fork"):  # an empty context hides this from open tapes and traces
        os.register_at_fork(
            before=lambda: Context().run(_forget_seeded),
            after_in_child=lambda: Context().run(_renew),
        )


def _forget_seeded() -> None:
    """In the parent, because reading may wait for a thread that the child will not have."""
    for key, state in _unseeded.copy().items():
        if state.numpy()[0] != key:
            _unseeded.pop(key, None)


def _renew() -> None:
    states = list(_unseeded.values())
    _unseeded.clear()
    for state in states:
        state.assign(first := first_state(None))
        renew_after_fork(state, first)
