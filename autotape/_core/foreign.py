"""Tensor data that is not a NumPy array."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np

from autotape._core.context import Scope
from autotape._core.op import Op
from autotape._core.tensor import data_of
from autotape._core.types import Array, Data, DType, Home, Params, Result, Shape, Values

Answer = TypeVar("Answer", bound=int)


class Foreign:
    """A value that is traced, batched, on a device or still to be computed."""

    __slots__ = ()
    shape: Shape
    dtype: DType
    owner: Scope | None = None  # the interpreter that it belongs to, if any
    home: Home = None
    weak = False  # it stands for a Python number, and adopts others' dtypes

    @property
    def stays(self) -> bool:
        """Whether a transform must return it as a tensor rather than as NumPy data."""
        return self.owner is not None

    @property
    def stands_in(self) -> bool:
        """Whether it takes the place of a plain value in the user's code."""
        return self.owner is not None

    def settled(self) -> Data:
        """The data that it becomes, if it is still to be computed."""
        return self

    def at_hand(self) -> Data:
        """NumPy data that holds all its elements, if that costs nothing; or else `None`."""
        return None

    def constant(self) -> Data:
        """Its NumPy value if that is the same at every call and for every example, or `None`."""
        return None

    def left_behind(self) -> Data:
        """The NumPy value that plain Python would have now that its interpreter has closed."""
        return self.constant()

    def lent(self, copy: bool) -> Data:
        """An array on its device for another library, or `None` if only the host can lend it."""
        return None

    def shown(self) -> Data:
        """What to print."""
        return self if self.owner else self.concrete("printing")

    def compute(self, op: Op, values: Values, params: Params) -> Result:
        """Run an op on this data that no active interpreter claimed."""
        raise NotImplementedError

    def concrete(self, action: str) -> Data:
        """The NumPy value, or an error that says why `action` cannot have it."""
        raise NotImplementedError

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Data:
        """For numpy.ma, which takes this out of its tensor."""
        return np.array(self.concrete("Mixing with a masked array"), dtype)

    def decide(self, kind: Callable[[Data], Answer]) -> Answer:
        """`kind(value)`, for `bool`, `int` or `operator.index`, to steer Python."""
        return kind(self.concrete(f"{kind.__name__}()"))

    def decide_for_all(self, kind: Callable[[Data], Answer]) -> Answer:
        """As `decide`, and for a batch too if its examples agree."""
        return self.decide(kind)


# These take a tensor or its data.


def is_foreign(x: Array) -> bool:
    return isinstance(data_of(x), Foreign)


def owner_of(x: Array) -> Scope | None:
    return data.owner if isinstance(data := data_of(x), Foreign) else None


def home_of(x: Array) -> Home:
    return data.home if isinstance(data := data_of(x), Foreign) else None


def is_weak(x: Array) -> bool:
    """Whether `x` is a Python number, or stands for one in a trace."""
    data = data_of(x)
    return data.weak if isinstance(data, Foreign) else type(x) in (int, float, complex)


def concrete(x: Array, action: str) -> Data:
    return data.concrete(action) if isinstance(data := data_of(x), Foreign) else data


def settled(data: Data) -> Data:
    return data.settled() if isinstance(data, Foreign) else data


def at_hand(x: Array) -> Data:
    return data.at_hand() if isinstance(data := data_of(x), Foreign) else data
