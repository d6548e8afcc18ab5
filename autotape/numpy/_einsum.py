"""`einsum`, as diagonals, sums and a sequence of matrix products.

A label is an integer. The axes that an ellipsis stands for count back from -1, so that they line
up as they do in broadcasting.
"""

import math
import operator
import string
from collections.abc import Collection, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np

from autotape._core import ArgumentError, ShapeError, Tensor
from autotape._core.orders import UNKNOWN, order_by, set_order
from autotape._core.shapes import broadcast_shapes
from autotape._core.types import Array, DTypeLike, Func
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array, check_cast
from autotape.numpy._diagonals import diagonal_view
from autotape.numpy._dispatch import implements
from autotape.numpy._indexing import permute
from autotape.numpy._rearranging import transpose

Labels = tuple[int, ...]
Term = tuple[Array, Labels]

_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_SHORT_RUN = 8
_TYPICAL_LENGTH = 64  # stands for a dimension that only a trace knows, in choosing an order


def _spelled(sublist: Any) -> str:
    if not all(item is ... or 0 <= item < len(_LETTERS) for item in sublist):
        raise ArgumentError(f"einsum's subscripts must lie in [0, {len(_LETTERS)})")
    return "".join("..." if item is ... else _LETTERS[operator.index(item)] for item in sublist)


def _from_sublists(arguments: Sequence[object]) -> tuple[Any, ...]:
    output = "->" + _spelled(arguments[-1]) if len(arguments) % 2 else ""
    return ",".join(map(_spelled, arguments[1::2])) + output, *arguments[:-1:2]


def _labels(term: str, ellipsis_rank: int) -> Labels:
    before, ellipsis, after = term.partition("...")
    if not set(before + after) <= set(_LETTERS):
        raise ArgumentError(f"einsum's subscripts are letters and one '...', not {term!r}")
    hidden = range(-ellipsis_rank, 0) if ellipsis else ()
    return (*map(_LETTERS.index, before), *hidden, *map(_LETTERS.index, after))


@lru_cache(1024)
def _parse(subscripts: str, ranks: tuple[int, ...]) -> tuple[list[Labels], Labels]:
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    terms = left.split(",")
    inputs = [_labels(term, rank - len(term) + 3) for term, rank in zip(terms, ranks)]
    if len(terms) != len(ranks) or tuple(map(len, inputs)) != ranks:
        raise ShapeError(f"subscripts {subscripts!r} do not fit operands with {ranks} dimensions")
    used = [label for labels in inputs for label in labels]
    if not arrow:
        return inputs, tuple(sorted({i for i in used if i < 0 or used.count(i) == 1}))
    hidden = {label for label in used if label < 0}
    output = _labels(right, len(hidden))
    if len(set(output)) != len(output) or not hidden <= set(output) <= set(used):
        raise ArgumentError(
            f"the output of {subscripts!r} must have distinct subscripts that appear in the "
            "inputs, and '...' if they use it"
        )
    return inputs, output


def _without_repeats(x: Array, labels: Labels) -> Term:
    for label in labels:
        while labels.count(label) > 1:
            first = labels.index(label)
            second = labels.index(label, first + 1)
            if x.shape[first] != x.shape[second]:
                raise ShapeError(f"a repeated subscript needs axes of one length, not {x.shape}")
            x = diagonal_view(x, 0, first, second, writable=True)
            labels = (*[n for i, n in enumerate(labels) if i not in (first, second)], label)
    return x, labels


def _without_stretched(terms: list[Term]) -> list[Term]:
    """Drop each unit axis that broadcasts against a longer one."""
    lengths: dict[int, Any] = {}
    try:
        for x, labels in terms:
            for label, n in zip(labels, x.shape):
                if lengths.setdefault(label, n) is not n:
                    (lengths[label],) = broadcast_shapes((lengths[label],), (n,))
    except ShapeError:
        shapes = " and ".join(str(x.shape) for x, _ in terms)
        raise ShapeError(f"einsum's subscripts do not fit operands of shape {shapes}") from None
    result = []
    for x, labels in terms:
        kept = [i for i, n in enumerate(x.shape) if n == lengths[labels[i]]]
        if len(kept) < x.ndim:
            x = ops.reshape(x, shape=tuple(x.shape[i] for i in kept))
        result.append((x, tuple(labels[i] for i in kept)))
    return result


def _summed(x: Array, labels: Labels, keep: Collection[int]) -> Term:
    if axis := tuple(i for i, label in enumerate(labels) if label not in keep):
        x = ops.cast(ops.reduce_sum(x, axis=axis, keepdims=False), x.dtype)
    return x, tuple(label for label in labels if label in keep)


def _grouped(term: Term, groups: Sequence[Sequence[int]]) -> Array:
    """The array with one axis for each group of its labels."""
    x, labels = term
    shape = tuple(math.prod([x.shape[labels.index(i)] for i in group]) for group in groups)
    x = permute(x, tuple(labels.index(label) for group in groups for label in group))
    return x if all(len(group) == 1 for group in groups) else ops.reshape(x, shape=shape)


def _as_matrices(term: Term, stack: list[int], rows: list[int], columns: list[int]) -> Array:
    """If grouping has to copy, long runs go innermost: a sliding window's own axes are short."""
    (x, labels), outer = term, [[label] for label in stack]
    if len(rows) > 1 and len(columns) > 1 and labels != (*stack, *rows, *columns):
        down, across = (x.shape[labels.index(group[-1])] for group in (rows, columns))
        if type(down) is type(across) is int and across < _SHORT_RUN <= down:
            return ops.swap_last(_grouped(term, [*outer, columns, rows]))
    return _grouped(term, [*outer, rows, columns])


def contract(first: Term, second: Term, keep: Collection[int]) -> Term:
    """The product of two terms, summed over the labels that they share and `keep` lacks."""
    (a, a_labels), (b, b_labels) = first, second
    stack = [i for i in a_labels if i in b_labels and i in keep]
    inner = [i for i in a_labels if i in b_labels and i not in keep]
    rows = [i for i in a_labels if i not in b_labels]
    columns = [i for i in b_labels if i not in a_labels]
    if not inner or (stack and not rows and not columns):
        labels = (*a_labels, *columns)
        a, b = (_grouped(t, [[i] if i in t[1] else [] for i in labels]) for t in (first, second))
        return _summed(a * b, labels, keep)
    result = ops.product(
        _as_matrices(first, stack, rows, inner), _as_matrices(second, stack, inner, columns)
    )
    lengths = dict(zip(a_labels + b_labels, a.shape + b.shape))
    labels = (*stack, *rows, *columns)
    if len(rows) != 1 or len(columns) != 1:
        result = ops.reshape(result, shape=tuple(lengths[label] for label in labels))
    return result, labels


@lru_cache(256)
def _order(inputs: tuple[Labels, ...], shapes: tuple[Any, ...], output: Labels) -> list[Any]:
    """The positions of the terms to combine at each step; each product joins the end."""
    numbers = {label: i for i, label in enumerate(set().union(*inputs))}
    arguments: list[Any] = []
    for labels, shape in zip(inputs, shapes):
        arguments += [np.broadcast_to(0.0, shape), [numbers[label] for label in labels]]
    search = "optimal" if len(inputs) <= 5 else "greedy"
    steps = np.einsum_path(*arguments, [numbers[i] for i in output], optimize=(search, 2**62))[0]
    return steps[1:]


def _contract_all(terms: list[Term], output: Labels) -> Term:
    def needed(others: list[Term]) -> set[int]:
        return set(output).union(*[labels for _, labels in others])

    terms = [_summed(*term, needed(terms[:i] + terms[i + 1 :])) for i, term in enumerate(terms)]
    if len(terms) < 3:
        return contract(terms[0], terms[1], output) if terms[1:] else terms[0]
    known = {i: n for x, labels in terms for i, n in zip(labels, x.shape) if type(n) is int}
    shapes = [tuple(known.get(i, _TYPICAL_LENGTH) for i in labels) for _, labels in terms]
    for step in _order(tuple(labels for _, labels in terms), tuple(shapes), output):
        chosen = [terms.pop(i) for i in sorted(step, reverse=True)]
        while len(chosen) > 1:
            first, second = chosen.pop(), chosen.pop()
            chosen.append(contract(first, second, needed(terms + chosen)))
        terms += chosen
    return terms[0]


@implements(np.einsum)
def einsum(
    *operands: object,
    optimize: object = False,
    dtype: DTypeLike | None = None,
    order: str = "K",
    casting: str = "safe",
) -> Array:
    subscripts, *given = operands if isinstance(operands[0], str) else _from_sublists(operands)
    arrays = [array(x) for x in given]
    inputs, output = _parse(subscripts, tuple(x.ndim for x in arrays))
    terms = [_without_repeats(x, labels) for x, labels in zip(arrays, inputs)]
    if len(terms) == 1 and len(terms[0][1]) == len(output):  # nothing to add up: a view
        return transpose(terms[0][0], [terms[0][1].index(label) for label in output])
    dtype = np.result_type(*[x.dtype for x in arrays]) if dtype is None else dtype
    terms = [(ops.cast(check_cast(x, dtype, casting), dtype), labels) for x, labels in terms]
    result, labels = _contract_all(_without_stretched(terms), output)
    result = permute(result, tuple(labels.index(label) for label in output))
    if order in ("C", "F"):
        return ops.copy(result, order=order)
    if result.ndim < 2 or not isinstance(result, Tensor):
        return result
    # A copy into NumPy's order would cost a pass over the result, and few programs can tell.
    theirs = UNKNOWN if optimize else order_by(_on_booleans(subscripts, order), arrays, {})
    return set_order(result, theirs)


@lru_cache(1024)
def _on_booleans(subscripts: str, order: Any) -> Func:
    return partial(np.einsum, subscripts, order=order)
