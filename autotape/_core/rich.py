"""Rich arrays: those with labels, masks, units or operators of their own, which a tensor lacks."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np

from autotape._core.errors import warn
from autotape._core.tensor import Tensor

REFUSED = np.ma.MaskedArray, np.matrix  # their plain numbers would hardly ever be right
_TRANSPARENT = {*np.ndarray.__mro__, np.memmap, np.recarray}
# A subclass that overrides only the others computes as an ndarray does.
_BEHAVIOUR = {*vars(np.ndarray)} - {
    "__new__", "__doc__", "__repr__", "__str__", "__format__", "__hash__", "__reduce__",
    "__reduce_ex__", "__setstate__", "__array_finalize__", "__array_priority__",
}  # fmt: skip

MASKED_CURE = "Use plain arrays, such as m.filled(0), and mask with np.where(m.mask, 0, x)."
LABELLED_CURE = "Compute with plain arrays: call .to_numpy() on it first."


def _is_rich(kind: type) -> bool:
    if issubclass(kind, np.ndarray):
        return any(vars(x).keys() & _BEHAVIOUR for x in kind.__mro__ if x not in _TRANSPARENT)
    if issubclass(kind, Tensor | np.generic) or kind.__module__.startswith("autotape."):
        return False
    return any(getattr(kind, name, None) for name in ("__array_ufunc__", "__array_function__"))


is_rich: Callable[[type], bool] = lru_cache(maxsize=256)(_is_rich)


def masks_nothing(x: object) -> bool:
    """Such an array is as good as a plain one, but that NaN stays where it would be masked."""
    return issubclass(type(x), np.ma.MaskedArray) and not np.ma.is_masked(x)


def bare(x: object) -> object:
    """An index or a value to write, of which an ndarray too takes only the plain numbers."""
    return np.asarray(x) if issubclass(type(x), REFUSED) else x


def cure_for(kind: type) -> str:
    if issubclass(kind, np.ma.MaskedArray):
        return MASKED_CURE
    if issubclass(kind, np.matrix):
        return "Call np.asarray on it first, and write @ for its products."
    if hasattr(kind, "to_numpy"):
        return LABELLED_CURE
    for name in ("magnitude", "value"):
        if hasattr(kind, name):
            return f"Take its .{name} first, in the units that you mean."
    return "Call np.asarray on it first."


def warn_if_rich(kind: type) -> None:
    """For a value of this type that is about to be taken for its plain numbers."""
    if is_rich(kind) and not issubclass(kind, REFUSED):
        warn(
            f"This {kind.__name__} is taken for a plain array, so the result loses its labels, "
            f"mask, units and own methods, and may differ from plain Python's. {cure_for(kind)}"
        )
