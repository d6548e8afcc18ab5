"""Kernels that take another route on large arrays, which the sample table does not reach."""

from functools import partial

import numpy as np
import pytest
from scipy.special import expit

import autotape as at
from autotape._ops.elementwise import where
from autotape._ops.solves import solve_factored
from tests.oracle import assert_close

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("ufunc", [np.add, np.subtract, np.multiply, np.divide])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "shapes",
    [
        ((40, 1, 3), (30, 3)),
        ((1, 30, 3), (40, 1, 3)),
        ((5, 8, 1, 2), (5, 1, 30, 2)),
        ((1, 600, 1, 2), (5, 1, 30, 2)),
        ((600, 1, 3), (4, 1)),
    ],
    ids=str,
)
def test_all_pairs_of_rows_give_what_numpy_does(ufunc, order, shapes):
    x, y = (np.asarray(RNG.uniform(1, 2, shape), order=order) for shape in shapes)
    want, given = ufunc(x, y), [at.tensor(x), at.tensor(y)]
    with at.GradientTape() as tape:
        tape.watch(given)
        got = ufunc(*given)
    assert_close(got, want, 0)
    assert got.flags.f_contiguous == want.flags.f_contiguous
    assert_close(given, [x, y], 0)
    assert_close(at.function(ufunc, backend="numpy")(x, y), want, 0)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("spread", [0.3, 1.2, 10])
@pytest.mark.parametrize("order", "CF")
def test_the_slope_of_tanh_is_accurate_for_every_element(dtype, spread, order):
    x = np.asarray(RNG.normal(0, spread, (100, 90)).clip(-35, 35), dtype, order)
    x[7, :5] = 30, -30, np.inf, np.nan, 0
    want = 1 / np.cosh(x.astype(np.longdouble)) ** 2
    got = at.grad(lambda x: np.sum(np.tanh(x)))(x)
    assert got.dtype == dtype
    np.testing.assert_allclose(got, want, rtol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("has_vector_cosh", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_both_routes_to_the_slope_of_tanh(monkeypatch, dtype, has_vector_cosh):
    monkeypatch.setattr("autotape._kernels.elementwise._HAS_VECTOR_COSH", has_vector_cosh)
    x = np.r_[np.linspace(-40, 40, 1000), 1e4, -np.inf, np.nan].astype(dtype)
    want = ((1 / np.cosh(x.astype(np.longdouble))) ** 2).astype(dtype)
    got = at.grad(lambda x: np.sum(np.tanh(x)))(x)
    np.testing.assert_allclose(got, want, rtol=10 * np.finfo(dtype).eps)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("dtype", "reach"), [(np.float32, 85), (np.float64, 700)])
def test_expit_is_accurate_in_both_tails(dtype, reach):
    x = np.r_[np.linspace(-reach, reach, 5000), 1e4, -1e4, np.inf, -np.inf, np.nan].astype(dtype)
    value, slope = at.jvp(expit, (x,), (np.ones_like(x),))
    wide, rtol = x.astype(np.longdouble), 8 * np.finfo(dtype).eps
    assert value.dtype == slope.dtype == dtype
    np.testing.assert_allclose(value, expit(x), rtol)
    np.testing.assert_allclose(slope, expit(wide) * expit(-wide), rtol, np.finfo(dtype).tiny)


@pytest.mark.parametrize("dtype", "efd")
@pytest.mark.parametrize("count", [255, 256, 70_000])
def test_many_ties_share_the_derivative(dtype, count):
    x = np.ones((count + 1, 2), dtype)
    x[0] = 0, 2
    want = np.float64(x == [1, 2]) / [count, 1] * 1024
    assert_close(at.grad(lambda x: np.sum(x.max(0)) * 1024)(x), want.astype(dtype), 1e-3)


@pytest.mark.parametrize("odd_ones", [(), (0.5, 0.5), (0.0, -0.0), (np.nan, np.nan)], ids=str)
def test_a_long_stable_sort_keeps_ties_in_order(odd_ones):
    x = RNG.normal(size=(2, 3000))
    x[1, : 40 * len(odd_ones)] = odd_ones * 40
    x = RNG.permuted(x, axis=1)
    got = np.argsort(at.tensor(x), stable=True)
    assert np.array_equal(got.numpy(), np.argsort(x, stable=True))


@pytest.mark.parametrize("count", [5, 2000])
@pytest.mark.parametrize("axis", [0, -1])
def test_few_and_many_cross_products(count, axis):
    a, b, g = np.moveaxis(RNG.normal(size=(3, count, 3)), -1, axis % 2 + 1)
    cross = partial(np.cross, axis=axis)
    value, pull = at.vjp(cross, a, b)
    assert_close((value, pull(g)), (cross(a, b), (cross(b, g), cross(g, a))), 0)


@pytest.mark.parametrize("ties", [1, 2, 10_000])
@pytest.mark.parametrize("axis", [0, 1, None])
def test_what_a_large_maximum_passes_over_contributes_nothing(ties, axis):
    x = np.zeros((4, 20_000))
    x[:, :ties] = 4
    x = x.T if axis == 0 else x
    want = (x > 0) / ties / (16 if axis is None else 4)
    assert_close(at.grad(lambda x: np.sqrt(x).max(axis).sum())(x), want)
    assert_close(at.grad(lambda x: (x.max(axis) + np.sqrt(x).max(axis)).sum())(x), 5 * want)


def test_half_precision_slopes():
    x = np.linspace(-2.4, 2.4, 8192).astype(np.float16)
    got = at.grad(lambda x: np.sum(np.tanh(x)))(x)
    np.testing.assert_allclose(got, 1 / np.cosh(x.astype(float)) ** 2, rtol=3e-3)
    for square in (np.square, lambda x: x * x):
        assert at.vjp(square, np.float16(2**-7))[1](np.float16(2**15)) == (512,)


def test_a_compiled_sum_of_negatives_that_cancel_is_positive_zero():
    total = at.function(lambda x: np.sum(-x), backend="numpy")(np.repeat([1.0, -1.0], 20_000))
    assert total == 0 and not np.signbit(total)


def test_lu_factors_of_another_size_never_reach_lapack():
    with pytest.raises(ValueError, match="LU factors"):
        solve_factored(
            np.eye(2), np.ones((2, 1)), np.eye(3), np.ones((1, 3), int), transposed=False
        )


@pytest.mark.parametrize("backend", [None, "numpy"])
@pytest.mark.parametrize("shape", [(2_000_000, 1), (2_000_000,)])
def test_a_long_sum_keeps_its_accuracy(backend, shape):
    def sums(x):
        return np.sum(x, 0), np.sum(x * x, 0)

    x = np.full(shape, 0.1, np.float32)
    got = at.function(sums, backend=backend)(x) if backend else sums(at.tensor(x))
    assert_close(got, sums(x), 1e-6)


@pytest.mark.parametrize("axis", [0, 2, (0, 1), (1, 2), None])
@pytest.mark.parametrize("keepdims", [False, True])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i1"])
def test_compiled_sums_of_products_and_negatives(axis, keepdims, dtype):
    def sums(x, y):
        shared = x * (y + 1)
        terms = x * y, -x, x * y[0], x[::-1] * y, shared, -np.sum(-y, (), keepdims=True)
        return shared, [np.sum(term, axis, keepdims=keepdims) for term in terms]

    x, y = RNG.uniform(1, 50, (2, 100, 40, 9)).astype(dtype)
    assert_close(at.function(sums, backend="numpy")(x, y), sums(x, y), 1e-5)


@pytest.mark.parametrize("exponent", [3, 4, 4.0, 5, np.float64(3), 3 + 0j])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
def test_small_powers_of_many_elements(exponent, dtype):
    x = RNG.uniform(-9, 9, 1000).astype(dtype)
    got = (at.tensor(x) ** exponent).numpy()
    want = x**exponent
    np.testing.assert_allclose(got, want, 3e-7 if dtype == "f4" else 1e-15, strict=True)
    if dtype == "f8" and type(exponent) is not complex:
        assert_close(at.grad(lambda x: np.sum(x**exponent))(x), exponent * x ** (exponent - 1))


@pytest.mark.parametrize(
    "shapes",
    [
        ((300, 3, 3), (300, 3, 3)),
        ((20, 15, 1, 2), (20, 15, 2, 3)),
        ((300, 2, 2), (1, 2, 2)),
        ((50, 1), (1, 40)),
        ((20_000,), (20_000,)),
        ((1, 20_000), (20_000,)),
        ((1, 20_000), (20_000, 1)),
    ],
    ids=str,
)
def test_products_of_unusual_shapes(shapes):
    x, y = (RNG.uniform(1, 2, shape) for shape in shapes)
    value, pullback = at.vjp(np.matmul, x, y)
    assert_close(value, x @ y)
    seed = RNG.uniform(1, 2, np.shape(value))
    for operand, gradient in zip((x, y), pullback(seed)):
        assert_close(np.sum(operand * gradient), np.sum(seed * value))


@pytest.mark.parametrize("count", [5, 500])
def test_rows_that_are_looked_up_many_times(count):
    rows, weights = RNG.integers(-20, 20, count), RNG.normal(size=(count, 2, 3))
    want = np.zeros((20, 2, 3))
    np.add.at(want, rows, weights)
    assert_close(at.grad(lambda x: np.sum(x[rows] * weights))(want), want)
    with pytest.raises(IndexError):
        np.add.at(at.tensor(want), np.append(rows[1:], 20), weights)


@pytest.mark.parametrize("reduce", [np.sum, np.max, np.min])
@pytest.mark.parametrize("axis", [0, 1, 3, (0, 1), (1, 2), (1, 3), (2, 3), (0, 3), ()])
@pytest.mark.parametrize("shape", [(70, 2, 9, 3), (60, 3, 2, 20), (3000, 1, 1, 1)], ids=str)
@pytest.mark.parametrize("dtype", ["f4", "f8", "i2", "?"])
def test_reductions_over_many_rows(reduce, axis, shape, dtype):
    x = RNG.integers(-3, 9, shape).astype(dtype)
    if x.dtype.kind == "f":
        x.flat[[5, 700, 2900]] = np.nan, np.inf, -np.inf
    with np.errstate(invalid="ignore"):
        for keepdims in (False, True):
            want = reduce(x, axis, keepdims=keepdims)
            assert_close(reduce(at.tensor(x), axis, keepdims=keepdims), want, 0)


@pytest.mark.parametrize("other", [0, 0.0, -0.0, 1, 0j, np.float64(0), np.zeros((), "f4"), False])
@pytest.mark.parametrize("dtype", ["f4", "f8", "i4"])
@pytest.mark.parametrize("step", [1, -1])
def test_a_choice_between_values_and_zero_keeps_every_bit(other, dtype, step):
    x = RNG.normal(0, 9, (90, 50)).astype(dtype)[:, ::step]
    if dtype != "i4":
        x[:, :4] = np.nan, np.inf, -np.inf, -0.0
    mask = RNG.random(x.shape) < 0.5
    for branches in ((x, other), (other, x)):
        got, want = where(mask, *branches), np.where(mask, *branches)
        assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())
