"""`cond`, `scan` and `while_loop`, eagerly and compiled."""

import functools
import tracemalloc

import jax
import numpy as np
import pytest

import autotape as at
from tests.oracle import BACKENDS, assert_close, derivatives

X = np.array([0.5, -1.5, 2.0, 0.25, 1.0])
X32 = X.astype(np.float32)


@pytest.fixture(params=["eager", *BACKENDS])
def run(request):
    if request.param == "eager":
        return lambda f: f
    return functools.partial(at.function, backend=request.param)


def nested_loops(lax, xp, x):
    def body(carry, row):
        def grow(state):
            return state[0] + 1, state[1] * 1.5 + xp.sin(row * x[0])

        count, h = lax.while_loop(lambda s: s[0] < row * 2, grow, (0, carry["h"]))
        h = lax.cond(h > 0, lambda h: xp.tanh(h), lambda h: h * x[1], h)
        return {"h": h, "n": carry["n"] + count}, (h, None)

    last, (hs, _) = lax.scan(body, {"h": 0.0, "n": 0}, x, reverse=True)
    return [hs * last["n"]]


def rotating_carry(lax, xp, x):
    """The derivative and the batch axis reach one more of the carry with each iteration."""
    (a, _, _), _ = lax.scan(
        lambda c, _: ((c[1] * c[0], c[2], c[2] * x[0]), None), (1.0, 2.0, 3.0), None, 4
    )
    state = lax.while_loop(
        lambda s: s[0] < 4, lambda s: (s[0] + 1, s[2], s[3], s[1] * x[1]), (0, a, 1.0, 2.0)
    )
    return [xp.stack(state[1:])]


@pytest.mark.parametrize("program", [nested_loops, rotating_carry])
def test_batches_and_forward_mode_agree_with_jax(run, program):
    def both(library, lax, xp, xs):
        f = functools.partial(program, lax, xp)
        return library.jvp(library.vmap(f), (xs,), (xs,)), library.vmap(library.jacfwd(f))(xs)

    xs = np.stack([X, -X, X / 2])
    with jax.enable_x64():
        want = jax.jit(functools.partial(both, jax, jax.lax, jax.numpy))(xs)
    assert_close(run(functools.partial(both, at, at, np))(xs), want)


@pytest.mark.parametrize("program", [nested_loops, rotating_carry])
def test_reverse_mode_through_loops_of_unknown_length(program):
    def everything(f, x):
        return derivatives(at, f, [x], [x], [np.ones(f(x)[0].shape)])

    f, xs = functools.partial(program, at, np), np.stack([X, -X])
    compiled = at.function(f, backend="numpy")
    want = [everything(f, x) for x in xs]
    assert_close([everything(compiled, x) for x in xs], want)
    slopes = np.stack([pulled[0] for _, pulled, _ in want])
    assert_close(at.vmap(at.grad(lambda x: compiled(x)[0].sum()))(xs), slopes)
    assert_close(at.grad(lambda xs: at.vmap(compiled)(xs)[0].sum())(xs), slopes)


def test_one_trace_serves_any_trip_count(run):
    @run
    @at.grad
    def slope(x):
        return at.while_loop(lambda y: y < 100, lambda y: y * x, x)

    assert [slope(x) for x in (200.0, 10.0, 2.0)] == [1, 20, 7 * 2**6]


def test_python_numbers_take_the_dtypes_that_the_body_gives_them(run):
    def body(state, row):
        late, total, i = state
        return (late + total, total + row, i + 1), None

    @run
    def f(x):
        _, product = at.while_loop(lambda s: s[0] < 4, lambda s: (s[0] + 1, s[1] * s[0]), (1, x))
        return at.scan(body, (0, 0, 0), x)[0], product

    assert_close(f(X32), ((np.float32(1.75), np.float32(2.25), 5), 6 * X32))


def test_a_python_number_from_a_branch_takes_the_dtype_of_the_other():
    f = at.function(lambda x: at.cond(x > 0, lambda: (0, x, 1), lambda: (x, 0.0, 2.5)))
    assert_close(f(X32[0]), (np.float32(0), X32[0], 1.0))
    assert_close(f(X32[1]), (X32[1], np.float32(0), 2.5))


def test_empty_loops_and_results(run):
    @run
    def f(x):
        def total(x):
            carry, ys = at.scan(lambda c, row: (c * row, c), x[0], x[:0])
            return carry + ys.sum() + at.while_loop(lambda y: False, np.exp, x[1])

        return (
            at.grad(total)(x),
            at.cond(x[0] > 0, tuple, tuple),
            at.scan(lambda *_: ((), ()), (), x),
        )

    assert_close(f(X), np.array([1.0, 1, 0, 0, 0]))
    empty = run(at.vmap(lambda x: at.cond(x > 0, np.sin, np.cos, x)))(np.zeros(0))
    assert empty.shape == (0,)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_what_the_result_does_not_use_adds_no_nan(run):
    def loops(x):
        def body(c, row):
            return (c[0] + row * x[0], c[1] + np.sqrt(row * 0), c[2] * 1), c[0] * np.sqrt(c[2])

        (total, _, _), ys = at.scan(body, (0.0, 0.0, 0.0), x)
        state = at.while_loop(
            lambda s: s[0] < 9, lambda s: (s[0] * 2, np.sqrt(s[0] * 0)), (total, 0.0)
        )
        return state[0] + ys.sum()

    def branches(x):
        root = np.sqrt(x)
        return at.cond(x > 0, lambda: root, lambda: -x)

    want = 8 * (X[0] + np.eye(5)[0] * X.sum())
    assert_close(run(lambda x: (at.grad(loops)(x), at.jacfwd(loops)(x)))(X), (want, want))
    assert run(at.grad(branches))(-4.0) == -1


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_where_silences_an_op_in_the_same_body(run):
    def root(x):
        return np.where(x > 0, np.sqrt(x), 0)

    def f(x):
        total, _ = at.scan(lambda c, row: (c + root(row), None), 0.0, x)
        _, looped = at.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, root(s[1])), (0, x))
        return total + looped.sum() + at.cond(x[0] > 0, root, np.negative, x).sum()

    assert_close(run(at.grad(f))(X), np.where(X > 0, 1.5 / np.sqrt(X), 0))


@pytest.mark.filterwarnings("error")
def test_an_example_never_runs_a_branch_or_an_iteration_that_is_not_its_own(run):
    table = at.tensor(X)

    def tail(start, w):
        state = at.while_loop(
            lambda s: s[0] < 5, lambda s: (s[0] + 1, s[1] + table[s[0]] * w), (start, 0.0)
        )
        return state[1]

    def climb(x, w):  # for a negative x the loop would never end, and the root is NaN
        def positive():
            return np.sqrt(at.while_loop(lambda y: y < 3, lambda y: y * 2, x) * w)

        return at.cond(x > 0, positive, lambda: x * 0)

    @run
    @at.value_and_grad
    def total(w):
        tails = at.vmap(tail, (0, None))(np.array([0, 4, 5]), w)
        return tails.sum() + at.vmap(climb, (0, None))(np.array([-1.0, 1.0]), w).sum()

    assert_close(total(1.0), (5.25, 4.25))


def test_variables_and_draws_in_bodies_and_conditions(run):
    def program(run):
        draws, steps, weight = at.random.Generator(5), at.Variable(0.0, False), at.Variable(0.5)

        def body(c, row):
            steps.assign_add(1.0)
            local = at.Variable(1.0, False).assign_add(1.0)
            noise = at.cond(steps > 2, draws.normal, lambda: steps * local)
            return c * weight + row * noise * steps, None

        @run
        def f(xs):
            with at.GradientTape() as tape:
                total = at.vmap(lambda x: at.scan(body, 0.0, x)[0])(xs).sum()
                total = at.while_loop(lambda y: draws.uniform() < 0.8, lambda y: y * weight, total)
            return total, tape.gradient(total, weight)

        return [f(np.stack([X, -2 * X])) for _ in range(3)], steps, draws.normal()

    assert_close(program(run), program(lambda f: f))


def test_custom_rules_and_captured_tensors_in_a_body(run):
    @at.custom_gradient
    def halved(x):
        return x, lambda g: g / 2

    def f(w, x):
        def body(c, row):
            scaled = at.recompute_grad(lambda c: c * w)
            return halved(scaled(c)), None

        return at.scan(body, x[0], x[:3])[0]

    slopes = run(lambda w, x: (at.grad(f)(w, x), at.jacfwd(f)(w, x)))(2.0, X)
    assert_close(slopes, (X[0] * 4 * (1 / 2 + 1 / 4 + 1 / 8),) * 2)


def test_a_body_may_write_to_its_own_state(run):
    def body(out, i):
        out[i] += out[i - 1]
        return out, None

    start = X.copy()
    assert_close(run(lambda x: at.scan(body, x, np.arange(1, 5))[0])(start), np.cumsum(X))
    assert_close(start, X)


@pytest.mark.parametrize("wrap", [lambda f: f, functools.partial(at.function, backend="numpy")])
def test_checkpointing_saves_memory(wrap):
    def peak(checkpoint):
        @wrap
        @at.grad
        def slope(x):
            last, _ = at.scan(lambda c, _: (np.sin(c), None), x, length=150, checkpoint=checkpoint)
            return last.sum()

        tracemalloc.start()
        try:
            return slope(np.ones(10_000)), tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    (plain, much), (checkpointed, little) = peak(False), peak(True)
    assert_close(checkpointed, plain)
    assert little < much / 3


@pytest.mark.parametrize("backend", BACKENDS)
def test_the_iterations_that_a_gradient_saved_are_freed(backend):
    def last(x, count):
        return at.while_loop(lambda s: s[0] < count, lambda s: (s[0] + 1, np.sin(s[1])), (0, x))[1]

    slope, x = at.function(at.grad(lambda *xs: last(*xs).sum()), backend=backend), np.ones(10_000)
    slope(x, 2.0)
    tracemalloc.start()
    slope(x, 110.0)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 5 * x.nbytes < 100 * x.nbytes < peak


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: at.cond(x > 0, np.sin, np.cos, x), "one boolean"),
        (lambda x: at.while_loop(lambda c: c > 0, np.sin, x), "one boolean"),
        (lambda x: at.while_loop(lambda c: c[0] > 0, lambda c: c[1:], x), "state like the one"),
        (lambda x: at.scan(lambda c, r: (c + r, r), np.int64(0), x), "state like the one"),
        (lambda x: at.scan(lambda c, r: ((c, c), r), [x], x), "structure"),
        (lambda x: at.scan(lambda c, r: c, 0.0, x), "pair"),
        (lambda x: at.scan(lambda c, r: (c, r), 0.0, (x, x[1:])), "one length"),
        (lambda x: at.scan(lambda c, r: (c, r), 0.0, length=-1), "one length"),
    ],
)
def test_misuse_is_named_eagerly_and_compiled(f, message):
    for variant in (f, at.function(f)):
        with pytest.raises(at.AutotapeError, match=message):
            variant(X)


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: at.cond(x[0] > 0, lambda: x, lambda: x[1:]), "like results"),
        (lambda x: at.cond(x[0] > 0, lambda: (x,), lambda: {"x": x}), "structure"),
        (lambda x: at.scan(lambda c, r: (c if r > 0 else -c, r), 0.0, x), r"at\.cond"),
        (
            lambda x: (y := x * 1, at.cond(x[0] > 0, lambda: y.fill(0), lambda: None)),
            "from outside",
        ),
    ],
)
def test_what_only_a_traced_body_cannot_do_is_named(f, message):
    with pytest.raises(at.AutotapeError, match=message):
        at.function(f)(X)
