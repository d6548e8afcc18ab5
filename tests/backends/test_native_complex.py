"""Complex values, which the native backend computes as real ones."""

import itertools

import numpy as np
import pytest

import autotape as at
import autotape.numpy as anp
from autotape._backends.native import compile_graph, timed
from autotape._backends.native.complex_values import as_real
from autotape._compiler.graph import walk
from autotape._compiler.pipeline import optimise
from autotape._compiler.tracing import trace_flat
from autotape._ops import primitives as ops
from tests.backends.fallbacks import natively
from tests.oracle import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def grid(sizes, dtype):
    values = np.array([*sizes, np.inf, *-np.array(sizes), -np.inf, np.nan], dtype.lower())
    return ops.from_parts(values[:, None], values).ravel()


def edges(dtype):
    info = np.finfo(dtype)
    tails = [info.smallest_subnormal * 3, info.tiny, np.log(info.max) + 0.5, 2e3, info.max / 1.5]
    return grid([0.0, 1e-8, 0.6, 0.8, 1, 2.5, 30, *tails], dtype)


def normal(*shape, dtype="D"):
    return ops.from_parts(*np.random.default_rng(sum(shape)).normal(size=(2, *shape))).astype(dtype)


def check(f, *args, ulps=4):
    """Each element relative to its larger part, with the same infinities and NaNs in each part."""
    (got,), want = natively(lambda *xs: [f(*xs)], *args), f(*args)
    assert got.dtype == want.dtype
    if want.dtype == bool:
        return np.testing.assert_array_equal(got, want)
    info = np.finfo(want.dtype)
    got, want = (np.stack([x.real, x.imag]) for x in (got, want))
    scale = np.where(np.isfinite(want), abs(want), 0).max(0)
    is_close = abs(got - want) <= ulps * (info.eps * scale + info.smallest_subnormal)
    wrong = ~(is_close | (got == want) | np.isnan(got) & np.isnan(want)).all(0)
    assert not wrong.any(), ([x[wrong][:4] for x in args], got.T[wrong][:4], want.T[wrong][:4])


@pytest.mark.parametrize("dtype", "FD")
@pytest.mark.parametrize(
    "f",
    [
        *(abs, np.angle, np.sign, np.conj, np.negative, np.reciprocal, np.sqrt, np.log, np.exp),
        *(np.sin, np.cos, np.sinh, np.cosh, np.isnan, np.isinf, np.isfinite),
    ],
)
def test_functions_at_the_edges(f, dtype):
    check(f, edges(dtype))


@pytest.mark.parametrize("f", [np.add, np.subtract, np.multiply, np.equal, np.not_equal])
def test_arithmetic_at_the_edges(f):
    z, w = np.array([*itertools.product(grid([0.0, 1, 2.5], "D"), repeat=2)]).T
    check(f, z, w)
    check(f, z.astype("F"), w.real)


@pytest.mark.parametrize("dtype", "FD")
def test_division_overflows_only_where_numpys_does(dtype):
    values = grid([0.0, np.finfo(dtype).tiny * 9, 1, 2.5, np.finfo(dtype).max / 9], dtype)
    check(np.divide, *np.array([*itertools.product(values, repeat=2)]).T)


@pytest.mark.parametrize("exponent", [1, 2, 3, 4, 7, -1, -2, 0.5, -1.5])
def test_constant_powers(exponent):
    check(lambda z: np.power(z, exponent), grid([0.0, 0.3, 1, 2.5], "D"), ulps=8)


def test_the_sign_of_zero_picks_the_side_of_a_cut():
    z = ops.from_parts(-4.0, np.array([0.0, -0.0]))
    roots, logs = natively(lambda z: [np.sqrt(z), np.log(z)], z)
    assert roots.tolist() == [2j, -2j] and logs.imag.tolist() == [np.pi, -np.pi]


@pytest.mark.parametrize("computed", [False, True])
def test_moving_elements(computed):
    def f(z, w, i):
        z = z * w if computed else z
        written = z.copy()
        written[..., 1] = w[0]
        written[i] += 2
        return [
            *(z[1], z[..., ::-2], z[None, :, 0, ...], z[i], z[:, i, i], written),
            *(z.T.reshape(4, -1), np.roll(z, 1, -1), np.broadcast_to(w, (2, 4)), z.astype("F")),
            *(np.concatenate([z, z], 2), np.concatenate([z[0, 0], w.real]), np.cumsum(z, 1)),
            *(z.sum(), z.sum((0, 2), keepdims=True), np.linalg.norm(z, axis=1, keepdims=True)),
            *(np.where(z.real > 0, z, 1), z @ w, z.mT @ z, z.real @ z.mT, z @ z.imag.mT),
            np.lib.stride_tricks.sliding_window_view(z, 2, 1),
        ]

    args = normal(2, 3, 4), normal(4), np.array([1, 0, -1])
    assert_close(natively(f, *args), f(*args))


@pytest.mark.parametrize("n", [1, 2, 8])
def test_small_systems(n):
    def f(a, b):
        return [ops.inv(a), ops.solve(a, b), ops.solve(a.real, b), ops.solve(a, b.imag)]

    args = normal(3, n, n), normal(n, 2)
    assert_close(natively(f, *args), f(*args), 1e-12)
    with pytest.raises(np.linalg.LinAlgError):
        natively(f, args[0] * np.arange(n), args[1])


def test_other_ops_get_complex_operands():
    def f(z, a):
        return [np.fft.fft(z.T * 2j) * z[0, 0], np.tanh(z[0, 0]), a @ a, z[:0] + 1, np.float64(2)]

    args = normal(3, 4), normal(40, 40, dtype="F")
    in_python = ["fft", "tanh", "matmul", "getitem", "add"]
    assert_close(natively(f, *args, in_python=in_python), f(*args), 1e-6)


def test_a_gradient_through_loops_and_branches():
    def loss(p, z):
        def step(state, x):
            turn = np.exp(1j * p[0] * x)
            state = anp.array([[turn, p[1]], [-p[1], turn.conj()]]) @ state / np.sqrt(1 + 1j * x)
            return at.cond(x > 0.5, lambda: state * z, lambda: np.sin(state)), state[0]

        state, path = at.scan(step, np.array([1, 0j]), np.linspace(0, 1, 6))
        return np.sum(abs(path) ** 2) + np.log(state[1]).imag

    def f(*args):
        value, gradients = at.value_and_grad(loss, (0, 1))(*args)
        return [value, *gradients]

    args = np.array([0.7, 0.2]), np.complex128(0.5 + 0.4j)
    assert_close(natively(f, *args), f(*args))


def test_a_reader_waits_for_both_parts():
    """One part can be stored by an earlier loop than the other, and so could the reader be."""

    def f(x, w, y):
        early = [x.sum(), w.sum()]
        z = ops.from_parts(np.exp(y - y.sum()), x * 2)
        return [*early, np.linalg.norm(z), (z[:5].real * w).sum()]

    args = np.linspace(0, 1, 9), np.arange(5.0), np.linspace(-1, 1.2, 9)
    assert_close(natively(f, *args), f(*args))


def test_a_profile_runs_it_too():
    graph, reports = optimise(trace_flat(lambda z: [z * z], [normal(3)])), []
    run = timed(graph, compile_graph(graph), lambda name, *_: reports.append(name))
    assert_close(run(normal(3)), [normal(3) ** 2])
    assert reports


def test_a_write_stays_one_write():
    def f(z, i):
        return [ops.setitem(z, z[i] * 1j, i, index=())]

    graph = as_real(optimise(trace_flat(f, [normal(9), np.intp(2)])), None)
    (write,) = [node for node in walk(graph) if node.op is ops.setitem]
    assert write.inputs[0] is graph.inputs[0] and list(write.outputs) == graph.outputs


def test_a_check_of_a_complex_value_speaks_once():
    def f(z):
        return [ops.warn_where(z * 2, z.real > 0, message="to the right")]

    with pytest.warns(match="to the right") as caught:
        assert_close(natively(f, np.array([1j, 1])), [np.array([2j, 2])])
    assert len(caught) == 1
