"""Kernels that stand in for one of NumPy's calls give its bits, whatever they are given."""

import itertools

import numpy as np
import pytest

from autotape._kernels.elementwise import where
from autotape._kernels.rows import add_into

RNG = np.random.default_rng(0)
SHAPE = 33, 18


def operands():
    for dtype in "f", "d", "e", ">f8", "i8":
        x = RNG.normal(size=SHAPE) * 9
        if dtype != "i8":
            x[0, :4] = np.nan, np.inf, -np.inf, -0.0
        x = x.astype(dtype)
        yield from (x, x.copy("F"), x[::-1], x[0], x[:, :1], x[1, 1], x[1, 1, ...])
        yield np.broadcast_to(x[2, 2], SHAPE)
    yield from (0, -0.0, 0.1, 2**40 + 1, -np.inf, True, 1j)


@pytest.mark.parametrize("layout", [lambda m: m, lambda m: m[::-1], lambda m: m[0], np.int8])
@pytest.mark.filterwarnings("ignore:overflow encountered in cast")
def test_where(layout):
    mask = layout((RNG.integers(3, size=SHAPE, dtype=np.uint8) * 7).view(bool))
    for x, y in itertools.product(list(operands()), repeat=2):
        got, want = where(mask, x, y), np.where(mask, x, y)
        assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())


@pytest.mark.parametrize("dtype", ["f", "d", "e", "F", ">f8", "i8"])
@pytest.mark.parametrize(
    ("target", "term"),
    [
        (np.s_[0, 1:4], np.s_[1, :3]),
        (np.s_[0, :, 2:5], np.s_[1, :, :3]),
        (np.s_[0, ::-1, ::-1], np.s_[1]),
        (np.s_[0, :, ::2], np.s_[1, :, 1::2]),
        (np.s_[:, :, :4], np.s_[0, :1, 4:]),
        (np.s_[0, 1:, 1:], np.s_[0, :-1, :-1]),
        (np.s_[0, :0], np.s_[1, :0]),
    ],
)
def test_adding_into_a_slice(dtype, target, term):
    got = (RNG.normal(size=(2, 5, 8)) * 9).astype(dtype)
    want = got.copy()
    add_into(got[target], got[term])
    want[target] += want[term]
    assert got.tobytes() == want.tobytes()


def test_adding_warns_and_refuses_as_numpy_does():
    x = np.full((3, 4), 3e38, np.float32)
    with pytest.warns(RuntimeWarning, match="overflow"):
        add_into(x[:, :2], x[:, 2:].copy())
    with pytest.raises(ValueError, match="broadcast"):
        add_into(x[:1], x.copy())
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        add_into(x, x.copy())
