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
        parts = x * y, y * x, x * x, x - y, y - x, x + y, x / y, 3 * x**2, -x
        parts += (np.maximum(x.real, y.real),)
        return sum(np.sum(np.sin(np.sum(part, axis).real * 1e-4)) for part in parts)

    gradient = at.grad(loss, (0, 1))
    with at.GradientTape():
        want = gradient(x, y)
    assert_close(gradient(x, y), want, 1e-4 if "f4" in dtypes else 1e-11)
