"""Side-by-side timing, shared by the benchmarks other than `compare.py`."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Any


def as_in_a_notebook() -> None:
    """Keep another Python thread alive, and idle."""
    threading.Thread(target=threading.Event().wait, daemon=True).start()


def best_times(calls: Mapping[str, Callable[[], Any]], rounds: int = 5) -> dict[str, float]:
    """Seconds for each call. They take turns and keep their best round, as in `compare.py`."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(0.12)  # let the previous call's spinning worker threads go idle
            call()
            count, start = 0, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < 0.1:
                call()
                count += 1
            best[name] = min(best[name], elapsed / count)
    return best
