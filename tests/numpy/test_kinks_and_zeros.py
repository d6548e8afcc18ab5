"""Kinks, ties, zeros and missing values."""

import itertools

import numpy as np
import pytest

import autotape as at

MODES = pytest.mark.parametrize("mode", [at.jacfwd, at.jacrev])
NAN, INF = np.nan, np.inf

KINKS = {
    "abs": lambda x: np.sum(np.abs(x)),
    "fabs": lambda x: np.sum(np.fabs(x)),
    "complex abs": lambda x: np.abs(x[0] + x[1] * 1j),
    "copysign": lambda x: np.sum(np.copysign(x, -1.0)),
    "hypot": lambda x: np.hypot(x[0], x[1]),
    "arctan2": lambda x: np.arctan2(x[0], x[1]),
    "angle": lambda x: np.angle(x[0] + x[1] * 1j),
    "std": np.std,
    "nanstd": np.nanstd,
    "norm": np.linalg.norm,
    **{f"norm {p}": lambda x, p=p: np.linalg.norm(x, p) for p in (1, 3, 0.5, -1, INF)},
}

SLOPES = {
    "clip": (lambda x: np.sum(np.clip(x, 0, 1)), [-1, 0, 0.5, 1, 2], [0, 0.5, 1, 0.5, 0]),
    "fmax": (lambda x: np.sum(np.fmax(x[1:], x[:-1])), [1, NAN, 2, 2], [1, 0, 1.5, 0.5]),
    "ptp": (np.ptp, [1, 1, 2, 3], [-0.5, -0.5, 0, 1]),
    "initial": (lambda x: np.max(x, initial=x[2], where=x == 1), [1, 5, 2], [0, 0, 1]),
    "nanmax": (np.nanmax, [2, NAN, 2], [0.5, 0, 0.5]),
    "nanprod": (np.nanprod, [2, NAN, 0], [0, 0, 2]),
    "nanvar": (np.nanvar, [1, NAN, 3], [-1, 0, 1]),
    "nanmedian": (np.nanmedian, [3, NAN, 1, 2], [0, 0, 0, 1]),
    "nansum of logs": (lambda x: np.nansum(np.sqrt(x)), [-1, 4], [0, 0.25]),
    "sum where": (lambda x: np.sum(np.log(x), where=x > 0), [0, 2], [0, 0.5]),
    "select": (lambda x: np.sum(np.select([x > 0], [np.sqrt(x)], x)), [0, 4], [1, 0.25]),
    "choose": (lambda x: np.sum(np.choose([1, 0], [np.sqrt(x), x])), [0, 4], [1, 0.25]),
    "nan_to_num": (lambda x: np.sum(np.nan_to_num(np.log(x), neginf=0)), [-1, 0, 2], [0, 0, 0.5]),
    "median": (np.median, [-INF, 1, INF], [0, 1, 0]),
    "quantile at its ends": (lambda q: np.sum(np.quantile([0.0, 1.0, 4.0], q)), [0, 1], [2, 6]),
    "fmod": (lambda x: np.fmod(x[0], x[1]), [1, 0.1], [1, -9]),
    "heaviside": (lambda x: np.sum(np.heaviside(x[:2], x[2])), [0, 1, 7], [0, 0, 1]),
    "angle": (lambda x: np.sum(np.angle(x) + x), [0, -1], [1, 1]),
    "small product": (lambda x: np.cumprod(x)[1], [1e-200, 1e-200], [1e-200, 1e-200]),
    "root of maximum": (lambda x: np.sum(np.sqrt(np.maximum(x, 0))), [-1, 4], [0, 0.25]),
    "root of minimum": (lambda x: np.sum(np.sqrt(-np.minimum(0, x))), [1, -4], [0, -0.25]),
    "root of clip": (lambda x: np.sum(np.sqrt(np.clip(x, 0, None))), [-1, 4], [0, 0.25]),
    "arccos of clip": (lambda x: np.sum(np.arccos(np.clip(x, -1, 1))), [2, 0], [0, -1]),
    "unread root": (lambda x: np.sqrt(x)[1], [0, 4], [0, 0.25]),
    "unread pole": (lambda x: np.arctanh(x)[1], [1, 0], [0, 1]),
    "unread edge": (lambda x: np.arccosh(x)[1], [1, 1.25], [0, 4 / 3]),
    "unread quotient": (lambda x: np.sum((x / np.arange(3))[[1, 2, 2]]), [1, 1, 1], [0, 1, 1]),
    "unread power": (lambda x: np.sum(((2 * x) ** -1)[1:]), [0, 1], [0, -0.5]),
    "clipped root": (lambda x: np.sum(np.clip(np.sqrt(x), 1, 3)), [0, 4], [0, 0.25]),
}


@MODES
@pytest.mark.parametrize("name", KINKS)
def test_a_kink_has_slope_zero_and_warns_at_second_order(name, mode):
    f, zero = KINKS[name], np.zeros(2)
    assert mode(f)(zero).tolist() == [0, 0]
    with pytest.warns(at.AutotapeWarning, match="kink"):
        assert np.isfinite(mode(mode(lambda x: f(x) ** 2))(zero)).all()


@MODES
@pytest.mark.parametrize("name", SLOPES)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_slopes(name, mode):
    f, x, want = SLOPES[name]
    np.testing.assert_allclose(mode(f)(np.array(x, float)), want, 1e-12)


def test_a_clipped_element_ignores_an_infinite_slope_after_it():
    slope = at.grad(lambda x: np.sum(np.arcsin(np.clip(x, -1, 1))))
    assert slope(np.array([-1.5, 0, 1 + 1e-15])).tolist() == [0, 1, 0]


def derivative_of_product(x, *positions):
    return np.prod(np.delete(x, positions)) if len(set(positions)) == len(positions) else 0


@MODES
@pytest.mark.parametrize("x", [[2, 3, 5, 7], [2, 0, 5, 7], [0, 3, 0, 7], [0, 0, 5, 0]])
def test_products_with_zeros_up_to_third_order(x, mode):
    x = np.array(x, float)
    for f in (np.prod, lambda x: np.cumprod(x)[-1]):
        for order in (1, 2, 3):
            f = mode(f)
            want = [derivative_of_product(x, *p) for p in itertools.product(range(4), repeat=order)]
            np.testing.assert_allclose(f(x).ravel(), want, atol=1e-12)


@MODES
def test_powers_of_zero(mode):
    second = mode(mode(lambda x: np.sum(x ** np.arange(4) + x**0 + x**1 + np.float_power(x, 2))))
    np.testing.assert_array_equal(second(np.zeros(4)), np.diag([2, 2, 4, 2]))
    np.testing.assert_array_equal(second(np.full(4, 1e-200)).round(9), np.diag([2, 2, 4, 2]))


def test_perfect_correlation_keeps_its_curvature():
    x, bend = np.array([1.0, 2.0, 4.0]), np.array([1.0, -1.0, 0.5])

    def f(step):
        return np.corrcoef(x, x + step * bend)[0, 1]

    want = (f(1e-4) - 2 * f(0) + f(-1e-4)) / 1e-8
    np.testing.assert_allclose(at.grad(at.grad(f))(0.0), want, 1e-5)


def test_a_piece_sees_only_its_own_elements():
    def f(x):
        return np.sum(np.piecewise(x, [x > 0], [lambda v: v * np.sum(v), 0]))

    x = np.array([1.0, -1.0, 2.0])
    assert at.grad(f)(x).tolist() == [6, 0, 6]
    assert np.isnan(at.vmap(f)(x[None])).all()


def test_a_root_that_rests_at_zero_warns_at_second_order():
    with pytest.warns(at.AutotapeWarning, match="kink"):
        at.jacfwd(at.jacfwd(lambda x: np.sqrt(x**4)))(0.0)
