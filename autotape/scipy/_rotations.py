"""`scipy.spatial.transform`, whose code for the Array API is borrowed."""

from typing import Any

from scipy.spatial.transform import Rotation, Slerp

from autotape._core.types import is_a
from autotape.numpy._borrowing import borrowed
from autotape.numpy._conversion import holds_tensor, tensor
from autotape.numpy._extending import borrow_class


def _on_tensors(x: Any) -> Any:
    """A rotation that was made from NumPy data is bound to SciPy's compiled code."""
    if not is_a(x, Rotation) or not vars(x) or holds_tensor(list(vars(x).values())):
        return x
    ours: Any = object.__new__(_Rotation)
    borrowed(Rotation.__init__)(ours, tensor(Rotation.as_quat(x)), normalize=False)
    return ours


_Rotation: Any = borrow_class(Rotation, _on_tensors)
borrow_class(Slerp, _on_tensors)
_set_item, _power = _Rotation.__setitem__, _Rotation.__pow__


def _assign(self: Any, index: object, value: Any) -> None:
    if holds_tensor(list(vars(value).values())):
        vars(self).update(vars(_on_tensors(self)))
    _set_item(self, index, value)


def _raised(self: Any, n: Any, modulus: None = None) -> Any:
    """SciPy's short cuts for 0, 1 and -1 would lose the derivative in `n`."""
    return (
        _Rotation.from_rotvec(n * self.as_rotvec()) if holds_tensor(n) else _power(self, n, modulus)
    )


_Rotation.__setitem__, _Rotation.__pow__ = _assign, _raised
