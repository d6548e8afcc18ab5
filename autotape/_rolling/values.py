"""What a variable may hold if a loop carries it or two branches join it: a nest of arrays."""

from collections.abc import Iterator, Sequence
from types import CellType
from typing import Any, NamedTuple

import numpy as np

from autotape._compiler.tracing import weakened
from autotape._core import Spec, Tensor
from autotape._core.foreign import is_weak
from autotape._core.orders import UNKNOWN, order_of, set_order
from autotape._core.reading import snapshot
from autotape._core.shapes import dtype_of, same_shape, shape_of
from autotape._core.types import Array, DType, Order, Shape, is_a
from autotape._core.views import as_array, is_scalar
from autotape._ops import primitives as ops


class Unrollable(Exception):
    """A graph's loop might not do what Python's would. The message names the construct."""

    line: str | None = None


class Unlike(Unrollable):
    """Two values cannot share a place in a graph. After one iteration they may."""


class Lost(NamedTuple):
    """In place of a value that is not known. That matters only if it is read."""

    reason: str


UNSET = Lost("is not assigned on every path")
ANYTHING = Lost("has no value yet")  # no path that has this one reads it
_PYTHON_NUMBERS = bool, int, float, complex


def content(cell: CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return UNSET


def fill(cell: CellType, value: object) -> None:
    cell.cell_contents = value
    if value is UNSET:
        del cell.cell_contents


def is_number(x: object) -> bool:
    """Whether it is a Python number, or stands for one."""
    return type(x) in _PYTHON_NUMBERS or (type(x) is Tensor and is_weak(x))


def is_array(x: object) -> bool:
    if type(x) is np.ndarray or is_a(x, np.generic):
        return x.dtype.kind in "biufc"
    return type(x) is Tensor or type(x) in _PYTHON_NUMBERS


def is_mutable(x: object) -> bool:
    return type(x) is np.ndarray or (type(x) is Tensor and not is_scalar(x))


class Kind(NamedTuple):
    shape: Shape
    dtype: DType
    is_number: bool
    is_mutable: bool
    order: Order

    @staticmethod
    def of(x: Array) -> "Kind":
        return Kind(shape_of(x), dtype_of(x), is_number(x), is_mutable(x), order_of(x))

    def joined(self, other: "Kind") -> "Kind":
        if not same_shape(self.shape, other.shape) or self.is_mutable != other.is_mutable:
            raise Unlike(f"has shape {self.shape} and then {other.shape}")
        given = [x.dtype.type(0).item() if x.is_number else x.dtype for x in (self, other)]
        dtype = np.result_type(*given)
        if any(x.dtype != dtype and not x.is_number for x in (self, other)):
            raise Unlike(f"has dtype {self.dtype} and then {other.dtype}")
        order = self.order if self.order == other.order else UNKNOWN
        return Kind(self.shape, dtype, self.is_number and other.is_number, self.is_mutable, order)

    def dressed(self, x: Any) -> Array:
        """A new tensor, or a result that has been computed already, as one of this kind."""
        if not isinstance(x, Tensor):
            return x.item() if self.is_number else x
        if self.is_number:
            return weakened(x)
        return set_order(as_array(x) if self.is_mutable and not x.shape else x, self.order)


class Form(NamedTuple):
    """A leaf has a `Kind` for its `head`, a container its type, and anything else is constant."""

    head: Any
    parts: tuple["Form", ...] | None = None
    keys: tuple[object, ...] = ()

    @staticmethod
    def of(x: Any) -> "Form":
        if is_array(x):
            return Form(Kind.of(x))
        if type(x) is dict:
            return Form(dict, tuple(map(Form.of, x.values())), tuple(x))
        is_record = is_a(x, tuple) and hasattr(x, "_fields") and type(x) is not Lost
        is_sequence = type(x) in (tuple, list) or is_record
        return Form(type(x), tuple(map(Form.of, x))) if is_sequence else Form(x)

    def joined(self, other: "Form") -> "Form":
        """`self` itself, if that will do."""
        if self.head is ANYTHING or other.head is ANYTHING:
            return other if self.head is ANYTHING else self
        if type(self.head) is type(other.head) is Kind:
            return self if (kind := self.head.joined(other.head)) == self.head else Form(kind)
        is_same = self.head is other.head or (type(self.head) is str and self.head == other.head)
        if (
            not is_same
            or self.keys != other.keys
            or len(self.parts or ()) != len(other.parts or ())
        ):
            lost = [x.head for x in (self, other) if type(x.head) is Lost]
            raise Unlike(lost[0].reason if lost else "holds values of different types or lengths")
        parts = tuple(map(Form.joined, self.parts or (), other.parts or ()))
        is_kept = all(new is old for new, old in zip(parts, self.parts or ()))
        return self if is_kept else self._replace(parts=parts)

    @property
    def kinds(self) -> list[Kind]:
        if type(self.head) is Kind:
            return [self.head]
        return [kind for part in self.parts or () for kind in part.kinds]

    @property
    def is_data(self) -> bool:
        """Whether its constants are no objects that one iteration has made."""
        if self.parts is not None:
            return all(part.is_data for part in self.parts)
        return self.head is None or self.head is ANYTHING or type(self.head) in (Kind, str)

    def leaves(self, x: Any) -> list[Array]:
        """Those of a value that fits it. If that is `Lost`, zeros."""
        if type(x) is Lost:
            return [ops.zeros(Spec(kind.shape, kind.dtype)) for kind in self.kinds]
        if self.parts is None:
            return [x] if type(self.head) is Kind else []
        items = x.values() if self.head is dict else x
        return [leaf for part, item in zip(self.parts, items) for leaf in part.leaves(item)]

    def built(self, leaves: Iterator[Array]) -> Any:
        if self.parts is None:
            return next(leaves) if type(self.head) is Kind else self.head
        items = [part.built(leaves) for part in self.parts]
        if self.head is dict:
            return dict(zip(self.keys, items))
        return items if self.head is list else tuple.__new__(self.head, items)


def typed(leaves: Sequence[Array], kinds: Sequence[Kind]) -> list[Array]:
    """As operands."""
    for x, kind in zip(leaves, kinds):
        if type(x) in (int, float) and x and x == x:
            with np.errstate(all="ignore"):
                new = np.asarray(x, kind.dtype).item()
            if new != x and (type(x) is int or not 0.5 < abs(new / x) < 2):
                raise Unlike("a Python number does not fit the type that it is given")
    return [
        ops.cast(snapshot(x), kind.dtype)
        if isinstance(x, Tensor)
        else np.asarray(x, kind.dtype)[()]
        for x, kind in zip(leaves, kinds, strict=True)
    ]


def containers_in(x: Any) -> Iterator[Any]:
    """The lists and dictionaries in a nest."""
    if type(x) in (list, dict):
        yield x
    if is_a(x, tuple | list | dict):
        for part in x.values() if is_a(x, dict) else x:
            if type(part) in (list, tuple, dict) and part is not x:
                yield from containers_in(part)
