import jax.numpy as jnp
import numpy as np
import pytest

import autotape as at
from autotape.testing import check_against_jax, check_grads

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
        check_against_jax(wrong, (X,), jnp.sin)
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
        check_against_jax(sine_with(np.cos), (X,))
