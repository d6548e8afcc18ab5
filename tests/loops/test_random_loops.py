"""Random programs with loops. Compiled, they give the value and derivatives of an eager call."""

import os
import textwrap
import warnings

import numpy as np
import pytest
from hypothesis import given, note, settings
from hypothesis import strategies as st

import autotape as at
import autotape.numpy as anp
from tests.loops.cells import run_cell
from tests.oracle import assert_close

DEPTH = int(os.environ.get("AUTOTAPE_TEST_DEPTH", "1"))
HEAD = """
def clipped(s, limit):
    if s > limit:
        return limit
    return s * 0.9


def first_above(z, limit):
    for q in range(len(z)):
        if z[q] > limit:
            return z[q] * q
    return 0.25


def smooth(z, s):
    for q in range(1, len(z)):
        z[q] = 0.5 * (z[q] + np.sin(z[q - 1] * s))
    return z


def f(x):
    a, b, c, k = x[0], 0.3, 1, 0
    u, v, m = x[:10].copy(), np.cos(x[2:]), np.sin(np.outer(x[:10], x[2:]))
    w, out = u * 0.5, [x[1]]
"""
TAIL = """
    rest = np.sum(np.sin(u) + 2 * np.cos(v) + 0.3 * w) + np.sum(np.sin(m))
    rest += a + 2 * b + 3 * c + 0.1 * k
    return rest + np.sum(np.array(out) * np.arange(len(out))) + out[-1]
"""


class Writer:
    def __init__(self, random):
        self.pick, self.chance, self.counters = random.choice, random.random, []

    def fill(self, *templates):
        return self.pick(templates).format_map(self)

    def __getitem__(self, name):
        return getattr(self, name)()

    def s(self):
        return self.pick("abc")

    def z(self):
        return self.pick("uvw")

    def i(self):
        i = self.pick(self.counters or ["2"])
        return self.pick([i, i, i, f"{i} - 1", f"-{i}", f"(3 * {i} + k) % 10", f"{i} // 2", "4"])

    def j(self):
        return self.pick(self.counters or ["3"])

    def last(self):
        return (self.counters or ["3"])[-1]

    def atom(self):
        return self.fill(
            "{s}",
            "{s}",
            "{z}[{i}]",
            "{z}[{i}]",
            "m[{i}, {i}]",
            "m[{i}][2]",
            "x[{i}]",
            "0.1 * {j}",
            "0.7",
        )

    def e(self):
        return self.fill(
            "{atom}",
            "np.sin({atom} + {atom})",
            "np.tanh({atom} * {atom})",
            "0.5 * ({atom} - {atom})",
            "max({atom}, 0.11)",
            "min({atom} + 0.03, {atom})",
            "({atom} if {test} else {atom})",
            "clipped({atom}, 0.43)",
            "first_above({z}, 0.57)",
            "0.1 * np.sum({z}[:{j}])",
            "np.sin({z}[{last}:] @ m[1, {last}:])",
            "np.sqrt(1 + {atom} ** 2) / 3",
        )

    def test(self):
        return self.fill(
            "{atom} > 0.37",
            "{atom} < {atom} - 0.013",
            "{j} % 3 == 0",
            "{j} > 4 and {atom} < 0.61",
            "not k % 2 or {atom} > 0.77",
        )

    def simple(self):
        if self.chance() < 0.1:
            return self.fill(
                "w = u", "u, v = v, u", "v = m[{i}]", "w, u, v = u, v, w", "u = smooth(u, {s})"
            )
        return self.fill(
            "{s} = {e}",
            "{s} = {e}",
            "{s} += 0.1 * {e}",
            "a, b = b, {e}",
            "k += 1",
            "{z}[{i}] = {e}",
            "{z}[{i}] += 0.1 * {e}",
            "m[{i}, {i}] = {e}",
            "m[{i}] = np.sin({z})",
            "m[1:-1, {i}] *= np.cos({z}[2:])",
            "{z} *= np.cos({e})",
            "{z}[:{last}] = 0.9 * {z}[:{last}][::-1]",
            "w = np.sin({z} + {s})",
            "w = {z}.copy()",
            "smooth({z}, {atom})",
        )

    def block(self, depth, is_outermost=False):
        lines = [self.statement(depth) for _ in range(self.pick([1, 2, 2, 3]))]
        if is_outermost and self.chance() < 0.3:
            lines.append(self.fill("out.append({e})", "out.append(0.5 * out[-1] + {atom})"))
        return textwrap.indent("\n".join(lines), "    ")

    def statement(self, depth):
        chance = self.chance()
        if depth > 2 or chance < 0.55:
            return self.simple()
        if chance < 0.63:
            return self.fill("if {test}:\n    ") + self.pick(["break", "continue"])
        if chance < 0.87 or len(self.counters) > 1:
            otherwise = f"\nelse:\n{self.block(depth + 1)}" * (self.chance() < 0.5)
            return self.fill("if {test}:\n") + self.block(depth + 1) + otherwise
        return self.loop(depth + 1)

    def loop(self, depth):
        name, outer = f"i{depth}", self.counters[-1:]
        heads = [
            "for {} in range(10):",
            "for {} in reversed(range(1, 10)):",
            "for {}, y in enumerate(x[:9]):",
        ]
        heads += [f"for {{}} in range({ends}):" for i in outer for ends in (i, f"{i}, 10, 3")]
        heads.append("{0} = 0\nwhile {0} < 9 and a < 5.1:\n    {0} += 1")
        self.counters.append(name)
        text = self.pick(heads).format(name) + "\n" + self.block(depth, not outer)
        self.counters.pop()
        return text + f"\nelse:\n    {self.simple()}" * (self.chance() < 0.1)

    def program(self):
        parts = [self.loop(0), self.simple()] + [self.loop(0)] * (self.chance() < 0.2)
        return HEAD + textwrap.indent("\n".join(parts), "    ") + TAIL


def check(source, x, backend, mode):
    """Whether the loops rolled."""
    f = run_cell(source, np=anp)["f"]
    v = np.cos(np.arange(12.0))
    transformed = {
        "reverse": at.value_and_grad(f),
        "forward": lambda x: at.jvp(f, (x,), (v,)),
        "second": lambda x: at.jvp(at.grad(f), (x,), (v,)),
        "twice reverse": at.grad(lambda x: np.vdot(at.grad(f)(x), v)),
    }[mode]
    compiled = at.function(transformed, backend=backend, loop_memory=1e9 if x[0] > 0 else 0)
    for point in (x, x[::-1].copy()):
        assert_close(compiled(point), transformed(point), 1e-8)
    reports = at.graph.loops(f, x)
    return bool(reports) and all(report.rolled for report in reports)


@pytest.mark.parametrize(
    ("backend", "mode", "count"),
    [
        ("numpy", "reverse", 30),
        ("native", "reverse", 12),
        ("numpy", "forward", 10),
        pytest.param("numpy", "second", 15, marks=pytest.mark.slow),
        pytest.param("native", "twice reverse", 10, marks=pytest.mark.slow),
        pytest.param("xla", "reverse", 10, marks=pytest.mark.slow),
    ],
)
def test_a_random_program(backend, mode, count):
    rolled = []

    @settings(max_examples=count * DEPTH)
    @given(st.randoms(use_true_random=True))
    def one(random):
        note(source := Writer(random).program())
        x = np.array([random.uniform(-1, 1) for _ in range(12)])
        with warnings.catch_warnings(action="error"):  # so no call runs eagerly
            rolled.append(check(source, x, backend, mode))

    one()
    assert np.mean(rolled) > 0.5
