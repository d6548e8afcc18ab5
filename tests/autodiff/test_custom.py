# ruff: noqa: B023
import math
from functools import partial
from types import ModuleType, SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import autotape as at
from autotape.testing import check_grads

X = np.array([0.5, 1.0, 2.0])
JACOBIANS = pytest.mark.parametrize("jacobian", [at.jacrev, at.jacfwd])


@at.custom_gradient
def by_gradient(x, y):
    e = np.exp(x)
    out = e * y
    return (out, e), lambda g, h: (g * out + h * e, g * e)


@at.custom_jvp
def by_jvp(x, y):
    return np.exp(x) * y, np.exp(x)


@by_jvp.defjvp
def _(primals, tangents):
    (out, e), (dx, dy) = by_jvp(*primals), tangents
    return (out, e), (dx * out + dy * e, dx * e)


recomputed = at.recompute_grad(lambda x, y: (np.exp(x) * y, np.exp(x)))


@pytest.mark.parametrize("f", [by_gradient, by_jvp, recomputed])
def test_one_rule_serves_every_mode_and_order(f):
    check_grads(f, (0.3, 0.7), order=3)
    check_grads(at.vmap(f, (0, None)), (X, 0.7))
    compiled = at.function(f, backend="numpy")
    assert_allclose(at.hessian(lambda x: compiled(x, x)[0])(1.0), 3 * math.e)


@pytest.mark.parametrize(
    "wrap", [lambda f: f, at.vmap, partial(at.function, backend="numpy"), at.recompute_grad]
)
@JACOBIANS
def test_a_rule_is_never_bypassed(wrap, jacobian):
    backward = at.custom_gradient(lambda x: (np.round(x), lambda g: g * 7))
    forward = at.custom_jvp(lambda x: x)
    forward.defjvps(lambda t, out, x: t * 3)
    assert_allclose(jacobian(wrap(lambda x: forward(backward(x))))(X), 21 * np.eye(3))


def test_complex_rules_follow_the_convention_of_gradients():
    check_grads(at.custom_gradient(lambda z: (z * z, lambda g: g * np.conj(2 * z))), (1 + 2j,))
    square = at.custom_jvp(lambda z: z * z)
    square.defjvps(lambda t, out, z: 2 * z * t)
    check_grads(square, (1 + 2j,))


def test_a_rule_may_wrap_code_outside_autotape():
    @at.custom_gradient
    def erf(x):
        slope = 2 / math.sqrt(math.pi) * math.exp(-(float(x) ** 2))
        return math.erf(x), lambda g: float(g) * slope

    v = at.Variable(0.0)
    with at.GradientTape() as tape:
        y = erf(v) * X
    want = 2 / math.sqrt(math.pi)
    assert_allclose(tape.jacobian(y, v, experimental_use_pfor=False), want * X)
    for unsupported in (at.jacfwd(erf), at.grad(at.grad(erf))):
        with pytest.raises(at.AutotapeError):
            unsupported(0.0)


def test_forms_of_arguments_and_gradients():
    class Layer:
        @at.custom_gradient
        def __call__(self, x, scale=1.0):
            return x, lambda g: g * scale

    def slopes(gradient, *args):
        f = at.custom_gradient(lambda *args: (0.0, gradient))
        return at.grad(lambda args: f(*args))(args)

    assert at.grad(lambda x: Layer()(x, scale=3.0) + Layer()(x, 4.0))(1.0) == 7
    assert slopes(lambda g: [g, None], 1.0, 1.0) == (1, 0)
    assert slopes(lambda g: {"b": 2 * g, "a": g}, {"a": 1.0, "b": 1.0}) == ({"a": 1, "b": 2},)
    assert slopes(lambda g: [[g, 2], 3], [[1.0, 1.0], 1.0]) == ([[1, 2], 3],)
    assert slopes(lambda g: ([[g, 2], 3],), [[1.0, 1.0], 1.0]) == ([[1, 2], 3],)
    assert slopes(lambda g: (None, g), [1.0, 1.0], 1.0) == ([0, 0], 1)
    with pytest.raises(at.AutotapeError, match="each of its 2 arguments"):
        slopes(lambda g: g, 1.0, 1.0)
    with pytest.raises(at.AutotapeError, match=r"shape \(3,\) for a value of shape \(\)"):
        slopes(lambda g: X, 1.0)
    with pytest.raises(at.AutotapeError, match="gradient function"):
        at.custom_gradient(np.sin)(1.0)


def test_captured_variables():
    w, x = at.Variable(3.0), at.Variable(2.0)

    @at.custom_gradient
    def scale(x):
        def gradient(g, variables):
            assert len(variables) == 1 and variables[0] is w
            return g * w, [g * x * 10]

        return x * w, gradient

    with at.ForwardAccumulator(w, 1.0) as forward, at.GradientTape() as tape:
        y = scale(x)
    w.assign(100.0)
    assert tape.gradient(y, [x, w]) == [3, 20]
    assert forward.jvp(y) == 20
    with at.GradientTape() as tape:
        y = at.custom_gradient(lambda x: (x * w, lambda g: g * w))(x)
    with pytest.raises(at.AutotapeError, match="take `variables`"):
        tape.gradient(y, w)


@JACOBIANS
def test_a_captured_value_flows_or_is_refused(jacobian):
    def with_jvp(a):
        f = at.custom_jvp(lambda x: x * a)
        f.defjvps(lambda t, out, x: t * a)
        return f(a)

    for f in (with_jvp, lambda a: at.custom_gradient(lambda x: (x * a, lambda g: g * a))(a)):
        with pytest.raises(at.AutotapeError, match="as an argument"):
            jacobian(f)(2.0)
    assert jacobian(lambda a: at.recompute_grad(lambda x, k: x * a * k)(a, k=a))(2.0) == 12


@pytest.mark.parametrize("make", [np.array, at.tensor, at.Variable])
def test_rules_see_values_as_they_were_at_the_call(make):
    def f(x):
        factor, total = make([1.0]), 0.0
        listed = (factor,)
        for i in range(3):
            factor[0] = i + 1.0
            total += at.custom_gradient(lambda x: (x, lambda g: g * factor[0] * listed[0][0] * i))(
                x
            )
        return total

    assert at.grad(f)(1.0) == 4 + 18


def test_recompute_grad_uses_variables_as_they_were_and_assigns_once():
    w, calls = at.Variable(3.0), at.Variable(0, trainable=False)

    @at.recompute_grad
    def f():
        calls.assign_add(1)
        return w * w * calls

    with at.GradientTape() as tape:
        y = f()
    w.assign(100.0)
    assert (tape.gradient(y, w), calls) == (6, 1)


def test_recompute_grad_refuses_a_rerun_that_differs():
    rng, outside = np.random.default_rng(0), at.tensor(X)
    with pytest.raises(RuntimeError, match="different result"):
        at.grad(at.recompute_grad(lambda x: x * rng.normal()))(1.0)
    with pytest.raises(at.AutotapeError, match="Return the new value"):
        at.grad(at.recompute_grad(lambda x: outside.__setitem__(0, x)))(1.0)


def test_an_unselected_branch_stays_zero_through_recompute_grad():
    with np.errstate(invalid="ignore"):
        g = at.grad(lambda x: np.where(x > 0, at.recompute_grad(np.sqrt)(x), 0).sum())(X - 1)
    assert g.tolist() == [0, 0, 0.5]


def test_custom_jvp_with_fixed_default_and_keyword_arguments():
    @partial(at.custom_jvp, nondiff_argnums=(1,))
    def apply(x, f, scale=2.0):
        return f(x) * scale

    apply.defjvp(lambda f, xs, ts: (apply(xs[0], f, xs[1]), f(xs[0]) * (5 * ts[0] + ts[1])))
    assert at.grad(lambda x: apply(x, f=np.square))(3.0) == 45
    assert at.grad(lambda s: apply(3.0, np.square, scale=s))(1.0) == 9
    with pytest.raises(RuntimeError, match="defjvp"):
        at.custom_jvp(np.sin)(1.0)


@pytest.mark.parametrize("rule", [lambda t, x: t * t, lambda t, x: np.cos(x), lambda t, x: abs(t)])
def test_a_rule_that_is_not_linear_warns_in_the_other_mode(rule):
    forward = at.custom_jvp(np.sin)
    forward.defjvps(lambda t, out, x: rule(t, x))
    backward = at.custom_gradient(lambda x: (np.sin(x), lambda g: rule(g, x)))
    assert at.jacfwd(forward)(1.0) == at.grad(backward)(1.0) == rule(1.0, 1.0)
    for derivative in (at.grad(forward), at.jacfwd(backward)):
        with pytest.warns(at.AutotapeWarning, match="not linear"):
            derivative(1.0)


def test_a_rule_cannot_hide_its_input_from_the_other_mode():
    f = at.custom_gradient(lambda x: (x, lambda g: g.numpy() * 2))
    assert at.grad(f)(1.0) == 2
    with pytest.raises(at.AutotapeError, match="transposed"):
        at.jvp(f, (1.0,), (1.0,))


def test_stop_gradient_cuts_both_modes_and_takes_nests():
    def f(x):
        return x * at.stop_gradient({"x": [x]})["x"][0]

    assert (at.grad(f)(3.0), at.jacfwd(f)(3.0), at.hessian(f)(3.0)) == (3, 3, 0)


def passing(gradient):
    return at.custom_gradient(lambda x: (x, gradient))


def test_a_rules_helpers_see_values_as_they_were_too():
    scale, box = np.array(2.0), SimpleNamespace(v=at.Variable(3.0, trainable=False))

    def helper(g):
        return g * scale * box.v

    def f(x):
        y = passing(lambda g: helper(g))(x) + passing(partial(np.multiply, scale))(x)
        scale[...] = 0
        box.v.assign(0.0)
        return y

    assert at.grad(f)(1.0) == 8


def test_a_change_to_an_object_that_a_rule_reads_is_reported():
    box, table = SimpleNamespace(scale=2.0), {"scale": np.array(2.0)}
    for rule, change in [
        (lambda g: g * box.scale, lambda: setattr(box, "scale", 3.0)),
        (lambda g: g * table["scale"], lambda: table["scale"].fill(3)),
    ]:
        pullback = at.vjp(passing(rule), 1.0)[1]
        assert pullback(1.0) == (2,)
        change()
        with pytest.raises(at.AutotapeError, match=r"'scale' .* changed since the call"):
            pullback(1.0)


class Scaler:
    __slots__ = ("scale",)

    def __call__(self, g):
        return self.times(g)

    def times(self, g):
        return g * self.factor

    @property
    def factor(self):
        return self.scale


class Derived(Scaler):
    pass


def other_module():
    module = ModuleType("other")
    module.__file__ = "other.py"
    exec("def times(g): return g * scale", vars(module))
    return module


def given_to_a_jvp_rule(holder):
    f = at.custom_jvp(lambda holder, x: x, nondiff_argnums=[0])
    f.defjvp(lambda holder, xs, ts: (xs[0], ts[0] * holder.scale))
    return partial(f, holder)


@pytest.mark.parametrize(
    ("make", "reading"),
    [
        (Derived, passing),
        (Derived, lambda holder: passing(holder.times)),
        (Derived, lambda holder: passing(lambda g: holder.times(g))),
        (Derived, given_to_a_jvp_rule),
        (other_module, lambda holder: passing(lambda g: g * holder.scale)),
        (other_module, lambda holder: passing(lambda g: holder.times(g))),
        (other_module, lambda holder: passing(lambda g, times=holder.times: times(g))),
    ],
)
def test_a_change_behind_a_method_or_another_module_is_reported(make, reading):
    holder = make()
    holder.scale = np.array(2.0)
    pullback = at.vjp(reading(holder), 1.0)[1]
    assert pullback(1.0) == (2,)
    holder.scale.fill(3)
    with pytest.raises(at.AutotapeError, match=r"'scale' .* changed since the call"):
        pullback(1.0)


def test_the_rules_of_defjvps_see_values_as_they_were():
    scale, f = np.array(2.0), at.custom_jvp(lambda x: x)
    f.defjvps(lambda t, out, x: t * scale)
    pullback = at.vjp(f, 1.0)[1]
    scale.fill(3)
    assert pullback(1.0) == (2,)


def test_a_method_may_keep_scratch_space():
    class Doubler:
        first, second = np.zeros(()), np.zeros(())

        def by_item(self, g):
            self.first[...] = 2 * float(g)
            return float(self.first)

        def by_keyword(self, g):
            return float(np.multiply(float(g), 2, out=self.second))

    doubler = Doubler()
    f = passing(lambda g: doubler.by_item(doubler.by_keyword(g)))
    assert at.grad(lambda x: f(f(x)))(1.0) == 16


def test_a_rule_may_keep_a_log():
    log, latest, box = [X], at.Variable(0.0, trainable=False), SimpleNamespace(calls=0)

    def hook(g):
        log.append(g)
        latest.assign(g)
        box.calls += 1
        return 2 * g

    assert at.grad(lambda x: passing(hook)(passing(hook)(x)))(1.0) == 4
    assert (log[1:], latest, box.calls) == ([1, 2], 2, 2)


def test_a_rule_may_use_a_tape_of_its_own():
    x, w = at.Variable(2.0), at.Variable(3.0)

    @at.custom_gradient
    def taped_later(x):
        def gradient(g, variables):
            with at.GradientTape() as tape:
                tape.watch(x)
                y = x * x * w
            return tape.gradient(y, (x, variables), g)

        return x * x * w, gradient

    @at.custom_gradient
    def taped_now(x):
        with at.GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = x * x * w
        return y, lambda g, variables: tape.gradient(y, (x, variables), g)

    for f in (taped_later, taped_now):
        with at.GradientTape() as tape:
            y = f(x)
        assert tape.gradient(y, [x, w]) == [12, 4]
        with at.GradientTape(persistent=True) as tape:
            first = tape.gradient(f(x), [x, w])
        assert first == [12, 4] and tape.gradient(first[0], [x, w]) == [6, 4]


def test_recompute_grad_in_a_loop_over_layers():
    weights, x = [at.Variable(2.0), at.Variable(3.0)], at.tensor(1.0)
    with at.GradientTape() as tape:
        for w in weights:
            x = at.recompute_grad(lambda x: x * w)(x)
    assert tape.gradient(x, weights) == [3, 2]
    with at.GradientTape() as tape:
        y = at.recompute_grad(lambda: weights[1] * 2)()
    weights[1] = at.Variable(3.0)
    with pytest.raises(at.AutotapeError, match="replace what it reads"):
        tape.gradient(y, w)


@JACOBIANS
def test_a_value_that_leaves_by_a_side_door_is_refused(jacobian):
    def f(x, keep):
        penalties = []
        y = at.recompute_grad(lambda x: (penalties.append(keep(x * x)), 2 * x)[1])(x)
        return y + penalties[0]

    assert jacobian(f)(3.0, at.stop_gradient) == 2
    with pytest.raises(at.AutotapeError, match="not returned"):
        jacobian(f)(3.0, np.sin)


def test_rules_nest_around_one_variable():
    w = at.Variable(2.0)
    inner = at.recompute_grad(lambda x: at.recompute_grad(lambda y: y * w * x)(x) * w)
    outer = at.custom_gradient(lambda: (inner(w), lambda g, variables: ([], [7 * g])))
    with at.GradientTape(persistent=True) as tape:
        first, y = tape.gradient(inner(w), w), outer()
    assert (first, tape.gradient(first, w), tape.gradient(y, w)) == (32, 48, 7)
