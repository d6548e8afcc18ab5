"""Random numbers, as a pure function of a generator's state."""

from typing import Any

import numpy as np

from autotape._core import Op, Spec
from autotape._core.op import declare
from autotape._core.types import Array, Data, Flags, Func, Shape
from autotape._ops.joining import join
from autotape._ops.linear import reshape
from autotape._ops.parameters import DTYPE, SHAPE, TEXT, each, of, takes

_DISTRIBUTIONS: dict[str, Func] = {
    "uniform": lambda source, shape, dtype: source.random(shape, dtype),
    "normal": lambda source, shape, dtype: source.standard_normal(shape, dtype),
    "integers": lambda source, shape, dtype, low, high: source.integers(low, high, shape, dtype),
    "permutation": lambda source, shape, dtype: source.permutation(*shape).astype(dtype),
}


def _draw(state: Any, distribution: str, shape: Shape, dtype: Any, bounds: tuple[int, ...]) -> Data:
    # The key and the counter seed a stream of their own, so the size of a draw affects no other.
    source = np.random.Generator(np.random.PCG64(np.ascontiguousarray(state).view(np.uint32)))
    return _DISTRIBUTIONS[distribution](source, shape, dtype, *bounds)[()]


def _batch(op: Op, mapped: Flags, states: Array, **params: Any) -> Array:
    shape = (1, *params["shape"])
    return join([reshape(draw(state, **params), shape=shape) for state in states], 0)


draw = declare(
    "draw",
    _draw,
    takes(1, distribution=TEXT, shape=SHAPE, dtype=DTYPE, bounds=each(of(int))),
    infer=lambda state, shape, dtype, **params: Spec(shape, dtype),
    batch=_batch,
)
