"""Every check of every row of the sample table."""

import random
import warnings
from functools import partial

import jax
import numpy as np
import optree
import pytest
from hypothesis import Phase, assume, given, reject, settings
from hypothesis import strategies as st
from hypothesis.errors import InvalidArgument

import autotape as at
from autotape._core.op import OPS
from tests.oracle import (
    DEPTH,
    NOISE,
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

    def __init__(self, row, draw):
        self.f, *self.args = row.build(draw)
        self.rng = draw.rng
        self.places = [i for i, x in enumerate(self.args) if is_inexact(x)]
        self.xs = [self.args[i] for i in self.places]
        self.want = self.f(NUMPY, *[x.copy() for x in self.args])
        self.vs = random_like(draw.rng, self.xs)
        if draw.twist == "mixed magnitudes" and row.oracle == "differences":
            self.vs = [np.asarray(v * np.minimum(abs(x), 1)) for v, x in zip(self.vs, self.xs)]
        self.ws = random_like(draw.rng, filter(is_inexact, optree.tree_leaves(self.want)))
        self.is_differentiable = bool(self.vs and self.ws)
        self.rtol = 1e-9 if draw.dtype == np.float64 else 1e-3

    def on(self, xp, *xs):
        convert = {AUTOTAPE: at.tensor, JAX: jax.numpy.asarray}.get(xp, np.array)
        args = [convert(dict(zip(self.places, xs)).get(i, x)) for i, x in enumerate(self.args)]
        return [y for y in optree.tree_leaves(self.f(xp, *args)) if is_inexact(y)]

    def derivatives(self, *xs):
        return derivatives(at, partial(self.on, AUTOTAPE), xs, self.vs, self.ws)

    def everything(self, *args):
        """The value, and a VJP if there is one, as a function of all the arguments."""
        args = [at.tensor(x) for x in args]
        with at.GradientTape() as tape:
            tape.watch(sources := [args[i] for i in self.places])
            value = self.f(AUTOTAPE, *[at.tensor(x) for x in args])
            targets = [at.tensor(y) for y in optree.tree_leaves(value) if is_inexact(y)]
        return value, tape.gradient(targets, sources, self.ws, "zero")


def answered_case(row, draw):
    """With an empty axis, there may be no index to draw, and NumPy may have no answer."""
    if draw.twist != "an empty axis":
        return Case(row, draw)
    assume(row.empty)
    try:
        with warnings.catch_warnings(action="error", category=RuntimeWarning):
            return Case(row, draw)
    except (ArithmeticError, InvalidArgument, LookupError, ValueError, RuntimeWarning):
        reject()


def over_the_table(examples, dtypes=("float64", "float32")):
    def decorate(check):
        @pytest.mark.parametrize("name", ROWS)
        def test(name):
            row = ROWS[name]

            @settings(max_examples=examples * DEPTH, phases=[Phase.generate])
            @given(st.data(), st.integers(0, 2**16).filter(bool))
            def run(data, seed):
                # Hypothesis alone would start every row with the same, trivial, choices.
                offsets = random.Random(f"{name} {seed}")

                def integer(low, high):
                    step = data.draw(st.integers(0, high - low)) + offsets.randint(0, high - low)
                    return low + step % (high - low + 1)

                dtype = dtypes[integer(0, len(dtypes) - 1) if row.float32 else 0]
                draw = Draw(integer, seed, dtype, TWISTS[integer(0, len(TWISTS) - 1)])
                check(row, answered_case(row, draw))

            run()
            if DEPTH > 1:  # JAX keeps all that it compiles
                jax.clear_caches()

        return test

    return decorate


def value_adjoint_and_batching(row, case):
    with OpLog():
        value, _ = single = case.everything(*case.args)
    assert_close(value, case.want, case.rtol)
    if case.is_differentiable:
        pushed, pulled, _ = case.derivatives(*case.xs)
        assert [(t.shape, t.dtype) for t in pushed] == [(w.shape, w.dtype) for w in case.ws]
        assert_close(pulled, single[1], case.rtol)
        assert_close(inner(case.ws, pushed), inner(pulled, case.vs), 10 * case.rtol, strict=False)
    if row.batches:
        # Some of the arguments get a second example that is a little different.
        chosen = case.rng.integers(1, 2 ** len(case.args))
        axes = tuple(0 if chosen >> i & 1 else None for i in range(len(case.args)))
        other = [
            np.asarray(x * x.dtype.type(0.999)) if axis == 0 and is_inexact(x) else x
            for x, axis in zip(case.args, axes)
        ]
        stacked = [
            np.stack(pair) if a == 0 else pair[0] for a, *pair in zip(axes, case.args, other)
        ]
        batched = optree.tree_leaves(at.vmap(case.everything, axes)(*stacked))
        assert_close([y[0] for y in batched], single, case.rtol)
        assert_close([y[1] for y in batched], case.everything(*other), case.rtol)


def derivatives_against_the_oracle(row, case):
    if not case.is_differentiable:
        assert not any(np.any(g.numpy()) for g in case.everything(*case.args)[1])
        return
    pushed, pulled, curved = case.derivatives(*case.xs)
    if row.oracle == "jax":
        with jax.enable_x64():
            want = jax.jit(partial(derivatives, jax, partial(case.on, JAX)))(
                case.xs, case.vs, case.ws
            )
        assert_close((pushed, pulled, curved), want, 1e-8, strict=False)
    else:
        slope = difference(partial(case.on, NUMPY), case.xs, case.vs, assume=assume)
        assert_close(pushed, slope, 1e-6, strict=False, noise=NOISE)
        assert_close(inner(pulled, case.vs), inner(case.ws, slope), 1e-6, noise=NOISE)
        bend = difference(lambda *xs: case.derivatives(*xs)[1], case.xs, case.vs, assume=assume)
        largest = max(abs(x).max(initial=0) for x in pulled)  # differences keep its rounding
        assert_close(curved, bend, 1e-6, strict=False, noise=max(NOISE, 1e-11 * largest))

    def gradient(*xs):
        return list(at.vjp(partial(case.on, AUTOTAPE), *xs)[1](case.ws))

    # A part that cancels to zero keeps the rounding of the others.
    rounding = 1e-14 * max(abs(x).max(initial=0) for x in (*curved, *pulled))
    assert_close(at.vjp(gradient, *case.xs)[1](case.vs), curved, 1e-8, noise=rounding)


def against_eager(backend, row, case):
    compiled = at.function(case.everything, backend=backend)
    assert_close(compiled(*case.args), case.everything(*case.args), case.rtol)


test_value_adjoint_and_batching = over_the_table(examples=10)(value_adjoint_and_batching)
test_derivatives_against_the_oracle = over_the_table(2, ["float64"])(derivatives_against_the_oracle)
test_numpy_backend = over_the_table(examples=2)(partial(against_eager, "numpy"))
test_native_backend = over_the_table(examples=2)(partial(against_eager, "native"))
test_xla_backend = pytest.mark.slow(over_the_table(examples=1)(partial(against_eager, "xla")))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("check", [value_adjoint_and_batching, derivatives_against_the_oracle])
def test_the_device_ops(check, seed):
    with device_row() as row:
        check(row, Case(row, Draw(random.Random(seed).randint, seed, "float64")))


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
