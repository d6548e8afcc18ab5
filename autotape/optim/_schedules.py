"""Learning rates that depend on the number of steps taken."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autotape._core import ArgumentError


def cosine_decay(
    peak: float, steps: int, warmup_steps: int = 0, final: float = 0.0
) -> Callable[[Any], Any]:
    """A schedule that rises from 0 to `peak`, then falls on a cosine to `final` at step `steps`.

    >>> schedule = at.optim.cosine_decay(1.0, steps=30, warmup_steps=10)
    >>> [float(schedule(step)) for step in (5, 10, 20, 99)]
    [0.5, 1.0, 0.5, 0.0]
    """
    if not 0 <= warmup_steps < steps:
        raise ArgumentError(f"steps ({steps}) must be more than warmup_steps ({warmup_steps})")
    return partial(_cosine, peak, steps, warmup_steps, final)


def _cosine(peak: float, steps: int, warmup_steps: int, final: float, step: Any) -> Any:
    progress = np.minimum((step - warmup_steps) / (steps - warmup_steps), 1.0)
    falling = final + (peak - final) / 2 * (1 + np.cos(np.pi * progress))
    return np.where(step < warmup_steps, peak * step / max(warmup_steps, 1), falling)[()]


def exponential_decay(initial: float, steps: int, factor: float) -> Callable[[Any], Any]:
    """A schedule that starts at `initial` and shrinks smoothly, by `factor` every `steps` steps."""
    if not (steps > 0 and factor > 0):
        raise ArgumentError(f"steps and factor must be positive, not {steps} and {factor}")
    return partial(_exponential, initial, steps, factor)


def _exponential(initial: float, steps: int, factor: float, step: Any) -> Any:
    return initial * factor ** (step / steps)
