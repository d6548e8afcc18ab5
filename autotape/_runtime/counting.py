"""Reading the counters, and the one that is measured when it is read."""

from typing import Any

from autotape._autodiff.recording import RECORDINGS, Step
from autotape._core.counters import COUNTERS, Counter, Totals
from autotape._core.links import TapeTensor, find
from autotape._core.op import outputs_of
from autotape._core.shapes import size_in_bytes


def _memory(value: Any) -> Any:
    """What a saved value keeps alive, which for a view is the array behind it."""
    while hasattr(getattr(value, "base", None), "dtype"):
        value = value.base
    return value


class _SavedBytes(Counter):
    def _read(self) -> Totals:
        seen: dict[int, Any] = {}
        totals: Totals = {}
        for tape in filter(None, [ref() for ref in tuple(RECORDINGS)]):
            for node in tape.linked_nodes():
                step = find(node, tape)
                if type(step) is not Step or not step.wanted:
                    continue
                for value in map(_memory, (*step.inputs, *outputs_of(step.out))):
                    is_data = hasattr(value, "dtype") and type(value) is not TapeTensor
                    is_traced = getattr(value, "owner", None) is not None
                    if is_data and not is_traced and id(value) not in seen:
                        seen[id(value)] = value
                        key = (step.op.name,)
                        totals[key] = totals.get(key, 0) + size_in_bytes(value)
        return totals


_SavedBytes("saved_bytes", ["op"])


def counters() -> dict[str, Totals]:
    """A snapshot of every counter, as `{name: {label values: total}}`.

    | Counter | Labels | Counts |
    |---|---|---|
    | traces | function | runs of a function's Python to make a graph |
    | guard_failures | function, guard | traces that a call tried and could not use |
    | native_fallbacks | op | ops that the native backend compiled as calls of NumPy |
    | compile_seconds | backend | time in the graph passes and the backend |
    | saved_bytes | op | memory that tapes hold now, by the first op to save it |
    """
    return {name: counter._read() for name, counter in COUNTERS.copy().items()}
