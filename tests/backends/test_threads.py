"""The native backend's own threads."""

import os

import pytest

from tests.processes import python

pytestmark = pytest.mark.skipif(os.cpu_count() < 2, reason="one core needs no workers")

START = """
import os, threading, warnings, numpy as np, autotape as at
from autotape._backends.native.threads import pool
x = np.linspace(0, 1, 1_000_000)
f = at.function(lambda x: np.sum(np.sin(x)), backend="native")
total = f(x)
assert np.isclose(total, np.sum(np.sin(x)))
"""


def run(monkeypatch, code, **variables):
    for name in "OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS":
        monkeypatch.delenv(name, raising=False)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    result = python("-c", START + code)
    assert result.returncode == 0 and not result.stderr, result.stderr


@pytest.mark.parametrize(
    ("variables", "count"),
    [
        ({"OMP_NUM_THREADS": "2"}, 1),
        ({"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "2"}, 0),
        ({"OPENBLAS_NUM_THREADS": "1"}, 0),
    ],
)
def test_their_number_follows_the_environment(monkeypatch, variables, count):
    code = f"assert pool().workers() == {count} and threading.active_count() == 1"
    run(monkeypatch, code, **variables)


def test_callers_in_several_threads_share_them(monkeypatch):
    code = """
from concurrent.futures import ThreadPoolExecutor
scales = np.arange(40.0) % 4
with ThreadPoolExecutor(4) as callers:
    assert list(callers.map(lambda k: f(k * x), scales)) == [f(k * x) for k in scales]
"""
    run(monkeypatch, code)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_both_sides_of_a_fork_get_workers_again(monkeypatch):
    code = """
for _ in range(3):
    child = os.fork()
    is_fine = pool().workers() == 0 and f(x) == total and pool().workers() == 1
    if not child:
        os._exit(not is_fine)
    assert is_fine and os.waitpid(child, 0)[1] == 0
"""
    run(monkeypatch, code, OMP_NUM_THREADS="2")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
def test_a_fork_after_the_workers_have_ended():
    code = """
import atexit, os, numpy as np, autotape as at
atexit.register(lambda: print(os.waitpid(os.fork() or os._exit(0), 0)[1]))
at.function(np.sin, backend="native")(np.ones(1_000_000))
"""
    assert python("-c", code).stdout == "0\n"


def test_threads_that_compile_first_at_the_same_time():
    code = """
import threading
from concurrent.futures import ThreadPoolExecutor
from autotape._backends.native.driver import driver
together = threading.Barrier(4)
def first(_):
    together.wait()
    return driver()
with ThreadPoolExecutor(4) as callers:
    print(len(set(map(id, list(callers.map(first, range(4)))))))
"""
    assert python("-c", code).stdout == "1\n"
