import itertools

import numpy as np
import pytest

import autotape as at
from autotape._compiler import pipeline

X = np.array([0.5, -0.0, np.nan, np.inf])


@pytest.fixture(autouse=True)
def no_pass_stays_registered(monkeypatch):
    monkeypatch.setattr(pipeline, "_registered", {})


def ops(f, *args, **switches):
    return [n.op.name for n in at.graph.trace(at.function(f, passes=switches), *args).nodes]


def wasteful(x):
    np.cosh(x)
    return np.tanh(x) * 1.0 + np.tanh(x) + np.exp(at.tensor(2.0))


@pytest.mark.parametrize(
    ("name", "op", "on", "off"),
    [
        ("fold_constants", "exp", 0, 1),
        ("simplify", "multiply", 0, 1),
        ("merge_common", "tanh", 1, 2),
        ("prune", "cosh", 0, 1),
    ],
)
def test_each_pass_is_on_off_or_default(name, op, on, off):
    counts = [ops(wasteful, X, **{name: state}).count(op) for state in (True, False, None)]
    assert counts == [on, off, on]


@pytest.mark.parametrize("switches", [{"simplfy": False}, {"prune": "off"}, ["prune"]])
def test_bad_switches_are_refused(switches):
    with pytest.raises(at.AutotapeError, match="fold_constants"):
        at.function(np.sin, passes=switches)


def test_names_and_updates_survive_every_choice_of_passes():
    total = at.Variable(0.0)

    def f(x):
        at.graph.named(np.cos(x), "unused")
        at.graph.named(at.tensor(1.0) + 1, "constant")
        at.scan(lambda c, row: (at.graph.named(c + row, "in a loop"), None), 0.0, x)
        total.assign_add(1.0)
        return at.graph.named(np.broadcast_to(x[0], (4,)), "spread") * x

    for i, states in enumerate(itertools.product([True, False], repeat=4)):
        compiled = at.function(f, backend="numpy", passes=dict(zip(at.graph.passes(), states)))
        text = str(at.graph.trace(compiled, X))
        assert all(repr(name) in text for name in ("unused", "constant", "in a loop", "spread"))
        np.testing.assert_array_equal(compiled(np.arange(1.0, 5)), np.arange(1.0, 5))
        assert total.numpy() == i + 1


def to_log1p(node, producer):
    inner = producer(node.inputs[0]) if node.op.name == "log" else None
    if inner and inner.op.name == "add" and inner.inputs[0].data == 1:
        return np.log1p, inner.inputs[1]


def test_a_users_pass_reaches_loop_bodies_and_derivatives():
    at.graph.register_pass("log1p", lambda graph: at.graph.rewrite(graph, to_log1p))

    def f(x):
        return at.scan(lambda c, row: (c + np.log(1 + row), None), 0.0, x)[0] ** 2 / 2

    x = np.array([1e-20])
    assert at.function(f)(x) == 0
    assert at.function(f, passes={"log1p": True})(x) == pytest.approx(5e-41, abs=0)
    assert at.grad(at.function(f, passes={"log1p": True}))(x) == [1e-20]


def test_a_default_pass_applies_to_functions_made_later():
    seen, earlier = [], at.function(np.sin)
    at.graph.register_pass("look", lambda graph: seen.append(graph) or graph, default=True)
    assert list(at.graph.passes().items())[-2:] == [("look", True), ("prune", True)]
    earlier(1.0), at.function(np.sin, passes={"look": False})(1.0)
    assert not seen
    at.function(np.sin)(1.0)
    assert len(seen) == 1
    with pytest.raises(at.AutotapeError, match="built-in"):
        at.graph.register_pass("prune", lambda graph: graph)


def without(name):
    return lambda g: at.graph.rewrite(
        g, lambda node, _: (lambda x: x, node.inputs[0]) if node.op.name == name else None
    )


def edited(change):
    return lambda graph: (change(graph), graph)[1]


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        (lambda graph: None, "returned NoneType"),
        (lambda graph: 1 / 0, "ZeroDivisionError"),
        (edited(lambda g: g.inputs.reverse()), "changed the inputs"),
        (edited(lambda g: g.outputs.pop()), "variable updates"),
        (edited(lambda g: g.nodes.reverse()), "nothing before it computes"),
        (edited(lambda g: g.nodes.pop()), "nothing computes"),
        (edited(lambda g: g.nodes.append(g.nodes[0])), "already exists"),
        (edited(lambda g: g.nodes[0].params.update(keepdims=True)), "shapes and dtypes"),
        (without("named"), "named 'sum'"),
        (without("guard"), "guards"),
        (without("sum"), "other shapes"),
    ],
)
def test_the_verifier_names_the_pass(broken, reason):
    total = at.Variable(0.0)

    def f(x):
        y = at.graph.named(np.sum(x), "sum")
        total.assign_add(y if y > 0 else -y)
        return y

    at.graph.register_pass("careless", broken)
    with pytest.raises(at.graph.PassError, match=f"'careless'.*{reason}"):
        at.function(f, passes={"careless": True})(np.ones(2))
    assert total.numpy() == 0
