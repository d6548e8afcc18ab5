"""Large elementwise ops are split between BLAS's threads, and give what they would whole."""

import threading

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import autotape as at
from autotape._kernels.blas import thread_routines
from autotape._kernels.threads import share
from autotape._ops.large_loops import _SHARED_FROM
from tests.oracle import assert_close
from tests.processes import python

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setattr(threading, "active_count", lambda: 1)  # other tests leave idle ones
    with threadpool_limits(3):
        yield


def test_each_part_has_a_thread():
    seen = {}
    share(lambda part: seen.update({threading.get_ident(): range(10)[part]}), 10)
    assert sorted(i for part in seen.values() for i in part) == list(range(10))
    assert len(seen) == (3 if thread_routines() else 1)


@pytest.mark.parametrize("ufunc", _SHARED_FROM, ids=lambda ufunc: ufunc.__name__)
def test_values_and_gradients(ufunc):
    shapes = [(401, 1000), (1000,)][: ufunc.nin]
    args = [RNG.uniform(0.1, 0.9, shape) + (ufunc is np.arccosh) for shape in shapes]
    seed = RNG.normal(size=shapes[0])
    value, pullback = at.vjp(ufunc, *args)
    assert_close(value, ufunc(*args), 0)
    assert_close(at.function(lambda *xs: ufunc(*xs) * 2, backend="numpy")(*args), value * 2, 0)
    with at.GradientTape():
        want = at.vjp(ufunc, *args)[1](seed)
    got = pullback(seed)
    assert {type(x) for x in got} == {np.ndarray}
    assert_close(got, want, 1e-12)


@pytest.mark.parametrize(
    "other", [2, 1j, np.float32(2), np.ones((1, 1000), "i1"), np.ones((2, 1, 1)), np.ones((801, 1))]
)
@pytest.mark.parametrize("order", "CF")
def test_dtypes_shapes_and_layouts_are_numpys(other, order):
    x = np.asarray(RNG.normal(size=(801, 1000)), np.float32, order)
    with at.GradientTape() as tape:
        tape.watch(source := at.tensor(x))
        got = other - source
    assert_close(got, other - x, 0)
    assert got.flags.c_contiguous == (other - x).flags.c_contiguous


def test_the_gradients_of_large_slices():
    x = RNG.normal(size=500_001)
    gradient = at.grad(lambda x: np.sum(x[1:] * x[:-1]))
    want = np.r_[0, x[:-1]] + np.r_[x[1:], 0]
    assert_close(gradient(x), want)
    assert_close(at.function(gradient, backend="numpy")(x), want)


def test_an_error_or_a_warning_in_the_last_part_reaches_the_caller():
    x = np.r_[np.ones(400_000), 0]
    with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
        at.vjp(np.log, x)
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        at.vjp(np.log, x)


def test_forks_and_other_threads_in_blas_do_not_hang():
    script = """
import os, threading
import numpy as np, threadpoolctl
import autotape as at

threadpoolctl.threadpool_limits(2)
x = np.ones(500_000)
step = lambda: at.grad(lambda x: np.sum(x * x))(x).sum()
step()
if not (child := os.fork()):
    os._exit(int(step() != 1e6))
assert os.waitpid(child, 0)[1] == 0
other = threading.Thread(target=lambda: [np.vecdot(x, x) for _ in range(300)])
other.start()
while other.is_alive():
    assert step() == 1e6
"""
    result = python("-c", script)
    assert result.returncode == 0, result.stderr
