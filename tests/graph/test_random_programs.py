"""Programs with branches, loops, writes and views give the same compiled as they do eagerly."""

import random

import numpy as np
import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st

import autotape as at
from autotape._function.function import VARIANT_LIMIT
from tests.oracle import BACKENDS, DEPTH, assert_close
from tests.programs import programs
from tests.programs.test_programs import swapped

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

PASSES = list(at.graph.passes())
SWITCHES = [{}, *[{name: False} for name in PASSES], dict.fromkeys(PASSES, False)]
EXAMPLES = {"numpy": 10, "native": 5}  # XLA takes seconds to compile a program
REPEATS = min(DEPTH, 20)  # a deep run gives each compiled program this many sets of inputs
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0]

# A program works on three 4 by 4 matrices. Each statement takes two of them, and replaces or
# writes to the first, which may be a view of another. Factors are bounded: in nested loops, a
# product of two states would overflow, or magnify rounding past any tolerance.
EXPRESSIONS = [
    lambda a, b: a + b,
    lambda a, b: a * np.tanh(b) * 1.0,
    lambda a, b: a - -b + 0.0,
    lambda a, b: a / (1 + b * b),
    lambda a, b: np.tanh(b) + np.tanh(b),
    lambda a, b: np.where(b > 0, np.sqrt(b), a),
    lambda a, b: np.maximum(a, 0.1) * np.sin(np.ones(4) * 2),
    lambda a, b: a * 0 + np.mean(b, axis=0),
    lambda a, b: np.sin(a) @ np.cos(b),
    lambda a, b: np.roll(b, 1, 0) - np.broadcast_to(a[1], (4, 4)),
    lambda a, b: np.concatenate([a[2:], b[:2]]),
    lambda a, b: b[[0, 0, 3, 1]],
    lambda a, b: b,
    lambda a, b: b.T,
    lambda a, b: b[::-1, None][:, 0],
    lambda a, b: b.copy(),
    lambda a, b: at.grad(lambda z: np.sum(np.sin(z * np.tanh(b)) * z.T))(np.tanh(a)),
]


def add_in_place(a, b):
    a += b


def stencil(a, b):
    a[1:-1] += 0.25 * (b[2:] - b[:-2])


def scale_a_view(a, b):
    column = a[:, 1]
    column *= np.tanh(b[0, 0])


def scatter(a, b):
    a[[0, 2], [1, 3]] = b[0, :2]


def clip_by_mask(a, b):
    a[b > 0.5] = 0.25


WRITES = [add_in_place, stencil, scale_a_view, scatter, clip_by_mask]
STRUCTURED = ["cond", "scan", "while_loop"]

matrices = st.integers(0, 2)
simple = st.tuples(st.sampled_from(EXPRESSIONS) | st.sampled_from(WRITES), matrices, matrices)


def blocks(kinds, depth):
    """Python cannot branch on values inside a structured statement."""
    if not depth:
        return st.lists(simple, min_size=1, max_size=3)
    compound = [
        st.tuples(
            st.just(kind), matrices, blocks(STRUCTURED if kind in STRUCTURED else kinds, depth - 1)
        )
        for kind in kinds
    ]
    statement = st.booleans().flatmap(lambda flag: st.one_of(compound) if flag else simple)
    return st.lists(statement, min_size=depth, max_size=2 * depth)


def interpret(block, state):
    state = list(state)
    for kind, i, other in block:
        if kind in WRITES:
            kind(state[i], state[other])
        elif callable(kind):
            state[i] = kind(state[i], state[other])
        else:
            state = compound(kind, i, other, state)
    return state


def compound(kind, i, body, state):
    def goes_on(count, state):
        return (count < 3) & (state[i][0, 1] < 0.6)

    if kind == "if":
        return interpret(body, state) if state[i][1, 0] > 0 else state
    if kind == "while":
        count = 0
        while goes_on(count, state):
            count, state = count + 1, interpret(body, state)
        return state
    if kind == "cond":
        return at.cond(state[i][1, 0] > 0, lambda s: interpret(body, s), list, state)
    if kind == "scan":
        return at.scan(
            lambda s, x: (interpret(body, [s[0] + x, *s[1:]]), None), state, state[i][:2]
        )[0]
    return at.while_loop(
        lambda s: goes_on(*s), lambda s: (s[0] + 1, interpret(body, s[1])), (0, state)
    )[1]


def with_more(block, seed):
    """Hypothesis starts with its simplest program, which alone would test next to nothing."""
    rng = random.Random(seed)

    def statements(count):
        kinds = [rng.choice(rng.choice([EXPRESSIONS, WRITES])) for _ in range(count)]
        return [(kind, rng.randrange(3), rng.randrange(3)) for kind in kinds]

    return [*statements(3), *block, (rng.choice(STRUCTURED), rng.randrange(3), statements(2))]


@settings(max_examples=15 * DEPTH, phases=[Phase.generate])
@given(blocks(STRUCTURED, 1), st.integers(0, 999))
def test_programs_agree_across_modes_and_vmap(block, data_seed):
    rng, block = np.random.default_rng(data_seed), with_more(block, data_seed)
    xs, v, w = rng.uniform(-1, 1, (3, 2, 3, 4, 4))

    def loss(x):
        return np.sum(np.sin(np.stack(interpret(block, [matrix.copy() for matrix in x]))) * w[0])

    gradients = np.stack([at.grad(loss)(x) for x in xs])
    assert np.isfinite(gradients).all() and gradients.any()
    assert_close(at.vmap(at.grad(loss))(xs), gradients, 1e-8)
    assert_close(at.jvp(loss, (xs[0],), (v[0],))[1], np.vdot(gradients[0], v[0]), 1e-8)
    curved = at.grad(lambda x: np.sum(at.grad(loss)(x) * v[0]))(xs[0])
    assert_close(at.hvp(loss, xs[0], v[0]), curved, 1e-8)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("switches", SWITCHES, ids=lambda off: "-".join(["without", *off]))
def test_programs_agree_with_eager(backend, switches):
    @seed(str((backend, switches)))
    @settings(max_examples=-(-EXAMPLES.get(backend, 2) * DEPTH // REPEATS), phases=[Phase.generate])
    @given(blocks(["if", "while", *STRUCTURED], 2), st.integers(0, 999))
    def run(block, data_seed):
        block, traces = with_more(block, str((backend, switches, data_seed))), []

        def loss(x):
            state = interpret(block, [matrix.copy() for matrix in x])
            return np.sum(np.stack(state) * np.arange(1.0, 49).reshape(3, 4, 4)), state

        eager, rng = at.value_and_grad(loss, has_aux=True), np.random.default_rng(data_seed)
        for i in range(REPEATS):
            if not i or len(traces) > VARIANT_LIMIT - 3:  # each input may take a path of its own
                traces.clear()
                compiled = at.function(
                    lambda x: traces.append(1) or eager(x), backend=backend, passes=switches
                )
            check(compiled, eager, rng)

    run()


def check(compiled, eager, rng):
    xs = rng.uniform(-1, 1, (3, 3, 4, 4))
    xs[2].flat[rng.choice(48, 5, replace=False)] = SPECIAL
    results = [compiled(x) for x in xs]  # a later call must leave earlier results alone
    for x, (value, gradient) in zip(xs, results):
        want, want_gradient = eager(x)
        assert np.isfinite(want_gradient).all() or not np.isfinite(x).all()
        if not np.isfinite(x).all():
            # One graph serves all iterations and both branches, so it may multiply a NaN of the
            # input by a zero where the eager run has no term at all. It must not lose them all.
            assert np.isfinite(gradient).any() or np.isnan(want_gradient).mean() > 0.5
            want_gradient[np.isnan(gradient)] = np.nan
            if (is_spared := np.isnan(want_gradient) & ~np.isnan(gradient)).any():
                # Whether it spreads through a zero is left open, but only the trace may decide.
                traced = at.function(eager, backend="numpy", passes=SWITCHES[-1])
                want_gradient[is_spared] = traced(x)[1][is_spared]
        assert_close((value, gradient), (want, want_gradient), 1e-7)


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("name", ["kepler", "heat"])
def test_programs_stay_right_as_their_inputs_change(name, backend):
    traces, program = [], getattr(swapped(programs), name)
    eager = at.value_and_grad(lambda p: program(p, at.grad))
    compiled = at.function(lambda p: traces.append(1) or eager(p), backend=backend)
    start = np.array(programs.START[getattr(programs, name)])
    inputs = [start * scale for scale in (1, 0.1, 1.3, 0.2, 1.01, 0.101)]
    for p in inputs * 2:
        assert_close(compiled(p), eager(p))
    assert len(traces) < len(inputs)
