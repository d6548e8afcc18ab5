"""The data that an adopted function is given: tensors, so that copies of them can be written."""

import functools
import operator
from typing import Any

import numpy as np

from autotape._autodiff.boundary import fresh
from autotape._core import Tensor, WriteError
from autotape._core.foreign import is_foreign
from autotape._core.reading import plain_data
from autotape._core.tensor import data_of
from autotape._core.types import Func, Nest
from autotape._core.views import history_of
from autotape.numpy._counterparts import counterpart

_LONG = 1000  # items; a longer container is passed as it is
_ALIASED = (
    "an array that the function was given as data shares memory with another, and one of them was "
    "written. The function's copy did not see that. Pass a .copy(), and return the result."
)


class _Loan:
    """The function's writes reach the caller's arrays and containers when it returns."""

    def __init__(self) -> None:
        self.lent: dict[int, tuple[Any, Any, Any]] = {}  # the original, ours, and ours at first

    def lend(self, x: Any) -> Any:
        if id(x) in self.lent:
            return self.lent[id(x)][1]
        if type(x) is np.ndarray and x.dtype.kind in "fc" and x.dtype.isnative:
            self.lent[id(x)] = (
                x,
                (lent := fresh(x)),
                x.copy() if is_foreign(lent) else data_of(lent),
            )
            return lent
        if type(x).__module__.startswith("scipy.sparse."):
            return counterpart(x)
        if type(x) not in (dict, list, tuple) or len(x) > _LONG:
            return x
        self.lent[id(x)] = x, x, None  # in case it holds itself
        before = list(x.values() if type(x) is dict else x)
        items = list(map(self.lend, before))
        if not all(map(operator.is_, items, before)):
            ours = dict(zip(x, items)) if type(x) is dict else type(x)(items)
            self.lent[id(x)] = x, ours, type(x)(ours)
        return self.lent[id(x)][1]

    def take_back(self) -> None:
        originals = {id(ours): x for x, ours, _ in self.lent.values()}
        arrays = [entry for entry in self.lent.values() if type(entry[1]) is Tensor]
        written = [(x, ours) for x, ours, _ in arrays if history_of(ours).writes]
        is_changed = not all(np.array_equal(x, first, equal_nan=True) for x, _, first in arrays)
        if is_changed or any(
            x is not y and np.shares_memory(x, y) for x, _ in written for y, *_ in arrays
        ):
            raise WriteError(_ALIASED)
        for x, ours in written:
            x[...] = plain_data(ours, "Writing into an ndarray that was given as data")
        for x, ours, first in self.lent.values():
            if type(first) is list:
                x[:] = [originals.get(id(item), item) for item in ours]
            elif type(first) is dict:
                for key in first.keys() - ours.keys():
                    del x[key]
                changed = {key: item for key, item in ours.items() if first.get(key, x) is not item}
                x.update({key: originals.get(id(item), item) for key, item in changed.items()})


def with_tensors(function: Func) -> Func:
    def call(*args: object, **kwargs: object) -> Nest:
        loan = _Loan()
        callee: Any = function
        if type(callee) is functools.partial:
            callee, args, kwargs = callee.func, callee.args + args, callee.keywords | kwargs
        result = callee(*map(loan.lend, args), **{k: loan.lend(x) for k, x in kwargs.items()})
        loan.take_back()
        return result

    return call
