"""A missing conjugate shows only on complex values, which a row's few random examples may lack."""

import random

import pytest

from tests.ops.test_samples import Case, derivatives_against_the_oracle
from tests.samples import ROWS
from tests.samples.table import Draw


def drawn(seed):
    return Draw(random.Random(seed).randint, seed, "float64")


def complexity(name, seed):
    sizes = [x.size for x in ROWS[name].build(drawn(seed))[1:] if x.dtype.kind == "c"]
    return len(sizes), sum(sizes)


@pytest.mark.parametrize(
    "name", [name for name in ROWS if any(complexity(name, seed)[0] for seed in range(12))]
)
def test_the_most_complex_draw_against_the_oracle(name):
    row, seed = ROWS[name], max(range(12), key=lambda seed: complexity(name, seed))
    assert derivatives_against_the_oracle(row, [Case(row, drawn(seed))])
