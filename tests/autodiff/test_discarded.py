"""Elements that are discarded contribute 0, even where their slope is infinite."""

import numpy as np
import pytest

import autotape as at
from tests.modes import every_mode
from tests.oracle import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

X = np.array([0.0, 1.0, 4.0, 9.0])

CHAINS = {
    "sqrt": np.sqrt,
    "scaled": lambda x: 2 * np.sqrt(x),
    "long": lambda x: np.tanh(-np.log(x) / 3 + 1) ** 2,
    "two paths": lambda x: np.sqrt(x) * np.cbrt(x) + x**0.25,
    "reciprocal": lambda x: np.exp(1 / x) - x,
}


def overwritten(y):
    y[0] = 0
    return y


DISCARDS = {
    "slice": lambda y: y[1:],
    "elements": lambda y: y[1] + y[3] * y[2],
    "integers": lambda y: y[[3, 1, 1]],
    "booleans": lambda y: y[X > 0],
    "slices that overlap": lambda y: y[2:] * y[1:-1],
    "slice of a slice": lambda y: (3 * y[::-1])[:-1],
    "reshaped": lambda y: y.reshape(2, 2).T[:, 1],
    "rolled": lambda y: np.roll(y, 1)[2:],
    "joined": lambda y: np.concatenate([y, 2 * y])[[1, 6]],
    "broadcast": lambda y: (y * np.ones((3, 1)))[:, 1:],
    "summed": lambda y: y.reshape(2, 2).sum(1)[1],
    "where and a slice": lambda y: np.where(X > 0, y, 0)[:3],
    "overwritten": overwritten,
}


def expected(f):
    """The first element does not matter, so any other value does in its place."""
    gradient = at.grad(f)(np.r_[2.0, X[1:]])
    assert gradient[0] == 0
    return gradient


@pytest.mark.parametrize("chain", CHAINS)
@pytest.mark.parametrize("discard", DISCARDS)
def test_in_both_modes_batched_and_at_second_order(chain, discard):
    def f(x):
        return np.sum(DISCARDS[discard](CHAINS[chain](x)))

    assert_close([at.grad(f)(X), at.jacfwd(f)(X)], [expected(f)] * 2)
    assert_close(at.vmap(at.grad(f))(np.stack([X, X])), np.stack([expected(f)] * 2))
    assert_close(at.hessian(f)(X), at.hessian(f)(np.r_[2.0, X[1:]]))


@every_mode
@pytest.mark.parametrize("discard", DISCARDS)
def test_compiled(run, discard):
    def f(x):
        return np.sum(DISCARDS[discard](CHAINS["long"](x)))

    assert_close(run(at.grad(f))(X), expected(f))
    assert_close(
        at.grad(lambda x: np.sum(DISCARDS[discard](run(CHAINS["long"])(x) * 1)))(X), expected(f)
    )


def test_an_element_that_is_kept_stays_infinite():
    assert_close(at.grad(lambda x: np.sum((2 * np.sqrt(x))[:2]))(X), np.array([np.inf, 1, 0, 0]))
