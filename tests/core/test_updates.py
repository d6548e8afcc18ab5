"""Updates of variables are whole, under Ctrl-C and beside other threads."""

import contextlib
import contextvars
import itertools
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import autotape as at


def interrupted(call, at_entry):
    """Whether `call` enters that many Python functions; the last gets a KeyboardInterrupt."""
    entries = itertools.count()

    def tracer(frame, event, arg):
        is_cleanup = frame.f_code.co_name in ("__exit__", "__del__", "<genexpr>")
        if not is_cleanup and next(entries) == at_entry:
            raise KeyboardInterrupt

    before = sys.gettrace()
    sys.settrace(tracer)
    try:
        contextvars.copy_context().run(call)
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    return False


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("wrap", [lambda f: f, at.function], ids=["eager", "compiled"])
def test_an_interrupted_step_updates_all_variables_or_none(wrap, is_sparse):
    variables, optimizer = [at.Variable(np.zeros(2)) for _ in range(3)], at.optim.SGD(1.0)
    gradient = at.IndexedSlices(-np.ones(2), np.arange(2), (2,)) if is_sparse else -np.ones(2)
    step = wrap(lambda: optimizer.apply_gradients([(gradient, v) for v in variables]))
    step(), step()
    for entry in itertools.count():
        was_interrupted = interrupted(step, entry)
        assert [v.numpy().tolist() for v in variables] == [[int(optimizer.step)] * 2] * 3
        if not was_interrupted:
            break
    assert 3 < int(optimizer.step) < entry


@contextlib.contextmanager
def switching_often():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        yield
    finally:
        sys.setswitchinterval(before)


def test_no_update_is_lost_between_threads():
    v, ones, optimizer = at.Variable(np.zeros(1000)), np.ones(1000), at.optim.SGD(1.0)
    updates = [
        lambda: v.assign_add(ones),
        lambda: v.assign_sub(-ones),
        lambda: v.__iadd__(ones),
        lambda: optimizer.apply_gradients([(-ones, v)]),
        at.function(lambda: v.assign_add(ones)),
    ]
    with switching_often(), ThreadPoolExecutor(len(updates)) as pool:
        list(pool.map(lambda update: [update() for _ in range(500)] and None, updates))
    assert set(v.numpy()) == {500 * len(updates)}


@pytest.mark.parametrize("block", [at.function, at.vmap, at.grad])
def test_a_thread_that_inherited_a_context_is_free_of_it_when_the_block_ends(block):
    inherited, v = [], at.Variable(0.0)

    def f(x):
        inherited.append(contextvars.copy_context())  # as each thread does in a free-threaded build
        return np.sum(x)

    def unrelated():
        v.assign_add(1.0)
        return at.function(at.grad(lambda x: x * x * v))(3.0), float(at.tensor(2.0) * v)

    block(f)(np.ones(2))
    assert inherited[0].run(unrelated) == (6, 2)
    assert v == 1
