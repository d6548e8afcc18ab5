"""Pickles name modules, so those that a release wrote must go on existing."""

import inspect
import pickle
from pathlib import Path

import numpy as np
import pytest

import autotape as at
from tests.oracle import assert_close
from tests.processes import python


def test_the_pickles_of_the_first_release_open():
    stored = pickle.loads((Path(__file__).parent / "fixtures" / "objects-1.pickle").read_bytes())
    assert stored["function"](1.0) == np.sin(1.0)
    assert stored["tensor"].tolist() == [3]
    assert stored["generator"].uniform() == at.random.Generator(7).uniform()
    stored["optimizer"].apply_gradients([(np.ones(2), stored["variable"])])
    assert_close(stored["variable"], np.array([0.8, 1.8]), 1e-6)


def cubes(x, scale=1.0):
    return np.sum(scale * x**3)


@at.function
@at.grad
def decorated(x):
    return np.sum(x**3)


def copied(x):
    return pickle.loads(pickle.dumps(x))


@pytest.mark.parametrize(
    "f",
    [
        *[make(cubes) for make in (at.grad, at.value_and_grad, at.jacfwd, at.hessian, at.vmap)],
        at.function(at.jacrev(fun=cubes, argnums=(0,), chunk_size=1)),
        decorated,
    ],
)
def test_a_transformed_function_pickles(f):
    assert_close(copied(f)(np.arange(2.0)), f(np.arange(2.0)), 0)


def test_a_transformed_function_is_a_method_and_keeps_its_signature():
    class Model:
        k = 3.0
        slope = at.grad(lambda self, x: self.k * x, 1)

    assert Model().slope(1.0) == 3
    assert inspect.signature(at.grad(cubes)) == inspect.signature(cubes)


@pytest.mark.parametrize(
    "schedule", [at.optim.cosine_decay(1.0, 4), at.optim.exponential_decay(1.0, 2, 0.25)]
)
def test_an_optimizer_with_a_schedule_pickles(schedule):
    optimizer = at.optim.Adam(schedule)
    optimizer.step.assign(2)
    assert_close(float(copied(optimizer).learning_rate), schedule(2), 1e-15)


SCRIPT = """
import multiprocessing, pickle
import joblib
import autotape as at

@at.function(backend="numpy")
def square(x):
    return x * x

@at.function(backend="numpy")
@at.grad
def slope(x):
    return x * square(x)

if __name__ == "__main__":
    functions = [square, slope, at.grad(square)]
    print(*[pickle.loads(pickle.dumps(f))(3.0) for f in functions])
    print(*joblib.Parallel(2)(joblib.delayed(f)(3.0) for f in functions))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(*[pool.apply(f, (3.0,)) for f in functions])
"""


def test_the_functions_of_a_script_go_to_other_processes(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    run = python(tmp_path / "script.py")
    assert run.stdout == "9.0 27.0 6.0\n" * 3, run.stderr
