"""The native backend's own transcendental functions, against extended precision."""

import mpmath
import numpy as np
import pytest
import scipy.special

import autotape as at

FUNCTIONS = {
    "exp": (np.exp, mpmath.exp),
    "expm1": (np.expm1, mpmath.expm1),
    "log": (np.log, mpmath.log),
    "log1p": (np.log1p, mpmath.log1p),
    "tanh": (np.tanh, mpmath.tanh),
    "sin": (np.sin, mpmath.sin),
    "cos": (np.cos, mpmath.cos),
    "tan": (np.tan, mpmath.tan),
    "sinh": (np.sinh, mpmath.sinh),
    "cosh": (np.cosh, mpmath.cosh),
    "arcsin": (np.arcsin, mpmath.asin),
    "arccos": (np.arccos, mpmath.acos),
    "arctan": (np.arctan, mpmath.atan),
    "arcsinh": (np.arcsinh, mpmath.asinh),
    "arctanh": (np.arctanh, mpmath.atanh),
    "erf": (scipy.special.erf, mpmath.erf),
    "expit": (scipy.special.expit, lambda x: 1 / (1 + mpmath.exp(-x))),
}
GROWING = {"exp", "expm1", "tanh", "sinh", "cosh", "erf", "expit"}


def points(dtype, count):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    exponents = rng.uniform(np.log2(info.smallest_subnormal), np.log2(info.max), count)
    edges = np.log([info.max, info.tiny, info.smallest_subnormal], dtype="float64")
    parts = [
        np.exp2(exponents) * rng.choice([-1, 1], count),
        *[rng.uniform(-scale, scale, count) for scale in (1, 7, 100, 750, 6e5)],
        1 + rng.uniform(-1e-3, 1e-3, count // 4),
        np.pi / 2 * rng.integers(1, 300_000, count // 2),
        (edges[:, None] + rng.uniform(-1, 1, count // 8)).ravel(),
    ]
    return np.concatenate(parts).astype(dtype)


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize(("dtype", "count"), [("float32", 50_000), ("float64", 400)])
def test_within_four_ulp(name, dtype, count):
    function, exact = FUNCTIONS[name]
    x = points(dtype, count)
    x = x[x > {"log": 0, "log1p": -1}.get(name, -np.inf)]
    x = x[abs(x) < 1] if name in ("arcsin", "arccos", "arctanh") else x
    got = at.function(function, backend="native")(x)
    with np.errstate(all="ignore"), mpmath.workprec(120):
        if dtype == "float32":
            want = function(x.astype("float64"))
        else:
            bounded = np.clip(x, -1e4, 1e4) if name in GROWING else x
            want = np.array([float(exact(mpmath.mpf(value))) for value in bounded])
        rounded = want.astype(dtype)
    finite = np.isfinite(rounded)
    np.testing.assert_array_equal(got[~finite], rounded[~finite])
    errors = np.abs(got[finite] - want[finite]) / np.spacing(np.abs(rounded[finite]))
    assert errors.max() <= 4, x[finite][errors.argmax()]


@pytest.mark.parametrize("name", FUNCTIONS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_special_values(name, dtype):
    function = FUNCTIONS[name][0]
    x = np.array([0.0, -0.0, np.inf, -np.inf, np.nan, -1, -2, 1, 1e30, -1e30], dtype)
    with np.errstate(all="ignore"):
        want = function(x)
    got = at.function(function, backend="native")(x)
    np.testing.assert_allclose(got, want, 4 * np.finfo(dtype).eps, strict=True)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.parametrize("function", [np.power, np.hypot, np.arctan2])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_functions_of_two_arguments(function, dtype):
    rng, specials = np.random.default_rng(0), [0.0, -0.0, np.inf, -np.inf, np.nan, -1, 1, 2, 0.5]
    x, y = points(dtype, 4000), rng.permutation(points(dtype, 4000))
    near_one = np.exp(rng.uniform(-0.7, 0.7, 20_000))
    x = np.concatenate([x, abs(x), near_one, np.repeat(specials, 9)], dtype=dtype)
    moderate = rng.uniform(-4, 4, len(y)), rng.uniform(-200, 200, 20_000)
    y = np.concatenate([y, *moderate, np.tile(specials, 9)], dtype=dtype)
    got = at.function(function, backend="native")(x, y)
    with np.errstate(all="ignore"):
        want = function(x.astype(np.longdouble), y.astype(np.longdouble)).astype(dtype)
    finite = np.isfinite(want)
    np.testing.assert_array_equal(got[~finite], want[~finite])
    np.testing.assert_array_max_ulp(got[finite], want[finite], 4)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def test_whole_powers_are_exact():
    exponents = np.arange(23.0)
    got = at.function(np.power, backend="native")(np.full(23, 10.0), exponents)
    assert got.tolist() == [float(10**k) for k in range(23)]
