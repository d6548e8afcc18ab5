"""Every registered function has a sample row, and a place in the docs."""

import functools
import inspect
import random
import runpy
from pathlib import Path

import pytest

import autotape as at
from autotape._core.hooks import FUNCTIONS
from autotape._core.op import Op
from autotape.numpy._dispatch import full_name
from tests.oracle import OpLog
from tests.samples import ROWS
from tests.samples.table import AUTOTAPE, Draw


@pytest.fixture(scope="module")
def script():
    """Making the page imports every module, which fills the registry."""
    names = runpy.run_path(str(Path(__file__).parents[2] / "scripts" / "list_functions.py"))
    names["page"]()
    return names


def test_the_table_in_the_docs_is_current(script):
    assert script["PAGE"].read_text() == script["page"](), "run scripts/list_functions.py"


@pytest.mark.filterwarnings("ignore")
def test_every_function_has_a_row(script, monkeypatch):
    """Aliases share an implementation, so one row serves them all."""
    registry, called = dict(FUNCTIONS), set()

    def noting(implementation):
        @functools.wraps(implementation)
        def call(*args, **kwargs):
            called.add(inspect.unwrap(implementation))
            return implementation(*args, **kwargs)

        return call

    for function, implementation in registry.items():
        if type(implementation) is not Op:
            monkeypatch.setitem(FUNCTIONS, function, noting(implementation))
    with OpLog() as log:
        for row in ROWS.values():
            for seed in range(4):
                f, *args = row.build(Draw(random.Random(seed).randint, seed, "float64"))
                f(AUTOTAPE, *map(at.tensor, args))
    missing = [
        function if type(function) is tuple else full_name(function)
        for function, implementation in registry.items()
        if inspect.unwrap(implementation) not in called
        and getattr(implementation, "name", None) not in log.names
    ]
    assert not missing, f"no sample row calls {missing}"
