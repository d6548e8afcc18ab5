import copy

import jax
import numpy as np
import pytest
import scipy.special

import autotape as at
from autotape._backends.xla import fusion, stages
from autotape._backends.xla.lowering import LOWERINGS
from autotape._core.op import OPS
from tests.oracle import assert_close

SPECIAL = np.array(
    [0.0, -0.0, 1e-20, 0.3, -0.7, 1.0, -1.0, 2.5, 800, -800, np.inf, -np.inf, np.nan]
)
INCOMPLETE = scipy.special.betainc, scipy.special.gammainc, scipy.special.gammaincc
RNG = np.random.default_rng(0)


def xla(f):
    return at.function(f, backend="xla")


@pytest.fixture
def device_only(monkeypatch):
    """Without this, a wrong lowering could hide behind a fallback to NumPy."""

    def refuse(*args):
        raise AssertionError("part of the graph ran on the host")

    monkeypatch.setattr(stages, "_host_stage", refuse)
    monkeypatch.setattr(stages._DeviceStage, "on_host", property(refuse))


def check(f, *args, rtol=1e-12):
    with np.errstate(all="ignore"):
        want, got = f(*map(at.tensor, args)), xla(f)(*args)
    for i, (a, b) in enumerate(zip(got, want, strict=True)):
        np.testing.assert_allclose(a, np.asarray(b), rtol, 1e-300, err_msg=f"{i}", strict=True)


@pytest.mark.parametrize(("dtype", "rtol"), [("float64", 1e-12), ("float32", 1e-5)])
def test_elementwise_ops_at_special_points(device_only, dtype, rtol):
    extra = [OPS[name] for name in ("sign", "sech_squared", "arcsin_slope")]
    lowered = LOWERINGS.keys() - {np.floor_divide, np.remainder, np.fmod, *INCOMPLETE}
    ops = [op for _, op in sorted(OPS.items()) if op.ufunc in lowered]
    ops = [op for op in ops if any(loop[0] == "d" for loop in op.ufunc.types)]

    def f(x, y):
        results = [op(*(x, y)[: op.ufunc.nin]) for op in ops]
        return results + [op(x) for op in extra] + [OPS["share"](x, y), x**2, x**0.5, x**0]

    x = np.where(SPECIAL == 1e-20, 1e-9, SPECIAL).astype(dtype)
    check(f, x, x[:, None], rtol=rtol)


def test_no_rewrite_by_the_algebra_of_real_numbers(device_only):
    def f(x):
        return np.log(np.exp(x)), np.exp(x) * np.exp(-x), (x + 1) + -1.0, x * 1e306 / x / 1e306

    check(f, SPECIAL)


def test_long_reductions_keep_nan(device_only):
    x = np.zeros((300, 300), np.float32)
    x[5, 7] = np.nan
    check(lambda x: (x.max(), x.max(1), x.min(0), np.maximum(x, 1).sum(), x.argmax()), x)


def test_numpys_dtypes(device_only):
    def f(i, u, h):
        return i + h, i / i, i + u, np.sqrt(u), u.sum(), i // 2, i % -3, i**i, (i > 2) + (u > 1)

    check(f, np.array([1, 2, 5], "i4"), np.array([200, 100, 1], "u1"), np.ones(3, "f4"), rtol=1e-3)


def test_corners_are_left_to_numpy():
    check(lambda i, x: (i // (i - 1), x % 0.0, x.astype(int)), np.arange(3), SPECIAL)
    check(lambda x: [f(*[x] * (f.nin - 1), x[:, None]) for f in INCOMPLETE], SPECIAL)
    check(lambda x: [np.sqrt(x + 0j), np.log(-x + 0j), np.tanh(x * (1 + 1j))], SPECIAL)
    check(lambda x: [np.argsort(x)], RNG.integers(3, size=100).astype(float))
    check(lambda x: [np.linalg.norm(x)], np.array([3e200, 4e200]))


def test_indexing_and_its_gradient(device_only):
    def f(x, i):
        y = x.copy()
        y[i] = x[:5] * 2
        y[::-2, 1] = x[1:4, 0]
        y[1:3, None, 1:] += 1
        y[i, i % 3] = np.cumsum(x[1:, 2])
        parts = [np.roll(y, 2, 0)[::-1][i], np.sort(x[:5], 0), y[4:0:-3, ::-1], x[:0]]
        windows = np.lib.stride_tricks.sliding_window_view(y, 2, 0)
        return np.sum(np.concatenate(parts) ** 2) + np.sum(np.sin(windows)) + np.linalg.norm(y)

    check(at.value_and_grad(f), RNG.normal(size=(6, 3)), np.array([1, -5, 3, 1, 3]))


def test_linear_algebra_reads_what_numpy_reads(device_only):
    def f(a, b):
        unread = np.where(np.tri(3, dtype=bool), a, np.nan)
        solved = at.scipy.linalg.solve_triangular(unread[0], b, lower=True)
        terms = np.linalg.cholesky(unread), np.linalg.solve(a[:, ::-1], b), np.linalg.inv(a), solved
        spectrum = np.fft.irfft(np.fft.rfft(a) * 1j, 4)
        return sum(np.sum(np.sin(x)) for x in (*terms, spectrum, np.linalg.slogdet(a)[1]))

    check(
        at.value_and_grad(f), RNG.normal(size=(2, 3, 3)) + 6 * np.eye(3), np.ones((3, 2)), rtol=1e-9
    )


def test_control_flow_is_compiled(device_only):
    def f(x):
        def step(c, row):
            return at.cond(row > 0, np.sin, np.cos, c) * row, c

        return np.sum(at.scan(step, 1.0, x, reverse=True)[1])

    def grown(x):
        return at.while_loop(lambda c: c < 100, lambda c: c * x, x)

    check(at.value_and_grad(f), np.array([0.5, -1.0, 2.0]))
    check(lambda x: at.jvp(grown, (x,), (x,)), np.array(3.0))


def test_the_gradient_of_a_while_loop():
    slope = xla(at.grad(lambda x: at.while_loop(lambda c: c < 100, lambda c: c * x, x)))
    assert [slope(3.0), slope(11.0)] == [5 * 3**4, 22]


def test_errors_are_those_of_eager_code():
    total = at.Variable(0.0)

    @xla
    def walk(x, i):
        total.assign_add(1.0)
        return at.while_loop(lambda i: x[i] > 0, lambda i: i + 1, i)

    assert walk(np.array([1.0, 0.0]), np.int64(0)) == 1
    with pytest.raises(IndexError, match="out of bounds"):
        walk(np.ones(2), np.int64(0))  # a clamped index would never end the loop
    assert total.numpy() == 1
    with pytest.raises(np.linalg.LinAlgError):
        xla(np.linalg.cholesky)(-np.eye(2))
    with pytest.raises(np.linalg.LinAlgError):
        xla(np.linalg.inv)(np.ones((2, 2)))
    with pytest.warns(at.AutotapeWarning, match="kink"):
        xla(at.grad(at.grad(lambda x: abs(x) ** 2)))(0.0)


def test_a_guard_comes_before_what_it_protects():
    lookup = xla(lambda x, i: x[i] if scipy.special.gammaln(i + 1.0) < 1 else -x[0])
    assert [lookup(np.arange(1.0, 4), np.int64(i)) for i in (1, 7, 2)] == [2, -1, 3]


def test_python_loops_stay_right_as_inputs_change():
    def kepler(p):
        anomaly = p[0]
        while abs(error := anomaly - p[1] * np.sin(anomaly) - p[0]) > 1e-13:
            anomaly -= error / (1 - p[1] * np.cos(anomaly))
        return np.cos(anomaly) if anomaly > 0.5 else anomaly

    def heat(p):
        u = np.zeros_like(p, shape=4)
        u[1:-1] = p
        for _ in range(5):
            u[1:-1] += 0.2 * p[0] * (u[2:] - 2 * u[1:-1] + u[:-2])
        return np.sum(u * u)

    for step in map(at.value_and_grad, (kepler, heat)):
        compiled = xla(step)
        for p in np.array([[1.0, 0.3], [0.2, 0.1], [1.01, 0.3]]):
            assert_close(compiled(p), step(p), 1e-12)


def test_host_ops_between_and_inside_device_code():
    def f(a, x):
        total, _ = at.scan(lambda c, row: (c + scipy.special.j0(row).sum(), None), 0.0, x)
        return np.sum(np.exp(np.linalg.eigvalsh(a @ a.T) / 9)) * total

    check(at.value_and_grad(f), RNG.normal(size=(3, 3)), RNG.normal(size=(2, 20_000)), rtol=1e-9)
    check(lambda x: [x / 3, x.astype(float) + 1], np.ones(2, np.longdouble))


def test_float64_whatever_jax_is_set_to():
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"):
        result = xla(lambda x, y: x + y)(np.ones((1, 1)), np.array([1e-12]))
    assert result.dtype == np.float64 and result[0, 0] == 1 + 1e-12
    assert jax.numpy.ones(1).dtype == np.float32


def test_variables_stay_on_the_device():
    w, scale = at.Variable(np.ones(3)), at.Variable(2.0)

    @xla
    def step(x):
        w.assign(w * scale + x)
        w[0] = 0.0
        return w.sum()

    assert [step(np.ones(3)), step(np.ones(3))] == [6, 14]
    assert w._data.payload.jax is not None and w._data.payload.numpy is None
    assert scale._data.payload.jax is not None
    with at.GradientTape() as tape:
        loss = np.sum(w * w) + xla(lambda: np.sum(w * scale))()
    assert_close(tape.gradient(loss, [w, scale]), [np.array([2.0, 16, 16]), np.float64(14)], 1e-15)
    w[1] = 1.0
    scale.assign(1.0)
    assert step(np.zeros(3)) == 8 == at.function(lambda: w.sum())() == copy.deepcopy(w).sum()


def test_results_share_memory_with_nothing():
    same = xla(lambda x, t: (x.reshape(4096), x[:], t * 1, t + 1))
    x, t = np.zeros(4096), at.tensor(np.zeros(2))
    plain, kept = same(x, np.zeros(2)), same(x, t)
    x += 1
    t += 1
    plain[0][0] = kept[3][0] = 5
    assert not plain[1].any() and not np.any(kept[0]) and not np.any(kept[1])
    assert kept[2].tolist() == [0, 0] and kept[3].tolist() == [5, 1]


def test_a_chain_of_stencils_is_cut_at_each_step(device_only):
    def smooth(u, steps):
        for _ in range(steps):
            u = np.roll(u, 1) + np.roll(u, -1) - u * u
        return u

    u = RNG.normal(size=16) / 4
    assert len(fusion.stencil_outputs(at.graph.trace(smooth, u, 1))) == 0
    assert (
        len(fusion.stencil_outputs(at.graph.trace(at.function(smooth, roll_loops=False), u, 9)))
        == 8
    )
    check(at.value_and_grad(lambda u: smooth(u, 3).sum()), u)


def test_stablehlo():
    text = at.graph.to_stablehlo(at.grad(lambda x: np.sum(np.sin(x))), np.ones(3))
    assert "stablehlo.cosine" in text and "tensor<3xf64>" in text and "tensor<i32>" not in text
    assert "tensor<i32>" in at.graph.to_stablehlo(lambda x, i: x[i], np.ones(3), np.int64(0))
    with pytest.raises(at.AutotapeError, match="only the host can take j0"):
        at.graph.to_stablehlo(lambda x: at.cond(x > 0, scipy.special.j0, np.sin, x), 1.0)


@pytest.mark.parametrize("f", [np.gcd, np.lcm])
def test_divisors_and_multiples_at_the_ends_of_the_integers(device_only, f):
    x = np.int8([-128, -127, -6, 0, 1, 6, 100, 127])
    np.testing.assert_array_equal(xla(f)(x[:, None], x), f(x[:, None], x), strict=True)


def test_complex_sinh_near_zero(device_only):
    z = np.array([1e-10 + 1e-10j, 1e-200 - 1e-200j, 2 + 3j])
    np.testing.assert_allclose(xla(np.sinh)(z), np.sinh(z), rtol=1e-14)
