"""Derivatives where NumPy's functions of shapes, signals and polynomials take a shortcut."""

import tracemalloc

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import autotape as at
from tests.oracle import OpLog, assert_close


def test_a_leading_zero_keeps_its_derivative():
    p = np.array([0.0, 2.0])
    assert_close(
        at.grad(lambda p: np.polyval(np.polymul(p, [1, 1]), 3.0))(p), [np.array([12.0, 4])]
    )
    remainder = at.jacrev(lambda u: np.polydiv(u, [1.0, 0, 0])[1])(np.array([1.0, 0, 0]))
    assert_close(remainder, np.eye(3)[1:])
    assert_close(np.polydiv(at.tensor([1.0, 0, 0]), [1.0, 0, 0]), (np.ones(1), np.zeros(1)))


def test_roots_move_with_zero_coefficients_at_either_end():
    # The roots of 2x² - 4x are 2 and 0, where its slope is 4 and -4.
    jacobian = at.jacrev(np.roots)(np.array([0.0, 2, -4, 0]))
    assert_close(jacobian, np.array([[-2, -1, -0.5, -0.25], [0, 0, 0, 0.25]]))


@pytest.mark.parametrize("mode", [at.jacfwd, at.jacrev])
def test_only_a_repeated_root_warns(mode):
    slopes = mode(lambda p: np.real(np.roots(p)))
    for roots in ([1, 1], [0.3, 0.3, 2], [0.7] * 3, [0, 0, 1]):
        with pytest.warns(at.AutotapeWarning, match="repeated root"):
            assert np.isfinite(slopes(np.poly(roots))).all()
    for roots in map(np.array, (range(12, 0, -1), [1 + 1e-5, 1], [2e-9, 1e-9])):
        want = -1 / np.prod(roots[:, None] - roots + np.eye(len(roots)), axis=1)
        np.testing.assert_allclose(slopes(np.poly(roots))[:, -1], want, 1e-5)


def test_vander_is_smooth_at_zero():
    assert_close(at.hessian(lambda x: np.vander(x, 4).sum())(np.zeros(1)), np.array([[2.0]]))


def test_interp_takes_the_slope_to_the_right_of_a_knot_except_at_the_last():
    slopes = at.grad(lambda x: np.interp(x, [0, 1, 2], [0, 3, 1]).sum())
    assert_close(slopes(np.array([-np.inf, 0, 1, 2, 3])), np.array([0.0, 3, -2, -2, 0]))


def test_interp_at_a_knot_ignores_a_missing_neighbour():
    slopes = at.grad(lambda fp: np.interp([0.5, 1, 3], range(4), fp).sum())
    assert_close(slopes(np.array([1.0, 2, np.nan, 5])), np.array([0.5, 1.5, 0, 1]))


def test_an_unused_triangle_may_hold_nan():
    with np.errstate(invalid="ignore"):
        g = at.grad(lambda x: np.tril(np.sqrt(x)).sum())(np.array([[1.0, -1], [4, 1]]))
    assert_close(g, np.array([[0.5, 0], [0.25, 0.5]]))


def test_a_check_covers_every_example_of_a_batch():
    with pytest.raises(ValueError, match="infs or NaNs"):
        at.vmap(at.numpy.asarray_chkfinite)(np.array([1.0, np.nan]))


def test_repeat_takes_counts_that_are_a_tensor():
    f = at.function(at.grad(lambda x, counts: np.repeat(x, counts).sum()))
    for counts in ([2, 0, 1], [0, 3, 0], [1, 1, 3]):
        assert_close(f(np.ones(3), np.array(counts)), np.array(counts, float))


def peak_bytes(f, *args):
    tracemalloc.start()
    try:
        f(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "f",
    [
        lambda x: np.convolve(x, x),
        lambda x: np.correlate(x, x[:1000], "same"),
        lambda x: sliding_window_view(x, 1000).sum(-1),
        lambda x: np.einsum("i,j,j->i", x, x, x),
        lambda x: np.linalg.multi_dot([x[:, None], x[None], x]),
    ],
)
def test_memory_stays_linear(f):
    x = np.ones(3000)
    assert peak_bytes(at.grad(lambda x: (f(x) ** 2).sum()), x) < 50 * x.nbytes


def test_einsum_goes_through_matrix_products():
    with OpLog() as log:
        np.einsum("bqhd,bkhd->bhqk", at.tensor(np.ones((2, 3, 4, 5))), np.ones((2, 6, 4, 5)))
    assert log.names == {"transpose", "matmul"}


def test_a_traced_count_can_size_an_array_that_is_then_filled():
    @at.function
    def f(x):
        steps = at.numpy.arange(np.sum(x > 0), dtype=float)
        steps[0] = x[0]
        return steps.sum()

    assert [f(np.array(x)) for x in ([5.0, 1, 1], [5.0, -1, 1])] == [8, 6]


def test_a_check_runs_at_each_compiled_call():
    f = at.function(lambda x: at.numpy.asarray_chkfinite(x) * 2)
    assert f(1.0) == 2
    with pytest.raises(ValueError, match="infs or NaNs"):
        f(np.inf)


def test_products_that_are_laid_out_for_speed():
    rng = np.random.default_rng(0)
    image, kernel, long = (
        rng.normal(size=(2, 9, 12)),
        rng.normal(size=(4, 2, 3, 3)),
        rng.random(20_000),
    )

    def convolved(x):
        return np.einsum("chwij,ocij->ohw", sliding_window_view(x, (3, 3), (1, 2)), kernel)

    assert_close(convolved(at.tensor(image)), convolved(image))
    assert_close(at.value_and_grad(lambda x: x @ x)(long), (long @ long, 2 * long))
