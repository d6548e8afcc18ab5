"""How values enter and leave a functional transform."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from autotape._core import ArgumentError, Tensor
from autotape._core.execute import execute
from autotape._core.following import is_followed, is_followed_elsewhere
from autotape._core.foreign import is_foreign, is_weak
from autotape._core.layouts import imitate
from autotape._core.links import TapeTensor
from autotape._core.reading import snapshot
from autotape._core.rich import warn_if_rich
from autotape._core.tensor import data_of, node_if_any, wrap
from autotape._core.types import Data, Nest, is_a
from autotape._core.views import layout, owns_buffer, view_of
from autotape._ops.structure import identity
from autotape.numpy._conversion import as_mutable, constant, tensor

_NUMPY = (np.ndarray, np.generic)
NUMBERS = (Tensor, *_NUMPY, int, float, complex)


def is_writable(x: object) -> bool:
    """Whether a function could write to `x`, and so should be given a `fresh` one."""
    return type(x) in (Tensor, np.ndarray) and not is_weak(x)


def fresh(x: Any) -> Tensor:
    """A tensor with the value of `x`, and a handle and an identity of its own."""
    if isinstance(x, Tensor):
        copy = execute(identity, (x,))
        return copy if view_of(x) is None or not x.ndim else imitate(copy, layout(x))
    if is_a(x, np.generic | int | float | complex):
        return constant(np.array(x))
    copy = as_mutable(tensor(x))
    warn_if_rich(type(x))
    return imitate(copy, x) if type(x) is np.ndarray and not x.flags.forc else copy


def differentiable(x: object, transform: str) -> Tensor:
    if not isinstance(x, NUMBERS) and not hasattr(x, "__array__"):
        raise ArgumentError(
            f"{transform} cannot differentiate an argument of type {type(x).__name__}"
        )
    result = fresh(x)
    if result.dtype.kind not in "fc":
        raise ArgumentError(
            f"{transform} cannot differentiate with respect to an integer or boolean "
            f"({result.dtype}). Pass floats (2.0, not 2), or leave it out of `argnums`; mark a "
            "dataclass's field with `field(metadata={'static': True})`."
        )
    return result


def as_result(x: object, what: str) -> Tensor:
    """One leaf of a function's result, as it is now."""
    if not isinstance(x, NUMBERS):
        raise ArgumentError(f"{what} must hold arrays or numbers, not {type(x).__name__}")
    return snapshot(x) if isinstance(x, Tensor) else fresh(x)


def _must_stay(x: Tensor) -> bool:
    node = node_if_any(x)
    if node is not None and (is_followed(node) or is_followed_elsewhere(node)):
        return True
    return is_foreign(x) and bool(data_of(x).stays)


def deliver(values: list[Any], arguments: Sequence[object]) -> list[Any]:
    """Results as tensors, if an argument was one or anything follows them; else as NumPy values.

    The list is emptied, so that arrays which nothing else refers to need not be copied.
    """
    handles = [_handle(x) for x in values]
    values.clear()
    if _has_tensor(arguments) or True in [_must_stay(x) for x in handles if isinstance(x, Tensor)]:
        seen: set[TapeTensor] = set()
        return [_adopted(x, seen) if isinstance(x, Tensor) else x for x in handles]
    return [_released(x) if isinstance(x, Tensor) else x for x in handles]


def _has_tensor(values: Sequence[object]) -> bool:
    for x in values:  # noqa: SIM110 (a generator is slower)
        if isinstance(x, Tensor):
            return True
    return False


def _handle(x: object) -> Nest:
    if isinstance(x, Tensor):
        return snapshot(x)
    if isinstance(x, _NUMPY):
        return wrap(x if x.ndim else np.asarray(x)[()])
    return x


def _adopted(x: Tensor, seen: set[TapeTensor]) -> Tensor:
    """Results that happen to be one value get an identity each, in case they become sources."""
    if (node := node_if_any(x)) is None:
        return x if is_foreign(x) else constant(data_of(x))
    if node in seen:
        return identity(x)
    seen.add(node)
    return x


def _released(x: Tensor) -> Data:
    return data_of(x) if owns_buffer(x) else x.numpy()
