"""Functions that scalar loops use, on the native backend alone, in the tails and at the edges."""

import itertools

import numpy as np
import pytest

import autotape as at
from autotape._ops import primitives as ops
from autotape.scipy import special as sp
from autotape.scipy._special.error import erfcx_derivative
from autotape.scipy._special.gamma import psi_derivative, psi_gap
from autotape.scipy._special.softmax import log_total, shares
from tests.backends.fallbacks import compiled, natively
from tests.oracle import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

SIZES = [0, 1e-300, 1e-20, 1e-3, 0.1, 0.3, 0.5, 1, 2, 3, 6.4, 6.6, 40, 171.5, 1e5, 1e17, 1e300]
EDGES = np.array([*SIZES, np.inf, *-np.array(SIZES), -np.inf, np.nan])


def pairs(values):
    return np.array([*itertools.product(values, repeat=2)], values.dtype).T


def check(functions, *args, rtol=0.0):
    """Element by element, so that a tail counts as much as the rest."""

    def f(*args):
        return [function(*args) for function in functions]

    for function, got, want in zip(functions, natively(f, *args), f(*args), strict=True):
        np.testing.assert_allclose(got, want, rtol, 0, err_msg=str(function), strict=True)
        if not rtol:
            assert (np.signbit(got) == np.signbit(want))[want == 0].all(), function


def test_special_functions_are_scipys_own():
    singles = [sp.gammaln, sp.gamma, sp.digamma, sp.ndtr, sp.log_ndtr, sp.logit, sp.log_expit]
    check([*singles, sp.ndtri, sp.erfcx, sp.erfinv, sp.j0, sp.entr], EDGES)
    check([sp.xlogy, sp.xlog1py, sp.betaln, sp.gammainc, sp.boxcox], *pairs(EDGES))
    check(singles, np.linspace(-0.9, 9, 45, dtype=np.float32), rtol=3e-7)
    check([sp.gammaln, lambda n: sp.xlogy(n, 0.3)], np.arange(9))


def test_an_integer_degree_keeps_its_own_code():
    n, x = np.arange(4), np.linspace(0, 1, 4)
    natively(lambda *xs: [sp.eval_legendre(*xs)], n, x, in_python=["eval_legendre"])


@pytest.mark.parametrize("dtype", "fd")
def test_slopes_that_are_ops_of_their_own(dtype):
    x, rtol = EDGES.astype(dtype), 1e-13 if dtype == "d" else 2e-7
    check([lambda x: psi_derivative(x, order=1)], x[abs(x) != 1e17], rtol=rtol)
    check([lambda x: erfcx_derivative(x, order=1)], x, rtol=rtol)
    check([lambda x, step: psi_gap(x, step, order=0)], *pairs(x), rtol=rtol)


def test_slopes_of_an_order_with_no_expansion_are_left_to_the_kernel():
    def f(x):
        return [psi_derivative(x, order=2)]

    x = np.linspace(1, 2, 3)
    assert_close(natively(f, x, in_python=["psi_derivative"]), f(x))


def test_logsumexp():
    x = np.stack([*pairs(EDGES), np.full(EDGES.size**2, -np.inf)], 1)
    check([lambda x: log_total(x, axis=(1,)), lambda x: shares(x, axis=(1,))], x, rtol=1e-14)


def test_gradients_in_a_loop_never_return_to_python():
    def loss(p, ys):
        def step(total, y):
            a, b = p[0] + y, p[1] * y
            terms = [
                sp.gammaln(a) + sp.gamma(b) + sp.digamma(a) + sp.betaln(a, b),
                sp.ndtr(a) + sp.log_ndtr(-b) + sp.logit(b / 9) + sp.log_expit(a) + sp.erfcx(a),
                sp.xlogy(a, b) + sp.xlog1py(a, b) + sp.logsumexp(p * y) + np.prod(p + y),
                a % b + a // b + np.fmod(a, b) + np.fmax(a, b) + np.clip(a, 1, 2) + np.degrees(b),
                np.heaviside(a, b) + np.arcsin(b / 9) + np.arctan2(a, b) + np.sinc(a),
                np.interp(a, np.arange(6.0), np.arange(6.0) ** 2) + np.cumsum(p * a)[1],
            ]
            return total + sum(terms), None

        return at.scan(step, 0.0, ys)[0]

    def f(*args):
        return list(at.value_and_grad(loss)(*args))

    args = np.array([0.7, 1.3]), np.linspace(0.2, 3, 5)
    assert_close(natively(f, *args), f(*args), 1e-12)


@pytest.mark.parametrize("dtype", "fd")
def test_steps_of_floats(dtype):
    x, y = pairs(EDGES.astype(dtype))
    check([np.remainder, np.floor_divide, np.fmod, np.heaviside, np.nextafter], x, y)
    check([lambda x, y: ops.isclose(x, y, 0.1, 1e-3, equal_nan=True), np.isclose], x, y)
    check([np.signbit, np.imag, lambda x: np.round(x, 2), lambda x: np.round(x, -1)], y)
    check([np.ldexp], x, np.resize([0, 3, -1074, 2000, -(2**31), 2**31 - 1, -140], x.shape))
    check([np.logaddexp2], x, y, rtol=4 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i4", "i8", "u8"])
def test_steps_of_integers(dtype):
    info = np.iinfo(dtype)
    values = [0, 1, 2, 7, 8, 31, 63, 64, -1, -3, -7, info.min, info.max]
    x, y = pairs(np.array([n for n in values if n >= info.min], dtype))
    check([np.remainder, np.floor_divide, np.fmod, np.left_shift, np.right_shift], x, y)
    check([np.power, lambda x, y: x**2, lambda x, y: np.floor(x) ** 3], x, np.maximum(y, 0))
    check([lambda x: x.mT @ x], x[:60].reshape(2, 6, 5))
    check([np.add], x > 2, y > 2)


def test_a_negative_power_of_an_integer_is_refused():
    run = compiled(lambda n: [2**n], np.arange(3))
    with pytest.raises(ValueError, match="negative integer powers"):
        run(np.arange(3) - 1)


@pytest.mark.parametrize("shape", [(1,), (7,), (3, 1, 6)])
def test_running_totals(shape):
    x = np.random.default_rng(0).normal(size=shape)
    functions = [lambda x: np.cumsum(x, 0), lambda x: np.cumsum(x.T, -1), ops.cumprod, ops.prod]
    check(functions, x)
    check(functions, (3 * x).astype(int))
    check([ops.recurrence], x, x.reshape(-1, shape[-1])[0] + 1, rtol=1e-13)


@pytest.mark.parametrize("length", [1, 2, 3, 8, 37])
def test_searches(length):
    tables = np.sort(np.random.default_rng(length).choice(EDGES, (4, length)))
    sides = [lambda *xs, side=side: ops.searchsorted(*xs, side=side) for side in ("left", "right")]
    check(sides, tables, EDGES)
