"""Native code may take over an update at any step, as it changes no bit."""

import numpy as np
import pytest

import autotape as at
from autotape import optim
from autotape._core.tensor import data_of
from autotape._fusing import exact
from autotape._fusing.ledger import Ledger
from tests.autodiff.test_fusing import Counting
from tests.optim.test_optimizers import PAIRS

SHAPE = 257, 131


def trained(make, dtype, order):
    rng, optimizer = np.random.default_rng(0), make()
    variable = at.Variable(rng.normal(size=SHAPE).astype(dtype))
    least = np.log10(np.finfo(dtype).smallest_subnormal)
    for _ in range(4):
        gradient = rng.normal(size=SHAPE) * 10 ** rng.uniform(least, 1, SHAPE)
        optimizer.apply_gradients([(gradient.astype(dtype, order), variable)])
    state = [variable, *optimizer.state(variable).values()]
    return [(data_of(x).strides, x.numpy().tobytes()) for x in state]


@pytest.mark.parametrize(("dtype", "order"), ["fC", "dF", "eC"])
@pytest.mark.parametrize("name", PAIRS)
def test_the_same_bits_in_the_same_order(monkeypatch, name, dtype, order):
    monkeypatch.setattr(exact, "LEDGER", Ledger(least_work=np.inf))
    want = trained(PAIRS[name][0], dtype, order)
    monkeypatch.setattr(exact, "LEDGER", ledger := Counting())
    assert trained(PAIRS[name][0], dtype, order) == want
    assert ledger.whole == 4
    assert len(ledger.entries) == 1


@pytest.mark.parametrize("sign", [1, -1])
def test_an_overflow_still_warns(monkeypatch, sign):
    monkeypatch.setattr(exact, "LEDGER", Counting())
    variable, gradient = at.Variable(np.zeros(SHAPE, "f")), np.ones(SHAPE, "f")
    gradient[5, 5] = sign * 1e38
    with pytest.warns(RuntimeWarning, match="overflow"):
        optim.SGD(10).apply_gradients([(gradient, variable)])
    assert variable.numpy()[5, 5] == -sign * np.inf


def test_a_rule_that_is_not_exact_stays_with_numpy(monkeypatch):
    class Signs(optim.Optimizer):
        def _rule(self, rate, step):
            return lambda value, g: (value - rate * np.sign(g),)

    monkeypatch.setattr(exact, "LEDGER", ledger := Counting())
    variable = at.Variable(np.ones(SHAPE))
    Signs(0.25).apply_gradients([(np.full(SHAPE, 3.0), variable)])
    assert (variable.numpy() == 0.75).all()
    assert not ledger.entries
