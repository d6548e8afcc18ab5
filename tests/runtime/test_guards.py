"""What a trace assumes of Python's state and of the path taken, and how it notices a change."""

import cProfile
import functools
import math
import random
import sys
import types
from contextlib import nullcontext

import numpy as np
import pytest

import autotape as at
from autotape._compiler import tracing
from autotape._function.function import VARIANT_LIMIT
from tests.oracle import assert_close

X = np.array([1.0, 2.0, 3.0])
SCALE = 2.0
settings = types.ModuleType("settings")
settings.inner = types.ModuleType("settings.inner")
settings.inner.offset = 1.0


def scaled(x):
    return x * SCALE


class Model:
    def __init__(self):
        self.weights = np.random.default_rng(0).normal(size=3)
        self.layers = [{"first": scaled}]

    def __call__(self, x):
        return scaled(x)

    @property
    def scale(self):
        return SCALE

    @classmethod
    def apply(cls, x):
        return scaled(x)


@at.custom_jvp
def with_rule(x):
    return x


with_rule.defjvps(lambda t, out, x: t * SCALE)
model, nested, cached = Model(), at.function(scaled), functools.lru_cache(0)(scaled)

ROUTES = {
    "direct": scaled,
    "helper": lambda x: scaled(x) + 1,
    "comprehension": lambda x: [x * SCALE for _ in range(2)],
    "partial": functools.partial(lambda f, x: f(x), scaled),
    "callable object": model,
    "bound method": model.__call__,
    "property": lambda x: x * model.scale,
    "class method": lambda x: Model.apply(x),
    "attribute": lambda x: model.layers[0]["first"](x),
    "compiled": lambda x: nested(x),
    "library wrapper": lambda x: cached(x),
    "transform": at.vmap(at.grad(scaled)),
    "custom rule": at.grad(lambda x: with_rule(x).sum()),
    "keyword default": lambda x, *, f=scaled: f(x),
    "loop body": lambda x: at.scan(lambda c, row: (c, scaled(row)), 0.0, x),
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_changed_global_is_seen(route, monkeypatch):
    compiled = at.function(ROUTES[route], backend="numpy")
    for scale in (2.0, 5.0, 2.0):
        monkeypatch.setattr(sys.modules[scaled.__module__], "SCALE", scale)
        assert_close(compiled(X), ROUTES[route](X))


def test_an_attribute_of_a_module_is_seen(monkeypatch):
    compiled = at.function(lambda x: x + settings.inner.offset)
    compiled(X)
    monkeypatch.setattr(settings.inner, "offset", 7.0)
    assert_close(compiled(X), X + 7)


@pytest.mark.parametrize(
    ("first", "second"),
    [(0.0, -0.0), (1, 2), (1, 2.5), (np.float32(1), np.float32(2)), (X, 2 * X), ([1.0], [2.0])],
)
def test_a_rebound_cell_is_seen(first, second):
    value = first
    compiled = at.function(lambda x: np.copysign(x, value) + value)
    compiled(X)
    value = second
    assert_close(compiled(X), np.copysign(X, second) + second)


def test_contents_that_change_in_place_are_seen():
    small, large, handle = X.copy(), np.ones(20_000), at.tensor(X)
    options, calls = {"terms": [1.0], "calls": 0}, []

    def f(x):
        calls.append(1)
        options["calls"] += 1
        return x * small + x[0] * large.sum() + handle + options["terms"][0]

    compiled = at.function(f, backend="numpy")
    for changed in (small, large, handle, options["terms"]):
        compiled(X)
        changed[0] = 9.0
        assert_close(compiled(X), f(X))
    calls.clear()
    handle += 1  # a tensor is read at each call, like a variable
    compiled(X)
    assert not calls


def test_counters_and_logs_do_not_cause_retracing():
    count, log = 0, []

    @at.function
    def f(x):
        nonlocal count
        count += 1
        log.append(x.shape)
        return x * float("nan")

    for _ in range(3):
        f(X)
    assert (count, log) == (1, [(3,)])


@pytest.mark.parametrize("elsewhere", [nullcontext, lambda: at.runtime.ParallelDevice(2)])
def test_state_that_the_function_reads_and_changes_stays_right(elsewhere):
    time = 0.0

    @at.function
    def advance(x):
        nonlocal time
        now = time
        time = now + 1
        return x * now

    with elsewhere():  # while a parallel device exists, traces keep track of devices
        assert [advance(1.0) for _ in range(4)] == [0, 1, 2, 3]


def test_keeping_a_traced_value_as_state_is_loud():
    params = {"w": at.tensor(1.0)}

    @at.function
    def step(x):
        params["w"] = params["w"] - x
        return params["w"]

    step(0.5)
    with pytest.raises(at.AutotapeError, match="assign it to a Variable"):
        step(0.5)


def test_each_path_is_traced_once(function):
    traces = []

    def f(x):
        traces.append(1)
        while x.sum() > 4:
            x = x / 2
        return np.sin(x) if x[0] > 0 else x[: int(x[1])]

    compiled = function(f, roll_loops=False)
    inputs = [X, X / 2, 3 * X, np.array([-1.0, 1.5, 0.0]), np.array([-1.0, 2.5, 0.0])]
    wanted = [f(x) for x in inputs]
    traces.clear()
    for x, want in zip(inputs * 2, wanted * 2):
        assert_close(compiled(x), want)
    assert len(traces) == len(inputs)


def test_a_failed_guard_assigns_nothing(function):
    count = at.Variable(0)

    @function
    def f(x):
        count.assign_add(1)
        return x if x > 0 else -x

    assert [f(x) for x in (1.0, -2.0, 3.0, -4.0)] == [1, 2, 3, 4]
    assert count.numpy() == 4


def test_past_the_limit_it_runs_eagerly_with_one_warning():
    rate = 0
    compiled = at.function(lambda x: x * rate, backend="numpy")
    with pytest.warns(at.AutotapeWarning, match="eagerly.*`rate`") as caught:
        for rate in range(VARIANT_LIMIT + 5):
            result = compiled(X)
            assert type(result) is np.ndarray
            assert_close(result, X * rate)
    assert len(caught) == 1


@pytest.mark.parametrize(
    ("argument", "named"),
    [
        (lambda i: i, "argument 1, from 7 to 8"),
        (np.ones, r"argument 1, from float64 of shape \(7,\) to float64 of shape \(8,\)"),
        (lambda i: [1.0] * i, "structure"),
        (lambda i: lambda: i, "argument 1"),
    ],
)
def test_repeated_retracing_warns_once_and_names_the_change(argument, named):
    compiled = at.function(lambda x, other: x, backend="numpy")
    with pytest.warns(at.AutotapeWarning, match=named) as caught:
        for other in [argument(i) for i in range(20)]:
            compiled(X, other)
    assert len(caught) == 1
    assert caught[0].filename == __file__


def test_plain_values_of_python_floats_are_guards_even_in_a_loop_body():
    def f(x, dt):
        def body(c, row):
            return c + row * math.sqrt(dt) if dt > 1 else c - row, None

        return at.scan(body, 0.0, x)[0] * math.exp(dt)

    compiled = at.function(f)
    for dt in (4.0, 0.25, 9.0, 4.0):
        assert_close(compiled(X, dt), f(X, dt))


@pytest.mark.parametrize("escape", [float, np.asarray, math.sin, lambda x: x.item()])
def test_plain_values_of_arrays_are_refused(escape):
    with pytest.raises(at.AutotapeError, match="Keep it a tensor"):
        at.function(lambda x: escape(x[0]))(X)


def test_a_plain_value_of_a_captured_tensor_is_guarded_and_loses_no_gradient():
    weight = at.tensor(2.0)
    compiled = at.function(lambda x: x * float(weight))
    compiled(X)
    weight += 1
    assert_close(compiled(X), 3 * X)
    with at.GradientTape() as tape, pytest.raises(at.AutotapeError, match="drop the derivative"):
        tape.watch(weight)
        compiled(X)


def test_a_batch_cannot_steer_python():
    compiled = at.function(lambda x: x if x > 0 else -x)
    for _ in range(2):
        with pytest.raises(at.AutotapeError, match=r"at\.cond"):
            at.vmap(compiled)(X)
        assert compiled(X[0]) == 1


generator = np.random.default_rng(0)


@pytest.mark.parametrize(
    "draw",
    [np.random.rand, generator.normal, lambda: np.random.default_rng().normal(), random.random],
)
def test_other_generators_warn(draw):
    with pytest.warns(at.AutotapeWarning, match=r"at\.random"):
        at.function(lambda x: x + draw())(X)


def noise(shape, seed=None):
    return np.random.default_rng(seed).normal(size=shape)


class Noisy:
    def __init__(self):
        self.offset = np.random.RandomState().normal()


def test_a_new_generator_warns_only_if_it_is_made_without_a_seed():
    def f(x, is_noisy, seed=None):
        return x + noise(3, seed) if is_noisy else x

    compiled = at.function(f, backend="numpy")
    assert_close([compiled(X, False), compiled(X, True, 7)], [X, f(X, True, 7)])
    for unseeded in (lambda x: f(x, True), lambda x: x + Noisy().offset):
        with pytest.warns(at.AutotapeWarning, match=r"at\.random") as caught:
            at.function(unseeded, backend="numpy")(X)
        assert caught[0].filename == __file__
    assert sys.getprofile() is None


def test_a_profiler_is_left_running_and_hides_no_draw():
    with cProfile.Profile(), pytest.warns(at.AutotapeWarning, match=r"at\.random"):
        before = sys.getprofile()
        at.function(lambda x: x + noise(3), backend="numpy")(X)
        assert sys.getprofile() is before


def test_a_profiler_makes_no_seeded_generator_warn():
    with cProfile.Profile():
        assert_close(at.function(lambda x: x + noise(3, 7), backend="numpy")(X), X + noise(3, 7))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_integer_part_of_any_number_is_guarded(function):
    compiled = function(lambda x: str(int(x)))
    for x in (0.5, -0.5, 1e30, 2e30, -(2.0**63), -1e30, np.uint64(2**64 - 1), np.uint64(1)):
        assert compiled(x) == str(int(x))
    with pytest.raises(ValueError, match="NaN"):
        compiled(math.nan)


def test_a_long_trace_stops_with_advice(monkeypatch):
    def endless(x):
        while x > 0:
            x = x + 1
        return x

    monkeypatch.setattr(tracing, "NODE_LIMIT", 300)
    with pytest.raises(at.AutotapeError, match=r"more than 300 ops.*at\.scan"):
        at.function(endless, roll_loops=False)(1.0)
