"""A released name can never be withdrawn, so each is chosen, documented and pinned."""

import sys

import pytest
import scipy

from scripts import list_api as api
from tests.processes import python

MODULES = {module.__name__: module for module in api.public_modules()}


def test_the_names_and_signatures_are_the_pinned_ones():
    pinned, found = set(api.PIN.read_text().splitlines()), set(api.pin().splitlines())
    assert not pinned - found, "this change may break users' code"
    assert not found - pinned, "if these are meant to be public: python scripts/list_api.py --pin"


def test_the_api_page_is_current():
    assert api.PAGE.read_text(encoding="utf-8") == api.page(), "run scripts/list_api.py"


@pytest.mark.parametrize("name", MODULES)
def test_a_module_shows_only_what_it_exports(name):
    module = MODULES[name]
    shown = {name for name in vars(module) if not name.startswith("_")}
    if name.startswith(("autotape.scipy.", "autotape.numpy.")):  # as the library's own do
        shown -= {part for part in shown if f"{name}.{part}" in sys.modules}
    assert shown <= set(module.__all__)
    forwarded = scipy.__all__ if name == "autotape.scipy" else []
    assert set(api.public(module)) == {*module.__all__, *forwarded} - {"__version__"}


@pytest.mark.parametrize("name", [name for name in MODULES if not api.is_mirror(MODULES[name])])
def test_every_public_name_has_a_docstring(name):
    module = MODULES[name]
    assert [name for name, x in [(name, module), *api.entries(module)] if not api.summary(x)] == []


def test_importing_and_differentiating_load_no_heavy_library():
    program = (
        "import sys, autotape as at, autotape.numpy as np\n"
        "at.grad(np.sin)(1.0)\n"
        "print(sys.modules.keys() & {'scipy', 'jax', 'llvmlite'})"
    )
    assert python("-c", program).stdout == "set()\n"
