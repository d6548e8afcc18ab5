"""Calls into published libraries, adopted and not."""

import warnings

import numpy as np
import pytest

import autotape as at
from tests.libraries import calls

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning")
each_call = pytest.mark.parametrize("name", calls.CASES)


def by_differences(f, x):
    return [(f(x + h) - f(x - h)) / (2 * h.sum()) for h in 1e-5 * np.diag(abs(x))]


@each_call
@pytest.mark.parametrize(
    "transform",
    [at.grad, at.jacfwd, lambda f: at.function(at.grad(f))],
    ids=["reverse", "forward", "compiled"],
)
def test_a_gradient_matches_differences(name, transform):
    if name.startswith("pykalman"):  # it makes a RandomState(0), which asks for entropy first
        warnings.filterwarnings("ignore", "Random numbers were drawn")
    f, start, packages = calls.CASES[name]
    with at.adopt(calls, *packages):
        gradient = transform(f)
        for x in (start, start * 1.001, start * 1.002):
            got, want = gradient(x), by_differences(f, x)
            np.testing.assert_allclose(got, want, 1e-5, 1e-6 * np.max(np.abs(want)))


@each_call
def test_a_plain_call_gives_what_it_gave(name):
    f, x, packages = calls.CASES[name]
    before = f(x)
    with at.adopt(calls, *packages):
        at.grad(f)(x)
        after = f(x)
    assert type(after) is type(before) and after == before


def test_an_escape_names_the_package_and_its_cure():
    f, x, _ = calls.CASES["fluids_friction"]
    with pytest.raises(at.AutotapeError, match=r"fluids/\w+\.py:\d+.*at\.adopt\('fluids'\) first"):
        at.grad(f)(x)
