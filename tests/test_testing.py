import dataclasses
import math
import types

import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special

import autotape as at
from autotape.testing import check_against_jax, check_grads
from tests.programs import programs
from tests.programs.test_programs import swapped

X = np.array([0.3, 1.2, -0.7])


def helper(x):
    return np.tanh(x) * np.linalg.norm(x)


def sine_with(slope):
    return at.custom_gradient(lambda x: (np.sin(x), lambda g: g * slope(x)))


@pytest.mark.parametrize("check", [check_grads, check_against_jax])
def test_right_derivatives_pass_for_nests_complex_and_fixed_arguments(check):
    def f(p, n, name):
        return {name: helper(p["x"]) ** n, "z": np.abs(p["z"]) * np.exp(p["z"]), "n": n}

    check(f, ({"x": X.astype("f4"), "z": 0.3 + 1j}, 2, "y"), order=1)
    check(np.sin, (at.tensor(X),))


@pytest.mark.parametrize(
    "f, x",
    [(np.log, 1e-5), (np.sqrt, 1e9), (lambda x: np.sin(300 * x), 1.0), (np.sum, np.ones(0))],
)
def test_the_step_suits_the_scale(f, x):
    check_grads(f, (x,))


def test_the_worst_element_is_reported():
    wrong = sine_with(lambda x: np.cos(x) * np.array([1, 1.001, 1]))
    with pytest.raises(AssertionError, match=r"order 1\) for args\[0\] .* 1 of 3 .* at \[1\]"):
        check_grads(wrong, (X,), modes=["rev"])
    with pytest.raises(AssertionError, match=r"forward .* at \[1\].* by JAX"):
        check_against_jax(wrong, (X,), jnp.sin, modes=["fwd"])
    with pytest.raises(AssertionError, match="the value"):
        check_against_jax(np.sin, (X,), jnp.cos)


@pytest.mark.filterwarnings("ignore:A derivative is NaN")
@pytest.mark.parametrize("fault", [1.01, np.nan])
def test_one_bad_element_among_many_is_found(fault):
    factor = np.where(np.arange(500) == 321, fault, 1)
    with pytest.raises(AssertionError):
        check_grads(sine_with(lambda x: np.cos(x) * factor), (np.zeros(500),), 1, ["rev"])


def test_a_rule_that_is_right_at_first_order_only():
    shallow = sine_with(lambda x: np.cos(at.stop_gradient(x)))
    check_grads(shallow, (X,), order=1)
    with pytest.raises(AssertionError, match="order 2"):
        check_grads(shallow, (X,))


def test_a_check_that_could_not_fail_is_refused():
    for f, args in [(np.sin, (1,)), (np.argmax, (X,)), (np.sin, X)]:
        with pytest.raises(at.AutotapeError):
            check_grads(f, args)
    with pytest.raises(at.AutotapeError, match="reference"):
        check_against_jax(scipy.special.j0, (X,))
    with pytest.raises(at.AutotapeError, match="reference"):
        check_against_jax(at.custom_gradient(lambda x: (math.sin(x), np.cos)), (1.0,))


@pytest.mark.parametrize("name", [f.__name__ for f in programs.START])
def test_programs_as_people_write_them_are_checked_against_jax(name):
    start, program = programs.START[getattr(programs, name)], getattr(swapped(programs), name)

    def check():
        with np.errstate(invalid="ignore"):
            check_against_jax(lambda p: program(p, at.grad), (np.array(start),), order=1)

    if name != "through_solve_ivp":
        return check()
    with pytest.raises(at.AutotapeError, match="no derivative for the op ode"):
        check()


def test_a_wrong_rule_in_a_helper_of_another_module_is_found_by_its_argument():
    helpers = types.ModuleType("helpers")
    vars(helpers).update(at=at, np=np)
    source = "scaled = at.custom_gradient(lambda x, k: (k * np.sin(x), lambda g: ({})))"

    class Model:
        def helper(self, x, k):
            y = x.copy()
            y[1:] += helpers.scaled(x, k)[:-1]
            return y

        def loss(self, x, p):
            return np.sum(self.helper(x, p["k"]) ** 2)

    exec(source.format("g * k * np.cos(x), g * np.sin(x)"), vars(helpers))
    check_against_jax(Model().loss, (X, {"k": 2 * X}))
    exec(source.format("g * k * np.cos(x), -g * np.sin(x)"), vars(helpers))
    with pytest.raises(AssertionError, match=r"reverse .* for args\[1\]\['k'\] is wrong"):
        check_against_jax(Model().loss, (X, {"k": 2 * X}))


@pytest.mark.parametrize(
    "around",
    [
        lambda f: lambda x: at.vmap(f)(np.stack([x, x])),
        lambda f: lambda x: at.scan(lambda x, _: (f(x), None), x, None, length=2)[0],
        lambda f: (
            lambda x: at.while_loop(lambda s: s[0] < 2, lambda s: (s[0] + 1, f(s[1])), (0, x))
        ),
        lambda f: lambda x: f(x[x > 0]) * at.stop_gradient(x).sum(),
        at.function,
        at.recompute_grad,
    ],
)
def test_a_rule_is_held_to_its_function_wherever_it_is_called(around):
    check_against_jax(around(sine_with(np.cos)), (X,), order=1)
    with pytest.raises(AssertionError, match="by JAX"):
        check_against_jax(around(sine_with(np.sin)), (X,), order=1)


def test_the_value_is_checked_against_the_plain_call():
    with pytest.raises(AssertionError, match="the value"):
        check_against_jax(lambda x: x if type(x) is np.ndarray else 2 * x, (X,))


@pytest.mark.parametrize("check", [check_grads, check_against_jax])
def test_the_fields_of_a_dataclass_are_checked_and_named(check):
    Params = dataclasses.make_dataclass("Params", ["a", "b"])
    with pytest.raises(AssertionError, match=r"args\[0\]\.b"):
        check(lambda p: p.a * sine_with(np.sin)(p.b), (Params(1.0, 2.0),), modes=["rev"])
