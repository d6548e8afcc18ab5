"""Attributes that users of NumPy, PyTorch or JAX look for on a tensor, and what to use instead.

Each is a descriptor of its own, since a `__getattr__` would slow every read of an attribute.
"""

from typing import Any

from autotape._core import Tensor
from autotape.numpy._methods import define, method

_USE_A_TAPE = (
    "Compute the loss inside `with at.GradientTape() as tape:` and call tape.gradient(loss, x), "
    "or use at.grad(f)(x)."
)
_WATCH = "Make it an at.Variable, or call tape.watch(x)."
# `as_strided` would apply strides to a copy, and read outside it.
_NOT_STRIDED = (
    "In place of as_strided, use sliding_window_view or an index array; for SciPy's functions, "
    "write `from autotape.scipy import linalg`."
)
_CURES = {
    "at": "Write into it as in NumPy: x[i] = v, x[i] += v or np.add.at(x, i, v), after x.copy().",
    "backward": _USE_A_TAPE,
    "data": "Use x.numpy() for the value, or v.assign(value) to change a variable.",
    "detach": "Use at.stop_gradient(x), or x.numpy() for an ndarray.",
    "grad": _USE_A_TAPE,
    "requires_grad": _WATCH,
    "requires_grad_": _WATCH,
    "resize": "Write x = np.resize(x, shape), or use np.pad.",
}


class _Absent:
    def __init__(self, name: str, cure: str) -> None:
        self.message = f"a tensor has no attribute {name!r}. {cure}"

    def __get__(self, instance: object, owner: object = None) -> Any:
        if instance is None:  # tools that document a class read all its attributes
            return self
        raise AttributeError(self.message)


@method
def __dir__(self: Tensor) -> list[str]:
    return [name for name in object.__dir__(self) if name not in _CURES]


for _name, _cure in _CURES.items():
    define(_name, _Absent(_name, _cure))
define("strides", _Absent("strides", _NOT_STRIDED))
