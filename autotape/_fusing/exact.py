"""Arithmetic as one native loop. Each op rounds as NumPy's does, so not a bit changes."""

from collections.abc import Callable
from functools import partial

import numpy as np

from autotape._autodiff.recording import FUSING
from autotape._core.types import Arrays, Data, Values
from autotape._fusing.ledger import Fused, Ledger
from autotape._fusing.packing import is_argument, kind_of
from autotape._fusing.single_ops import as_native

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
    are_floats = all(x.dtype.char in "fd" for x in values if is_argument(x))
    return as_native(function, values, only_vectors=False) if are_floats else None
