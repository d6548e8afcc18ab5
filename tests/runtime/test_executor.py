import contextvars
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at
from autotape.runtime import AsyncError, AsyncExecutor
from tests.modes import every_mode
from tests.processes import python
from tests.runtime.helpers import fail, here, hooked, our_threads

X = np.array([0.5, 1.0, 2.0])


@pytest.fixture(autouse=True)
def no_thread_is_left():
    yield
    assert not our_threads()


class Gate(threading.Event):
    """A hook that holds up the worker."""

    def __call__(self, x):
        assert self.wait(20)


@every_mode
def test_python_runs_ahead_and_may_reuse_its_arrays(run):
    f, buffer, gate = run(lambda x, batch: x * batch + 1), X.astype("float32"), Gate()
    x = at.tensor(buffer)
    with AsyncExecutor():
        held = hooked(x, gate)
        y, z = f(held, buffer), run(np.negative)(buffer)
        buffer[:] = 0
        assert (y.shape, y.dtype) == ((3,), np.float32)
        gate.set()
        assert_array_equal(y, X * X + 1)
    assert_array_equal(y + z, X * X + 1 - X)


def test_the_queue_is_bounded():
    gate, queued = Gate(), threading.Event()
    with AsyncExecutor(max_pending=2), ThreadPoolExecutor(1) as pool:
        x = hooked(at.tensor(X), gate) + 1
        third = pool.submit(contextvars.copy_context().run, lambda: (x + 1, queued.set()))
        assert not queued.wait(0.1)
        gate.set()
        assert_array_equal(third.result()[0], X + 2)
    with pytest.raises(at.AutotapeError):
        AsyncExecutor(0)


def test_a_failure_drops_and_poisons_until_it_is_cleared():
    gate, ran, v = Gate(), [], at.Variable(X)
    with AsyncExecutor() as executor:
        good = hooked(at.tensor(X), gate)
        v.assign_add(good)
        bad, line = good[np.array([7])], here()
        dropped = hooked(good, ran.append)
        v.assign_add(good).assign_add(bad * X)
        gate.set()
        for use in (executor.wait, bad.numpy, dropped.numpy, lambda: good + 1, executor.wait):
            with pytest.raises(AsyncError, match="out of bounds") as caught:
                use()
            assert type(caught.value.__cause__) is IndexError and line in str(caught.value)
        executor.clear_error()
        with pytest.raises(AsyncError):
            dropped + 1
        assert_array_equal(v + good, 3 * X)
    assert not ran
    with pytest.raises(AsyncError):
        bad + 1


def test_an_unread_failure_comes_out_at_the_end():
    with pytest.raises(AsyncError, match="injected"), AsyncExecutor():
        hooked(at.tensor(X), fail)
    with pytest.raises(ZeroDivisionError) as caught, AsyncExecutor():
        hooked(at.tensor(X), fail)
        raise ZeroDivisionError
    assert "injected" in caught.value.__notes__[0]


def test_shapes_guards_and_errstate_act_as_they_do_eagerly():
    f = at.function(lambda x: x if x.sum() > 0 else -x)
    with AsyncExecutor() as executor:
        x = at.tensor(X) * 1
        with pytest.raises(ValueError, match="add cannot take"):
            x + np.ones(2)
        assert_array_equal([f(x), f(-x), f(x)], [X, X, X])
        with np.errstate(divide="raise"):
            x / 0
        with pytest.raises(AsyncError, match="FloatingPointError"):
            executor.wait()


@pytest.mark.parametrize("transform", [at.grad, at.jacfwd, at.hessian, at.function])
def test_transforms_writes_and_views_compose(transform):
    def f(x):
        y = x * 1
        tail = y[1:]
        y[y > 0.7] *= 2
        return np.sum(np.sin(tail) * x[0])

    with AsyncExecutor():
        found = transform(f)(X)
    assert_allclose(found, transform(f)(X))


def test_many_executors_with_injected_errors_lose_none():
    def caller(seed):
        failures, errors = np.random.default_rng(seed).random(30) < 0.3, 0
        with AsyncExecutor(max_pending=1 + seed) as executor:
            for fails in failures:
                try:
                    y = hooked(at.tensor(seed) + 1, fail if fails else lambda x: None)
                    assert int(y * 2 + 1) == 2 * seed + 3
                except AsyncError:
                    errors += 1
                    executor.clear_error()
        return errors == failures.sum()

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(caller, range(8)))


def test_a_failure_reaches_every_thread_that_shares_an_executor():
    def caller(seed):
        x = at.tensor(seed)
        with pytest.raises(AsyncError, match="injected"):
            for i in range(10**6):
                x = hooked(x, fail) if (seed, i) == (7, 50) else x + 1

    with AsyncExecutor(max_pending=4), ThreadPoolExecutor(8) as pool:
        for future in [pool.submit(contextvars.copy_context().run, caller, i) for i in range(8)]:
            future.result()


def test_ctrl_c_and_exit_do_not_wait_for_an_op_that_never_ends():
    program = """
        import os, signal, threading
        import autotape as at
        from autotape._devices import parallel
        from autotape._runtime import executor
        from tests.runtime.helpers import hooked

        executor._PATIENCE = parallel._PATIENCE = 0.01
        signal.signal(signal.SIGINT, signal.default_int_handler)
        forever, x, v = threading.Event().wait, at.tensor(1.0), at.Variable(1.0)
        ready = threading.Event()

        def interrupt(part):
            if part == 1:
                ready.wait()
                threading.Timer(0.1, os.kill, [os.getpid(), signal.SIGINT]).start()
            forever()

        for waits_inside in (True, False):
            try:
                with at.runtime.AsyncExecutor():
                    ready.clear()
                    v.assign(hooked(x, interrupt))
                    ready.set()
                    waits_inside and float(v)
            except KeyboardInterrupt:
                print(float(v))
        try:
            with at.runtime.ParallelDevice(2) as device:
                hooked(device.pack([1, 2]), interrupt)
        except KeyboardInterrupt:
            print("parallel")
        at.runtime.AsyncExecutor().__enter__()
        hooked(x, lambda x: forever())
    """
    result = python("-c", textwrap.dedent(program))
    assert (result.stdout.split(), result.stderr) == (["1.0", "1.0", "parallel"], "")
