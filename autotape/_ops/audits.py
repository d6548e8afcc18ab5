"""The check that a derivative has no NaN which its inputs and its value do not explain."""

import numpy as np

from autotape._core import Spec, warn
from autotape._core.op import declare
from autotape._core.types import Data
from autotape._ops.linear import batch_all
from autotape._ops.parameters import ORDER, takes

_UNEXPLAINED = (
    "A derivative is NaN, though the inputs and the value are finite. An infinite slope may have "
    "met a zero one, as in sqrt(x) ** 2 at 0. To find the op, run the call inside "
    "`with at.runtime.check_numerics():`."
)


def _audit(*arrays: Data, count: int, batched: int) -> Data:
    def anywhere(flags: Data) -> Data:
        return np.any(flags, axis=tuple(range(batched, np.ndim(flags))))

    is_faulty = np.any([anywhere(np.isnan(x)) for x in arrays[:count]], axis=0)
    for x in arrays[count:] if is_faulty.any() else ():
        is_faulty = is_faulty & ~anywhere(~np.isfinite(x))
    if is_faulty.any():
        warn(_UNEXPLAINED)
    return is_faulty


# Of `count` derivatives, and then the inputs and values; each has `batched` axes of examples.
# Nothing reads its result, so a compiled graph runs without it; see `Program.run`.
audit = declare(
    "audit",
    _audit,
    takes(0, ..., count=ORDER, batched=ORDER),
    infer=lambda *xs, count, batched: Spec(xs[0].shape[:batched], np.dtype(bool)),
    batch=lambda op, mapped, *xs, count, batched: op(
        *batch_all(mapped, xs), count=count, batched=batched + 1
    ),
)
