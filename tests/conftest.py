import os
from importlib.machinery import EXTENSION_SUFFIXES
from pathlib import Path

# The suite runs a process per core, and compiles thousands of tiny XLA programs.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")

import pytest
from hypothesis import HealthCheck, settings

from autotape._core.context import current

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    """A compiled module hides its source, so a change to that would go untested."""
    package = Path(__file__).parents[1] / "autotape"
    for built in package.rglob(f"*{EXTENSION_SUFFIXES[0]}"):
        sources = [built.with_name(built.name.partition(".")[0] + x) for x in (".py", ".pyx")]
        if not any(x.exists() and x.stat().st_mtime <= built.stat().st_mtime for x in sources):
            pytest.exit(f"{built} is older than its source. Run `make core`.")


@pytest.fixture(autouse=True)
def the_stack_is_left_clean():
    yield
    assert current().entered == ()
