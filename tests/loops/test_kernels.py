"""Whole programs, as written: each loop rolls, and gives what the eager call does."""

import numpy as np
import pytest

import autotape as at
from tests.loops import kernels
from tests.programs import simulations

SMALL = {"relaxation": 0.5, "implicit_heat": 0.1}
PROGRAMS = kernels.KERNELS | {
    f: make(SMALL.get(f.__name__, 0.004)) for f, make in simulations.PROBLEMS.items()
}


def slope_by_differences(f, x, rest, direction):
    return (f(x + 1e-6 * direction, *rest) - f(x - 1e-6 * direction, *rest)) / 2e-6


@pytest.fixture(scope="module", autouse=True)
def adopted():
    with at.adopt(kernels, simulations):
        yield


@pytest.mark.parametrize("f", PROGRAMS, ids=lambda f: f.__name__)
def test_a_program_rolls_and_its_gradient_is_right(f):
    x, *rest = PROGRAMS[f]
    reports = at.graph.loops(f, x, *rest)
    assert reports
    assert [str(x) for x in reports if not x.rolled and x.reason != "it is short"] == []
    compiled = at.function(at.value_and_grad(f), backend="native")
    for point in (x, x * 1.001):
        value, gradient = compiled(point, *rest)
        direction = x * np.random.default_rng(1).normal(size=x.shape)
        np.testing.assert_allclose(value, f(point, *rest), rtol=1e-10)
        expected = slope_by_differences(f, point, rest, direction)
        np.testing.assert_allclose(np.vdot(gradient, direction), expected, rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["numpy", "native", "xla"])
@pytest.mark.parametrize("f", kernels.KERNELS, ids=lambda f: f.__name__)
def test_a_program_has_every_mode_on_every_backend(f, backend):
    x, *rest = PROGRAMS[f]
    v = np.random.default_rng(1).normal(size=x.shape)

    def modes(x):
        slope = at.grad(lambda x: f(x, *rest))
        forward = at.jvp(lambda x: f(x, *rest), (x,), (v,))[1]
        return forward, *at.jvp(slope, (x,), (v,)), at.grad(lambda x: np.vdot(slope(x), v))(x)

    for got, expected in zip(at.function(modes, backend=backend)(x), modes(x)):
        np.testing.assert_allclose(got, expected, rtol=1e-7, atol=1e-9 * np.max(abs(expected)))
