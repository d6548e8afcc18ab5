"""A tensor meets a rich array: the library computes if it may, and otherwise there is a warning."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from autotape._core import Tensor
from autotape._core.execute import RAW_TYPES
from autotape._core.following import is_followed, is_followed_elsewhere
from autotape._core.foreign import is_foreign
from autotape._core.reading import read
from autotape._core.rich import is_rich, warn_if_rich
from autotape._core.tensor import node_if_any
from autotape.numpy._conversion import holds_tensor

_PLAIN = RAW_TYPES | {Tensor, type(None), str}
# They are asked for plain values.
_CONVERTERS = {
    np.array, np.asarray, np.full, np.copyto, np.put, np.putmask, np.place, np.put_along_axis,
    np.fill_diagonal,
}  # fmt: skip
# As in SciPy's functions, NumPy itself drops the labels of a Series here.
_UNLABELLED = {
    np.where, np.select, np.dot, np.vdot, np.inner, np.outer, np.tensordot, np.einsum, np.interp,
    np.concatenate, np.stack, np.hstack, np.vstack, np.column_stack, np.append, np.average, np.cov,
    np.corrcoef, np.convolve, np.polyval, np.polyfit, np.bincount, np.linalg.lstsq,
}  # fmt: skip


def rich_among(values: Iterable[Any]) -> list[type]:
    found: list[type] = []
    for x in values:
        if (kind := type(x)) not in _PLAIN:
            found += rich_among(x) if kind in (list, tuple) else [kind] * is_rich(kind)
    return found


def heeded_by(function: Any, kinds: list[type]) -> list[type]:
    """The types that make a difference to the library's `function`, which is no ufunc."""
    if function in _CONVERTERS:
        return []
    if function in _UNLABELLED or function.__module__.startswith("scipy."):
        return [kind for kind in kinds if hasattr(kind, "__array_function__")]
    return kinds


def are_free(values: Iterable[Any]) -> bool:
    """Whether nothing is lost by handing the values to a library as NumPy data."""
    return all(map(_is_free, values))


def _is_free(x: object) -> bool:
    if not isinstance(x, Tensor):
        return are_free(x) if isinstance(x, list | tuple) else not holds_tensor(x)
    node = node_if_any(x := read(x))
    return not (is_foreign(x) or is_followed(node) or is_followed_elsewhere(node))


def goes_to_library(kinds: list[type], arguments: Iterable[Any]) -> bool:
    """Whether a call with rich arguments of these types can be left to the library."""
    if kinds and are_free(arguments):
        return True
    for kind in dict.fromkeys(kinds):
        warn_if_rich(kind)
    return False
