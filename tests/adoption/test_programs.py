"""Whole programs, with no line changed."""

import numpy as np
import pytest

import autotape as at
from tests.oracle import assert_close, difference
from tests.programs import everyday, programs, simulations, sparse_solves
from tests.programs.test_programs import by_differences, check, each_program, in_both_modes

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:you are shuffling")


@in_both_modes
@each_program
def test_a_program(program, grad):
    with at.adopt(programs):
        check(program, program, grad)


@pytest.mark.parametrize("program", everyday.PROGRAMS, ids=lambda f: f.__name__)
def test_an_everyday_program(program):
    start = np.array(everyday.START)
    with at.adopt(everyday):
        got = at.grad(program)(start)
    np.testing.assert_allclose(got, by_differences(program, 1e-4)(start), 1e-5, 1e-6)


@pytest.mark.parametrize("model", simulations.PROBLEMS, ids=lambda f: f.__name__)
def test_a_simulation(model):
    p, *rest = simulations.PROBLEMS[model](0.01)
    direction = p * np.random.default_rng(0).normal(size=p.shape)
    with at.adopt(model.__module__):
        value, gradient = at.value_and_grad(model)(p, *rest)
    (slope,) = difference(lambda p: [model(p, *rest)], [p], [direction])
    assert_close((value, np.vdot(gradient, direction)), (model(p, *rest), slope), 1e-6)


@pytest.mark.parametrize("run", [lambda f: f, at.function], ids=["eager", "compiled"])
@pytest.mark.parametrize(
    "model", [sparse_solves.compliance, sparse_solves.implicit_steps, sparse_solves.screened]
)
def test_a_sparse_solve(model, run):
    x, direction = np.random.default_rng(0).uniform(0.5, 1.5, (2, 4, 4))
    with at.adopt(sparse_solves):
        value, gradient = run(at.value_and_grad(model))(x)
    (slope,) = difference(lambda x: [model(x)], [x], [direction])
    assert_close((value, np.vdot(gradient, direction)), (model(x), slope), 1e-7)
