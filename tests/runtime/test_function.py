"""Arguments, results, variables, threads and transforms around a compiled function."""

import copy
import gc
import pickle
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

import autotape as at
from tests.oracle import assert_close, derivatives

X = np.array([1.0, 2.0, 3.0])
X32 = X.astype(np.float32)


@at.custom_gradient
def times(x, factor):
    return x * factor, lambda g: (g * factor, None)


@at.custom_jvp
def softened(x, slope):
    return np.tanh(x)


softened.defjvps(lambda t, out, x, slope: t * slope * (1 - out**2), None)

WITH_A_FLOAT = {
    "arithmetic": lambda x, s: x * (1 - s / 2) ** 2 + -abs(s),
    "ufunc": lambda x, s: x * np.sqrt(s),
    "selection": lambda x, s: (np.where(x > s, x, s), np.clip(x, 0, s), np.maximum(s, x)),
    "conversion": lambda x, s: (np.dot(x, s), np.append(x, s)),
    "result_type": lambda x, s: x.astype(np.result_type(x, s)),
    "nested": lambda x, s: at.function(lambda x, s: x * s)(x, s),
    "cond": lambda x, s: at.cond(x[0] > 0, lambda s: x * s, lambda s: x, s),
    "scan": lambda x, s: at.scan(lambda c, row: (c * s + row, c), s, x),
    "vmap": lambda x, s: at.vmap(lambda row, s: row * s, (0, None))(x, s),
    "grad": lambda x, s: at.value_and_grad(lambda x, s: np.sum(x**s), (0, 1))(x, s),
    "custom_gradient": lambda x, s: at.value_and_grad(lambda x: times(x, s).sum())(x),
    "custom_jvp": lambda x, s: at.jvp(lambda x: softened(x, s), (x,), (x,)),
}


@pytest.mark.parametrize("name", WITH_A_FLOAT)
def test_python_floats_are_traced_and_adopt_dtypes(name):
    f = WITH_A_FLOAT[name]
    compiled = at.function(f, backend="numpy")
    for s in (1.5, 2.5):
        assert_close(compiled(X32, s), f(X32, s), 1e-6)
    (traces,) = compiled._traces.values()
    assert len(traces.variants) == 1


def test_an_integer_that_does_not_fit_the_dtype_acts_as_in_numpy(function):
    def compared(x):
        return x > -1, x == 300, x < 2**70, np.less_equal(-(2**70), x), x / 300

    small = np.array([0, 44, 255], np.uint8)
    assert_close(function(compared)(small), compared(small))
    with pytest.raises(OverflowError, match="300"):
        function(lambda x: x + 300)(small)


def test_other_leaves_are_constants():
    def f(x, n, mode="sum", extra=None):
        return getattr(x[:n], mode)() * n, repr((n, extra))

    compiled = at.function(f)
    for args in [(2,), (True,), (1,), (2, "max"), (2, "max", 1j), (2, "max", np.float32)]:
        assert compiled(X, *args) == f(X, *args)
    assert at.function(lambda self: self + 1)(self=1.0) == 2


def test_the_order_of_a_dict_is_kept():
    compiled = at.function(lambda d: (np.stack(list(d.values())), d))
    for d in ({"a": X, "b": -X}, {"b": -X, "a": X}):
        stacked, same = compiled(d)
        assert_close(stacked, np.stack(list(d.values())))
        assert list(same) == list(d)


def test_results_are_numpy_unless_an_argument_is_a_tensor(function):
    compiled = function(lambda x: (x * 2, x.sum()))
    assert [type(y) for y in compiled(X)] == [np.ndarray, np.float64]
    assert [type(y) for y in compiled(at.tensor(X))] == [at.Tensor] * 2
    assert [type(y) for y in compiled(at.Variable(X))] == [at.Tensor] * 2


def test_results_share_memory_with_nothing(function):
    start = np.linspace(0, 1, 600)
    state, table = at.Variable(start), at.tensor(start)

    @function
    def f(x):
        y = np.sin(x) + 1
        state.assign(y)
        last, _ = at.scan(lambda c, _: (c * 2, None), y, length=2)
        return x, y, y, y[::2], y.reshape(2, -1), start, table, state, last, np.exp(y * 2) * 3

    argument = start.copy()
    results = f(argument)
    kept = [y.copy() for y in results]
    f(-start)
    assert_close(results, kept, 0)
    for i, y in enumerate(results):
        assert not any(np.shares_memory(y, z) for z in (*results[:i], argument, start))
    again = f(argument)
    for y in again:
        y[...] = np.nan
    assert_close((state, table), (kept[1], start), 0)
    assert_close(f(argument), kept, 0)


def test_arrays_inside_other_objects_make_it_run_eagerly():
    compiled = at.function(lambda x: SimpleNamespace(value=x * 2))
    with pytest.warns(at.AutotapeWarning, match="inside a SimpleNamespace"):
        assert_close(compiled(X).value, 2 * X)
    assert_close(compiled(-X).value, -2 * X)


def test_sparse_gradients_pass_in_and_out():
    table = at.Variable(np.ones((5, 2)))

    @at.function
    def gradient(rows):
        with at.GradientTape() as tape:
            loss = np.sum(table[rows] ** 2)
        return tape.gradient(loss, table, sparse=True)

    for rows in ([1, 1], [0, 4]):
        sparse = gradient(np.array(rows))
        assert list(sparse.indices) == rows
        assert at.function(lambda g: g.values.sum())(sparse) == 8


@pytest.mark.parametrize(
    "write",
    [lambda x: x.__iadd__(1), lambda x: x[1:].__setitem__(0, 1), lambda x: np.exp(x, out=x)],
)
def test_writing_to_an_argument_is_an_error(write):
    for f in (write, at.function(write)):
        with pytest.raises(at.AutotapeError, match=r"\.copy\(\)"):
            at.function(f)(X)


def test_aliased_arguments_are_told_apart(function):
    slopes = function(at.grad(lambda x, y: np.sum(x * y**2), (0, 1)))
    t = at.tensor(X)
    assert_close(slopes(t, t), (X**2, 2 * X**2))
    product = function(lambda x, y: np.sum(x * y**2 * t))
    with at.GradientTape() as tape:
        tape.watch(t)
        total = product(t, t)
    assert_close(tape.gradient(total, t), 4 * X**3)


def test_variables_as_arguments(function):
    @function
    def swap(a, b):
        old = a.copy()
        a.assign(b)
        b.assign(old + 1)
        b[0] = a[1]
        return a

    a, b = at.Variable(X), at.Variable(-X)
    assert_close((swap(a, b), b), (-X, np.array([-2.0, 3, 4])))
    assert_close(swap(a, a), np.array([-1.0, -1, -2]))


def test_a_failed_call_assigns_nothing(function):
    whole, part = at.Variable(X), at.Variable(X)

    @function
    def f(i, j):
        whole.assign_add(X)
        part[i] = 0.0
        return whole[j]

    f(np.array(0), np.array(0))
    for i, j in ((7, 0), (1, 7)):
        with pytest.raises(IndexError):
            f(np.array(i), np.array(j))
    assert_close((whole, part), (2 * X, np.array([0.0, 2, 3])))


def test_the_function_can_catch_a_failed_factorisation(function):
    def f(a):
        try:
            lower = np.linalg.cholesky(a)
        except np.linalg.LinAlgError:
            lower = np.linalg.cholesky(a + 2 * np.eye(2))
        return lower if lower[0, 0] > 0 else -lower

    compiled = function(f)
    for a in (-np.eye(2), 4 * np.eye(2), -np.eye(2)):
        assert_close(compiled(a), f(a))


def test_variables_made_at_the_first_call_or_at_every_call(function):
    class Tracker:
        start = None

        def __call__(self, x):
            if self.start is None:
                self.start = at.Variable(np.zeros(3))
                self.start.assign(x)
            local = at.Variable(np.ones(3))
            return local.assign_add(x - self.start) * 1

    eager, compiled = Tracker(), function(Tracker())
    for x in (X, 2 * X, 5 * X):
        assert_close(compiled(x), eager(x))


@pytest.mark.parametrize("in_scan", [False, True])
def test_training_with_dropout_gives_the_eager_weights(function, in_scan):
    def train(wrap):
        weights, optimizer, draws = at.Variable(X), at.optim.Adam(0.1), at.random.Generator(3)

        def step(carry, x):
            with at.GradientTape() as tape:
                loss = np.sum((weights * draws.bernoulli(3, 0.7) - x) ** 2)
            optimizer.apply_gradients([(tape.gradient(loss, weights), weights)])
            return carry, loss

        run = wrap(
            (lambda xs: at.scan(step, None, xs)) if in_scan else lambda xs: step(None, xs[0])
        )
        losses = [run(np.outer(X, X) * i) for i in range(3)]
        optimizer.learning_rate = 0.5
        return losses, run(np.eye(3)), weights

    assert_close(train(function), train(lambda f: f))


def test_methods_keep_instances_apart_and_do_not_keep_them_alive():
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @at.function(backend="numpy")
        def apply(self, x):
            return x * self.factor

    for factor in range(12):  # a new instance often has the id of the last
        scaler = Scaler(factor)
        assert_close(scaler.apply(X), X * factor)
        gone = weakref.ref(scaler)
        del scaler
        assert gone() is None or (gc.collect() and gone() is None)


def test_a_copy_of_a_model_has_its_own_compiled_method():
    class Model:
        def __init__(self):
            self.weight, self.apply = at.Variable(2.0), at.function(self._apply)

        def _apply(self, x):
            return x * self.weight

    model = Model()
    model.apply(X)
    twin = copy.deepcopy(model)
    twin.weight.assign(3.0)
    assert_close((model.apply(X), twin.apply(X)), (2 * X, 3 * X))
    assert_close(pickle.loads(pickle.dumps(at.function(np.sin)))(X), np.sin(X))


class Doubler:
    @at.function
    def apply(self, x):
        return 2 * x


def test_a_decorated_method_is_pickled_by_its_name():
    assert pickle.loads(pickle.dumps(Doubler.apply)) is Doubler.apply


def test_threads_share_one_trace_and_lose_no_update(function):
    calls, traces = at.Variable(0), []

    @function
    def counted(x):
        calls.assign_add(1)
        return x

    @function
    def f(x):
        traces.append(1)
        return np.sum(np.sin(x * 2) * x)

    def work(i):
        x = np.full(200, counted(float(i)))
        return f(x), at.grad(f)(x)[0]

    with ThreadPoolExecutor(4) as pool:
        values, slopes = map(np.array, zip(*pool.map(work, range(60))))
    x = np.arange(60.0)
    assert_close((values, slopes), (200 * np.sin(2 * x) * x, np.sin(2 * x) + 2 * x * np.cos(2 * x)))
    assert (calls.numpy(), len(traces)) == (60, 1)


def test_a_followed_value_is_not_dropped_in_another_thread():
    compiled, x = at.function(np.sin), at.tensor(X)
    with at.GradientTape() as tape, ThreadPoolExecutor(1) as pool:
        tape.watch(x)
        y = pool.submit(compiled, x).result()
        with pytest.raises(at.AutotapeError, match="another thread"):
            y.sum()


def test_derivatives_from_outside_to_any_order(function):
    weight = at.Variable(0.7)

    def f(x):
        y = times(np.sin(x), 2.0) * weight
        y, _ = at.scan(lambda c, row: (softened(c * row, 0.5), None), y, x)
        return [at.recompute_grad(np.exp)(y) if y[0] > 0 else y]

    def everything(f):
        with at.GradientTape() as outer:
            with at.GradientTape() as inner:
                total = f(X)[0].sum()
            first = inner.gradient(total, weight)
        third = at.jacfwd(at.hessian(lambda x: f(x)[0].sum()))(X)
        return derivatives(at, f, [X], [-X], [X]), first, outer.gradient(first, weight), third

    assert_close(everything(function(f)), everything(f))


def test_a_tape_outside_sees_one_op_and_what_is_unconnected(function):
    compiled = function(lambda x, y: (np.sqrt(x), y))
    x, y = at.tensor([-1.0, 4.0]), at.tensor(X)
    with at.GradientTape() as tape, np.errstate(invalid="ignore"):
        tape.watch([x, y])
        root, _ = compiled(x, y)
        assert {entry.op_type for entry in tape.entries} == {"call"}
        total = np.where(x > 0, root, 0).sum()
    of_x, of_y = tape.gradient(total, [x, y])
    assert_close(of_x, np.array([0, 0.25]))
    assert of_y is None


def test_under_vmap_what_the_examples_share_stays_one_value(function):
    def run(wrap):
        draws, calls, weight = at.random.Generator(1), at.Variable(0.0, False), at.Variable(2.0)

        @wrap
        def f(x):
            calls.assign_add(1.0)
            return x * draws.normal() * weight, weight**2

        with at.GradientTape() as tape:
            ys, square = at.vmap(f, out_axes=(0, None))(X)
            total = ys.sum() + square
        return ys, tape.gradient(total, weight), calls, draws.normal()

    assert_close(run(function), run(lambda f: f))


def test_indexing_an_ndarray_by_traced_integers_runs_eagerly():
    table = np.arange(5.0) ** 2
    f = at.function(at.grad(lambda p: np.sum(table[np.argsort(p)] * p)))
    with pytest.warns(at.AutotapeWarning, match=r"index at.tensor\(table\)"):
        assert f(np.array([3.0, 1.0, 2.0])).tolist() == [1, 4, 0]
    assert f(np.array([1.0, 2.0, 3.0])).tolist() == [0, 1, 4]


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_run_of_like_calls_notices_any_change(backend):
    state = {"scale": 2}

    def f(xs, count, mode="a"):
        return xs[0][int(xs[1])] * count * state["scale"] + len(mode) + len(xs)

    compiled, x = at.function(f, backend=backend), np.arange(6.0).reshape(3, 2)
    usual = [x, 1.0], 2
    others = [([x, 2.0], 2), ([x, 1.0], 3), ([x, 1.0], True), ([x, 1.0], 2, "ab"), ((x, 1.0, x), 2)]
    others += [([y, 1.0], 2) for y in (x.T, x.astype("float32"), at.tensor(x), x[::-1])]
    with warnings.catch_warnings(action="ignore", category=at.AutotapeWarning):
        for arguments in others:
            for given in *[usual] * 4, arguments:
                got, want = compiled(*given), f(*given)
                assert type(got) is type(want) and got.dtype == want.dtype and (got == want).all()
    for _ in range(4):
        compiled(*usual)
    assert at.grad(lambda x: np.sum(compiled([x, 1.0], 2)))(x).sum() == 8
    with pytest.raises(IndexError):
        compiled([x, 7.0], 2)
    state["scale"] = 3
    assert (compiled(*usual) == f(*usual)).all()
