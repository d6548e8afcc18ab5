"""Functions that only some of the supported versions of NumPy have."""

import numpy as np
import pytest

import autotape as at


@pytest.mark.skipif(not hasattr(np, "minmax"), reason="new in NumPy 2.6")
def test_minmax():
    def spread(x):
        low, high = np.minmax(x, axis=1, initial=(2.0, 6.0))
        return np.sum(10 * high - low)

    value, gradient = at.value_and_grad(spread)(np.array([[1.0, 5.0, 3.0], [4.0, 3.0, 7.0]]))
    assert value == 127 and gradient.tolist() == [[-1, 0, 0], [0, 0, 10]]
