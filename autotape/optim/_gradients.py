"""Norms and clipping of gradients, dense or sparse."""

from typing import Any

import numpy as np

from autotape._core import ArgumentError, Tensor, nests
from autotape._core.indexed_slices import IndexedSlices, flatten_gradients
from autotape._core.types import Array, Nest
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array


def squared_magnitude(x: Array) -> Array:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def add_repeated_rows(values: Array, indices: Array, count: int) -> tuple[Array, Array]:
    """Totals, and for each index the place of its row's total. The other places hold zero.

    The shapes do not depend on which rows repeat, so one trace serves every batch.
    """
    rows = ops.cast(indices, np.intp)
    rows = np.where(rows < 0, rows + count, rows)
    places = np.searchsorted(np.sort(rows), rows)
    return ops.add_at(ops.zeros(values), values, places, index=()), places


def _squared_norm(gradients: list[Any]) -> Array:
    total: Array = np.float64(0)
    for g in gradients:
        if isinstance(g, IndexedSlices):
            g, _ = add_repeated_rows(g.values, g.indices, g.shape[0])
        # Gradients that need clipping are the ones whose squares overflow a narrow type.
        total = total + np.sum(squared_magnitude(ops.at_least_double(g)))
    return total


def _flatten(gradients: Nest) -> tuple[list[Any], nests.Structure]:
    leaves, structure = flatten_gradients(gradients)
    return [g if isinstance(g, IndexedSlices) else array(g) for g in leaves], structure


def global_norm(gradients: Nest) -> Array:
    """The Euclidean norm, in float64, of all the elements in a nest of gradients."""
    return np.sqrt(_squared_norm(_flatten(gradients)[0]))


def clip_by_global_norm(gradients: Nest, max_norm: Any) -> Any:
    """A nest of gradients, scaled together so that their `global_norm` is at most `max_norm`.

    `None` stays `None`, and `IndexedSlices` stay sparse.

    >>> at.optim.clip_by_global_norm([np.array([6.0, 8.0]), None], 5.0)
    [array([3., 4.]), None]
    """
    if not isinstance(max_norm, Tensor) and not max_norm > 0:
        raise ArgumentError(f"max_norm must be positive, not {max_norm}")
    leaves, structure = _flatten(gradients)
    squared = _squared_norm(leaves)
    fits = squared <= max_norm * max_norm
    scale = np.where(fits, 1.0, max_norm / np.sqrt(np.where(fits, 1.0, squared)))
    return structure.unflatten(g * ops.cast(scale, np.result_type(g.dtype, 1.0)) for g in leaves)
