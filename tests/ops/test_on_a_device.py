"""Every row of the sample table, eagerly, on values that are on one of JAX's devices."""

import random

import jax
import optree
import pytest

import autotape as at
from tests.ops.test_samples import Case, quick_compiles
from tests.oracle import DEVICE, assert_close
from tests.samples import ROWS
from tests.samples.table import Draw

# Each op is compiled for each of its shapes, so `make test` has time for only some of the rows.
NAMES = [pytest.param(x, marks=[pytest.mark.slow] * bool(i % 10)) for i, x in enumerate(ROWS)]


@pytest.mark.filterwarnings("ignore:.*ran on the host")
@pytest.mark.parametrize("name", NAMES)
def test_the_value_and_its_gradient(name, monkeypatch):
    if DEVICE == "xla_cpu":
        compile = jax.stages.Lowered.compile
        monkeypatch.setattr(jax.stages.Lowered, "compile", lambda x: compile(x, quick_compiles()))
    case = Case(ROWS[name], Draw(random.Random(name).randint, 1, "float64"))
    args, ws = ([at.tensor(x, device=DEVICE) for x in xs] for xs in (case.args, case.ws))
    value, gradients = case.weighted(args, ws)
    assert_close((value, gradients), case.everything(*case.args), case.rtol)
    assert {g.device for g in optree.tree_leaves(gradients)} <= {x.device for x in args}
