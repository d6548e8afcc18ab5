import importlib
import sys
import textwrap

import pytest

import autotape as at


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Write a module that can be imported, and forget it afterwards."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(source, path="model.py"):
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (tmp_path / path).write_text(textwrap.dedent(source))
        importlib.invalidate_caches()

    yield write
    for name in [name for name in sys.modules if name.partition(".")[0] in ("model", "package")]:
        del sys.modules[name]


@pytest.fixture
def adopted(write):
    """The module with this source, adopted until the test ends."""
    adoptions = []

    def load(source):
        write(source)
        adoptions.append(at.adopt("model"))
        return importlib.import_module("model")

    yield load
    for adoption in adoptions:
        adoption.undo()
