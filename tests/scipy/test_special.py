"""Tails and special points of `scipy.special`, against mpmath."""

import itertools
import os
import subprocess
import sys

import mpmath as mp
import numpy as np
import pytest
import scipy.special

import autotape as at
from autotape.scipy import special


def ndtr(x):
    return mp.erfc(-x / mp.sqrt(2)) / 2


def erfcx(x):
    return mp.exp(x * x) * mp.erfc(x)


def spherical_jn(n):
    return lambda x: x**n / mp.fac2(2 * n + 1) * mp.hyp0f1(n + 1.5, -x * x / 4)


def student_tail(df, t):
    """The CDF, less a constant."""
    if abs(t) > 5:
        return -mp.sign(t) * mp.betainc(df / 2, 0.5, 0, df / (df + t * t), regularized=True) / 2
    return t * mp.hyp2f1(0.5, (df + 1) / 2, 1.5, -t * t / df) / mp.sqrt(df) / mp.beta(df / 2, 0.5)


def voigt(x, sigma, gamma):
    width = sigma * mp.sqrt(2)
    return erfcx((gamma - 1j * x) / width).real / width / mp.sqrt(mp.pi)


def fixed(name, *constants):
    return lambda *x: getattr(special, name)(*constants, *x)


# A function, its reference, and points at which to compare.
CASES = {
    "expit": (special.expit, mp.sigmoid, [42, -42, 0, -700]),
    "log_expit": (special.log_expit, lambda x: -mp.log1p(mp.exp(-x)), [42, -42]),
    "softplus": (special.softplus, lambda x: mp.log1p(mp.exp(x)), [42, -42, 0]),
    "log_ndtr": (special.log_ndtr, lambda x: mp.log(ndtr(x)), [-40, -1e5, -9, 0, 9]),
    "erfc": (special.erfc, mp.erfc, [25, 0]),
    "erfcx": (special.erfcx, erfcx, [1e3, 1e8, 6.4, 6.6, 0, -8]),
    "dawsn": (
        special.dawsn,
        lambda x: mp.sqrt(mp.pi) / 2 * mp.exp(-x * x) * mp.erfi(x),
        [0, 7, -1e3],
    ),
    "voigt_profile": (special.voigt_profile, voigt, [(300, 2, 0.5), (0, 1, 1), (1, 1e-4, 2)]),
    "rgamma": (special.rgamma, mp.rgamma, [0, -1, -4, -2 + 1e-9, 0.5, 150]),
    "gammaln": (special.gammaln, lambda x: mp.loggamma(x).real, [1e-8, 1e12, -2.5]),
    "betaln": (special.betaln, lambda a, b: mp.log(mp.beta(a, b)), [(1e12, 0.5), (2, 1e-9)]),
    "poch": (special.poch, mp.rf, [(0, 3), (-2, 3), (1e9, 0.5), (2, 0)]),
    "poch_polynomial": (lambda z: special.poch(z, 2), lambda z: z * (z + 1), [-3, -1, 0]),
    "binom": (special.binom, mp.binomial, [(2, 3), (0, 2), (4, 0), (1e8, 2)]),
    "zeta": (special.zeta, mp.zeta, [1.001, 0.5, 0, -2, -7.5, 60]),
    "hurwitz": (special.zeta, mp.zeta, [(2, 0.01), (1.5, 1e4), (20, 3)]),
    "exprel": (special.exprel, lambda x: mp.hyp1f1(1, 2, x), [0, 1e-9, -1.9, 2.1, -800, 600]),
    "boxcox": (
        special.boxcox,
        lambda x, p: mp.log(x) * mp.hyp1f1(1, 2, p * mp.log(x)),
        [(3, 0), (3, 1e-9), (1, 0.5)],
    ),
    "boxcox_origin": (fixed("boxcox", 0.0), lambda p: -1 / p, [0.5]),
    "inv_boxcox": (
        special.inv_boxcox,
        lambda y, p: mp.exp(y * mp.hyp2f1(1, 1, 2, -p * y)),
        [(2, 0), (-3, 1e-9)],
    ),
    "xlogy": (special.xlogy, lambda x, y: x * mp.log(y), [(0, 2)]),
    "xlogy_zero": (fixed("xlogy", 0.0), lambda y: 0 * y, [0]),
    "xlog1py_zero": (fixed("xlog1py", 0.0), lambda y: 0 * y, [-1]),
    "kl_div_zero": (fixed("kl_div", 0.0), lambda y: y, [0, 1]),
    "pseudo_huber": (
        special.pseudo_huber,
        lambda d, r: d * d * (mp.sqrt(1 + (r / d) ** 2) - 1),
        [(2, 0), (2, 1e8)],
    ),
    "gammainc": (
        special.gammainc,
        lambda a, x: mp.gammainc(a, 0, x, regularized=True),
        [(0.001, 0.002), (0.5, 1e-12), (30, 1.5), (200, 195), (1, 1)],
    ),
    "gammaincc": (
        special.gammaincc,
        lambda a, x: mp.gammainc(a, x, regularized=True),
        [(0.01, 3), (2.5, 300), (200.5, 260)],
    ),
    "gammainc_origin": (fixed("gammainc", 2.0), lambda x: 1 - (1 + x) * mp.exp(-x), [0]),
    "gammainc_ends": (
        lambda a: special.gammainc(a, np.array([0, np.inf])).sum(),
        lambda a: 0 * a,
        [2],
    ),
    "betainc": (
        special.betainc,
        lambda a, b, x: mp.betainc(a, b, 0, x, regularized=True),
        [(0.01, 0.02, 0.3), (2, 3, 1e-9), (80, 120, 0.42), (0.5, 40, 0.6)],
    ),
    "betainc_ends": (fixed("betainc", 2.0, 2.0), lambda x: x * x * (3 - 2 * x), [0, 1]),
    "stdtr": (
        special.stdtr,
        student_tail,
        [(3, 0), (3, 0.03), (3, -0.04), (0.3, 2), (5, -1e6), (300, 1.5)],
    ),
    "j1": (special.j1, lambda x: mp.besselj(1, x), [0, 1e-6, -3]),
    "j0": (special.j0, lambda x: mp.besselj(0, x), [0]),
    "i1": (special.i1, lambda x: mp.besseli(1, x), [0, 1e-6, 600]),
    "iv": (fixed("iv", 2), lambda x: mp.besseli(2, x), [0, -1]),
    "i0e": (special.i0e, lambda x: mp.besseli(0, x) * mp.exp(-abs(x)), [24, 26, -1e3, 1e12]),
    "ive": (fixed("ive", 21), lambda x: mp.besseli(21, x) * mp.exp(-abs(x)), [140, -1e6]),
    "k1e": (special.k1e, lambda x: mp.besselk(1, x) * mp.exp(x), [1e-6, 1e9]),
    "spherical_j0": (fixed("spherical_jn", 0), spherical_jn(0), [0, 1e-7]),
    "spherical_j1": (fixed("spherical_jn", 1), spherical_jn(1), [0, -2]),
    "spherical_j2": (fixed("spherical_jn", 2), spherical_jn(2), [0]),
    "struve": (fixed("struve", 0), lambda x: mp.struveh(0, x), [0, -3]),
    "modstruve": (fixed("modstruve", 1), lambda x: mp.struvel(1, x), [0, 1.9, 2.1]),
    "bei": (special.bei, lambda x: mp.bei(0, x), [0, -2]),
    "si": (lambda x: special.sici(x)[0], mp.si, [0, -2]),
    "shi": (lambda x: special.shichi(x)[0], mp.shi, [0, -2]),
    "spence": (special.spence, lambda x: mp.polylog(2, 1 - x).real, [1, 1.4]),
    "lambertw": (lambda x: np.real(special.lambertw(x)), mp.lambertw, [0, 1e200]),
    "wrightomega": (special.wrightomega, lambda x: mp.lambertw(mp.exp(x)), [-50, 1e9]),
    "expn": (fixed("expn", 0), lambda x: mp.exp(-x) / x, [2]),
    "ellipk": (special.ellipk, mp.ellipk, [0, 1 - 1e-12, -1e6]),
    "ellipe": (special.ellipe, mp.ellipe, [0, 1e-9]),
    "ellipkinc": (special.ellipkinc, mp.ellipf, [(1, 0), (0, 0.5), (0.3, 4), (1, 1)]),
    "ellipeinc": (special.ellipeinc, mp.ellipe, [(1, 0), (7, 0.5)]),
    "elliprd": (special.elliprd, mp.elliprd, [(1, 1, 1), (1e-6, 2, 1e3)]),
    "agm": (special.agm, mp.agm, [(2, 2), (1e-3, 1e3)]),
    "legendre": (fixed("eval_legendre", 3), lambda x: mp.legendre(3, x), [-1, 0, 1]),
    "negative_degree": (fixed("eval_legendre", -4), lambda x: mp.legendre(3, x), [0.3]),
    "fractional_degree": (fixed("eval_legendre", 0.5), lambda x: mp.legendre(0.5, x), [0.3]),
    "chebyt": (fixed("eval_chebyt", -3), lambda x: mp.chebyt(3, x), [1, 0.2]),
    "lpmv": (fixed("lpmv", 2, 3), lambda x: 15 * x * (1 - x * x), [-1, 1]),
    "lpmv_fractional": (fixed("lpmv", 1, 2.5), lambda x: mp.legenp(2.5, 1, x), [0.3]),
    "sph_harm_y": (
        lambda theta: np.real(special.sph_harm_y(2, 1, theta, 0.5)),
        lambda theta: mp.sin(2 * theta) * mp.cos(0.5) * -mp.sqrt(15 / (32 * mp.pi)),
        [0, 1],
    ),
    "log_softmax": (
        lambda *x: special.log_softmax(list(x))[0],
        lambda x, y: -mp.log1p(mp.exp(y - x)),
        [(1045, 1000), (3, 3)],
    ),
    "softmax": (lambda *x: special.softmax(list(x))[0], lambda x, y: mp.sigmoid(x - y), [(45, 0)]),
    "logsumexp": (
        lambda *x: special.logsumexp([*x, -np.inf]),
        lambda x, y: mp.log(mp.exp(x) + mp.exp(y)),
        [(-1000, -1045), (2, 2)],
    ),
}


@mp.workdps(80)
def derivative(f, x, axes):
    """By central differences along each of `axes` in turn."""
    steps, total = [max(abs(mp.mpf(value)), 1) / 10**22 for value in x], 0
    for signs in itertools.product((1, -1), repeat=len(axes)):
        point = list(map(mp.mpf, x))
        for axis, sign in zip(axes, signs):
            point[axis] += sign * steps[axis]
        total += mp.fprod(signs) * mp.re(f(*point))
    return float(total / mp.fprod(2 * steps[axis] for axis in axes))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", CASES)
def test_two_derivatives_in_both_modes(name):
    function, reference, points = CASES[name]

    def f(x):
        return function(*x)

    for point in map(np.atleast_1d, points):
        x, axes = point.astype(float), range(len(point))
        slope = [derivative(reference, x, [i]) for i in axes]
        curvature = [derivative(reference, x, pair) for pair in itertools.product(axes, axes)]
        for got, wanted in [
            (at.grad(f)(x), slope),
            (at.jacfwd(f)(x), slope),
            (at.hessian(f)(x).ravel(), curvature),
            (at.jacrev(at.grad(f))(x).ravel(), curvature),
        ]:
            # Tails are held to their own size; only at 0 and 1 do derivatives vanish exactly.
            zero = 1e-15 * np.isin(x, [0, 1]).any()
            np.testing.assert_allclose(got, wanted, 2e-9, zero, err_msg=str(point))


@pytest.mark.parametrize(
    ("function", "reference", "z"),
    [
        (special.wofz, lambda z: erfcx(-1j * z), 300 + 2j),
        (special.erfcx, erfcx, -7 + 6j),
        (special.digamma, mp.digamma, -20.5 + 0.1j),
        (special.zeta, mp.zeta, 0.5 + 60j),
        (fixed("hankel1e", 1), lambda z: mp.hankel1(1, z) * mp.exp(-1j * z), 1e4 + 1j),
        (fixed("hankel2e", 1), lambda z: mp.hankel2(1, z) * mp.exp(1j * z), 40 + 1j),
    ],
)
def test_complex_tails(function, reference, z):
    with mp.workdps(30):
        want = complex(mp.diff(reference, z))
    np.testing.assert_allclose(
        at.jvp(function, (np.array(z),), (np.array(1 + 0j),))[1], want, 1e-10
    )


def test_third_derivative_in_a_shape_parameter():
    got = at.grad(at.grad(at.grad(lambda a: special.gammainc(a, 4.0))))(2.5)
    want = mp.diff(lambda a: mp.gammainc(a, 0, 4, regularized=True), 2.5, 3)
    np.testing.assert_allclose(got, float(want), 1e-10)


@pytest.mark.filterwarnings("error")
def test_minus_infinity_is_a_term_of_zero():
    x = np.array([[0.0, -np.inf, np.log(3)], [-np.inf, -np.inf, -np.inf]])
    value, pull = at.vjp(lambda x: special.logsumexp(x, axis=1), x)
    np.testing.assert_allclose(value, [np.log(4), -np.inf])
    np.testing.assert_allclose(pull(np.ones(2))[0], [[0.25, 0, 0.75], [0, 0, 0]])
    np.testing.assert_allclose(at.grad(lambda x: special.softmax(x)[0])(x[0]), [3 / 16, 0, -3 / 16])
    np.testing.assert_allclose(at.grad(lambda x: special.log_softmax(x)[0])(x[0]), [0.75, 0, -0.75])


def test_logsumexp_with_a_zero_weight():
    a, b = np.array([0.0, 1.0, np.inf]), np.array([2.0, 0.0, 0.0])
    value, (da, db) = at.value_and_grad(lambda a, b: special.logsumexp(a, b=b), (0, 1))(a, b)
    np.testing.assert_allclose([value, *da, *db[:2]], [np.log(2), 1, 0, 0, 0.5, np.e / 2])


@pytest.mark.parametrize(
    "x", [np.empty(0), np.array(1.5), np.array([1, 2]), [np.inf, 1.0], [0.0, -40.0]]
)
def test_logsumexp_of_unusual_arrays(x):
    np.testing.assert_allclose(
        special.logsumexp(at.tensor(x)), scipy.special.logsumexp(x), strict=True
    )


@pytest.mark.parametrize("name", "erfcx zeta i0e ellipk exprel gammaln".split())
def test_empty_arrays(name):
    assert at.hessian(lambda x: getattr(special, name)(x).sum())(np.empty(0)).shape == (0, 0)


@pytest.mark.parametrize(
    ("name", "argument"), [("jv", "v"), ("ive", "v"), ("polygamma", "n"), ("eval_legendre", "n")]
)
@pytest.mark.parametrize("transform", [at.grad, at.jacfwd])
def test_an_argument_without_a_derivative_is_named(name, argument, transform):
    with pytest.raises(at.AutotapeError, match=f"{name} has no derivative .* `{argument}`"):
        transform(getattr(special, name))(2.0, 0.5)


def test_a_principal_value_warns():
    with pytest.warns(at.AutotapeWarning) as warned:
        assert np.isnan(at.grad(special.elliprc)(1.0, -2.0))
    assert "negative argument" in str(warned[0].message)


@pytest.mark.parametrize(
    ("array_api", "module"), [("", "scipy.special"), ("1", "at.scipy.special")]
)
def test_scipy_loads_on_first_use(array_api, module):
    program = (
        "import sys, autotape as at; assert 'scipy' not in sys.modules; import scipy.special;"
        f"print(at.grad({module}.expit)(0.0))"
    )
    environment = {**os.environ, "SCIPY_ARRAY_API": array_api}
    assert subprocess.check_output([sys.executable, "-c", program], env=environment) == b"0.25\n"


@pytest.mark.parametrize("name", "jv kve jvp yn expn spherical_jn eval_chebyt eval_chebyu".split())
@pytest.mark.parametrize("order", [np.uint8(0), np.int8(127)])
def test_narrow_orders_do_not_wrap_around(name, order):
    slope = at.grad(getattr(special, name), 1)
    x = 0.5 if name.startswith("eval") else 90.0
    np.testing.assert_allclose(slope(order, x), slope(int(order), x), 1e-4)


def test_a_polar_angle_beyond_the_pole_follows_scipy():
    slope = at.grad(lambda theta: np.real(special.sph_harm_y(2, 1, theta, 0.5)))
    np.testing.assert_allclose(slope(-0.5), -slope(0.5))


def test_scipys_own_wrappers_of_private_ufuncs():
    np.testing.assert_allclose(at.grad(scipy.special.zeta, 1)(2, 1.0), -2 * scipy.special.zeta(3))
    np.testing.assert_allclose(at.grad(scipy.special.zeta)(0.0), -np.log(2 * np.pi) / 2)
    assert at.grad(lambda z: np.real(scipy.special.lambertw(z)))(0.0) == 1
