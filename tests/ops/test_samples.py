"""Every check of every row of the sample table."""

import itertools
import random
import warnings
from contextlib import suppress
from functools import cache, partial

import hypothesis
import jax
import numpy as np
import optree
import pytest
from hypothesis import Phase, assume, given, reject, settings
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

import autotape as at
from autotape._core.op import OPS
from autotape._function.function import RETRACES_BEFORE_WARNING
from tests.oracle import (
    DEPTH,
    NOISE,
    KinkError,
    OpLog,
    assert_close,
    derivatives,
    difference,
    inner,
    is_inexact,
    random_like,
)
from tests.samples import ROWS
from tests.samples.devices import device_row
from tests.samples.table import AUTOTAPE, JAX, NUMPY, TWISTS, Draw


class Case:
    """One draw from a row, as a function from its inexact arguments to its inexact results."""

    def __init__(self, row, draw, f=None):
        own, *self.args = row.build(draw)
        self.f, self.rng = f or own, draw.rng
        self.places = [i for i, x in enumerate(self.args) if is_inexact(x)]
        self.xs = [self.args[i] for i in self.places]
        self.want = self.f(NUMPY, *[x.copy() for x in self.args])
        self.vs = random_like(draw.rng, self.xs)
        if draw.twist == "mixed magnitudes" and row.oracle == "differences":
            self.vs = [np.asarray(v * np.minimum(abs(x), 1)) for v, x in zip(self.vs, self.xs)]
        self.ws = random_like(draw.rng, filter(is_inexact, optree.tree_leaves(self.want)))
        self.is_differentiable = bool(self.vs and self.ws)
        self.rtol = 1e-9 if draw.dtype == np.float64 else 1e-3
        self.key = tuple((x.dtype, x.shape, x.tobytes()) for x in self.args)

    def on(self, xp, *xs, args=None):
        convert = {AUTOTAPE: at.tensor, JAX: jax.numpy.asarray}.get(xp, np.array)
        moved = dict(zip(self.places, xs))
        args = [convert(moved.get(i, x)) for i, x in enumerate(args or self.args)]
        return [y for y in optree.tree_leaves(self.f(xp, *args)) if is_inexact(y)]

    def derivatives(self, *xs):
        return derivatives(at, partial(self.on, AUTOTAPE), xs, self.vs, self.ws)

    def gradient(self, *xs):
        return list(at.vjp(partial(self.on, AUTOTAPE), *xs)[1](self.ws))

    def everything(self, *args):
        """The value, and a VJP if there is one, as a function of all the arguments."""
        return self.weighted(args, self.ws)

    def weighted(self, args, ws):
        args = [at.tensor(x) for x in args]
        with at.GradientTape() as tape:
            tape.watch(sources := [args[i] for i in self.places])
            value = self.f(AUTOTAPE, *[at.tensor(x) for x in args])
            targets = [at.tensor(y) for y in optree.tree_leaves(value) if is_inexact(y)]
        return value, tape.gradient(targets, sources, ws, "zero")


def answered_case(row, draw, f=None):
    """With an empty axis, there may be no index to draw, and NumPy may have no answer."""
    if draw.twist != "an empty axis":
        return Case(row, draw, f)
    assume(row.empty)
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            return Case(row, draw, f)
    except (ArithmeticError, InvalidArgument, LookupError, ValueError, RuntimeWarning):
        reject()


def draw_cases(row, data, seed, dtypes, count):
    """Up to `count` different inputs for one function, alike in shapes, dtypes and orders."""
    # Hypothesis alone would start every row with the same, trivial, choices.
    offsets, choices = random.Random(f"{row.name} {seed}"), []

    def integer(low, high):
        step = data.draw(st.integers(0, high - low)) + offsets.randint(0, high - low)
        choices.append(low + step % (high - low + 1))
        return choices[-1]

    dtype = dtypes[integer(0, len(dtypes) - 1) if row.float32 else 0]
    twist = TWISTS[integer(0, len(TWISTS) - 1)]
    choices.clear()
    cases = [answered_case(row, Draw(integer, seed, dtype, twist))]
    # Hypothesis often keeps the seed and changes only a choice.
    again, salt = itertools.cycle(choices), abs(hash(tuple(choices)))
    for i in range(1, count):
        draw = Draw(lambda low, high: next(again), (seed, salt, i), dtype, twist)
        cases.append(answered_case(row, draw, cases[0].f))
    return list({case.key: case for case in cases}.values())


def over_the_table(examples, repeats, dtypes=("float64", "float32")):
    """A deep run gives each drawn function `repeats` inputs, which share what is compiled.

    A check returns the cases that it had a reference for. Only those count, each input once.
    """

    def decorate(check):
        @pytest.mark.parametrize("name", ROWS)
        def test(name):
            row, seen, count = ROWS[name], set(), min(repeats, DEPTH)

            def run(turn, data, seed):
                checked = check(row, draw_cases(row, data, turn << 16 | seed, dtypes, count))
                assume(checked)
                seen.update(case.key for case in checked)

            for turn in range(100):
                if (missing := examples * DEPTH - len(seen)) <= 0:
                    break
                options = settings(max_examples=-(-missing // count), phases=[Phase.generate])
                drawn = given(st.just(turn), st.data(), st.integers(1, 2**16 - 1))(run)
                hypothesis.seed(f"{name} {turn}")(options(drawn))()
            assert len(seen) >= examples * DEPTH
            if DEPTH > 1:  # JAX keeps all that it compiles
                jax.clear_caches()

        return test

    return decorate


def value_adjoint_and_batching(row, cases):
    first = cases[0]
    with OpLog():
        singles = [first.everything(*first.args)]
    singles += [case.everything(*case.args) for case in cases[1:]]
    for case, (value, pulled) in zip(cases, singles):
        assert_close(value, case.want, case.rtol)
        if case.is_differentiable:
            pushed = at.jvp(partial(case.on, AUTOTAPE), tuple(case.xs), tuple(case.vs))[1]
            assert [(t.shape, t.dtype) for t in pushed] == [(w.shape, w.dtype) for w in case.ws]
            products = inner(case.ws, pushed), inner(pulled, case.vs)
            assert_close(*products, 10 * case.rtol, strict=False)
    if first.is_differentiable:
        pulled, _ = at.jvp(first.gradient, tuple(first.xs), tuple(first.vs))
        assert_close(pulled, singles[0][1], first.rtol)
    if row.batches:
        batches_of_some_arguments(first, singles[0])
    if row.batches and cases[1:]:
        stacked = optree.tree_map(lambda *xs: np.stack(xs), *[(c.args, c.ws) for c in cases])
        assert_batch(at.vmap(first.weighted)(*stacked), singles, first.rtol)
    return cases


def batches_of_some_arguments(case, single):
    """Some of the arguments get a second example that is a little different."""
    chosen = case.rng.integers(1, 2 ** len(case.args))
    axes = tuple(0 if chosen >> i & 1 else None for i in range(len(case.args)))
    other = [
        np.asarray(x * x.dtype.type(0.999)) if axis == 0 and is_inexact(x) else x
        for x, axis in zip(case.args, axes)
    ]
    stacked = [np.stack(pair) if a == 0 else pair[0] for a, *pair in zip(axes, case.args, other)]
    batched = at.vmap(case.everything, axes)(*stacked)
    assert_batch(batched, [single, case.everything(*other)], case.rtol)


def assert_batch(batched, singles, rtol):
    leaves = list(map(np.asarray, optree.tree_leaves(batched)))
    for i, single in enumerate(singles):
        assert_close([y[i] for y in leaves], single, rtol)


@cache
def quick_compiles():
    """XLA's older code generator takes a third of the time, in the versions that have it."""
    options = {"xla_cpu_use_fusion_emitters": False, "xla_llvm_disable_expensive_passes": True}
    try:
        jax.jit(abs, compiler_options=options)(1.0)
    except jax.errors.JaxRuntimeError:
        return None
    return options


def derivatives_against_the_oracle(row, cases):
    first = cases[0]

    @partial(jax.jit, compiler_options=quick_compiles())
    def by_jax(args, xs, vs, ws):
        return derivatives(jax, partial(first.on, JAX, args=args), xs, vs, ws)

    checked = []
    for case in cases:
        with suppress(KinkError):
            check_derivatives(case, by_jax if row.oracle == "jax" else None)
            checked.append(case)
    return checked


def check_derivatives(case, by_jax):
    if not case.is_differentiable:
        assert not any(np.any(g.numpy()) for g in case.everything(*case.args)[1])
        return
    pushed, pulled, curved = case.derivatives(*case.xs)
    if by_jax:
        with jax.enable_x64():
            want = by_jax(case.args, case.xs, case.vs, case.ws)
        assert_close((pushed, pulled, curved), want, 1e-8, strict=False)
    else:
        slope = difference(partial(case.on, NUMPY), case.xs, case.vs, smooth=True)
        assert_close(pushed, slope, 1e-6, strict=False, noise=NOISE)
        assert_close(inner(pulled, case.vs), inner(case.ws, slope), 1e-6, noise=NOISE)
        bend = difference(case.gradient, case.xs, case.vs, smooth=True)
        largest = max(abs(x).max(initial=0) for x in pulled)  # differences keep its rounding
        assert_close(curved, bend, 1e-6, strict=False, noise=max(NOISE, 1e-11 * largest))
    # A part that cancels to zero keeps the rounding of the others.
    rounding = 1e-14 * max(abs(x).max(initial=0) for x in (*curved, *pulled))
    assert_close(at.vjp(case.gradient, *case.xs)[1](case.vs), curved, 1e-8, noise=rounding)


def against_eager(backend, row, cases):
    traces = []
    for case in cases:
        if len(traces) % RETRACES_BEFORE_WARNING == 0:  # inputs may differ in path or shape
            compiled = at.function(
                lambda *xs: traces.append(1) or cases[0].weighted(*xs), backend=backend
            )
        assert_close(compiled(case.args, case.ws), case.everything(*case.args), case.rtol)
    return cases


test_value_adjoint_and_batching = over_the_table(10, repeats=20)(value_adjoint_and_batching)
test_derivatives_against_the_oracle = over_the_table(2, 10, ["float64"])(
    derivatives_against_the_oracle
)
test_numpy_backend = over_the_table(2, repeats=20)(partial(against_eager, "numpy"))
test_native_backend = over_the_table(2, repeats=25)(partial(against_eager, "native"))
test_xla_backend = pytest.mark.slow(over_the_table(1, repeats=34)(partial(against_eager, "xla")))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("check", [value_adjoint_and_batching, derivatives_against_the_oracle])
def test_the_device_ops(check, seed):
    with device_row() as row:
        assert check(row, [Case(row, Draw(random.Random(seed).randint, seed, "float64"))])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_every_op_has_a_row():
    with device_row() as devices, OpLog() as log:
        for row in [*ROWS.values(), devices]:
            for seed in range(4):
                case = Case(row, Draw(random.Random(seed).randint, seed, "float64"))
                case.everything(*case.args)
                if case.is_differentiable:
                    case.derivatives(*case.xs)
    assert sorted({op.name for op in OPS.values()} - log.names) == []
