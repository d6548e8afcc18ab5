"""The collectives, on nests."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from autotape._autodiff.boundary import as_result, deliver
from autotape._core import ArgumentError, Op, Spec, Variable, nests
from autotape._core.context import current
from autotape._core.indexed_slices import IndexedSlices, flatten_gradients
from autotape._core.types import Array, Arrays, Nest
from autotape._ops.joining import join
from autotape._ops.linear import reshape, zeros
from autotape._ops.structure import cast
from autotape.distributed import _ops as ops
from autotape.distributed._world import size


def _tensors(leaves: Sequence[object]) -> list[Array]:
    return [as_result(x, "a nest that ranks exchange") for x in leaves]


def _exchange(op: Op, what: str, tensors: Arrays, **params: object) -> list[Array]:
    if size() == 1:  # no op, so nothing stands in the compiler's way
        return [x[None].copy() if op is ops.all_gather else x.copy() for x in tensors]
    return list(op(*tensors, what=what, ranks=size(), **params))


def barrier() -> None:
    """Wait until every rank has got here."""
    _exchange(ops.all_reduce, "barrier()", _tensors([0]))


def broadcast(nest: Any, root: int = 0) -> Any:
    """The values that `nest` has on rank `root`. Variables in the nest are assigned them too."""
    if root not in range(size()):
        raise ArgumentError(f"root must be a rank, from 0 to {size() - 1}, not {root!r}")
    leaves, structure = nests.flatten(nest)
    what = f"broadcast({structure}, root={root})"
    results = _exchange(ops.broadcast, what, _tensors(leaves), root=int(root))
    for i, leaf in enumerate(leaves):
        if isinstance(leaf, Variable):
            leaf.assign(results[i])
    return structure.unflatten(deliver(results, leaves))


def all_gather(nest: Nest) -> Nest:
    """Each leaf of `nest` from every rank, stacked on a new first axis in the order of ranks."""
    leaves, structure = nests.flatten(nest)
    if any(isinstance(x, IndexedSlices) for x in flatten_gradients(nest)[0]):
        raise ArgumentError("all_gather cannot stack IndexedSlices; use all_reduce or .to_dense()")
    results = _exchange(ops.all_gather, f"all_gather({structure})", _tensors(leaves))
    return structure.unflatten(deliver(results, leaves))


def all_reduce(nest: Nest, reduction: Literal["sum", "mean"] = "sum") -> Nest:
    """The sum or the mean over ranks of each leaf of `nest`. `None` stays `None`.

    Small arrays travel together. An `IndexedSlices` stays sparse: the result lists the rows of
    every rank. Ranks may have different numbers of rows, except inside `at.function`.
    """
    if reduction not in ("sum", "mean"):
        raise ArgumentError(f"the reduction must be 'sum' or 'mean', not {reduction!r}")
    arguments, whole = nests.flatten(nest)
    what = f"all_reduce({whole}, {reduction!r})"
    leaves, structure = flatten_gradients(nest)
    sparse = [x for x in leaves if isinstance(x, IndexedSlices)]
    dense = _tensors([x for x in leaves if not isinstance(x, IndexedSlices)])
    dense = [cast(x, int) if x.dtype == bool else x for x in dense]
    sums = iter(_exchange(ops.all_reduce, what, dense) if dense or not sparse else ())
    rows = iter(_all_rows(what, sparse) if sparse else ())
    results = [next(rows if isinstance(x, IndexedSlices) else sums) for x in leaves]
    if reduction == "mean":
        results = [x / size() for x in results]
    return whole.unflatten(deliver(nests.flatten(structure.unflatten(results))[0], arguments))


def _all_rows(what: str, sparse: list[IndexedSlices]) -> list[IndexedSlices]:
    parts = _tensors([part for x in sparse for part in (x.values, x.indices)])
    if current().interceptors:  # the shapes in a trace cannot depend on other ranks
        stacks = _exchange(ops.all_gather, what, parts)
        joined = [reshape(x, shape=(size() * x.shape[1], *x.shape[2:])) for x in stacks]
    else:
        (counts,) = ops.all_gather(np.array([len(x) for x in parts]), what=what, ranks=size())
        padded = [
            join([x, zeros(Spec((int(longest) - len(x), *x.shape[1:]), x.dtype))], 0)
            for x, longest in zip(parts, counts.max(axis=0))
        ]
        joined = [
            join([x[rank, :count] for rank, count in enumerate(column)], 0)
            for x, column in zip(_exchange(ops.all_gather, what, padded), counts.T)
        ]
    return list(map(IndexedSlices, joined[::2], joined[1::2], [x.shape for x in sparse]))
