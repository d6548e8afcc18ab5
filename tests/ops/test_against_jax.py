"""Every result in the sample table that JAX can differentiate, against JAX's own rules."""

from functools import partial

import jax
import jax.scipy.special
import pytest

import autotape as at
from autotape.graph._jax.tracing import along_one_path
from tests.ops import references
from tests.oracle import assert_close, derivatives
from tests.processes import python
from tests.samples import ROWS
from tests.samples.table import AUTOTAPE

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("name", ROWS)
def test_derivatives_against_the_bridge(name):
    seed, places, _, _ = references.best_draw(name)
    if not places:
        pytest.skip("JAX can differentiate none of its results, as the docs' table shows")
    case = references.drawn(name, seed)

    def f(*xs):
        results = case.on(AUTOTAPE, *xs)
        return [results[i] for i in places]

    arguments = case.xs, case.vs, [case.ws[i] for i in places]
    with jax.enable_x64():
        want = jax.jit(partial(derivatives, jax, along_one_path(f, case.xs)))(*arguments)
    assert_close(derivatives(at, f, *arguments), want, 1e-8, strict=False)


@pytest.mark.skipif(
    not hasattr(jax.scipy.special, "owens_t"), reason="this JAX has fewer functions"
)
def test_the_table_in_the_docs_is_current():
    """In a process of its own, where no other test has declared an op."""
    program = "from tests.ops.references import PAGE, page; print(PAGE.read_text() == page())"
    assert python("-c", program).stdout == "True\n", "run python -m tests.ops.references"
