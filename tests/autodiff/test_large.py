"""Large raw cotangents take shortcuts, which must agree with the rules run on tensors."""

import numpy as np
import pytest

import autotape as at
from tests.oracle import assert_close


@pytest.mark.parametrize("shape", [(), (7,), (50, 1), (1, 50, 7), (100, 1, 7), (100, 50, 7)])
@pytest.mark.parametrize("dtypes", [("f8", "f8"), ("f4", "f8"), ("c16", "f8"), ("f8", "c16")])
@pytest.mark.parametrize("axis", [None, 1, 2, ()])
def test_large_gradients_match_those_of_a_nested_tape(shape, dtypes, axis):
    rng = np.random.default_rng(0)
    x, y = (
        (rng.uniform(1, 2, s) * (1 + 0.5j if d == "c16" else 1) * np.ones(s, d)).astype(d)
        for s, d in zip([(100, 50, 7), shape], dtypes)
    )

    def loss(x, y):
        parts = x * y, y * x, x * x, x - y, y - x, x + y, x / y, y / x, 3 * x**2, -x
        parts += (np.maximum(x.real, y.real),)
        return sum(np.sum(np.sin(np.sum(part, axis).real * 1e-4)) for part in parts)

    gradient = at.grad(loss, (0, 1))
    with at.GradientTape():
        want = gradient(x, y)
    assert_close(gradient(x, y), want, 1e-4 if "f4" in dtypes else 1e-11)


def assert_same_gradient(loss, *args):
    gradient = at.grad(loss, range(len(args)))
    with at.GradientTape():
        want = gradient(*args)
    assert_close(gradient(*args), want, 1e-11)


@pytest.mark.parametrize("length", [40, 3000])
def test_an_operand_that_is_stretched_along_long_rows(length):
    rng = np.random.default_rng(0)
    x, y = rng.uniform(1, 2, (1000, length)), rng.uniform(1, 2, (1000, 1))
    assert_same_gradient(lambda x, y: np.sum(np.sin(x / y) + np.sin(y * x)), x, y)


@pytest.mark.parametrize("extreme", [np.max, np.min])
@pytest.mark.parametrize("axis", [0, 2, (1, 2), None])
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("ties", [False, True])
def test_the_extremes_of_long_rows(extreme, axis, keepdims, ties):
    x = np.random.default_rng(0).normal(size=(40, 30, 50))
    x = x.round() if ties else x
    assert_same_gradient(
        lambda x: np.sum(np.sin(extreme(x, axis, keepdims=keepdims))) + np.sum(x[0] ** 2), x
    )


def test_a_tie_in_one_row_does_not_make_up_for_nan_in_another():
    x = np.tile(np.arange(400.0), (100, 1))
    x[0, 0], x[1, 0] = np.nan, 399
    gradient = at.grad(lambda x: np.sum(np.max(x, 1)))(x)
    assert np.isnan(gradient[0]).all()
    assert gradient[1, 0] == gradient[1, -1] == 0.5


def test_the_gradients_of_large_slices():
    x = np.random.default_rng(0).normal(size=500_001)
    gradient = at.grad(lambda x: np.sum(x[1:] * x[:-1]))
    want = np.r_[0, x[:-1]] + np.r_[x[1:], 0]
    assert_close(gradient(x), want)
    assert_close(at.function(gradient, backend="numpy")(x), want)
