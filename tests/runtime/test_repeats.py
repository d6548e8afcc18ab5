"""A call that is checked in one step, as being like the last, gives what the eager call does."""

from collections import OrderedDict, namedtuple
from typing import NamedTuple

import numpy as np
import pytest

import autotape as at

Pair = namedtuple("Pair", "first second")
X, Y = np.array([1.0, 2.0]), np.array([5.0, 7.0])
NESTS = [
    [X, Y], (X, Y), Pair(X, Y), [Y, X], [X], [X, Y, X], [X, None], [None, X], [X, [Y]], [[X], Y],
    {"a": X, "b": Y}, {"b": Y, "a": X}, {"b": X, "a": Y}, {"a": X, "c": Y}, {0: X, 1: Y},
    OrderedDict(a=X, b=Y), [X, 2], [X, 3], [X, 2.0], [X, Y[:1]], [X, Y.astype("f")],
]  # fmt: skip


def described(nest):
    """A number that depends on every type, key, order and element."""
    if isinstance(nest, dict):
        return described([ord(str(key)) * x for key, x in nest.items()]) + len(type(nest).__name__)
    if isinstance(nest, list | tuple):
        return sum(described(x) * 3**i for i, x in enumerate(nest, 1)) + len(type(nest).__name__)
    return 11 if nest is None else np.sum(nest) * np.sum(nest).itemsize


@pytest.mark.filterwarnings("ignore:.*traced again and again")
def test_every_change_of_the_arguments_is_noticed():
    compiled = at.function(lambda nest: described(nest) * np.ones(1), backend="numpy")
    for last in NESTS:
        for nest in NESTS:
            for _ in range(3):
                compiled(last)
            assert (compiled._repeat is None) == (type(last) is OrderedDict)
            assert compiled(nest) == described(nest)


class Checked(Pair):
    def __new__(cls, first, second):
        assert first.shape == second.shape
        return super().__new__(cls, first, second)


class Rows(NamedTuple):
    first: np.ndarray
    second: np.ndarray

    def __len__(self):
        return len(self.first)


@pytest.mark.parametrize("kind", [Checked, Rows])
def test_a_named_tuple_with_methods_of_its_own(kind):
    compiled = at.function(lambda pair: pair.second - pair.first, backend="numpy")
    assert [compiled(kind(X, Y)).tolist() for _ in range(4)] == [[4, 5]] * 4


def test_keywords_keep_their_names():
    compiled = at.function(lambda *, a, b: a - b, backend="numpy")
    for _ in range(3):
        assert compiled(b=X, a=Y).tolist() == [4, 5]
    assert compiled(a=X, b=Y).tolist() == [-4, -5]
