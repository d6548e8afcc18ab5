"""Where memory order decides whether a write shows, every mode follows NumPy or refuses."""

import contextlib
import random

import numpy as np
import optree
import pytest

import autotape as at
from autotape._core.views import layout, lineage
from tests.samples import ROWS
from tests.samples.table import AUTOTAPE, NUMPY, Draw

X = np.arange(1.0, 7).reshape(2, 3)
MODES = {
    "eager": lambda f, x: f(at.tensor(x)),
    "tape": lambda f, x: at.value_and_grad(f)(x)[0],
    "forward": lambda f, x: at.jvp(f, (x,), (x,))[0],
    "vmap": lambda f, x: at.vmap(f)(x[None])[0],
    "compiled": lambda f, x: at.function(f, backend="numpy")(x),
    "both": lambda f, x: at.function(at.vmap(f), backend="numpy")(x[None])[0],
}
every_mode = pytest.mark.parametrize("run", MODES.values(), ids=MODES)

KNOWN = """
x * 1; x.T * 1; x + x.T.copy().T; np.sort(x, axis=0); np.sort(x.T); x[:, [0, 2]]; x.T @ x
np.zeros_like(x.T) + 1; np.concatenate([x.T, x.T]); np.roll(x.T, 1, 0); np.cumsum(x.T, 0)
np.einsum("ij,kj->ki", x, x); np.diag(x[0]); np.take(x.T, [0, 1], 0); np.stack([x, x]).T.sum(0)
np.broadcast_to(x[0], (2, 3)).astype(float); np.einsum("ii->i", x.T @ x); masked(x.T * 1)
np.delete(x, 0, 1); np.delete(x, [0, 0], 1); np.delete(x.T, [0, 0], 0); np.cross(x, x + 1)
np.cross(x, x + 1, axisc=0); np.tile(x.T, 2); np.tile(x.T, 1); np.stack([x.T, x.T], -1)
filled(x); x[:, 1:][:, [0, 1]]; x.T[[0, 1]]; x[:, np.array([[0, 1], [2, 0]]).T]
"""
UNKNOWN = """
np.insert(x.T, 0, 1.0, 1); np.quantile(x, [0.2, 0.7], axis=0) * 2; np.pad(x.T, 1)
at.scipy.linalg.cholesky(x @ x.T) + 1; at.scipy.linalg.cholesky(x @ x.T).T
"""


def lines(text):
    return [line.strip() for row in text.strip().splitlines() for line in row.split(";")]


def masked(y):
    y[np.ones(y.shape, bool)] = 2.0
    return y


def filled(x):
    y = (at.numpy if isinstance(x, at.Tensor) else np).zeros(x.shape, order="F")
    y[...] = x
    return y


def contiguous(y):
    return (at.numpy if isinstance(y, at.Tensor) else np).ascontiguousarray(y)


def program(line, flatten, writes_flat):
    make = eval(f"lambda x, at: {line}", {"np": np, "masked": masked, "filled": filled})

    def f(x):
        y = make(x, at if isinstance(x, at.Tensor) else NUMPY)
        flat = flatten(y)
        (flat if writes_flat else y)[...] *= 10
        return (y if writes_flat else flat).sum()

    return f


every_program = pytest.mark.parametrize("flatten", [np.ravel, lambda y: y.reshape(-1), contiguous])


@every_mode
@every_program
@pytest.mark.parametrize("line", lines(KNOWN))
def test_a_write_shows_where_it_does_in_numpy(line, flatten, run):
    for f in (program(line, flatten, True), program(line, flatten, False)):
        assert float(run(f, X)) == f(X)


@every_mode
@pytest.mark.parametrize("line", lines(UNKNOWN))
def test_an_unknown_order_is_refused_only_if_it_would_show(line, run):
    for writes_flat in (True, False):
        with pytest.raises(at.AutotapeError, match="memory order"):
            run(program(line, np.ravel, writes_flat), X)
        cured = program(f"({line}).copy()", np.ravel, writes_flat)
        assert float(run(cured, X)) == pytest.approx(cured(X))


@every_mode
def test_the_written_side_of_a_doubtful_reshape_stays_usable(run):
    def f(x):
        y = np.pad(x.T, ((0, 0), (0, 1)))
        flat = y.reshape(-1)
        flat[2:] *= 10
        return flat.sum()

    assert float(run(f, X)) == f(X)
    assert at.grad(f)(X).tolist() == [[1, 10, 10], [1, 10, 10]]


def test_values_that_depend_on_an_unknown_order_are_refused():
    with pytest.raises(at.AutotapeError, match="memory order"):
        np.pad(at.tensor(X).T, 1).ravel("K")


@pytest.mark.parametrize("f", [program("x * 1", np.ravel, False), lambda x: x.ravel("K")[1]])
def test_a_compiled_call_follows_the_order_of_its_arguments(f):
    compiled = at.function(f, backend="numpy")
    for x in (X, X.copy("F"), X):
        assert compiled(x) == f(x)


@pytest.mark.parametrize("rows", [2, 4000])
def test_a_compiled_call_follows_the_order_of_an_array_from_outside(rows):
    def f(x):
        flat = (y := outside * x).ravel()
        y *= 10
        return flat.sum()

    compiled = at.function(f, backend="numpy")
    for order in "CFCF":
        outside = np.ones((rows, 3), order=order)
        assert compiled(np.ones(())) == f(np.ones(()))


def test_a_reshape_with_no_write_needs_one_trace_for_all_orders():
    traces = []
    f = at.function(lambda x: traces.append(0) or (x * 2).ravel(), backend="numpy")
    assert f(X).tolist() == f(X.copy("F")).tolist() and len(traces) == 1


@pytest.mark.parametrize("mode", ["tape", "forward", "vmap"])
@pytest.mark.parametrize("key", [np.s_[:, ::2], np.s_[:, 0], np.s_[::-1]])
def test_an_argument_with_gaps_is_copied_by_ravel(mode, key):
    f = program("x", np.ravel, True)
    assert MODES[mode](f, X[key]) == f(X.copy()[key])


def test_the_examples_of_an_inner_axis_have_gaps():
    f, x = program("x", np.ravel, True), np.arange(12.0).reshape(2, 3, 2)
    assert at.vmap(f, 1)(x).tolist() == [f(x.copy()[:, i]) for i in range(3)]


def test_the_order_of_a_compiled_branch_is_unknown():
    f = program("at.cond(x[0, 0] > 0, lambda: x.T * 1, lambda: x.T.copy())", np.ravel, False)
    with pytest.raises(at.AutotapeError, match="memory order"):
        at.function(f, backend="numpy")(X)


@every_mode
@pytest.mark.parametrize(
    "line, total",
    [
        ("at.cond(x[0, 0] > 0, lambda: x * 1, lambda: x * 2)", 210),
        ("at.cond(x[0, 0] > 0, lambda: x.T * 1, lambda: x.T * 2)", 21),
        ("at.while_loop(lambda c: c[0, 0] < 2, lambda c: c * 2, x)", 420),
        ("at.scan(lambda c, row: (c * 2, row), x, x)[0]", 840),
        ("at.scan(lambda c, row: (c * 2, row), x, x)[1]", 210),
    ],
)
def test_control_flow_keeps_an_order_that_all_its_paths_give(line, total, run):
    assert float(run(program(line, np.ravel, True), X)) == total


def test_a_gradient_that_is_a_broadcast_takes_a_write_through_ravel():
    g = at.grad(np.sum)(at.tensor(X))
    g.ravel()[1] = 5
    assert g[0, 1] == 5


@every_mode
@pytest.mark.parametrize(
    "line",
    lines(
        "s[...]; s[None]; s.reshape(1); np.atleast_2d(s); at.numpy.asarray(s); np.roll(y, 1, ())"
    ),
)
def test_what_numpy_copies_is_no_alias(line, run):
    make = eval(f"lambda s, y: {line}", {"np": np, "at": at})

    def f(x):
        y = x * 1
        s = before = y.sum()
        t = make(s, y)
        t[...] -= 1
        s += 1
        return before + y.sum()

    assert float(run(f, X)) == 42


@every_mode
@pytest.mark.parametrize(
    "line", lines("np.where(s > 0, s, 0); np.pad(s, 1); np.tensordot(x, x); s[...]")
)
def test_what_numpy_makes_an_array_of_no_axes_has_views(line, run):
    f = program(f"(lambda s: {line})(x.sum())", np.ravel, True)
    assert float(run(f, X)) == f(X)


class Spy:
    """NumPy, noting each call that a row of the sample table makes."""

    def __init__(self, theirs, ours, calls):
        self.theirs, self.ours, self.calls = theirs, ours, calls

    def __getattr__(self, name):
        found = getattr(self.theirs, name)
        is_module = isinstance(found, type(np) | type(NUMPY))
        if is_module or (callable(found) and not isinstance(found, type)):
            return Spy(found, getattr(self.ours, name), self.calls)
        return found

    def __call__(self, *args, **kwargs):
        self.calls.append((self.theirs, self.ours, *optree.tree_flatten((args, kwargs))))
        return self.theirs(*args, **kwargs)


class Checked(Exception):
    pass


def by_stride(x):
    return sorted((i for i, n in enumerate(x.shape) if n > 1), key=lambda i: abs(x.strides[i]))


def compare(theirs, ours, leaves, structure, order):
    leaves = [x.copy(order) if isinstance(x, np.ndarray) else x for x in leaves]
    places = [i for i, x in enumerate(leaves) if isinstance(x, np.ndarray) and x.dtype.kind in "fc"]
    given = [leaves[i] for i in places]
    is_scipys = "scipy" in str(getattr(theirs, "__module__", ""))
    pairs = []  # asserted outside the trace, whose guards would otherwise search all of pytest

    def results(function, arrays):
        swapped = dict(zip(places, arrays))
        args, kwargs = structure.unflatten(swapped.get(i, x) for i, x in enumerate(leaves))
        return optree.tree_leaves(function(*args, **kwargs))

    def check(*tensors):
        for x, t in zip(want, results(ours, tensors)):
            if isinstance(t, at.Tensor) and t.ndim and t.size and t.shape == x.shape:
                shared = [np.shares_memory(x, y) for y in given]
                # Whether SciPy returns a tiny matrix itself is no part of its contract.
                if not is_scipys or not any(shared):
                    pairs.append(([lineage(t)[-1] is y for y in tensors], shared))
                if (strided := layout(t)) is not None:
                    pairs.append((by_stride(strided), by_stride(x)))
        raise Checked

    if given and (want := results(theirs, given)) and not any(map(callable, leaves)):
        with contextlib.suppress(Checked):
            check(*map(at.tensor, given))
        with contextlib.suppress(Checked):
            at.function(check, backend="numpy")(*given)
    for got, expected in pairs:
        assert got == expected, theirs


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", ROWS)
def test_each_function_aliases_and_lays_out_as_the_library_does(name):
    calls = []
    for seed in range(4):
        f, *args = ROWS[name].build(Draw(random.Random(seed).randint, seed, "float64"))
        f(Spy(NUMPY, AUTOTAPE, calls), *args)
    for call in calls:
        for order in "CF":
            compare(*call, order)
