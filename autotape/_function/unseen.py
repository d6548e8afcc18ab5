"""The plain data of a compiled call's operands."""

import numpy as np

from autotape._core import Tensor
from autotape._core.context import current
from autotape._core.execute import RAW_TYPES
from autotape._core.following import unseen_by
from autotape._core.reading import refreshed
from autotape._core.tensor import data_of, node_if_any
from autotape._core.types import Arrays, Data


def unseen_data(operands: Arrays) -> list[Data] | None:
    """The NumPy data of the operands, unless a scope of any thread has to see the call."""
    context, arrays = current(), []
    if context.active:
        return None
    for x in operands:
        if type(x) is float:
            x = np.float64(x)
        elif isinstance(x, Tensor):
            node = node_if_any(refreshed(x))
            if node is not None and node._link is not None and unseen_by([node], context):
                return None
            x = data_of(x)
        if type(x) not in RAW_TYPES:
            return None
        arrays.append(x)
    return arrays
