"""What a compiled call pays to check the Python state that it read."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from timing import best_times

import autotape as at

ATTRIBUTES = 200
KINDS = {"floats": float, "variables": at.Variable, "small arrays": partial(np.full, 4)}


def guarded(model: Any) -> Any:
    """All of the model is guarded, and none of it is in the graph."""
    compiled = at.function(lambda x: x * len(vars(model)))
    compiled(1.0)
    return partial(compiled, 1.0)


def main() -> None:
    print(f"µs a call for {ATTRIBUTES} attributes")
    for name, make in KINDS.items():
        model = SimpleNamespace(**{f"a{i}": make(i + 0.5) for i in range(ATTRIBUTES)})
        times = best_times({"none": guarded(SimpleNamespace()), "many": guarded(model)})
        print(f"{name:<16}{(times['many'] - times['none']) * 1e6:>8.1f}")


if __name__ == "__main__":
    main()
