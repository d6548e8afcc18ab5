"""What is freed, and when, with the cycle collector off."""

import gc
import tracemalloc

import numpy as np
import pytest

import autotape as at

SIZE = 50_000


@pytest.fixture
def arrays():
    """A function that gives the memory in use, or the peak, in arrays of `SIZE` floats."""
    gc.disable()
    tracemalloc.start()
    yield lambda peak=False: tracemalloc.get_traced_memory()[peak] / (8 * SIZE)
    tracemalloc.stop()
    gc.enable()


def chain(x, length=20):
    for _ in range(length):
        x = np.sin(x)
    return x


@pytest.mark.parametrize("persistent", [False, True])
@pytest.mark.parametrize("branch", [np.exp, at.recompute_grad(np.exp)])
def test_dropped_branches_are_freed_while_recording(arrays, persistent, branch):
    v = at.Variable(np.ones(SIZE))
    with at.GradientTape(persistent):
        for _ in range(20):
            branch(v * v)
        assert arrays() < 3


@pytest.mark.parametrize("finish", [True, False])
def test_a_finished_or_dropped_tape_frees_all_while_the_loss_is_held(arrays, finish):
    v = at.Variable(np.ones(SIZE))
    with at.GradientTape(persistent=not finish) as tape:
        loss = np.sum(chain(v))
    assert arrays() > 20
    tape.gradient(loss, v)
    if not finish:
        del tape
    assert arrays() < 2 and loss > 0


def test_only_what_a_rule_needs_is_saved(arrays):
    at.grad(lambda x: np.sum(sum(x * float(i) + 1 for i in range(20))))(np.ones(SIZE))
    assert arrays(peak=True) < 8


def test_tangents_die_with_their_primals(arrays):
    at.jvp(chain, (np.ones(SIZE),), (np.ones(SIZE),))
    assert arrays(peak=True) < 10


def test_recompute_grad_holds_one_segment_at_a_time(arrays):
    def f(x):
        for _ in range(10):
            x = at.recompute_grad(chain)(x, 10)
        return np.sum(x)

    at.grad(f)(np.ones(SIZE))
    assert arrays(peak=True) < 27


def test_a_fill_reuses_its_buffers():
    x = at.tensor(np.ones(SIZE // 100))
    with at.ForwardAccumulator(x, x), at.GradientTape() as tape:
        tape.watch(x)
        out = at.tensor(np.zeros((100, x.size)))
        out[0] = x
        out[1] = out[0] * x
        tracemalloc.start()
        for i in range(2, 10):
            out[i] = out[i - 1] * x
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 8 * SIZE / 2


def test_a_long_chain_needs_no_recursion():
    assert at.grad(lambda x: sum([1.0] * 50_000, x))(0.0) == 1
    v = at.Variable(1.0)
    with at.GradientTape() as tape:
        sum([1.0] * 50_000, v)
        assert tape.entries == ()


def recurrence(x):
    y = np.zeros_like(x)
    for i in range(1, len(x)):
        y[i] = np.sin(y[i - 1]) * x[i] + 1
    return y.sum()


@pytest.mark.parametrize(
    "derivative, shape, size",
    [(at.vmap(at.grad(recurrence)), (500, 100), 500 * 100), (at.hessian(recurrence), 150, 150**2)],
)
def test_batched_writes_do_not_keep_a_copy_for_each_element(arrays, derivative, shape, size):
    derivative(np.ones(shape))
    assert arrays(peak=True) < 30 * size / SIZE
