"""Noticing random numbers from NumPy or Python, which a trace turns into constants."""

import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import FrameType
from typing import Any, Self

import numpy as np

from autotape._core import warn

GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
MAKERS = frozenset("default_rng RandomState SeedSequence PCG64 MT19937 Philox SFC64".split())

_ENTROPY = random.SystemRandom.getrandbits.__code__  # where NumPy gets a seed if it is given none


class Draws:
    """In its block, watches the generators that a function can reach, and those that it may make.

    One that is made from a seed gives the same numbers in each eager call too, and so is harmless.
    """

    def __init__(self, generators: Sequence[object], may_make_one: bool) -> None:
        seeded = [x for x in generators if not isinstance(x, random.SystemRandom)]
        self._generators = [np.random, random, *seeded]
        self._may_make_one = may_make_one

    def __enter__(self) -> Self:
        self._states = list(map(_state_of, self._generators))
        # Listening slows the trace down. With both a profiler and a debugger, assume the worst.
        hooks = [(sys.getprofile, sys.setprofile), (sys.gettrace, sys.settrace)]
        free = [install for get, install in hooks if get() is None]
        self._installs = free[:1] if self._may_make_one else []
        self._drew = self._may_make_one and not free
        for install in self._installs:
            install(self._listen)
        return self

    def __exit__(self, *exception: object) -> None:
        for install in self._installs:
            install(None)

    def _has_drawn(self) -> bool:
        return self._drew or self._states != list(map(_state_of, self._generators))

    @contextmanager
    def excused(self) -> Iterator[None]:
        """For kernels, which will draw again at each call, as SciPy's `logm` does."""
        drew = self._has_drawn()
        try:
            yield
        finally:
            self._drew, self._states = drew, list(map(_state_of, self._generators))

    def warn_of_any(self) -> None:
        if self._has_drawn():
            warn(
                "Random numbers were drawn from NumPy or Python while tracing, so every call will "
                "get the same ones. Draw them with at.random, or outside the function, and pass "
                "them in."
            )

    def _listen(self, frame: FrameType, event: str, argument: object) -> None:
        if frame.f_code is _ENTROPY:
            self._drew = True


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return repr(generator.bit_generator.state)
    if not hasattr(generator, "get_state"):
        return generator.getstate()
    state: Any = generator.get_state(legacy=False)
    return state["has_gauss"], [np.asarray(x).tobytes() for x in state["state"].values()]
