"""Which columns and rows can share a pass, and where each entry is then found.

The colours that a row has seen are the bits of one integer, so the cost follows the number of
entries even where a row is full.
"""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from autotape._core.types import NDArray
from autotape._sparsity.rules import Pattern


class Colouring(NamedTuple):
    """A colour is a pass, in which its lines are seeded together. Colour -1 is in no pass."""

    columns: NDArray  # for forward passes
    rows: NDArray  # for reverse passes
    counts: tuple[int, int]  # of each kind
    places: NDArray  # of each stored entry, in the results of all passes laid end to end


def _excess(pattern: Pattern) -> NDArray:
    """Long rows come first. Those of about the usual length keep their order, which suits grids."""
    lengths = np.diff(pattern.indptr)
    return np.where(lengths * np.count_nonzero(lengths) > 2 * pattern.nnz, lengths, 0)


def _in_turn(pattern: Pattern, priorities: NDArray) -> Iterator[tuple[int, list[int]]]:
    """Each row that has entries, with their columns."""
    order = np.argsort(-priorities, stable=True)
    columns, starts = pattern.indices.tolist(), pattern.indptr.tolist()
    for i in order[np.diff(pattern.indptr)[order] > 0].tolist():
        yield i, columns[starts[i] : starts[i + 1]]


def _first_fit(pattern: Pattern, priorities: NDArray) -> NDArray:
    colours, seen = [-1] * pattern.shape[0], [0] * pattern.shape[1]
    for i, line in _in_turn(pattern, priorities):
        taken = 0
        for j in line:
            taken |= seen[j]
        bit = ~taken & (taken + 1)
        for j in line:
            seen[j] |= bit
        colours[i] = bit.bit_length() - 1
    return np.array(colours, np.int32)


def _colour_rows(pattern: Pattern) -> NDArray:
    """Rows of one colour share no column. A second round, last colour first, never needs more."""
    colours = _first_fit(pattern, _excess(pattern))
    return colours if _count(colours) == _longest(pattern.indices) else _first_fit(pattern, colours)


def _colour_symmetric(pattern: Pattern) -> NDArray:
    """Each entry, or its mirror image, is alone in its row in the pass of the lower colour."""
    size = pattern.shape[0]
    colours, seen = [-1] * size, [0] * size
    read = [-1] * size  # the colours that each row is read in: all, until it has its own
    for i, line in _in_turn(pattern, _excess(pattern)):
        taken = seen[i]
        for j in line:
            taken |= seen[j] & read[j]
        bit = ~taken & (taken + 1)
        for j in line:
            seen[j] |= bit
        colours[i], read[i] = bit.bit_length() - 1, 2 * bit - 1
    return np.array(colours, np.int32)


def _count(colours: NDArray) -> int:
    return int(colours.max(initial=-1)) + 1


def _narrow(places: NDArray) -> NDArray:
    return places.astype(np.int32) if places.max(initial=0) < 2**31 else places


def _cost(forward: int, reverse: int) -> int:
    """With passes of both kinds, the function runs once more."""
    return forward + reverse + bool(forward and reverse)


def _longest(lines: NDArray) -> int:
    return int(np.bincount(lines).max(initial=0))


def _splits(lines: NDArray) -> list[NDArray]:
    """Masks of the entries whose lines are more than twice as long as all the others."""
    lengths = np.bincount(lines)[lines]
    distinct = np.flatnonzero(np.bincount(lengths))
    return [lengths > short for short, long in itertools.pairwise(distinct) if long > 2 * short]


def _part(pattern: Pattern, kept: NDArray) -> Pattern:
    part = pattern.copy()
    part.data = kept.copy()
    part.eliminate_zeros()
    return part


def colour(pattern: Pattern) -> Colouring:
    """By columns, by rows, or by both where some lines are long: whichever takes fewest passes."""
    rows, columns = pattern.tocoo().coords

    def least_cost(by_rows: NDArray) -> int:
        return _cost(_longest(rows[~by_rows]), _longest(columns[by_rows]))

    # Each candidate is a mask of the entries that reverse passes would give.
    none = np.zeros(pattern.nnz, bool)
    candidates = [none, ~none, *_splits(rows), *[~mask for mask in _splits(columns)]]
    first, *others = sorted(candidates, key=least_cost)
    best = _by_both(pattern, rows, columns, first)
    for by_rows in others:
        if least_cost(by_rows) < _cost(*best.counts):
            found = _by_both(pattern, rows, columns, by_rows)
            best = min(best, found, key=lambda colouring: _cost(*colouring.counts))
    return best


def _by_both(pattern: Pattern, rows: NDArray, columns: NDArray, by_rows: NDArray) -> Colouring:
    """`by_rows` takes whole rows or whole columns, so the parts do not disturb each other."""
    height, width = pattern.shape
    forward = _colour_rows(_part(pattern, ~by_rows).T.tocsr())
    reverse = _colour_rows(_part(pattern, by_rows))
    counts = _count(forward), _count(reverse)
    pushed = forward[columns] * np.int64(height) + rows
    pulled = reverse[rows] * np.int64(width) + columns + counts[0] * height
    return Colouring(forward, reverse, counts, _narrow(np.where(by_rows, pulled, pushed)))


def colour_symmetric(pattern: Pattern) -> Colouring:
    colours, (rows, columns) = _colour_symmetric(pattern), pattern.tocoo().coords
    is_direct = colours[columns] <= colours[rows]
    passes = np.minimum(colours[columns], colours[rows])
    places = passes * np.int64(pattern.shape[0]) + np.where(is_direct, rows, columns)
    return Colouring(colours, np.full_like(colours, -1), (_count(colours), 0), _narrow(places))
