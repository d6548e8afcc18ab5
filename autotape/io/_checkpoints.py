"""`save`, `load` and `restore`."""

import json
from collections.abc import Iterator, MutableMapping, MutableSequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from autotape._core import ArgumentError, StateError, Tensor, Variable
from autotape._core.context import current
from autotape._core.foreign import concrete
from autotape._core.reading import read
from autotape._core.shapes import dtype_of, shape_of
from autotape._core.types import Nest, is_a
from autotape._storage import Location, read_file, write_file
from autotape.io._format import Arrays, CheckpointError, decode, encode
from autotape.io._naming import NUMBERS, Layout, Place, rebuild

_PROBLEMS_SHOWN = 10


def _refuse_in_a_trace(action: str) -> None:
    if current().interceptors:
        raise StateError(
            f"at.io.{action} would run once, while the function is traced, and not at each call. "
            "Call it between the calls of the compiled function."
        )


@contextmanager
def _reading(url: Location) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise CheckpointError(f"cannot read {url}: {error}") from None
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise CheckpointError(f"cannot read {url}: its metadata is damaged ({error!r})") from None


def _value(name: str, leaf: object) -> Any:
    if isinstance(leaf, np.ma.MaskedArray):
        raise CheckpointError(f"{name!r} is a masked array; save its .data and its .mask apart")
    return np.asarray(concrete(read(leaf), "Saving") if isinstance(leaf, Tensor) else leaf)


def save(url: Location, nest: Nest, *, storage_options: dict[str, Any] | None = None) -> None:
    """Write a nest of variables, tensors, arrays, numbers, optimizers and generators to one file.

    A leaf is named by its keys, joined with dots. The file is replaced in one step, so a crash or
    a full disk leaves the previous one whole. `storage_options` go to fsspec.
    """
    _refuse_in_a_trace("save")
    layout = Layout(nest)
    arrays = {name: _value(name, place.leaf) for name, place in layout.places.items()}
    write_file(url, encode(arrays, layout.structure), storage_options)


def load(url: Location, *, storage_options: dict[str, Any] | None = None) -> Any:
    """The nest that `save` wrote, with NumPy arrays for its variables, tensors and arrays.

    A safetensors file from another tool gives a flat dictionary. bfloat16 and 8-bit floats become
    float32, without rounding.
    """
    data = read_file(url, storage_options)
    with _reading(url):
        arrays, structure = decode(data)
        return arrays if structure is None else rebuild(json.loads(structure), arrays)


def restore(
    url: Location,
    nest: Nest,
    *,
    partial: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> Any:
    """Give each leaf of `nest` its saved value, in place, and return `nest`.

    Every name, shape and dtype is checked first, and on an error nothing changes. With `partial`,
    the file may hold more than `nest` does. An optimizer need not have taken a step yet. A number
    is replaced in the list, dictionary or dataclass that holds it.
    """
    _refuse_in_a_trace("restore")
    data = read_file(url, storage_options)
    with _reading(url):
        arrays, _ = decode(data)
    del data
    layout = Layout(nest, arrays)
    if problems := list(_mismatches(layout.places, arrays, partial)):
        if (more := len(problems) - _PROBLEMS_SHOWN) > 0:
            problems[_PROBLEMS_SHOWN:] = [f"and {more} more"]
        raise CheckpointError("\n  ".join([f"{url} does not fit, so nothing changed:", *problems]))
    for name, place in layout.places.items():
        _check_writable(name, place)
    for name, place in layout.places.items():
        _assign(place, arrays.pop(name))
    for slot in layout.surplus:  # it was made after the save, and started from zero
        slot.assign(np.zeros(slot.shape, slot.dtype))
    return nest


def _mismatches(places: dict[str, Place], arrays: Arrays, partial: bool) -> Iterator[str]:
    for name, (leaf, _, _) in places.items():
        if name not in arrays:
            yield f"{name!r} is not in the file"
        elif (saved := arrays[name]).shape != shape_of(leaf):
            yield f"{name!r} has shape {shape_of(leaf)}, but {saved.shape} in the file"
        elif saved.dtype.name != dtype_of(leaf).name:
            yield f"{name!r} has dtype {dtype_of(leaf)}, but {saved.dtype} in the file"
    if not partial:
        for name in sorted(arrays.keys() - places.keys()):
            yield f"{name!r} is only in the file (partial=True would leave it there)"


def _check_writable(name: str, place: Place) -> None:
    leaf = place.leaf
    if is_a(leaf, np.ndarray):
        if not leaf.flags.writeable:
            raise ArgumentError(f"cannot restore {name!r} into a read-only array")
    elif not isinstance(leaf, Tensor):
        if not isinstance(place.container, MutableMapping | MutableSequence):
            raise ArgumentError(
                f"cannot restore the number {name!r} in place; keep it in a dictionary, a list or "
                "an at.Variable"
            )
    elif not isinstance(leaf, Variable):
        leaf[...] = leaf  # raises for a read-only view


def _assign(place: Place, value: Any) -> None:
    leaf, container, key = place
    if isinstance(leaf, Variable):
        leaf.assign(value)
    elif isinstance(leaf, Tensor | np.ndarray):
        leaf[...] = value
    else:
        container[key] = value.item() if type(leaf) in NUMBERS else value[()]
