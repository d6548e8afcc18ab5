"""Models as objects: `variables`, `ravel`, and dataclasses as nests."""

import functools
from dataclasses import dataclass, field, replace
from types import SimpleNamespace

import numpy as np
import optree
import pytest
import scipy.optimize
from numpy.testing import assert_allclose

import autotape as at

X = np.array([1.0, 2.0, 3.0])


class Dense:
    def __init__(self, scale):
        self.w, self.b = at.Variable(scale * X), at.Variable(0.0)

    def __call__(self, x):
        return self.w * x + self.b


class Slotted:
    __slots__ = ("__hidden", "unset")

    def __init__(self):
        self.__hidden = at.Variable(1.0)


class Model:
    def __init__(self):
        self.layers = [Dense(1.0), Dense(0.5)]
        self.heads = {"tied": self.layers[0], "own": SimpleNamespace(v=at.Variable(1.0))}
        self.calls = at.Variable(0, trainable=False)
        self.rng = at.random.Generator(0)
        self.layers[1].owner = self
        self.library, self.data = np, X

    def loss(self, x):
        return np.sum((self.layers[1](self.layers[0](x)) * self.heads["own"].v - 1) ** 2)


def train(model, optimizer):
    variables = at.variables(model)
    with at.GradientTape() as tape:
        loss = model.loss(X)
    optimizer.apply_gradients([(tape.gradient(loss, variables), variables)])
    return loss


def test_each_variable_is_found_once_under_its_first_path():
    found = at.variables(model := Model())
    layers = [f"layers.{i}.{name}" for i in range(2) for name in "wb"]
    assert list(found) == [*layers, "heads.own.v", "calls", "rng.state"]
    assert found["layers.0.w"] is model.heads["tied"].w
    assert list(at.variables([Slotted(), 3])) == ["0._Slotted__hidden"]
    assert at.variables(np) == at.variables("text") == {}


def test_a_long_chain_needs_no_recursion():
    node = None
    for _ in range(3000):
        node = SimpleNamespace(next=node, v=at.Variable(0.0))
    assert len(at.variables(node)) == 3000


def test_a_variable_without_a_name_of_its_own_is_an_error():
    a, b = at.Variable(1.0), at.Variable(2.0)
    with pytest.raises(at.AutotapeError, match="name of another"):
        at.variables({"a.b": a, "a": {"b": b}})
    with pytest.raises(at.AutotapeError, match="in a set"):
        at.variables({"a": {a, b}})
    assert list(at.variables({"frozen": {a}, "a": a})) == ["a"]


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_variables_suit_the_tape_an_optimizer_and_a_checkpoint(wrap, tmp_path):
    def state(model, optimizer):
        return {"model": at.variables(model), "optimizer": optimizer}

    step, first, second = wrap(train), *[(Model(), at.optim.Adam(0.05)) for _ in range(2)]
    losses = [float(step(*first)) for _ in range(5)]
    assert losses[-1] < losses[0] / 2
    at.io.save(tmp_path / "run", state(*first))
    at.io.restore(tmp_path / "run", state(*second))
    assert [float(step(*first)) for _ in range(2)] == [float(step(*second)) for _ in range(2)]


def test_an_optimizer_inside_is_named_as_a_checkpoint_names_it(tmp_path):
    trainer = SimpleNamespace(model=Model(), optimizer=at.optim.Adam(0.05))
    train(trainer.model, trainer.optimizer)
    at.io.save(tmp_path / "run", at.variables(trainer))
    model, optimizer = Model(), at.optim.Adam(0.05)
    at.io.restore(tmp_path / "run", {"model": at.variables(model), "optimizer": optimizer})
    for _ in range(2):
        assert train(model, optimizer) == train(trainer.model, trainer.optimizer)


def test_a_compiled_function_follows_variables_that_it_does_not_name():
    model = Model()
    decay = at.function(lambda: sum(np.sum(v**2) for v in at.variables(model.layers[0]).values()))
    assert [decay(), decay()] == [14, 14]
    model.layers[0].b = at.Variable(2.0)
    assert decay() == 18


@dataclass(frozen=True)
class Params:
    w: np.ndarray
    b: float = 0.5
    name: str = "dense"
    activation: object = np.sin
    depth: int = field(default=2, metadata={"static": True})

    def __post_init__(self):
        assert self.name


def loss(p, x=X):
    return np.sum(p.activation(p.w * x + p.b)) * p.depth


def slopes(p, x=X):
    each = 2 * np.cos(p.w * x + p.b)
    return each * x, each.sum()


@pytest.mark.parametrize("transform", [at.grad, at.jacrev, at.jacfwd])
@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_the_gradient_for_a_dataclass_is_one(transform, wrap):
    derivative = wrap(transform(loss))
    for p in (Params(X), Params(-X, 1.0), Params(2 * X, 2.0)):
        g = derivative(p)
        assert (type(g), type(g.w), g.name, g.depth) == (Params, np.ndarray, "dense", 2)
        assert_allclose(np.append(g.w, g.b), np.append(*slopes(p)))


def test_dataclasses_serve_as_tangents_results_and_loop_state():
    p, v = Params(X), Params(np.ones(3), 0.0)
    assert_allclose(at.jvp(loss, (p,), (v,))[1], slopes(p)[0].sum())
    assert_allclose(at.hvp(loss, p, v).w, -2 * np.sin(X * X + 0.5) * X * X)
    assert at.vjp(lambda x: Params(2 * x, x[0]), X)[1](v)[0].tolist() == [2, 2, 2]

    def doubled(p):
        return at.scan(lambda p, _: (replace(p, w=2 * p.w), None), p, None, length=3)[0]

    assert_allclose(at.function(doubled)(p).w, 8 * X)
    assert type(at.grad(loss)(Params(at.tensor(X))).w) is at.Tensor


def test_vmap_maps_a_dataclass_or_shares_it():
    ws, bs = np.stack([X, -X]), np.array([0.5, 1.0])
    want = [slopes(Params(w, b))[0] for w, b in zip(ws, bs)]
    assert_allclose(at.vmap(at.grad(loss))(Params(ws, bs)).w, want)
    assert_allclose(at.vmap(loss, (Params(0, None),))(Params(ws)), [loss(Params(w)) for w in ws])
    shared, seen = Params(X), []
    at.vmap(lambda p, x: seen.append(p) or loss(p, x), (None, 0))(shared, ws)
    assert seen[0] is shared


def test_new_parameters_at_each_step_are_not_traced_at_each_step():
    traces = []

    @at.function
    def step(p):
        traces.append(1)
        g = at.grad(loss)(p)
        return replace(p, w=p.w - 0.1 * g.w, b=p.b - 0.1 * g.b)

    p = q = Params(X)
    for _ in range(30):
        p, q = step(p), Params(q.w - 0.1 * slopes(q)[0], q.b - 0.1 * slopes(q)[1])
        assert_allclose(np.append(p.w, p.b), np.append(q.w, q.b), 1e-9)
        p = replace(q)
    assert len(traces) <= 3


def test_a_compiled_call_sees_fields_that_only_autotape_reads():
    total, product = (
        at.function(lambda p: at.ravel(p)[0].sum()),
        at.function(lambda p, q: p.b * q.b),
    )
    for b in (1.0, 1.0, 2.0, 3.0, 4.0):
        assert total(Params(b * X, b)) == 7 * b
    p = Params(X, 2.0)
    assert [product(p, p), product(p, Params(X, 3.0))] == [4, 6]


@dataclass
class Node:
    scale: float
    parent: object = None
    calls: int = 0


@pytest.mark.parametrize(
    "call",
    [
        lambda f, node: at.grad(f)(2.0, node),
        lambda f, node: at.function(f)(2.0, node),
        lambda f, node: at.vmap(f, (0, None))(X, node),
        lambda f, node: at.cond(True, f, f, 2.0, node),
        lambda f, node: at.grad(at.recompute_grad(lambda x, node: x))(f(2.0, node), node),
        lambda f, node: at.grad(lambda x: (f(x, node), node), has_aux=True)(2.0),
    ],
)
def test_a_dataclass_that_is_only_passed_on_stays_the_same_object(call):
    at.vmap(lambda node: node.scale)(Node(X, None, X))  # so its class is known as a nest
    node = Node(3.0)
    node.parent = node

    def f(x, given):
        given.calls += 1
        assert given is node
        return x * given.scale

    call(f, node)
    assert node.calls == 1


def test_a_custom_rule_takes_a_dataclass():
    @at.custom_gradient
    def f(p):
        return np.sum(p.w) * p.b, lambda g: Params(g * np.full(3, 7.0), g * 9.0)

    g = at.grad(f)(Params(X))
    assert (g.w.tolist(), g.b) == ([7, 7, 7], 9)


def test_what_a_dataclass_derives_from_its_fields_is_right_or_loud():
    @dataclass
    class Cached:
        w: np.ndarray

        def __post_init__(self):
            self.size = len(self.w)

        @functools.cached_property
        def doubled(self):
            return 2 * self.w

    p = Cached(X)
    assert p.doubled[0] == 2
    assert at.grad(lambda p: p.doubled.sum() * p.size)(p).w.tolist() == [6, 6, 6]
    p.tripled = 3 * p.w
    with pytest.raises(at.AutotapeError, match="`tripled` is no argument"):
        at.grad(lambda p: p.tripled.sum())(p)
    with pytest.raises(at.AutotapeError, match="static"):
        at.grad(lambda node: node.scale)(Node(1.0))


def test_a_dataclass_goes_to_a_checkpoint_and_back(tmp_path):
    at.io.save(tmp_path / "p", [Params(X, 2.0), Node(3.0, calls=7)])
    assert at.io.load(tmp_path / "p")[1] == {"scale": 3.0, "parent": None, "calls": 7}
    p, node = at.io.restore(tmp_path / "p", [Params(np.zeros(3)), Node(0.0)])
    assert (p.w.tolist(), p.b, node) == (X.tolist(), 2.0, Node(3.0, calls=7))


def test_another_class_is_a_nest_once_optree_knows_it():
    class Pair:
        def __init__(self, a, b):
            self.a, self.b = a, b

    optree.register_pytree_node(
        Pair, lambda p: ((p.a, p.b), None), lambda _, xs: Pair(*xs), namespace="autotape"
    )
    assert vars(at.function(at.grad(lambda p: p.a * p.b))(Pair(2.0, 3.0))) == {"a": 3, "b": 2}


def test_ravel_restores_shapes_and_dtypes_and_shares_no_memory():
    nest = {"a": np.float32([[1, 2], [3, 4]]).T, "b": (5.0, None), "c": Params(X), "d": X[:0]}
    vector, unravel = at.ravel(nest)
    assert (vector.dtype, vector.tolist()) == (float, [1, 3, 2, 4, 5, 1, 2, 3, 0.5])
    back = unravel(vector)
    vector[:] = 0
    np.testing.assert_array_equal(back["a"], nest["a"], strict=True)
    assert (back["b"], back["c"].w.tolist(), back["d"].shape) == ((5, None), [1, 2, 3], (0,))
    assert at.ravel([])[0].shape == (0,)
    assert at.ravel([1j, 2.0])[1](np.array([2j, 3 + 0j])) == [2j, 3.0]


def test_ravel_serves_scipy():
    start, unravel = at.ravel({"w": at.Variable(np.zeros(3)), "b": 0.0})
    f = at.value_and_grad(lambda v: np.sum(((p := unravel(v))["w"] - X) ** 2) + (p["b"] - 4) ** 2)
    found = unravel(scipy.optimize.minimize(at.function(f), start, jac=True).x)
    assert_allclose([*found["w"], found["b"]], [1, 2, 3, 4], 1e-6)
    rows = at.IndexedSlices(np.ones((1, 1)), np.array([1]), (2, 1))
    assert at.ravel([rows])[0].tolist() == [0, 1]


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: at.ravel([1, 2.0]), "2.0 for 2"),
        (lambda: at.ravel(["a"]), "not a str"),
        (lambda: at.ravel([X])[1](np.ones(4)), r"shape \(3,\), not \(4,\)"),
    ],
)
def test_ravel_refuses(call, message):
    with pytest.raises(at.AutotapeError, match=message):
        call()


@pytest.mark.parametrize("shape", [(1,), (1, 1)])
@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_grad_takes_one_element_of_any_shape(shape, wrap):
    value, gradient = wrap(at.value_and_grad(lambda x: (x @ x).reshape(shape)))(X)
    assert (value.shape, gradient.tolist()) == (shape, [2, 4, 6])
