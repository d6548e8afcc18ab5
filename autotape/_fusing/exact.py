"""Arithmetic as one native loop. Each op rounds as NumPy's does, so not a bit changes."""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce

import numpy as np

from autotape._autodiff.recording import FUSING
from autotape._compiler.pipeline import optimise
from autotape._core.types import Arrays, Data, Values
from autotape._fusing.ledger import Fused, Ledger
from autotape._fusing.packing import is_argument, kind_of, traced

# Apart from the tapes', so that this work does not move the point at which their bits change.
LEDGER = Ledger(least_sweeps=0)
_COST = 30_000_000


class Exact(partial[Arrays]):
    """A function that only adds, subtracts, multiplies, divides and takes square roots.

    All that it reads is among its arguments, so one loop serves every call. Python's numbers are
    constants of that loop. The results have one shape.
    """

    def fused(self, *operands: Data) -> Arrays:
        """As a call, for results in C order."""
        values = (*self.args, *operands)
        arrays, results = [x for x in values if is_argument(x)], None
        if FUSING != "0" and np.geterr()["under"] == "ignore":
            key, build = (self.func, *map(kind_of, values)), partial(_build, self.func, values)
            results = LEDGER.run(key, sum([x.nbytes for x in arrays]) // 8, _COST, build, arrays)
        return self(*operands) if results is None else results


def _build(function: Callable[..., Arrays], values: Values) -> Fused | None:
    from autotape._backends.native import for_eager_use

    arrays = [x for x in values if is_argument(x)]
    if any(x.dtype.char not in "fd" for x in arrays):
        return None

    def with_peak(arguments: Arrays) -> Arrays:
        given = iter(arguments)
        results = function(*[next(given) if is_argument(x) else x for x in values])
        return *results, np.max(reduce(np.maximum, map(np.abs, results)))

    graph, pack = traced(with_peak, arrays)
    run = for_eager_use(optimise(graph), False)
    assert run

    def fused(arrays: Sequence[Data]) -> list[Data] | None:
        *results, peak = run(*pack(arrays))
        return results if peak < math.inf else None

    return fused
