"""A tensor that takes the place of a plain value answers type tests as that value would."""

import functools
import numbers
from types import SimpleNamespace

import numpy as np
import pytest

import autotape as at


@functools.singledispatch
def kind(x):
    return "other"


kind.register(np.ndarray, lambda x: "array")
kind.register(float, lambda x: "float")


def answers(x):
    kinds = float, int, complex, numbers.Real, numbers.Number, np.generic, np.floating, np.ndarray
    return [np.isscalar(x), kind(x), *[isinstance(x, each) for each in kinds]]


MODES = {
    "grad": lambda f, x: at.grad(f)(x),
    "jvp": lambda f, x: at.jvp(f, (x,), (x,)),
    "vmap": lambda f, x: at.vmap(f)(np.stack([x, x])),
    "function": lambda f, x: at.function(f, backend="numpy")(x),
    "hessian": lambda f, x: at.hessian(f)(x),
}


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
@pytest.mark.parametrize("x", [np.float64(2), np.float32(2), np.ones(2)], ids=repr)
def test_type_tests_answer_as_for_the_plain_value(x, mode):
    seen = []

    def f(x):
        seen.append([answers(y) for y in (x, x * 2, np.sum(x), x[None], np.ravel(x)[0])])
        return np.sum(x)

    f(x)
    mode(f, x)
    assert seen[1] == seen[0]


def test_a_branch_on_a_type_test_is_the_plain_one():
    assert at.grad(lambda a: a * a if np.isscalar(a) else a)(2.0) == 4
    assert at.grad(lambda a: a * a if isinstance(a, float) else a)(2.0) == 4
    assert at.grad(lambda a: a * a if isinstance(a, np.ndarray) else a)(np.array(2.0)) == 4


def test_a_number_that_became_an_input_is_still_a_number():
    state = SimpleNamespace(k=1.0)
    f = at.function(lambda x: x * state.k if isinstance(state.k, float) else x)
    for state.k in (2.0, 3.0, 4.0, 5.0):
        assert f(1.0) == state.k


def test_other_tensors_and_variables_are_only_what_they_are():
    x, v = at.tensor([1.0]), at.Variable(1.0)
    with at.GradientTape() as tape:
        assert not isinstance(x, np.ndarray) and not isinstance(v, float)
        tape.watch(x)
        assert isinstance(x, np.ndarray) and isinstance(x, at.Tensor) and type(x) is at.Tensor
    assert not isinstance(x, np.ndarray)
