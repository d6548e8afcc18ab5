"""`scipy.spatial.transform`, whose code for the Array API is borrowed."""

from typing import Any

from scipy.spatial.transform import Rotation, Slerp

from autotape._core.types import is_a
from autotape.numpy._borrowing import borrow_class, borrowed
from autotape.numpy._conversion import holds_tensor, tensor


def _on_tensors(x: Any) -> Any:
    """A rotation that was made from NumPy data is bound to SciPy's compiled code."""
    if not is_a(x, Rotation) or not vars(x) or holds_tensor(list(vars(x).values())):
        return x
    ours: Any = object.__new__(_Rotation)
    borrowed(Rotation.__init__)(ours, tensor(Rotation.as_quat(x)), normalize=False)
    return ours


_Rotation = borrow_class(Rotation, _on_tensors)
borrow_class(Slerp, _on_tensors)
