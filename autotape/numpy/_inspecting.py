"""Functions that ask about an array's shape, dtype or identity, and so lose no derivative."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from autotape._core import Tensor
from autotape._core.foreign import Foreign, is_weak
from autotape._core.types import Array, ArrayLike
from autotape._core.views import as_view, lineage
from autotape.numpy._conversion import array
from autotape.numpy._dispatch import implements
from autotape.numpy._leaving import shown

implements(np.shape)(lambda a: array(a).shape)
implements(np.ndim)(lambda a: array(a).ndim)


@implements(np.size)
def size(a: Array, axis: Any = None) -> Any:
    a = array(a)
    return a.size if axis is None else math.prod([a.shape[i] for i in np.ravel(axis)])


def _answer_with(stand_in: Callable[[Tensor], Any], *functions: object) -> None:
    """Let NumPy answer, with each tensor replaced by as much of it as the question needs."""

    def replace(x: ArrayLike) -> Any:
        return stand_in(x) if isinstance(x, Tensor) else x

    def answer(function: Any, /, *args: Any, **kwargs: Any) -> Any:
        return function(*map(replace, args), **{key: replace(x) for key, x in kwargs.items()})

    for function in functions:
        implements(function)(partial(answer, function))


def _blank(x: Tensor) -> Any:
    return np.broadcast_to(x.dtype.type(0), x.shape)


def _type_for_promotion(x: Tensor) -> Any:
    """In a trace, a weak tensor stands for a Python number."""
    return x.dtype.type(0).item() if is_weak(x) else x.dtype


_answer_with(_type_for_promotion, np.result_type)
_answer_with(lambda x: x.dtype, np.can_cast)
_answer_with(_blank, np.common_type, np.einsum_path)
_answer_with(_blank, np.diag_indices_from, np.tril_indices_from, np.triu_indices_from)


def _text(function: Any, x: Tensor, /, *args: Any, **kwargs: Any) -> str:
    data = shown(x)
    return str(data) if isinstance(data, Foreign) else function(np.asarray(data), *args, **kwargs)


for _function in (np.array2string, np.array_repr, np.array_str):
    implements(_function)(partial(_text, _function))


def root_of(x: Tensor) -> Tensor:
    """The tensor that `x` is a view of, or `x` itself."""
    return lineage(x)[-1]


def _addresses(x: Tensor) -> Any:
    """A number for each real element of the root that `x` shows."""
    root = root_of(x)
    is_complex = root.dtype.kind == "c"
    numbers = np.arange(root.size * (1 + is_complex), dtype=float)
    whole = numbers.view(complex if is_complex else float).reshape(root.shape)
    return np.ravel(as_view(x, whole)).view(float)


@implements(np.may_share_memory)
def may_share_memory(a: ArrayLike, b: ArrayLike, /, max_work: object = 0) -> bool:
    if not isinstance(a, Tensor) or not isinstance(b, Tensor) or root_of(a) is not root_of(b):
        return False
    first, second = _addresses(a), _addresses(b)
    return bool(a.size and b.size and first.min() <= second.max() and second.min() <= first.max())


@implements(np.shares_memory)
def shares_memory(a: Array, b: Array, /, max_work: object = -1) -> bool:
    """Whether a write to one would show in the other."""
    return may_share_memory(a, b) and bool(np.isin(_addresses(a), _addresses(b)).any())
