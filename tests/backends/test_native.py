"""Fusion, at the sizes where loops are vectorised, split, shared between threads and reused."""

import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

import autotape as at
from autotape._backends.native.kernels import plan_calls
from autotape._backends.native.lowering import lower
from autotape._backends.native.memory import plan_memory
from autotape._backends.native.schedule import Fallback, Loop
from autotape._compiler.pipeline import optimise
from autotape._compiler.tracing import trace_flat
from tests.oracle import assert_close


def native(f):
    return at.function(f, backend="native")


def plan(f, *args):
    schedule, _, _ = lower(optimise(trace_flat(lambda *xs: [f(*xs)], args)), None)
    return plan_memory(plan_calls(schedule.steps), schedule.cycles)


def random_step(rng, x, y):
    """One more array, of any shape, from two earlier ones."""
    axis = rng.integers(x.ndim)
    n, whole = x.shape[axis], (slice(None),) * axis
    start = int(rng.integers(n))
    piece = (*whole, slice(start, int(rng.integers(start, n)) + 1, int(rng.choice([1, 1, 2]))))
    other = y if y.shape == x.shape else np.mean(y)
    kind = rng.integers(15)
    if kind < 3:
        return (x * other, np.tanh(x) - other, np.where(x > other, x * x, np.sin(x)))[kind]
    if kind < 5:
        return x + np.roll(x * other, int(rng.integers(-3, 4)), axis)
    if kind < 7:
        z = x * 2
        z[piece] = np.cos(x[piece]) if kind == 5 else 0.5
        return z
    if kind == 7:
        return x[piece] if rng.integers(2) else np.flip(x, axis)
    if kind == 8:
        return x - rng.choice([np.mean, np.max, np.min])(x, axis, keepdims=True)
    if kind == 9:
        return np.transpose(x, rng.permutation(x.ndim))
    if kind == 10:
        return x.reshape(x.shape[::-1] if rng.integers(2) else (x.shape[0], -1))
    if kind == 11:
        return np.concatenate([x[piece], x * 3], axis)
    if kind == 12:
        return x[(*whole, rng.integers(-n, n, 11))]
    if kind == 13 and x.shape[-1] < 300:
        return x @ rng.normal(size=(x.shape[-1], rng.choice([1, 5, 19, 40]))).astype(x.dtype) / 4
    return np.sum(x, axis, keepdims=True) / n


@settings(max_examples=40)
@given(
    st.integers(0, 2**20), st.sampled_from([(37,), (9, 21), (5, 7, 10), (130, 67), (40, 61, 33)])
)
def test_random_programs(seed, shape):
    def loss(*values):
        rng, values = np.random.default_rng(seed), list(values)
        for _ in range(8):
            values.append(
                random_step(rng, values[-rng.integers(1, 3)], values[rng.integers(len(values))])
            )
        return np.sum(values[-1] ** 2) + np.sum(values[-2] + 1), values[-3]

    step = at.value_and_grad(loss, (0, 1), has_aux=True)
    args = np.random.default_rng(seed).normal(size=(2, *shape))
    assert_close(native(step)(*args), step(*args))


@pytest.mark.parametrize(
    "source", ["bool", "int8", "uint8", "int32", "int64", "float32", "float64"]
)
def test_casts_and_integer_arithmetic(source):
    def f(x):
        casts = [x.astype(d) for d in ("bool", "int16", "uint64", "float32", "float64", "float16")]
        return casts, x * x, x + x, x.sum(), x.max(), np.minimum(x, x[::-1]), x > x[3], abs(x)

    x = (np.arange(50) * 2.3 % 101).astype(source)
    assert_close(native(f)(x), f(x), 1e-6)


def test_long_sums_of_float32_stay_accurate():
    assert native(np.mean)(np.full(3_000_001, 0.1, "float32")) == pytest.approx(0.1, rel=1e-6)


def test_extremes_keep_nan():
    x = np.arange(300.0).reshape(3, 100)
    x[1, 57] = np.nan
    f = native(lambda x: (x.max(), x.min(0), x.max(1), np.maximum(5, x)))
    np.testing.assert_equal(f(x), (x.max(), x.min(0), x.max(1), np.maximum(5, x)))


def test_threads_do_not_change_a_single_bit():
    x = np.random.default_rng(0).normal(size=(3001, 257))

    def f(x):
        y = np.exp(np.roll(x, 1, 0)) * x
        return y.sum(0) + y.sum() + np.sin(x).sum(1)[:257]

    assert max(call.kernel.parts for call in plan(f, x).calls) > 1
    results = []
    for count in (1, 2, 3):
        with threadpool_limits(count):
            results.append(native(f)(x))
    assert_close(results[0], f(x), 1e-12)
    np.testing.assert_array_equal(results[1:], [results[0]] * 2)


def test_an_index_out_of_bounds_is_an_error():
    def write(x, i):
        x = x.copy()
        x[i] = 0
        return x

    for f in (native(lambda x, i: x[i] * 2), native(write)):
        f(np.ones((3, 2)), np.array([0, -3]))
        for bad in (3, -4, 2**62):
            with pytest.raises(IndexError):
                f(np.ones((3, 2)), np.array([0, bad]))


def test_arguments_in_any_layout():
    f, x = native(lambda x: x * 2 + x[::-1]), np.arange(24.0).reshape(4, 6)
    misaligned = np.frombuffer(b"\0" + x.tobytes(), offset=1).reshape(4, 6)
    for given_x in (np.asfortranarray(x), x.astype(">f8"), misaligned, np.repeat(x, 2, 1)[:, ::2]):
        np.testing.assert_array_equal(f(given_x), x * 2 + x[::-1])


def test_calls_from_many_threads_keep_their_own_memory():
    f, wrong = native(lambda x: np.sort(np.tanh(x @ x.T)).sum(0)), []
    inputs = np.random.default_rng(0).normal(size=(6, 60, 60))
    expected = [f(x) for x in inputs]

    def work(i):
        wrong.extend(i for _ in range(30) if not np.array_equal(f(inputs[i]), expected[i]))

    threads = [threading.Thread(target=work, args=[i]) for i in range(6)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == []


def test_a_gradient_of_slices_is_one_loop_with_no_temporary():
    found = plan(at.grad(lambda x: np.sum((x[1:] - x[:-1] ** 2) ** 2)), np.ones(10_000))
    assert [type(call.step) for call in found.calls] == [Loop]
    assert found.size == 0


def test_an_unrolled_loop_reuses_its_kernels_and_its_memory():
    def steps(count):
        def f(u):
            for i in range(count):
                u = u + 0.01 * i * (np.roll(u, 1, 0) + np.roll(u, -1, 1) - 2 * u)
            return u

        found = plan(f, np.ones((40, 40)))
        return len({call.kernel for call in found.calls}), found.size

    assert steps(100) == steps(20)


def test_loops_and_branches_stay_out_of_python():
    def f(x, table):
        def body(carry, i):
            row = at.cond(carry.sum() > 0, np.sin, np.cos, table[i] * carry)
            return at.while_loop(lambda y: y @ y > 0.5, lambda y: y / 2, row), row.sum()

        return at.scan(body, x, np.array([2, 0, 1, 1]))[1]

    args = np.array([1.0, -2, 3]), np.arange(9.0).reshape(3, 3)
    assert not any(isinstance(call.step, Fallback) for call in plan(f, *args).calls)
    assert_close(native(f)(*args), f(*args))


def test_writes_to_a_loop_state_happen_in_place():
    def fill(a):
        def body(state):
            i, a = state
            a[i] = a[i - 1] * 2 + 1
            return i + 1, a

        return at.while_loop(lambda state: state[0] < 40, body, (1, a))[1]

    a = np.zeros(50_000)
    assert plan(fill, a).size < 1.1 * a.nbytes
    assert_close(native(fill)(a), fill(a))


def test_a_loop_may_swap_its_state():
    def f(a, b):
        return at.scan(lambda s, _: ((s[1], s[0][::-1] + s[1]), s[0]), (a, b), length=5)

    a, b = np.arange(20.0), np.ones(20)
    assert_close(native(f)(a, b), f(a, b))


def test_integer_division_never_traps():
    values = np.array([0, 1, -1, 7, -7, 3, -3, np.iinfo(int).min, np.iinfo(int).max])
    x, y = values[:, None], values
    with np.errstate(all="ignore"):
        np.testing.assert_equal(native(lambda x, y: (x // y, x % y))(x, y), (x // y, x % y))


@pytest.mark.parametrize("scale", [0, 1e-320, 1e-200, 1, 1e200, 3e307, np.inf, np.nan])
def test_norms_neither_overflow_nor_underflow(scale):
    assert native(np.linalg.norm)(np.array([3.0, -4.0]) * scale) == pytest.approx(
        5 * scale, rel=1e-15, abs=0, nan_ok=True
    )


def test_positions_are_the_first_extreme_or_the_first_nan():
    x = np.array([[1, 5, 5, -2, -2], [0, np.nan, 9, np.nan, -9]])
    np.testing.assert_equal(native(lambda x: (x.argmax(1), x.argmin(1)))(x), ([1, 1], [3, 1]))


def test_a_rule_warns_only_for_the_values_that_call_for_it():
    curvature = native(at.hessian(lambda x: np.sum(np.abs(x) ** 2)))
    np.testing.assert_array_equal(curvature(np.array([1.0, -2.0])), 2 * np.eye(2))
    with pytest.warns(at.AutotapeWarning, match="kink"):
        curvature(np.array([1.0, 0.0]))


def test_a_long_chain_of_views_does_not_recurse():
    def f(x):
        x = x * 2
        for _ in range(1500):
            x = x[1:]
        return x

    np.testing.assert_array_equal(native(f)(np.arange(1502.0)), [3000, 3002])


@pytest.mark.parametrize("activation", [np.tanh, lambda x: np.maximum(x, 0)])
def test_a_deep_network_keeps_one_huge_array_a_layer(activation):
    rng, depth = np.random.default_rng(0), 12
    weights, x = rng.normal(size=(depth, 8, 8)) / 2, rng.normal(size=(70_000, 8))

    def loss(weights, x):
        for w in weights:
            x = activation(x @ w)
        return np.sum(x * x)

    gradient = at.grad(loss)
    assert plan(gradient, weights, x).size < 1.5 * depth * x.nbytes
    assert_close(native(gradient)(weights, x), gradient(weights, x))


@pytest.mark.parametrize("is_shared", [False, True])
def test_a_transposed_product_is_right_whoever_else_reads_it(is_shared):
    def f(a, b):
        product = a @ b
        return product.T + 1, product[0] if is_shared else a[0]

    a, b = np.arange(12.0).reshape(3, 4), np.arange(20.0).reshape(4, 5)
    assert_close(at.function(f, backend="native")(a, b), f(a, b))
