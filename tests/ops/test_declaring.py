"""An op that is declared here, and nowhere else, works everywhere."""

import numpy as np
import pytest

import autotape as at
from autotape._core.op import OPS
from autotape._ops.families import elementwise
from autotape._ops.linear import linear, shifting_axis
from autotape._ops.parameters import AXIS, REAL, takes
from tests.oracle import assert_close

X = np.array([[0.5, -1.0, 2.0], [3.0, 0.25, -0.5]])
WEIGHTS = np.array([1.0, 2.0, 4.0])


@pytest.fixture
def f():
    damped = elementwise(
        "damped",
        lambda x, rate: x * np.exp(-rate * x),
        takes(0, rate=REAL),
        x=lambda g, x, rate: g * (1 - rate * x) * np.exp(-rate * x),
    )
    mirror = linear(
        "mirror",
        lambda x, axis: np.flip(x, axis),
        takes(1, axis=AXIS),
        transpose=lambda g, x, axis: mirror(g, axis=axis),
        infer=lambda x, axis: x,
        batch=shifting_axis,
        rearranges=True,
    )
    yield lambda x: np.sum(mirror(damped(x, rate=0.5), axis=0) * WEIGHTS)
    del OPS["damped"], OPS["mirror"]


def expected(x):
    decay = np.exp(-x / 2) * WEIGHTS[::-1]
    return np.sum(x * decay, -1), (1 - x / 2) * decay


def test_both_modes_and_second_order(f):
    x = X[0]
    assert_close(at.value_and_grad(f)(x), expected(x))
    assert_close(at.jacfwd(f)(x), expected(x)[1])
    assert_close(at.hessian(f)(x), np.diag((x / 4 - 1) * np.exp(-x / 2) * WEIGHTS[::-1]))


@pytest.mark.parametrize("backend", ["numpy", "native", "xla"])
def test_batched_compiled_saved_and_loaded(f, backend, tmp_path):
    batched = at.vmap(at.value_and_grad(f))
    assert_close(batched(X), expected(X))
    assert_close(at.function(batched, backend=backend)(X), expected(X))
    at.graph.save(tmp_path / "f.atf", f, (X[0],))
    loaded = at.graph.load(tmp_path / "f.atf", backend=backend)
    assert_close(at.value_and_grad(loaded)(X[1]), expected(X[1]))


def test_a_name_is_declared_once():
    with pytest.raises(ValueError, match="two ops named 'roll'"):
        elementwise("roll", np.roll)
