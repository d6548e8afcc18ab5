"""A nest as leaves with dotted names, and its structure as plain data."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from autotape._core import ArgumentError, Tensor, Variable, nests
from autotape._core.indexed_slices import IndexedSlices
from autotape._core.records import children_of, is_record
from autotape._core.types import Nest
from autotape.io._format import Arrays, CheckpointError
from autotape.optim import Optimizer
from autotape.random import Generator

Path = tuple[str | int, ...]
NUMBERS = (bool, int, float, complex)


class Place(NamedTuple):
    """A leaf, which is `container[key]` if the container is a mapping or a sequence."""

    leaf: Any
    container: Any
    key: Any


def _name(path: Path) -> str:
    return ".".join(map(str, path)) if path else "value"


def _children(nest: Nest) -> tuple[str, list[tuple[Any, Any]]] | None:
    """What `load` makes of a container, and its keys and children; `None` for a leaf."""
    if isinstance(nest, Mapping):
        return "dict", list(nest.items())
    if isinstance(nest, tuple) and hasattr(nest, "_fields"):
        return "dict", list(zip(nest._fields, nest))
    if is_record(nest):
        return "dict", list(children_of(nest).items())
    children, structure = nests.flatten_until(nest, lambda x: x is not nest)
    if structure.is_leaf() or isinstance(nest, IndexedSlices):
        return None
    return "tuple" if isinstance(nest, tuple) else "list", list(enumerate(children))


class Layout:
    """The `places` of a nest's leaves by name, and its `structure`.

    An optimizer stands for its state, with each slot under the name of the variable that it serves.
    It gets slots, if it has none yet, for the variables that have some among the `stored` names;
    `surplus` are the slots that it has for other variables.
    """

    def __init__(self, nest: Nest, stored: Arrays | None = None) -> None:
        self.places: dict[str, Place] = {}
        self.surplus: list[Variable] = []
        self._optimizers: list[tuple[Path, Optimizer, dict[str, Any]]] = []
        self.structure = self._walk((), Place(nest, None, None))
        leaves = {name: place.leaf for name, place in sorted(self.places.items(), reverse=True)}
        names = {leaf: name for name, leaf in leaves.items() if isinstance(leaf, Variable)}
        for path, optimizer, structure in self._optimizers:
            state = optimizer.state(self._trained(path, optimizer, names, stored))
            structure.update(self._walk(path, Place(state, None, None)))

    def _walk(self, path: Path, place: Place) -> Any:
        nest = place.leaf.state if isinstance(place.leaf, Generator) else place.leaf
        if nest is None:
            return None
        if isinstance(nest, Optimizer):
            self._optimizers.append((path, nest, {}))
            return self._optimizers[-1][-1]  # filled in when every variable has a name
        if (found := _children(nest)) is None:
            return self._add(_name(path), place._replace(leaf=nest))
        kind, items = found
        for key, _ in items:
            if not isinstance(key, str | int):
                raise ArgumentError(f"a checkpoint's keys are strings or integers, not {key!r}")
        holder = getattr(nest, "__dict__", nest) if is_record(nest) else nest
        return {kind: [[k, self._walk((*path, k), Place(x, holder, k))] for k, x in items]}

    def _add(self, name: str, place: Place) -> Any:
        if not isinstance(place.leaf, (Tensor, np.ndarray, np.generic, *NUMBERS)):
            raise ArgumentError(
                "a checkpoint holds variables, tensors, arrays, numbers, optimizers and "
                f"at.random generators, but {name!r} is a {type(place.leaf).__name__}"
            )
        if name in self.places or name == "__metadata__":
            raise ArgumentError(f"the name {name!r} is taken in this checkpoint; rename a key")
        self.places[name] = place
        return {"number" if type(place.leaf) in NUMBERS else "array": name}

    def _trained(
        self, path: Path, optimizer: Optimizer, names: dict[Variable, str], stored: Arrays | None
    ) -> dict[str, Variable]:
        slots = {variable: each for variable, each in optimizer._slots.items() if each}
        if not slots.keys() <= names.keys():
            raise ArgumentError(
                f"the optimizer {_name(path)!r} trains variables that are not in this nest, so its "
                "slots have no names. Add them, or use optimizer.state(variables) in its place."
            )
        if stored is None:
            return {names[variable]: variable for variable in slots}
        trained = {
            name: variable
            for variable, name in names.items()
            if any(_name((*path, slot, name)) in stored for slot in optimizer._slot_names)
        }
        if optimizer._slot_names and not trained and np.any(stored.get(_name((*path, "step")), 0)):
            raise CheckpointError(
                f"the optimizer {_name(path)!r} has taken steps, but the file has none of its "
                f"slots ({', '.join(optimizer._slot_names)}) for the variables in this nest; "
                "nothing changed. Was it saved as another kind, or under other names?"
            )
        self.surplus += [x for v, each in slots.items() if names[v] not in trained for x in each]
        return trained


def rebuild(structure: Any, arrays: Arrays) -> Any:
    """The nest that `Layout.structure` describes."""
    if structure is None:
        return None
    ((kind, content),) = structure.items()
    if kind in ("array", "number"):
        return arrays[content].item() if kind == "number" else arrays[content]
    children = {key: rebuild(child, arrays) for key, child in content}
    return children if kind == "dict" else {"list": list, "tuple": tuple}[kind](children.values())
