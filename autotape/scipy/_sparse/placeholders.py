"""What stands in for an `np.matrix`, and for a matrix that may yet be given followed values."""

import operator
from typing import Any

from autotape._core.types import Array, Func
from autotape.numpy._conversion import Yielding
from autotape.numpy._substitutes import Substitute


class Matrix:
    """A result that would be an `np.matrix`, whose own arithmetic a tensor lacks.

    It has only the ways to get a plain array: `np.asarray`, `.A` and `.A1`.
    """

    __array_ufunc__ = None
    __array__ = Yielding(lambda self, *args, **options: self.A)
    A1 = property(lambda self: self.A.ravel())
    shape = property(lambda self: self.A.shape)

    def __init__(self, values: Array) -> None:
        self.A = values

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"a followed np.matrix has no {name!r}; call np.asarray on it first")


class Unwritten(Substitute):
    """SciPy's own LIL or DOK matrix, which could not take a tensor. `write` turns it into ours."""

    __array_ufunc__ = None
    __hash__ = None  # type: ignore[assignment]

    def __init__(self, plain: Any, write: Func) -> None:
        vars(self).update(_plain=plain, _write=write, _stands_for=plain._stands_for)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_plain"), name)

    def __reduce_ex__(self, protocol: Any) -> Any:
        return operator.getitem, ((self._plain,), 0)


def _forwarded(name: str) -> Func:
    def call(self: Any, *args: Any) -> Any:
        result = getattr(self._plain, name)(*args)
        return Unwritten(result, self._write) if type(result) is type(self._plain) else result

    return call


def _written(name: str) -> Func:
    return lambda self, *args, **options: self._write(self, name, args, options)


for _name in "len iter contains repr eq ne lt le gt ge getitem neg abs pow truediv".split():
    setattr(Unwritten, f"__{_name}__", _forwarded(f"__{_name}__"))
for _name in ("add", "sub", "mul", "matmul"):
    setattr(Unwritten, f"__{_name}__", _forwarded(f"__{_name}__"))
    setattr(Unwritten, f"__r{_name}__", _forwarded(f"__r{_name}__"))

WRITERS = ("__setitem__", "setdiag", "__iadd__", "__isub__", "__imul__", "__itruediv__")
for _name in WRITERS:
    setattr(Unwritten, _name, _written(_name))
