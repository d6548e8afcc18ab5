"""A rolled loop does what Python's would, or it is not rolled."""

import importlib
import math
import os
import signal
import sys
import threading
import traceback
import tracemalloc
import warnings

import numpy as np
import pytest
from scipy.stats import qmc

import autotape as at
import autotape.numpy as anp
from autotape._compiler.graph import walk
from autotape._core import ArgumentError, StateError
from tests.loops.cells import run_cell
from tests.oracle import BACKENDS, assert_close
from tests.processes import python

X = np.cos(np.arange(12.0))
each_backend = pytest.mark.parametrize("backend", BACKENDS)
pytestmark = pytest.mark.filterwarnings("error")


class Box:
    value = 0.0


def function_of(body, **names):
    lines = "".join(f"    {line}\n" for line in body.strip("\n").splitlines())
    return run_cell(f"def f(x):\n{lines}", np=anp, math=math, at=at, Box=Box, **names)["f"]


def same_as_eager(f, x=X, backend="numpy"):
    compiled = at.function(at.value_and_grad(f), backend=backend)
    for point in (x, x[::-1].copy()):
        assert_close(
            compiled(point), at.value_and_grad(f)(point), 1e-6 if x.itemsize == 4 else 1e-10
        )
    return at.graph.loops(f, x)


ROLLED = {
    "variables after the loop": """
for i in range(3, 12):
    last, twice = x[i], 2 * i
assert type(i) is int and type(twice) is int
return last * [0, 1, 2][i - 9] + twice
""",
    "negative indices": """
total = 0
for i in range(12):
    total += x[i - 3] * x[-i] ** 2
return total
""",
    "division rounds down": """
total = 0.0
for i in range(-6, 6):
    total += x[i // 4] * (i % 5) + (i % -3) * x[0] + int(i / 4) * x[1] + round(i / 2) * x[2]
return total
""",
    "truth values add up": """
total = 0.0
for i in range(12):
    total += ((i > 3) + (i > 5) - (not i)) * x[i]
return total
""",
    "an alias sees the writes": """
y = x.copy()
whole, part = y, y[2:5]
for i in range(1, 12):
    y[i] += whole[i - 1] * part[1] * 0.1
return np.sum(whole) + part[0]
""",
    "rows are views": """
m = np.outer(x, x)
for row in m:
    row *= np.sin(row[0])
return np.sum(m)
""",
    "a view that outlives the loop": """
m = np.outer(x, x)
for i in range(12):
    row = m[i]
    m[i, 0] = 7 * x[i]
return row[0] * row[1]
""",
    "else runs unless it breaks": """
total = 0.0
for i in range(12):
    for j in range(i):
        if x[j] < x[i] - 1:
            break
    else:
        total += x[i] ** 2
return total
""",
    "a loop that never runs": """
total = x[0]
for i in range(12):
    for j in range(i, 4):
        total = total * x[j]
while total > 5:
    total = total / 2
return total
""",
    "a branch that is not taken makes no NaN": """
total = 0.0
for v in x:
    total += np.sqrt(v) + np.log(v) if v > 0 else v * v
return total
""",
    "and stops at the first false": """
total = 0.0
for i in range(20):
    if i < 12 and x[i] > 0:
        total += x[i]
return total
""",
    "a closure sees the variable": """
scale = 1.0
scaled = lambda v: v * scale
for v in x:
    scale = np.sin(scaled(v) + 1)
return scaled(2.0)
""",
    "a number becomes an array": """
total = 0.0
for v in x:
    total += np.sin(v * x)
return total @ x
""",
    "None at first": """
best = None
for v in x:
    best = v if best is None else max(best, v)
return best
""",
    "items of a list are used alone": """
path, y = [x], x
for i in range(10):
    y = np.sin(y)
    path.append(y)
path[3] *= 2
return path[1][1] + path[3][0] + path[-1][2] + np.sum(np.array(path[2:]))
""",
    "a list of pairs, in two loops": """
pairs = []
for i in range(9):
    for j in range(10):
        pairs.append((i + j, x[i] * x[j]))
return pairs[17][0] * pairs[-1][1] * len(pairs)
""",
    "a type test of the counter": """
total = 0.0
for i in range(12):
    total += x[i] * (2 if isinstance(i, int) and not isinstance(i * 1.0, int) else 3)
return total
""",
    "a gradient in the body": """
for _ in range(10):
    x = x - 0.1 * at.grad(lambda y: np.sum(np.cosh(y)))(x)
return x @ x
""",
    "attributes and items": """
box, store = Box(), {"total": 0.0, "pair": [x[0], 1.0]}
box.value, box.array = 0.5, x.copy()
for i in range(12):
    box.value += x[i] * store["pair"][1]
    box.array *= np.cos(box.value)
    if x[i] > 0:
        store["total"] += box.value
        store["pair"][1] = np.sin(box.value)
return box.value + store["total"] + store["pair"][1] + np.sum(box.array)
""",
    "a count is a Python integer afterwards": """
n, found = 0, False
for v in x:
    if v > 0:
        n, found = n + 11, True
assert isinstance(n, int) and found is True and f"{n}" == "66" and found + found == 2
return x[0] / n + x[1] * 2**-n * 2**n + x[n - 60]
""",
    "elements through views": """
m = np.outer(x, x)
a, b = m[:, 0], m[3, ::-1]
for i in range(1, 12):
    row = m[i]
    a[i] = b[i - 1] * row[2] + x[1:][i - 1]
    row[3] += a[i - 1]
return np.sum(m**2)
""",
    "functions of slices": """
y, total, order = np.round(x) * x[0], 0.0, np.arange(12)[::-1]
for i in range(1, 12):
    total += y[:i].max() + x[np.argmin(x[i:])] + np.std(x[:i]) + np.linalg.norm(0 * x[:i])
    total += np.dot(x[:i] > 0, x[:i] > 0.5) * np.sum(x[order[:i]] * np.arange(i))
return total
""",
    "a list of pairs to go over": """
total = 0.0
for i, (dose, time) in enumerate([(1.0 + k, 0.5 * k) for k in range(12)]):
    total += dose * np.exp(-time * x[i])
return total
""",
    "the second of two derivatives repeats the loop": """
def inner(x):
    y, k = x[0], 0
    for i in range(12):
        y = y * x[1] * 2
        if x[i] > 0:
            k += 1
    return y / k
return np.sum(at.grad(inner)(x) * x)
""",
    "comprehensions": """
squares = [x[i] * x[i - 1] for i in range(12)]
rows = np.array([[a * b for a, b in zip(squares, x)] for _ in x])
return sum(np.sin(row) * (1 / (i + 1)) for i, row in enumerate(rows)) @ x + squares[3]
""",
    "a while that collects": """
t, y, path, times = 0.0, x, [], [0.0]
while t < 1.25:
    t, y = t + 0.1, np.sin(y)
    path.append(y)
    times.append(t)
while np.sum(y**2) > 0.01:
    y = y / 2
    path.append(y)
return np.sum(np.array(path)) * len(path) * times[-2]
""",
    "branches that hand on a large array": """
m, a, b = np.outer(x, x), x[0], x[1]
for i in range(12):
    if i % 3 == 0:
        if i % 2 == 0:
            a, b = b, m[-i, i // 2]
            m[i] = np.sin(x * b)
    b = b * 0.9 + 0.1 * a
return np.sum(np.sin(m)) + a + b
""",
    "a generator returns": """
def values():
    for i in range(12):
        if x[i] < 0:
            return
    yield x[0]
return sum(values()) + x[1]
""",
    "slices past the end": """
total = 0.0
for i in range(12):
    total += np.sum(x[i : i + 4] ** 2) + np.sum(x[i - 2 : i])
    total += np.max(x[-i - 1 :: 2]) * len(x[i::-3])
return total
""",
}


@pytest.mark.parametrize("case", ROLLED)
@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_it_rolls(case, backend):
    reports = same_as_eager(function_of(ROLLED[case]), backend=backend)
    assert reports
    assert [str(x) for x in reports if not x.rolled] == []


UNROLLED = {
    "stores into the attribute": """
box = Box()
for v in x:
    box.value = box.value + v
return box.value
""",
    "computed item of a list": """
y = [0.0] * 12
for i in range(12):
    y[i] = x[i] * y[i - 1] + 1
return y[-1]
""",
    "computed item of a dict": "y = {}\nfor i in range(12):\n    y[i] = x[i]\nreturn y[3]",
    "unlike items": """
y = [1.0, x[0]] * 6
t = 0
for i in range(12):
    t += y[i] * x[i]
return t
""",
    "only some paths": """
y = []
for i in range(12):
    if i % 2:
        y.append(x[i])
return sum(y)
""",
    "has shape": "y = x[:1]\nfor v in x:\n    y = np.append(y, v)\nreturn np.sum(y)",
    "another name": """
y = x.copy()
z = x * 2
for i in range(12):
    y[i] = z[0] + 1
    z = y
return z @ y
""",
    "collects an array": """
y, a = x.copy(), []
for i in range(12):
    y[i] = 1
    a.append(y)
return np.sum(a) * x[0]
""",
    "Python's objects": "t = 0\nfor v in iter(x):\n    t += v\nreturn t",
    "nothing in it is traced": "t = 1\nfor i in range(40):\n    t = t * 10\nreturn x[t % 7]",
    "may have an effect": """
q, t = qmc.Halton(1, scramble=False), 0.0
for v in x:
    t += v * q.random(1)[0, 0]
return t
""",
    "may write to an ndarray": """
counts, t = numpy.zeros(2), 0.0
for v in x:
    numpy.add.at(counts, 0, 1.0)
    t += v
return t * counts[0]
""",
    "a list collects an array that has other names": """
m, rows = np.outer(x, x), []
for row in m:
    rows.append(row)
m *= 2
return rows[5][0]
""",
    "another name for an ndarray": """
table, t = numpy.ones((12, 2)), 0.0
for i, row in enumerate(table):
    t += x[i] * row[0]
row[0] = 5
return t * table[-1, 0]
""",
    "not at its end": """
nested, t = [[x[0]]], 0.0
for v in x:
    nested[0].append(v)
    t += np.sum(np.array(nested))
return t
""",
    "`try:`": """
n = 0
for i in range(20):
    try:
        unused = x[i]
    except IndexError:
        break
    n += 1
return x[0] * n
""",
    "has other names too": """
for v in x:
    a = b = [v, v]
a[0] = 5
return b[0] * b[1]
""",
    "what follows a loop": """
a, b = x.copy(), x * 2
first = a
for i in range(11):
    a[i] += b[i - 1]
    a, b = b, a
return first @ first
""",
}


@pytest.mark.parametrize("reason", UNROLLED)
def test_it_says_why_it_does_not_roll(reason):
    (report,) = same_as_eager(function_of(UNROLLED[reason], qmc=qmc, numpy=np))
    assert not report.rolled
    assert reason in report.reason


def test_python_numbers_keep_single_precision():
    f = function_of(
        """
t, s = 0.0, 0
for i in range(12):
    t += 0.1
    s += x[i] * math.sin(t) * i
return s
"""
    )
    assert same_as_eager(f, X.astype(np.float32))[0].rolled
    assert at.function(f)(X.astype(np.float32)).dtype == np.float32


def test_side_effects_happen_as_often_as_before(capsys):
    f = function_of("print('a')\nfor i in range(10):\n    x = np.sin(x)\n    print(i)\nreturn x")
    at.function(f)(X)
    assert capsys.readouterr().out.split() == ["a", *map(str, range(10))]


def test_random_numbers_differ_in_each_iteration():
    f = function_of("y = x.copy()\nfor i in range(12):\n    y[i] = at.random.normal()\nreturn y")
    assert at.graph.loops(f, X)[0].rolled
    at.random.seed(1)
    compiled = at.function(f)(X)
    at.random.seed(1)
    assert_close(compiled, f(at.tensor(X)).numpy())
    g = function_of(
        "y = x.copy()\nfor i in range(12):\n    y[i] = rng.normal()\nreturn y",
        rng=np.random.default_rng(0),
    )
    with pytest.warns(at.AutotapeWarning, match="Random numbers"):
        assert len(set(at.function(g)(X))) == 12


def test_a_variable_is_assigned_in_each_iteration():
    total = at.Variable(0.0)
    f = function_of("for v in x:\n    if v > 0:\n        total.assign(total + v)", total=total)
    assert at.graph.loops(f, X)[0].rolled
    at.function(f)(X)
    assert_close(total.numpy(), X[X > 0].sum())


def test_a_tape_can_be_asked_about_what_a_loop_collects():
    f = function_of("""
with at.GradientTape() as tape:
    tape.watch(x)
    path = [x]
    for _ in range(10):
        path.append(np.sin(path[-1]))
    loss = np.sum(path[-1])
return tape.gradient(loss, path[4])
""")
    assert_close(at.function(f)(X), f(at.tensor(X)).numpy())


@each_backend
@pytest.mark.parametrize(
    "statement", ["t += y[i + 1]", "y[-i - 2] = t", "t += np.outer(y, y)[1:, 2 * i][0]"]
)
def test_an_index_out_of_range_names_its_line(backend, statement):
    f = function_of(f"t, y = 0.0, x.copy()\nfor i in range(12):\n    {statement}\nreturn t + y[0]")
    assert at.graph.loops(f, X)[0].rolled
    with pytest.raises(IndexError) as error:
        at.function(at.value_and_grad(f), backend=backend)(X)
    assert statement in "".join(traceback.format_tb(error.tb))


@each_backend
@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("t += x[i] / 2 + 1 / (i - 7)", ZeroDivisionError),
        ("assert x[i] > -0.9", AssertionError),
        ("if x[i] < -0.9:\n        raise KeyError(i)", KeyError),
        ("t += x[i] * math.sqrt(5 - i)", ValueError),
    ],
)
def test_an_exception_is_raised_as_in_python(backend, statement, kind):
    f = function_of(f"t = x[0]\nfor i in range(12):\n    {statement}\nreturn t")
    assert at.graph.loops(f, X)[0].rolled
    with pytest.raises(kind):
        at.function(f, backend=backend)(X)


@each_backend
def test_integers_do_not_wrap_around(backend):
    f = function_of(
        """
t, k = 0.0, 1
for i in range(12):
    k = k * 1000 + int(x[i] > 0)
    t += x[k % 7]
return t
"""
    )
    compiled = at.function(f, backend=backend)
    for _ in range(2):
        assert_close(compiled(X), f(X))


def test_a_count_is_returned_as_an_integer_and_needs_no_guard():
    f = function_of("n = 0\nwhile x[0] < 100:\n    x, n = 2 * x, n + 1\nreturn x / n, n")
    assert "guard" not in str(at.graph.trace(f, X))
    assert at.function(f)(X)[1].__class__ is type(f(X)[1]) is int
    assert_close(at.function(f)(X), f(X))


def test_a_tape_can_be_asked_about_what_a_loop_leaves_behind():
    f = function_of("""
with at.GradientTape() as tape:
    tape.watch(x)
    h, loss = x[0], 0.0
    for v in x:
        h = np.tanh(h + v)
        loss = loss + h * h
return tape.gradient(loss, h)
""")
    assert_close(at.function(f)(X), f(at.tensor(X)).numpy())


@pytest.mark.parametrize("budget", [0, 1e9])
def test_large_arrays_that_trade_places_and_are_saved(budget):
    f = function_of("""
a, b = np.outer(x, x), np.outer(x, np.cos(x))
c = a * b
for i in range(10):
    a, b, c = b, np.sin(np.roll(a, 1) * b), a
    for _ in range(i % 3):
        b, c = 0.5 * (c + b[::-1]), b
    if x[i] > 0:
        a = np.tanh(a @ b)
return np.sum(a * b + c)
""")
    assert all(report.rolled for report in at.graph.loops(f, X))
    compiled = at.function(at.value_and_grad(f), backend="native", loop_memory=budget)
    for point in (X, -X, X):
        assert_close(compiled(point), at.value_and_grad(f)(point))


def test_the_graph_does_not_grow_with_the_loop_nor_depend_on_its_path():
    f = function_of(
        "t = 1.0\nfor v in x:\n    while t > v + 2:\n        t /= 2\n    t += max(v, 0.5)\nreturn t"
    )
    sizes = {len(walk(at.graph.trace(at.grad(f), np.ones(n)))) for n in (20, 20_000)}
    assert len(sizes) == 1
    assert "guard" not in str(at.graph.trace(at.grad(f), X))
    assert not at.graph.loops(at.function(f, roll_loops=False), X)
    assert "loop" not in str(at.graph.trace(at.function(f, roll_loops=False), X))


def test_a_long_loop_that_cannot_roll_is_refused_early():
    seen = []
    f = function_of(
        "for i in range(10**7):\n    x = np.sin(x)\n    note(i)\nreturn x",
        note=lambda i: seen.extend([i]),
    )
    with pytest.raises(StateError, match=r"<cell \d+>:2: unrolled, as it calls list.extend"):
        at.function(f)(X)
    assert len(seen) < 100


@each_backend
def test_examples_of_a_batch_take_their_own_paths(backend):
    f = function_of("""
y, n = x.copy(), 0
for i in range(1, 12):
    while y[i] < y[i - 1] - 0.2:
        y[i] += 0.3 * np.cos(x[n % 12]) ** 2 + 0.1
        n += 1
    if y[i] > 1.05:
        break
return y @ x
""")
    batch = np.stack([X, X[::-1], X**2])
    expected = np.stack([at.grad(f)(x) for x in batch])
    assert_close(at.function(at.vmap(at.grad(f)), backend=backend)(batch), expected)
    compiled = at.function(f, backend=backend)
    assert_close(at.vmap(at.grad(compiled))(batch), expected)
    assert_close(at.grad(lambda xs: np.sum(at.vmap(compiled)(xs)))(batch), expected)


def peak_of(call, *args):
    tracemalloc.start()
    result = call(*args)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return result, peak


def runner_of(f, x, backend, **options):
    """Compiled, but with no memory of its own yet."""
    from autotape._backends import compiler

    return compiler(backend)(at.graph.trace(at.function(at.grad(f), **options), x))


@pytest.mark.parametrize("backend", ["numpy", "native"])
@pytest.mark.parametrize(
    "body",
    [
        "for i in range(1, len(x)):\n    y[i] = np.sin(y[i - 1]) * x[i]",
        "for i in range(1, len(x)):\n    if x[i] > 0:\n        y[i] = y[i - 1] * y[i]",
        """
for i in range(len(x) - 9):
    for j in range(i % 3):
        y[i] = np.sin(y[i + j]) * x[j]
""",
        "y = at.scan(lambda y, i: (put(y, i), None), y, np.arange(len(x)))[0]",
    ],
)
def test_a_write_of_one_element_saves_no_array(backend, body):
    def put(y, i):
        y[i] = np.sin(y[i - 1]) * y[i]
        return y

    f, x = (
        function_of(f"y = x.copy()\n{body}\nreturn np.sum(y)", put=put),
        np.sin(np.arange(2000.0)),
    )
    assert peak_of(runner_of(f, x, backend), x)[1] < 100 * x.nbytes


@pytest.mark.parametrize("backend", ["numpy", "native"])
def test_a_budget_bounds_what_is_saved(backend):
    f, x = (
        function_of("for _ in range(403):\n    x = np.sin(x) + 0.1\nreturn np.sum(x)"),
        np.ones(4000),
    )
    whole, most = peak_of(runner_of(f, x, backend), x)
    bounded, peak = peak_of(runner_of(f, x, backend, loop_memory=100 * x.nbytes), x)
    assert_close(bounded, whole)
    assert peak < 100 * x.nbytes < 400 * x.nbytes < most


@pytest.mark.parametrize(
    "options", [{"loop_memory": -1}, {"loop_memory": "1 GB"}, {"roll_loops": "no"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(ArgumentError, match=next(iter(options))):
        at.function(np.sin, **options)


@pytest.mark.skipif(os.name != "posix", reason="sends a signal")
def test_a_signal_stops_a_native_loop():
    f = at.function(
        function_of("while x[0] > 0:\n    x = np.sin(x) + 1\nreturn x"), backend="native"
    )
    f(-X)
    assert threading.current_thread() is threading.main_thread()
    timer = threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            timer.start(), f(X)
    finally:
        signal.signal(signal.SIGINT, before)
    assert_close(f(-X), -X)


def test_a_rolled_loop_is_saved_and_loaded(tmp_path):
    f = function_of(ROLLED["else runs unless it breaks"].replace("x[i] ** 2", "np.sum(x[:i] ** 3)"))
    at.graph.save(tmp_path / "f.atf", f, (X,))
    at.graph.save(tmp_path / "slope.atf", at.grad(f), (X,))
    loaded, slope = at.graph.load(tmp_path / "f.atf"), at.graph.load(tmp_path / "slope.atf")
    x = X[::-1].copy()
    assert_close((at.grad(loaded)(x), slope(x)), (at.grad(f)(x),) * 2)
    assert_close(at.jacrev(slope)(x), at.hessian(f)(x))


SOURCE = '''"""Café."""
import numpy as np


class Model:
    def __call__(self, x):
        for i in range(10):
            x = np.sin(x) * 2
        return x
'''


@pytest.fixture
def imported(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def load(data):
        (tmp_path / "looping.py").write_bytes(data)
        importlib.invalidate_caches()
        return importlib.import_module("looping").Model()

    yield load
    del sys.modules["looping"]


@pytest.mark.parametrize(
    "data",
    [
        SOURCE.replace("\n", "\r\n").encode(),
        SOURCE.encode("utf-8-sig"),
        SOURCE.replace("    ", "\t").encode(),
        f"# coding: latin-1\n{SOURCE}".encode("latin-1"),
        f"from __future__ import annotations\n{SOURCE}".rstrip().encode(),
    ],
)
def test_how_the_file_was_saved_makes_no_difference(imported, data):
    model = imported(data)
    code = model.__call__.__code__
    assert [x.rolled for x in at.graph.loops(model, X)] == [True]
    assert_close(at.function(model)(X), model(X))
    assert model.__call__.__code__ is code


def test_source_that_has_changed_is_not_used(imported, tmp_path):
    model = imported(SOURCE.encode())
    (tmp_path / "looping.py").write_text(SOURCE.replace("* 2", "* 3"), "utf-8")
    assert_close(at.function(model)(X), model(X))
    assert "source has changed" in at.graph.loops(model, X)[0].reason


def test_a_loop_under_vmap_runs_before_any_compiler_is_imported():
    loop = "at.vmap(lambda x: at.while_loop(lambda y: y < 9, lambda y: 2 * y, x))(np.ones(2))"
    assert (
        python("-c", f"import autotape as at, numpy as np; print({loop})").stdout == "[16. 16.]\n"
    )


def test_a_function_with_no_source_is_unrolled():
    scope = {"np": np}
    exec(SOURCE, scope)
    assert_close(at.function(model := scope["Model"]())(X), model(X))


def test_other_threads_run_a_function_as_written_while_it_is_traced():
    results = []

    def f(x):
        for _ in range(10):
            x = np.sin(x)
        return x

    def traced(x):
        (thread := threading.Thread(target=lambda: results.append(f(X)))).start()
        thread.join()
        return f(x)

    with warnings.catch_warnings(action="error"):
        assert_close(at.function(traced)(X), results[0])
    assert type(results[0]) is np.ndarray
