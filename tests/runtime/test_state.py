"""A compiled call sees the present value of whatever Python state its trace read."""

import argparse
import array
import collections
import contextvars
import ctypes
import dataclasses
import functools
import gc
import importlib
import itertools
import math
import operator
import os
import sys
import threading
import types
import weakref

import numpy as np
import pandas as pd
import pytest
import scipy.sparse

import autotape as at
from autotape._autodiff import names
from autotape._function import search
from autotape._function.function import VARIANT_LIMIT
from tests.oracle import assert_close

X = np.array([1.0, 2.0, 3.0])
GAIN = 2.0
compile_ = functools.partial(at.function, backend="numpy")


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Slotted:
    __slots__ = ("k",)


class Forwarding:
    def __init__(self):
        self._values = {"k": 2.0}

    def __getattr__(self, name):
        return self._values[name]


class Stored:
    def __set_name__(self, owner, name):
        self.name = "_" + name

    def __get__(self, instance, owner):
        return getattr(instance, self.name, 2.0)

    def __set__(self, instance, value):
        setattr(instance, self.name, value)


@dataclasses.dataclass
class Settings:
    k: float = 2.0


Pair = collections.namedtuple("Pair", "k other")
ROUTES = {}


def route(make):
    """`make()` gives a function that reads 2.0 from somewhere, and one that stores there."""
    ROUTES[make.__name__] = make
    return make


def attribute_of(o):
    o.k = 2.0
    return lambda: o.k, lambda k: setattr(o, "k", k)


def item_of(o, key):
    return lambda: o[key], lambda k: operator.setitem(o, key, k)


def by(read, o):
    return lambda: read(o), lambda k: setattr(o, "k", k)


ROUTES |= {
    "object": lambda: attribute_of(Box()),
    "slot": lambda: attribute_of(Slotted()),
    "namespace": lambda: attribute_of(types.SimpleNamespace()),
    "arguments": lambda: attribute_of(argparse.Namespace()),
    "dataclass": lambda: attribute_of(Settings()),
    "class": lambda: attribute_of(type("Config", (), {})),
    "function": lambda: attribute_of(lambda: None),
    "module": lambda: attribute_of(types.ModuleType("options")),
    "thread local": lambda: attribute_of(threading.local()),
    "descriptor": lambda: attribute_of(type("Described", (), {"k": Stored()})()),
    "dict": lambda: item_of({"k": 2.0}, "k"),
    "tuple key": lambda: item_of({(1, 2): 2.0}, (1, 2)),
    "long list": lambda: item_of([2.0] * 1000, 500),
    "long dict": lambda: item_of(dict.fromkeys(range(1000), 2.0), 500),
    "deque": lambda: item_of(collections.deque([2.0]), 0),
    "defaultdict": lambda: item_of(collections.defaultdict(lambda: 2.0), "k"),
    "chain map": lambda: item_of(collections.ChainMap({}, {"k": 2.0}), "k"),
    "user dict": lambda: item_of(collections.UserDict(k=2.0), "k"),
    "array module": lambda: item_of(array.array("d", [2.0]), 0),
    "C array": lambda: item_of((ctypes.c_double * 1)(2.0), 0),
    "ndarray": lambda: item_of(np.full(3, 2.0), 1),
    "large ndarray": lambda: item_of(np.full(20_000, 2.0), 1),
    "object array": lambda: item_of(np.full(3, 2.0, object), 1),
    "masked array": lambda: item_of(np.ma.array([2.0, 2.0]), 1),
    "sparse array": lambda: item_of(scipy.sparse.csr_array([[2.0]]), (0, 0)),
    "series": lambda: item_of(pd.Series([2.0], ["a"]), "a"),
    "getattr": lambda: by(lambda o: getattr(o, chr(107)), Box(k=2.0)),
    "getattr of text": lambda: by(lambda o: getattr(o, "k", 2.0), Box()),
    "hasattr": lambda: by(lambda o: o.k if hasattr(o, "k") else 2.0, Box()),
    "vars": lambda: by(lambda o: sum(vars(o).values()), Box(k=2.0)),
    "attrgetter": lambda: by(operator.attrgetter("k"), Box(k=2.0)),
    "astuple": lambda: by(lambda o: dataclasses.astuple(o)[0], Settings()),
    "shadowed class": lambda: by(lambda o: o.k, type("Config", (), {"k": 2.0})()),
}


@route
def base_class():
    base = type("Base", (), {"k": 2.0})
    o = type("Child", (base,), {})()
    return lambda: o.k, lambda k: setattr(base, "k", k)


@route
def missing_attribute():
    o = Forwarding()
    return lambda: o.k, lambda k: o._values.update(k=k)


@route
def deep():
    inner = Box(k=2.0)
    o = functools.reduce(lambda x, _: Box(next=[{"a": (x,)}]), range(12), inner)

    def read(x=o):
        while hasattr(x, "next"):
            x = x.next[0]["a"][0]
        return x.k

    return read, lambda k: setattr(inner, "k", k)


@route
def replaced_tuple():
    o = Box(pair=Pair(2.0, 0))
    return lambda: o.pair.k, lambda k: setattr(o, "pair", Pair(k, 0))


@route
def replaced_dataclass():
    o = Box(settings=Settings())
    return lambda: o.settings.k, lambda k: setattr(o, "settings", Settings(k))


@route
def replaced_object():
    o = Box(inner=Box(k=2.0))
    return lambda: o.inner.k, lambda k: setattr(o, "inner", Box(k=k))


@route
def replaced_variable():
    o = Box(k=at.Variable(2.0))
    return lambda: o.k, lambda k: setattr(o, "k", at.Variable(k))


@route
def replaced_tensor():
    o = Box(k=at.tensor(2.0))
    return lambda: o.k, lambda k: setattr(o, "k", at.tensor(k))


@route
def replaced_method():
    o = type("Model", (), {"get": lambda self: 2.0})()
    return lambda: o.get(), lambda k: setattr(type(o), "get", lambda self: k)


@route
def text():
    o = Box(k=2.0)
    return lambda: float(f"{o.k:.1f}"), lambda k: setattr(o, "k", k)


@route
def string():
    o = Box(k="2.0")
    return lambda: float(o.k), lambda k: setattr(o, "k", str(k))


@route
def key_of_a_table():
    o, table = Box(k=2.0), {k: k for k in (2.0, 3.0, 5.0, 7.0)}
    return lambda: table[o.k], lambda k: setattr(o, "k", k)


@route
def length():
    items = {0, 1}
    return lambda: len(items), lambda k: (items.clear(), items.update(range(int(k))))


@route
def bound_builtin():
    values = {"k": 2.0}
    get = values.get
    return lambda: get("k"), lambda k: values.update(k=k)


@route
def weak_reference():
    o = Box(k=2.0)
    reference = weakref.ref(o)
    return lambda: reference().k, lambda k: setattr(o, "k", k)


@route
def context_variable():
    variable = contextvars.ContextVar("k", default=2.0)
    return lambda: variable.get(), variable.set


@route
def data_frame():
    frame = pd.DataFrame({"a": [2.0], "b": ["x"]})
    return lambda: frame["a"].to_numpy()[0], lambda k: operator.setitem(frame, "a", [k])


@route
def through_super():
    o = Box(k=2.0)

    class Base:
        def forward(self):
            return o.k

    class Child(Base):
        def forward(self):
            return super().forward()

    child = Child()
    return lambda: child.forward(), lambda k: setattr(o, "k", k)


@route
def dispatched():
    o, read = Box(k=2.0), functools.singledispatch(lambda x: 0.0)
    read.register(int, lambda x: o.k)
    return lambda: read(1), lambda k: setattr(o, "k", k)


@route
def matched():
    o = Settings()

    def read():
        match o:
            case Settings(found):
                return found

    return read, lambda k: setattr(o, "k", k)


@route
def beside_a_tally():
    options = {"calls": 0, "k": 2.0}

    def read():
        options["calls"] += 1
        return options["k"]

    return read, lambda k: options.update(k=k)


@route
def named_like_a_result():
    options = {"k": 2.0}

    def read():
        results = {}
        results["k"] = sum(options.values())
        return sum(results.values())

    return read, lambda k: options.update(k=k)


@pytest.mark.parametrize("name", ROUTES)
def test_a_change_is_seen_by_any_route(name):
    read, write = ROUTES[name]()
    slope = compile_(at.grad(lambda x: read() * x * x))
    assert slope(1.0) == 4
    for k in (5.0, 3.0, 7.0, 2.0):
        write(k)
        assert (slope(1.0), slope(1.0)) == (2 * k, 2 * k)


def test_a_flag_of_self_is_seen(function):
    class Dropout:
        training = True

        @function
        def __call__(self, x):
            return x * [2, 0, 2] if self.training else x

    layer, other = Dropout(), Dropout()
    assert_close(layer(X), X * [2, 0, 2])
    layer.training = False
    assert_close([layer(X), other(X)], [X, X * [2, 0, 2]])


def test_an_int_beside_a_tally_is_seen():
    options = {"calls": 0, "n": 2}

    def f(x):
        options["calls"] += 1
        return np.sum(x ** options["n"])

    slope = compile_(at.grad(f))
    for n in (2, 5, 70, 3, -1):
        options["n"] = n
        assert_close(slope(2.0), n * 2.0 ** (n - 1))


@pytest.fixture
def write_module(tmp_path, monkeypatch):
    """Makes a module importable, from a folder of the given name."""
    before, written = dict(sys.modules), []

    def write(name, source, folder="code"):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / f"{name}.py").write_text(source)
        monkeypatch.syspath_prepend(tmp_path / folder)
        sys.modules.pop(name, None)
        written.append(name)

    yield write
    for name in written:
        sys.modules.pop(name, None)
        sys.modules.update({name: before[name]} if name in before else {})


@pytest.mark.parametrize("folder", ["code", "site-packages"])
def test_a_file_named_like_the_standard_librarys_is_the_users(write_module, folder):
    write_module("wave", "SPEED = 2.0\ndef travel(x): return x * SPEED", folder)
    wave = importlib.import_module("wave")
    compiled = compile_(lambda x: wave.travel(x))
    compiled(X)
    wave.SPEED = 3.0
    assert_close(compiled(X), 3 * X)


def test_a_module_that_the_function_imports_is_seen(write_module):
    write_module("late_options", "K = 2.0")

    def f(x):
        from late_options import K

        return x * K

    compiled = compile_(f)
    compiled(X)
    for k in (3.0, 4.0):
        sys.modules["late_options"].K = k
        assert_close(compiled(X), k * X)


def test_an_object_of_a_package_too_large_to_read_is_compared_whole(write_module, monkeypatch):
    monkeypatch.setattr(search, "PACKAGE_LIMIT", 2)
    methods = "".join(f"    def f{i}(self): return self.f{i + 1}()\n" for i in range(5))
    source = f"class Big:\n{methods}    def f5(self): return self.k"
    write_module("big", source, "site-packages")
    o = importlib.import_module("big").Big()
    compiled = compile_(lambda x: x * o.f0())
    for o.k in (2.0, 3.0):
        assert_close(compiled(X), o.k * X)


def test_the_environment_and_globals_by_name_are_seen(monkeypatch):
    compiled = compile_(lambda x: x * float(os.environ["GAIN"]) * globals()["gain".upper()])
    for k in (2.0, 3.0):
        monkeypatch.setenv("GAIN", str(k))
        assert_close(compiled(X), X * k * GAIN)
        monkeypatch.setitem(globals(), "GAIN", k + 5)
        assert_close(compiled(X), X * k * (k + 5))


def test_instructions_that_are_not_recognised_hide_nothing(monkeypatch):
    known = names.dis.get_instructions
    strange = lambda code: [x._replace(opname="NEW", argval=None) for x in known(code)]  # noqa: E731
    monkeypatch.setattr(names.dis, "get_instructions", strange)
    o = Box(k=2.0)
    compiled = compile_(lambda x: x * o.k * GAIN)
    compiled(X)
    o.k = 3.0
    assert_close(compiled(X), 6 * X)
    monkeypatch.setitem(globals(), "GAIN", 1.0)
    assert_close(compiled(X), 3 * X)


class Network:
    def __init__(self, dtype=np.float64):
        self.rate, self.weights = 0.5, X.astype(dtype)
        self.layers = [(X.astype(dtype), 1.0)]
        self.epoch, self.history, self.traces = 0, [], 0

    def loss(self, x):
        self.traces += 1
        ((scale, shift),) = self.layers
        self.hidden = np.tanh(x * self.weights) * scale + shift
        self.half_rate = self.rate / 2
        return at.scan(lambda c, row: (c + row * self.rate, None), x[0], self.hidden)[0]

    def train(self):
        self.rate *= 0.9
        self.weights -= 0.01
        self.layers = [(scale * 0.99, shift + 1) for scale, shift in self.layers]
        self.epoch += 1
        self.history.append(self.rate)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_floats_and_arrays_that_keep_changing_become_inputs(function, dtype):
    network, twin, x = Network(dtype), Network(dtype), X.astype(dtype)
    compiled = function(network.loss)
    for _ in range(2 * VARIANT_LIMIT):
        result, wanted = compiled(x), twin.loss(x)
        assert result.dtype == wanted.dtype == dtype
        slopes = at.grad(compiled)(x), at.grad(twin.loss)(x)
        np.testing.assert_allclose(result, wanted, rtol=100 * np.finfo(dtype).eps)
        np.testing.assert_allclose(*slopes, rtol=1000 * np.finfo(dtype).eps)
        network.train(), twin.train()
    assert network.traces <= 3
    kinds = network.rate, network.half_rate, network.weights, *network.layers[0]
    assert list(map(type, kinds)) == [float, float, np.ndarray, np.ndarray, float]


def test_a_gradient_reaches_a_tensor_that_keeps_being_replaced():
    o = Box()
    compiled = compile_(lambda: np.sum(o.w**2))
    for k in range(2 * VARIANT_LIMIT):
        assert_close(at.grad(lambda w: setattr(o, "w", w) or compiled())(k * X), 2 * k * X)


def test_a_live_float_may_steer_python():
    o = Box(k=0.0)

    def f(x):
        return x * math.sqrt(o.k) if o.k > 25 else x * o.k

    compiled = compile_(f)
    for o.k in np.arange(30.0).tolist():
        assert_close(compiled(X), f(X))


def test_a_changing_int_that_is_never_read_stops_costing_traces():
    o, traces = Box(k=2.0, epoch=0), []
    compiled = compile_(lambda x: traces.append(1) or x * getattr(o, chr(107)))
    for o.epoch in range(2 * VARIANT_LIMIT):
        assert_close(compiled(X), 2 * X)
    assert len(traces) == 3


def test_the_other_fields_of_a_dataclass_cost_no_trace():
    @dataclasses.dataclass
    class Trainer:
        k: float
        history: list

        @compile_
        def step(self, x):
            traces.append(getattr(x, "shape", None))
            return x * self.k

    trainer, traces = Trainer(2.0, []), []
    for _ in range(3):
        trainer.history.append(trainer.step(X))
    assert len(traces) == 1


def advancing_clock(o):
    o.t += 0.5
    return o.t


def advancing_count(o):
    o.n += 1
    return o.n


def growing_log(o):
    o.log.append(0)
    return len(o.log)


def popping(o):
    return o.queue.pop() + o.t


@pytest.mark.parametrize(
    "advance", [advancing_clock, advancing_count, growing_log, popping, lambda o: next(o.ticks)]
)
def test_state_that_the_function_advances_gives_the_eager_results(advance):
    count = VARIANT_LIMIT + 4
    o, twin = (
        Box(t=0.0, n=0, log=[], queue=list(range(count)), ticks=itertools.count()) for _ in range(2)
    )
    compiled = compile_(lambda x: x * advance(o))
    with pytest.warns(at.AutotapeWarning, match="runs eagerly"):
        assert [compiled(1.0) for _ in range(count)] == [advance(twin) for _ in range(count)]
    assert (type(o.t), type(o.n)) == (float, int)


def test_an_error_or_an_interrupt_leaves_no_stand_in_behind():
    o, error = Box(k=2.0), None

    def f(x):
        if error:
            raise error
        return x * o.k

    compiled = compile_(f)
    compiled(X)
    for error in (KeyboardInterrupt, ZeroDivisionError):
        o.k += 1
        with pytest.raises(error):
            compiled(X)
        assert type(o.k) is float


def test_another_thread_sees_the_value_of_a_stand_in():
    o, seen = Box(k=2.0), []

    def look():
        seen.append(float(o.k * 2))

    def f(x):
        thread = threading.Thread(target=contextvars.Context().run, args=[look])
        thread.start()
        thread.join()
        return x * o.k

    compiled = compile_(f)
    for o.k in (2.0, 3.0):
        compiled(X)
    assert seen == [4, 6]


def test_guards_keep_no_argument_alive():
    o = Box(k=2.0)
    o.child, o.again = Box(parent=o), types.MethodType(lambda self: self.k, o)
    compiled, reference = compile_(lambda o, x: x * o.child.parent.again()), weakref.ref(o)
    compiled(o, X)
    del o
    gc.collect()
    assert reference() is None


def test_keys_stay_text_in_the_generated_guards():
    key = "']; raise SystemExit #\n{0}"
    options = {key: 2.0}
    compiled = compile_(lambda x: x * options[key])
    for options[key] in (2.0, 3.0):
        assert_close(compiled(X), options[key] * X)


def test_a_deleted_attribute_is_the_eager_error():
    o = Box(k=2.0)
    compiled = compile_(lambda x: x * o.k)
    compiled(X)
    del o.k
    with pytest.raises(AttributeError):
        compiled(X)
