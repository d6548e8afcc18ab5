"""The plain data of a compiled call's operands."""

import numpy as np

from autotape._core import Tensor
from autotape._core.context import current
from autotape._core.execute import RAW_TYPES
from autotape._core.following import unseen_by
from autotape._core.reading import refreshed
from autotape._core.tensor import data_of, node_if_any
from autotape._core.types import Arrays, Data


def is_unseen(x: Tensor) -> bool:
    """Whether no recorder of another thread follows it."""
    node = node_if_any(refreshed(x))
    return node is None or node._link is None or not unseen_by([node], current())


def unseen_data(operands: Arrays) -> list[Data] | None:
    """The NumPy data of the operands, unless a scope of any thread has to see the call."""
    if current().active:
        return None
    arrays = []
    for x in operands:
        if type(x) is float:
            x = np.float64(x)
        elif isinstance(x, Tensor):
            if not is_unseen(x):
                return None
            x = data_of(x)
        if type(x) not in RAW_TYPES:
            return None
        arrays.append(x)
    return arrays
