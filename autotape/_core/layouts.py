"""What follows from a tensor's strides in NumPy, or from not knowing them."""

import weakref

from autotape._core.context import current
from autotape._core.errors import WriteError
from autotape._core.orders import UNKNOWN, order_of, set_order
from autotape._core.tensor import Tensor
from autotape._core.types import Array, NDArray
from autotape._core.views import history_of, layout, lineage

_UNORDERED = (
    "this depends on the memory order that NumPy would give the array, which is not known here. "
    "Name the order as 'C' or 'F', or take x.copy() first."
)


def deciding_layout(x: Array) -> NDArray:
    """`layout`, for a result whose very values depend on it."""
    if (strided := layout(x)) is None:
        raise WriteError(_UNORDERED)
    for scope in current().entered:
        scope.showed_order = True
    return strided


def imitate(tensor: Tensor, original: NDArray | None) -> Tensor:
    """Let a new tensor that stands for `original` reshape as that would, gaps and all."""
    if original is None:
        return set_order(tensor, UNKNOWN)
    if not original.flags.forc:
        history_of(tensor).original = original
    return set_order(tensor, order_of(original))


def in_doubt(copy: Tensor, source: Tensor) -> Tensor:
    """`copy`, which NumPy may have made a view of `source`. A write to either spoils the other."""
    history = history_of(source)
    group = history.doubtful or [weakref.ref(lineage(source)[-1])]
    group[:] = [ref for ref in group if ref() is not None]
    group.append(weakref.ref(copy))
    history.doubtful = history_of(copy).doubtful = group
    return copy
