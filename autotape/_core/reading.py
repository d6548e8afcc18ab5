"""Reading a tensor in the sight of the active scopes."""

from collections.abc import Callable
from typing import NoReturn

from autotape._core.context import current
from autotape._core.following import VARIABLE_WATCHERS, check_escape, read_unseen
from autotape._core.foreign import Answer, Foreign, concrete
from autotape._core.links import TapeTensor
from autotape._core.tensor import Tensor, node_of, twin, wrap
from autotape._core.types import Array, Data


def refreshed(tensor: Tensor) -> Tensor:
    """`tensor` itself, brought up to date if it is a view."""
    if tensor._view is not None:
        tensor._view.refresh(tensor)
    return tensor


def read(tensor: Tensor) -> Tensor:
    """The tensor's present value, as the active scopes see it. May be `tensor` itself."""
    if tensor._view is not None:
        tensor._view.refresh(tensor)
    context = current()
    if type(tensor) is Tensor:
        for interceptor in context.interceptors:
            tensor = interceptor.read(tensor)
        return tensor
    if VARIABLE_WATCHERS and not context.entered and tensor.trainable:
        return wrap(tensor._data, read_unseen(node_of(tensor)))
    for scope in reversed(context.active):
        if type(tensor) is not Tensor or scope in context.interceptors:
            tensor = scope.read(tensor)
    return twin(tensor)


def snapshot(tensor: Tensor) -> Tensor:
    """A handle on the present value that later writes to `tensor` leave alone."""
    return twin(read(tensor))


def identity_of(tensor: Tensor) -> TapeTensor:
    """The node that reads of `tensor` have here, without reading it."""
    for interceptor in current().interceptors:
        tensor = interceptor.stand_in(tensor)
    return node_of(tensor)


def plain_data(tensor: Tensor, action: str) -> Data:
    """The tensor's own NumPy data, provided that no derivative is lost by taking it."""
    tensor = read(tensor)
    check_escape(tensor._node, action)
    return concrete(tensor, action)


def decided(tensor: Array, kind: Callable[[Data], Answer], for_all: bool = False) -> Answer:
    """`bool`, `int` or `operator.index` of the tensor, to steer Python."""
    data = read(tensor)._data
    if not isinstance(data, Foreign):
        return kind(data)
    return data.decide_for_all(kind) if for_all else data.decide(kind)


def _no_mask(tensor: Tensor) -> NoReturn:
    plain_data(tensor, "Mixing with a masked array")
    raise AttributeError("a tensor has no mask")


# numpy.ma takes the field `_data` of any object without asking, and then looks for this one.
Tensor._mask = property(_no_mask)  # type: ignore[attr-defined]
