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


def possible_aliases(x: Tensor) -> list[Tensor]:
    """Its root, and the others that `in_doubt` has put with that."""
    group = history_of(x).doubtful
    return [y for ref in group if (y := ref()) is not None] if group else lineage(x)[-1:]


def in_doubt(copy: Tensor, source: Tensor) -> Tensor:
    """`copy`, which in NumPy may be a view of `source`. A write to either spoils the other."""
    members = {id(x): x for x in possible_aliases(source) + possible_aliases(copy)}
    group = list(map(weakref.ref, members.values()))
    for x in members.values():
        history_of(x).doubtful = group
    return copy
