"""Models with Python loops, as written, beside their rewrites for JAX; and how they grow.

loops.py [peer] [growth] [budget] [names of models]
"""

import multiprocessing
import statistics
import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from timing import best_times

import autotape as at

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.programs import simulations

MODELS = {f: make for f, make in simulations.PROBLEMS.items() if f.__name__ in sys.argv}
MODELS = MODELS or simulations.PROBLEMS
BUDGET = 500e6


def ours(model: Any, arguments: tuple[Any, ...], **options: Any) -> Callable[[], Any]:
    return partial(at.function(at.value_and_grad(model), backend="native", **options), *arguments)


def theirs(model: Any, arguments: tuple[Any, ...]) -> Callable[[], Any]:
    import jax
    import simulations_jax

    static = [i for i, x in enumerate(arguments) if type(x) is int]
    step = jax.value_and_grad(getattr(simulations_jax, model.__name__))
    step = jax.jit(step, static_argnums=static)
    given = [x if type(x) is int else jax.numpy.asarray(x) for x in arguments]
    return lambda: jax.block_until_ready(step(*given))


def timed(call: Callable[[], Any]) -> tuple[float, Any]:
    start, result = time.perf_counter(), call()
    return time.perf_counter() - start, result


def peak(call: Callable[[], Any]) -> int:
    tracemalloc.start()
    call()
    found = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return found


def peer() -> None:
    print("| Model | `native` (ms) | `jax.jit` (ms) | Ratio | Ratio of first calls |")
    ratios = []
    for model, make in MODELS.items():
        calls = {"ours": ours(model, make(1)), "theirs": theirs(model, make(1))}
        (first, result), (their_first, expected) = map(timed, calls.values())
        np.testing.assert_allclose(result[0], expected[0], rtol=1e-8)
        np.testing.assert_allclose(result[1], expected[1], atol=1e-7 * np.max(abs(expected[1])))
        a, b = best_times(calls, 3).values()
        ratios.append((a / b, first / their_first))
        cells = f"{a * 1e3:.3g} | {b * 1e3:.3g} | {a / b:.3f} | {first / their_first:.2f}"
        print(f"| `{model.__name__}` | {cells} |", flush=True)
    means = [f"{statistics.geometric_mean(column):.3f}" for column in zip(*ratios)]
    print(f"| Geometric mean | | | {' | '.join(means)} |")


def compile_seconds(name: str, size: float) -> float:
    """For a process of its own, which has compiled no kernel of the model."""
    at.adopt(simulations)
    at.function(at.grad(np.sin), backend="native")(1.0)
    model = getattr(simulations, name)
    call = ours(model, simulations.PROBLEMS[model](size))
    return timed(call)[0] - timed(call)[0]


def growth() -> None:
    print("| Model | Compiling, ten times as long | Memory, ten times as long |")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        for model, make in MODELS.items():
            sizes = (0.1, 1) if model.__name__ in ("factorisation", "waves") else (1, 10)
            short, long = (
                min(fresh.apply(compile_seconds, (model.__name__, n)) for _ in range(3))
                for n in sizes
            )
            small, large = (peak(ours(model, make(n))) for n in sizes)
            print(f"| `{model.__name__}` | {long / short:.2f} | {large / small:.1f} |", flush=True)


def budget() -> None:
    make = simulations.PROBLEMS[simulations.waves]
    calls = {n: ours(simulations.waves, make(n), loop_memory=BUDGET) for n in (1, 20)}
    used = peak(calls[20])
    short, long = best_times(calls, 2).values()
    print(f"waves, 20 times as long: {used / 1e6:.0f} MB, {long / 20 / short:.2f} times for a step")


if __name__ == "__main__":
    at.adopt(simulations)
    parts = [peer, growth, budget]
    for part in [x for x in parts if x.__name__ in sys.argv] or parts:
        part()
