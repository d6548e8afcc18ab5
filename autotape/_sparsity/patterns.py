"""From the path of a seed to the pattern of the Jacobian, by products of boolean matrices."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from autotape._core import ArgumentError
from autotape._core.context import no_scopes
from autotape._sparsity.paths import Frozen, Path
from autotape._sparsity.rules import Factors, Pattern, Use, everything, rule_of


def most_entries(*lengths: int) -> int:
    """That a pattern with sides of these lengths may have."""
    return max(2**23, 128 * max(lengths))


class TooDense(ArgumentError):
    def __init__(self, shape: Sequence[int], reason: str) -> None:
        super().__init__(
            f"the pattern of this {shape[0]:,} by {shape[1]:,} derivative is too dense to help: "
            f"{reason}. Use at.jacrev, at.jacfwd or at.hessian with a chunk_size, or products by "
            "at.jvp, at.vjp or at.hvp. If you know of more zeros, pass the pattern as sparsity=."
        )


class _Edge(NamedTuple):
    source: int
    target: int
    factors: Callable[[], Factors]
    name: str


def _edges(path: Path, traced: Sequence[Frozen], end: int) -> Iterator[_Edge]:
    """Those that lead to `end`, last first."""
    needed = {end}
    for op, params, sources, shapes, indices, targets in reversed(path.steps):
        given = [traced[x] if isinstance(x, int) else x for x in indices]
        integers, rule = [x and x.thawed() for x in given], rule_of(op)
        for target, out in targets:
            use = Use(op, params or {}, shapes, integers, out)
            for i, source in enumerate(sources):
                if source is not None and target in needed:
                    needed.add(source)
                    factors = partial(rule, use, i) if rule else partial(everything, shapes[i], out)
                    yield _Edge(source, target, factors, op.name)


def _reversed(edge: _Edge) -> _Edge:
    def factors() -> Factors:
        return (factor.T for factor in reversed(list(edge.factors())))

    return _Edge(edge.target, edge.source, factors, edge.name)


def _propagated(edges: Sequence[_Edge], start: int, end: int, shape: tuple[int, int]) -> Pattern:
    """Each value's pattern has a row for each of its elements, and a column for each of `start`."""
    width = shape[1]
    patterns = {start: sparse.eye_array(width, dtype=bool, format="csr")}
    last_use = {edge.source: edge for edge in edges}
    for edge in edges:
        pattern = patterns.pop(edge.source) if last_use[edge.source] is edge else None
        pattern = patterns[edge.source] if pattern is None else pattern
        for factor in edge.factors():
            factor = factor.tocsr()
            most = np.minimum(factor @ np.diff(pattern.indptr).astype(np.int64), width).sum()
            if most > most_entries(*shape, *factor.shape):
                raise TooDense(shape, f"after the op `{edge.name}` it has up to {most:,} entries")
            pattern = factor @ pattern
        known = patterns.get(edge.target)
        patterns[edge.target] = pattern if known is None else known + pattern
    return patterns[end]


def _between(edges: list[_Edge], start: int, end: int, shape: tuple[int, int]) -> Pattern:
    try:
        return _propagated(edges[::-1], start, end, shape)
    except TooDense:
        # A value on the way may be dense though the result is not, as in a variance.
        with contextlib.suppress(TooDense):
            return _propagated(list(map(_reversed, edges)), end, start, shape[::-1]).T
        raise


def pattern_of(path: Path, traced: Sequence[Frozen], shape: tuple[int, int]) -> Pattern:
    """Of a Jacobian of this shape: all the entries that any run of the path can give."""
    total = sparse.csr_array(shape, dtype=bool)
    for start, end, is_reverse in path.runs:
        if end is not None and 0 not in shape:
            edges = list(_edges(path, traced, end))
            with no_scopes():
                found = _between(edges, start, end, shape[::-1] if is_reverse else shape)
            total += found.T if is_reverse else found
    return total


def canonical(pattern: Pattern, is_symmetric: bool) -> Pattern:
    """Sorted, and with the narrowest indices, which SciPy's solvers want."""
    pattern = (pattern + pattern.T if is_symmetric else pattern).tocsr()
    pattern.sum_duplicates()
    dtype = sparse.get_index_dtype(maxval=max(pattern.nnz, *pattern.shape))
    parts = pattern.data, pattern.indices.astype(dtype), pattern.indptr.astype(dtype)
    return sparse.csr_array(parts, pattern.shape)
