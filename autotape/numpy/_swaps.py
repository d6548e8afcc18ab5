"""`x[i], x[j] = x[j], x[i]` on rows, which are views.

On an ndarray the second write changes nothing, and row `i` is lost. Yet this is how NumPy's own
`shuffle` treats anything that is no ndarray, and a tensor cannot tell who is asking. So a tensor
swaps the rows, as both kinds of caller intend, and warns that an ndarray would not.
"""

from autotape._core import Tensor, warn
from autotape._core.tensor import twin
from autotape._core.types import Array, Index
from autotape._core.views import view_of

_SWAPPED = (
    "you are shuffling or swapping the rows of a tensor through views. They were swapped, but on "
    "an ndarray `x[i], x[j] = x[j], x[i]` would lose a row. Write x[[i, j]] = x[[j, i]], or "
    "x = x[rng.permutation(len(x))]."
)


def value_to_write(x: Tensor, index: Index, value: Array) -> Array:
    """For `x[index] = value`: the row as it was before a swap began, if this write ends one."""
    source = view_of(value)
    if source is None or source.parent is not x or len(index) != 1 or type(index[0]) is not int:
        return value
    history = source.history
    ends_swap = history.swap == (history.writes, source.index, index)
    if ends_swap and source.writes == history.writes - 1:
        warn(_SWAPPED)
        return twin(value)
    if history.last_slice == index != source.index:  # both rows were read, this one last
        history.swap = history.writes + 1, index, source.index
    return value
