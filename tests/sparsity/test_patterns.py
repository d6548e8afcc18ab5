"""A pattern holds every nonzero of the dense derivative, and for simple ops nothing else."""

import random

import jax
import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import autotape as at
from autotape.scipy import sparse
from tests.graph.test_random_programs import STRUCTURED, blocks, interpret, with_more
from tests.ops.test_samples import Case
from tests.oracle import DEPTH, assert_close
from tests.samples import ROWS
from tests.samples.table import AUTOTAPE, JAX, Draw

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

MOST_MOVING = 40  # numbers of a row's arguments; the others are held still
# The rows of elementwise, indexing, structural and reducing ops in which no value makes a zero.
TIGHT = """
negative square exp expm1 sin cos absolute sqrt log log1p tanh sign floor add subtract multiply
divide power logarithms hyperbolic inverse_trigonometric arccosh angle_units i0 roundings two_legs
float_power stop_gradient getitem lookup mask setitem takes writes_at_positions insertions reshape
transposes unit_axes broadcast_to roll concatenate stack flips more_axes stacks splits repeats
pad_with_copies diagonals sliding_windows meshgrid joined_by_index sum mean cumulative matmul
""".split()


def parts(xp, arrays):
    pairs = [(xp.real(x), xp.imag(x)) if x.dtype.kind == "c" else (x,) for x in arrays]
    return xp.concatenate([xp.ravel(part) for pair in pairs for part in pair])


def of_a_real_vector(case, xp):
    """The row as a function of shifts to some of the numbers in its arguments."""
    start = parts(np, case.xs)
    moving = np.random.default_rng(0).permutation(start.size)

    def f(shifts):
        whole = start + xp.concatenate([shifts, np.zeros(start.size - shifts.size)])[moving]
        xs = []
        for x in case.xs:
            part, whole = whole[: x.size], whole[x.size :]
            if x.dtype.kind == "c":
                part, whole = part + 1j * whole[: x.size], whole[x.size :]
            xs.append(xp.reshape(part, x.shape))
        return parts(xp, case.on(xp, *xs))

    return f, np.zeros(min(start.size, MOST_MOVING))


def cases(name, count):
    for seed in range(count * DEPTH):
        case = Case(ROWS[name], Draw(random.Random(f"{name} {seed}").randint, seed, "float64"))
        if case.is_differentiable:
            yield case


def assert_holds(pattern, dense):
    """What another way of computing leaves of an exact zero is no nonzero."""
    assert pattern.dtype == bool and pattern.shape == dense.shape
    assert np.all(abs(dense[~pattern.toarray()]) <= 1e-13 * abs(dense).max(initial=0))


@pytest.mark.parametrize("name", ROWS)
def test_a_rows_pattern_holds_its_jacobian(name):
    for case in cases(name, 1):
        f, x = of_a_real_vector(case, AUTOTAPE)
        assert_holds(at.jacobian_sparsity(f, x), at.jacfwd(f)(x))


@pytest.mark.slow
@pytest.mark.parametrize("name", ROWS)
def test_a_rows_pattern_holds_jaxs_jacobian(name):
    """Where JAX lacks the function, ours stands in: the table holds it to differences."""
    for case in cases(name, 1):
        f, x = of_a_real_vector(case, AUTOTAPE)
        if ROWS[name].oracle == "jax":
            with jax.enable_x64():
                want = np.asarray(jax.jit(jax.jacfwd(of_a_real_vector(case, JAX)[0]))(x))
        else:
            want = at.jacfwd(f)(x)
        assert_holds(at.jacobian_sparsity(f, x), want)
        assert_close(at.sparse_jacobian(f)(x).toarray(), want, 1e-8, noise=1e-12)


@pytest.mark.parametrize("name", TIGHT)
def test_a_simple_rows_pattern_is_tight(name):
    """A pattern does not tell an element's real part from its imaginary one."""
    real = [case for case in cases(name, 8) if all(x.dtype.kind == "f" for x in case.xs)]
    assert real
    for case in real[: 2 * DEPTH]:
        f, x = of_a_real_vector(case, AUTOTAPE)
        assert np.array_equal(at.jacobian_sparsity(f, x).toarray(), at.jacfwd(f)(x) != 0)


GRID = np.random.default_rng(0).uniform(1, 2, (3, 4))
BANDS = sparse.diags_array([1.0, 2], offsets=[0, 1], shape=(3, 3)).tocoo()


@at.custom_gradient
def straight_through(x):
    return np.round(x), lambda g: g


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.prod(x, 0),
        lambda x: np.linalg.norm(x, axis=1),
        lambda x: np.var(x, 0),
        lambda x: np.cumprod(x, 0),
        lambda x: np.convolve(x[0], GRID[0, :2], "same") + np.convolve(GRID[1], x[1, :3], "same"),
        lambda x: at.scipy.signal.convolve(x, GRID[:2, :3], "valid", "direct"),
        lambda x: at.grad(lambda x: np.sum(np.lib.stride_tricks.sliding_window_view(x, 2, 1) ** 3))(
            x
        ),
        lambda x: np.append(x @ GRID[0], x[:, 0] @ GRID),
        lambda x: np.linalg.solve(GRID[:, :3], x),
        lambda x: abs(np.fft.rfft(x, axis=0)),
        lambda x: BANDS @ x,
        lambda x: sparse.coo_array((x.ravel()[:5], BANDS.coords)) @ GRID,
        lambda x: at.scipy.special.softmax(x, 1),
        straight_through,
        at.recompute_grad(lambda x: x[1:] * x[:-1]),
    ],
)
def test_other_tight_patterns(f):
    want = at.jacrev(f)(GRID).reshape(-1, GRID.size)
    assert np.array_equal(at.jacobian_sparsity(f, GRID).toarray(), want != 0)


@pytest.mark.parametrize(
    ("f", "like"),
    [
        (lambda x: np.where(x[0] > 0, x[1], x[2]), lambda x: x[1] + x[2]),
        (lambda x: np.maximum(x[0], x[1]), lambda x: x[0] + x[1]),
        (lambda x: np.max(x, 1), lambda x: np.sum(x, 1)),
        (lambda x: x * np.zeros(4), lambda x: x),
        (lambda x: at.scipy.linalg.expm(x[:, :3]), lambda x: np.ones(9) * np.sum(x[:, :3])),
    ],
)
def test_values_take_nothing_from_a_pattern(f, like):
    want = at.jacrev(like)(GRID).reshape(-1, GRID.size)
    assert np.array_equal(at.jacobian_sparsity(f, GRID).toarray(), want != 0)


def test_a_hessians_pattern_has_only_what_is_curved():
    def f(x):
        return x[0] * x[1] + 3 * x[2] + np.sin(x[3])

    assert np.argwhere(at.hessian_sparsity(f, GRID[0]).toarray()).tolist() == [
        [0, 1],
        [1, 0],
        [3, 3],
    ]


def random_programs(examples, kinds=("if", "while", *STRUCTURED)):
    def decorate(check):
        @settings(max_examples=examples * DEPTH, phases=[Phase.generate])
        @given(blocks(kinds, 1), st.integers(0, 999))
        def test(block, seed):
            block = with_more(block, seed)

            def f(x):
                return np.stack(interpret(block, [matrix.copy() for matrix in x]))

            check(f, np.random.default_rng(seed).uniform(-1, 1, (2, 3, 4, 4)))

        return test

    return decorate


def against_dense(f, xs, wrap=lambda f: f):
    def loss(x):
        return np.sum(np.sin(f(x)))

    jacobian, hessian = at.sparse_jacobian(wrap(f)), at.sparse_hessian(wrap(loss))
    for x in xs:
        assert_close(jacobian(x).toarray(), at.jacrev(f)(x).reshape(48, 48), 1e-8)
        assert_close(hessian(x).toarray(), at.hessian(loss)(x).reshape(48, 48), 1e-8)


def compiled(f, xs):
    against_dense(f, xs, lambda f: at.function(f, backend="numpy"))


def against_jax(f, xs):
    with jax.enable_x64():
        want = jax.jit(jax.jacfwd(at.graph.to_jax(f)))(xs[0])
    assert_holds(at.jacobian_sparsity(f, xs[0]), np.asarray(want).reshape(48, 48))


test_random_programs = random_programs(3)(against_dense)
test_random_compiled_programs = pytest.mark.slow(random_programs(10)(compiled))
test_random_programs_against_jax = pytest.mark.slow(random_programs(15, STRUCTURED)(against_jax))
