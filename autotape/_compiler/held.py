"""Python state as an input of a trace."""

import numpy as np

from autotape._core import Op
from autotape._core.execute import compute_op
from autotape._core.foreign import Foreign
from autotape._core.shapes import read_only
from autotape._core.types import Data, Params, Result, Values


class Held(Foreign):
    """The data of a tensor that stands in for a number or an ndarray while a function is traced.

    The trace captures it like any other tensor. To other threads it is the value itself.
    """

    __slots__ = ("dtype", "original", "shape", "weak")
    stands_in = True

    def __init__(self, original: Data) -> None:
        self.original, self.weak = original, type(original) in (int, float, complex)
        self.shape, self.dtype = np.shape(original), np.asarray(original).dtype

    def settled(self) -> Data:
        return read_only(np.asarray(self.original))[()]

    def compute(self, op: Op, values: Values, params: Params) -> Result:
        return compute_op(op, [x.settled() if type(x) is Held else x for x in values], params)

    def concrete(self, action: str) -> Data:
        return self.settled()
