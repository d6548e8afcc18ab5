"""Models as flat collections: all their variables by name, or all their numbers in one vector."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

import numpy as np

from autotape._autodiff.boundary import NUMBERS, deliver, fresh
from autotape._autodiff.walker import ATOMS
from autotape._core import ArgumentError, ShapeError, Tensor, Variable
from autotape._core.indexed_slices import IndexedSlices, flatten_gradients
from autotape._core.library import is_library_class
from autotape._core.records import reflected
from autotape._core.shapes import spec_of
from autotape._core.types import Array, Nest, is_a
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array
from autotape.optim import Optimizer

_Path = tuple[object, ...]
_HOLD_NONE = (*ATOMS, np.ndarray, Tensor, type, ModuleType, FunctionType)


def _members(x: Any) -> Iterable[tuple[object, object]]:
    if is_a(x, Mapping):
        yield from x.items()
    elif is_a(x, (list, tuple, deque)):
        yield from zip(x._fields, x) if hasattr(x, "_fields") else enumerate(x)
    elif is_a(x, (set, frozenset)):
        yield from ((None, item) for item in x)
    attributes = dict(getattr(x, "__dict__", {}))
    for cls in itertools.filterfalse(is_library_class, reversed(type(x).__mro__)):
        slots = [name for name, slot in vars(cls).items() if type(slot) is MemberDescriptorType]
        attributes |= {name: getattr(x, name, None) for name in slots}
    is_own = not is_library_class(type(x))
    yield from (item for item in attributes.items() if is_own or item[0][:1] != "_")


def _search(root: object) -> tuple[dict[Variable, _Path], list[tuple[_Path, Optimizer]]]:
    """Depth first, so that a shared variable has the name under which it was first stored."""
    paths: dict[Variable, _Path] = {}
    optimizers, seen = [], dict[int, object]()
    pending: list[tuple[_Path, object]] = [((), root)]
    while pending:
        path, x = pending.pop()
        if is_a(x, Variable):
            if paths.get(x, (None,)).count(None):  # an item of a set has no name of its own
                paths[x] = path
        elif not is_a(x, _HOLD_NONE) and id(x) not in seen:
            seen[id(x)] = x
            if is_a(x, Optimizer):
                optimizers.append((path, x))
            pending += reversed([((*path, key), item) for key, item in _members(x)])
    return paths, optimizers


def variables(obj: object) -> dict[str, Variable]:
    """Every `Variable` that `obj` holds, once, named by its path through attributes and items.

    The order is that in which they were stored. The result suits a tape, an optimizer and `at.io`.

    >>> class Model:
    ...     def __init__(self):
    ...         self.layers = [{"w": at.Variable(1.0)}, {"w": at.Variable(2.0)}]
    >>> list(at.variables(Model()))
    ['layers.0.w', 'layers.1.w']
    """
    paths, optimizers = _search(obj)
    for home, optimizer in optimizers:  # named as in a checkpoint
        trained = {v: paths[v] for v in list(paths) if optimizer._slots.get(v)}
        for v, path in trained.items():
            for name, slot in zip(optimizer._slot_names, optimizer._slots[v]):
                paths.setdefault(slot, (*home, name, *path))
    found: dict[str, Variable] = {}
    for variable, path in paths.items():
        name = ".".join(map(str, path)) or "value"
        if None in path or found.setdefault(name, variable) is not variable:
            cause = "lies in a set" if None in path else "has the name of another"
            raise ArgumentError(f"the variable at {name!r} {cause}; give each a place of its own")
        if (names := reflected.get()) is not None:
            names.update(key for key in path if type(key) is str)
    return found


def _inexact(x: object) -> Tensor:
    x = x.to_dense() if isinstance(x, IndexedSlices) else x
    if not isinstance(x, NUMBERS):
        raise ArgumentError(f"ravel takes arrays and floats, not a {type(x).__name__}")
    if (tensor := fresh(x)).dtype.kind not in "fc":
        raise ArgumentError(
            f"ravel takes floating and complex values, as it could not restore {tensor.dtype} "
            "from a vector that has moved. Write 2.0 for 2, or keep it out of the nest."
        )
    return tensor


def ravel(nest: Nest) -> tuple[Array, Callable[[Array], Nest]]:
    """`(vector, unravel)`: the numbers of a nest in one vector, and the function that undoes it.

    `unravel` gives each leaf its shape and dtype again. Both directions are differentiable.

    >>> vector, unravel = at.ravel({"a": 1.0, "b": np.array([2.0, 3.0])})
    >>> vector
    array([1., 2., 3.])
    >>> unravel(2 * vector)["b"]
    array([4., 6.])
    """
    leaves, structure = flatten_gradients(nest)
    tensors = list(map(_inexact, leaves))
    specs = list(map(spec_of, tensors))
    edges = list(itertools.accumulate((x.size for x in tensors), initial=0))
    dtype = np.result_type(*[x.dtype for x in tensors] or [np.dtype(float)])
    parts = [ops.cast(ops.reshape(x, shape=(x.size,)), dtype) for x in tensors]

    def unravel(vector: Array) -> Nest:
        whole = fresh(array(vector))
        if whole.shape != (edges[-1],):
            raise ShapeError(f"unravel needs a vector of shape ({edges[-1]},), not {whole.shape}")
        pieces = [ops.getitem(whole, index=(slice(*cut),)) for cut in itertools.pairwise(edges)]
        pieces = [ops.fit(ops.reshape(x, shape=y.shape), y) for x, y in zip(pieces, specs)]
        return structure.unflatten(deliver(pieces, [vector]))

    # A variable's vector is for an outside optimizer, unless something follows it.
    given = [x for x in leaves if type(x) is Tensor]
    return deliver([ops.join(parts, 0) if parts else np.zeros(0)], given)[0], unravel
