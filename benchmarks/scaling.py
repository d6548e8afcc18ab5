"""How time, compile time and memory grow at ten times the size and ten times the op count."""

import time
import tracemalloc
from typing import Any

import numpy as np
from timing import best_times

import autotape as at


def case(size: int, steps: int, backend: str | None) -> Any:
    """The gradient of an unrolled stencil, ready for its first call."""

    def loss(u: Any, rate: Any) -> Any:
        for _ in range(steps):
            u = u + 0.1 * (np.roll(u, 1) - u) + rate * np.tanh(u)
        return np.sum(u * u)

    step = at.value_and_grad(loss, (0, 1))
    step = at.function(step, backend=backend, roll_loops=False) if backend else step
    args = [at.tensor(x) for x in np.random.default_rng(0).normal(0, 0.01, (2, size))]
    return lambda: step(*args)


def first_call(*options: Any) -> tuple[float, int]:
    """Its time and its peak memory, from separate runs: counting allocations is slow."""
    seconds = []
    for _ in range(3):
        call, start = case(*options), time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    call = case(*options)
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return min(seconds), peak


def main() -> None:
    print(f"{'growth at ten times the':<32}{'time':>12}{'first call':>12}{'memory':>12}")
    growth = {"size": [(500_000, 10), (5_000_000, 10)], "op count": [(200, 100), (200, 1000)]}
    for backend in (None, "numpy", "native"):
        for name, (small, large) in growth.items():
            before, after = first_call(*small, backend), first_call(*large, backend)
            times = best_times({"small": case(*small, backend), "large": case(*large, backend)}, 3)
            ratios = times["large"] / times["small"], after[0] / before[0], after[1] / before[1]
            cells = "".join(f"{ratio:>12.1f}" for ratio in ratios)
            print(f"{name}, {backend or 'eager'}".ljust(32) + cells, flush=True)


if __name__ == "__main__":
    main()
