"""What adoption costs: a package's own tests with it and without, and one small gradient.

    adoption.py PACKAGE [pytest's arguments]

With no arguments, it runs some of the tests that colour-science ships.
"""

import importlib
import os
import re
import subprocess
import sys
import time
import timeit
from pathlib import Path

import autotape as at

DEFAULT = ["colour", "--pyargs", "colour.models", "colour.adaptation", "colour.appearance"]


def pytest_sessionstart():
    """This file is pytest's plugin too. One gradient has every name switched and restored."""
    if package := os.environ.get("ADOPT"):
        importlib.import_module(package)
        at.adopt(package)
        at.grad(abs)(1.0)


def suite(package, arguments):
    """The outcome, and the seconds that the whole process took."""
    environment = {**os.environ, "ADOPT": package, "PYTHONPATH": str(Path(__file__).parent)}
    command = [sys.executable, "-m", "pytest", "-q", "-padoption", "-pno:cacheprovider", *arguments]
    start = time.perf_counter()
    output = subprocess.run(command, env=environment, capture_output=True, text=True).stdout
    return re.findall(r"\d+ (?:passed|failed|errors?)", output)[-3:], time.perf_counter() - start


def microseconds():
    slope = at.grad(abs)
    return min(timeit.repeat(lambda: slope(1.0), number=20, repeat=10)) / 20 * 1e6


if __name__ == "__main__":
    package, *arguments = sys.argv[1:] or DEFAULT
    runs = [suite(name, arguments) for _ in range(2) for name in ("", package)]
    plain, adopted = (min(seconds for _, seconds in runs[i::2]) for i in (0, 1))
    print(f"not adopted: {runs[0][0]}; adopted: {runs[1][0]}; ratio of times {adopted / plain:.2f}")
    importlib.import_module(package)
    before = microseconds()
    with at.adopt(package):
        start = time.perf_counter()
        at.grad(abs)(1.0)
        first = time.perf_counter() - start
        after = microseconds()
    print(f"a gradient: {before:.0f} µs; adopted, {after:.0f} µs, and {first:.2f} s at first")
