"""Values, dtypes and errors are NumPy's, also for empty, 0-d, integer and non-finite arrays."""

from functools import partial

import numpy as np
import pytest

import autotape as at
import autotape.numpy as anp
from tests.oracle import OpLog, assert_close
from tests.samples.statistics import METHODS

GRID = np.array([[3, 1, 2, 2], [0, 5, 1, 4], [7, 2, 0, 6]])
ARRAYS = [
    *[GRID.astype(dtype) for dtype in ("int8", "uint8", "int64", "float32", "float64")],
    GRID > 2,
    GRID + 1j * GRID[::-1],
    np.array([[1.5, np.nan, -2.5], [np.nan] * 3, [0.0, 4.0, 1.0]]),
    np.array([np.inf, -np.inf, -0.0, 2.5]),
    np.array(2.5),
    np.zeros(0),
    np.zeros((0, 3)),
    np.zeros((2, 0)),
]


def functions(names):
    return [getattr(np, name) for name in names.split()]


REDUCTIONS = functions("""
    sum prod mean std var max min ptp median average cumsum cumprod nansum nanprod nanmean nanstd
    nanvar nanmax nanmin nanmedian nancumsum nancumprod nanargmax nanargmin count_nonzero any all
    sort unique
""")
UNARY = functions("""
    fabs deg2rad rad2deg sinc i0 nan_to_num real imag angle real_if_close modf frexp round fix
    isposinf isneginf iscomplex isreal sort_complex cov corrcoef unique_all
""")
BINARY = functions("fmax fmin float_power divmod isclose allclose array_equal isin")
UFUNCS = functions("add multiply maximum fmin logaddexp hypot subtract logical_and bitwise_and")

CALLS = {
    **{f.__name__: [f] for f in UNARY},
    **{f.__name__: [lambda x, f=f, y=y: f(x, y) for y in (2, 1.5)] for f in BINARY},
    **{f.__name__: [partial(f, axis=axis) for axis in (None, 0, -1)] for f in REDUCTIONS},
    **{
        f"{f.__name__} methods": [
            f.reduce,
            f.accumulate,
            partial(f.reduce, axis=-1, keepdims=True, initial=1),
        ]
        for f in UFUNCS
    },
    "unwrap": [lambda x, p=p: np.unwrap(x * np.int64(1), period=p) for p in (4, 5, 2.5)],
    **{
        f"{f.__name__} {method}": [
            lambda x, f=f, method=method, q=q: f(x, q, -1, method=method)
            for q in (0.5, 1, np.linspace(0, 1, 9))
        ]
        for f in (np.quantile, np.nanquantile)
        for method in METHODS
    },
    "percentile": [lambda x, q=q: np.percentile(x, q) for q in (50, [25, 100], np.float32(30))],
    "clip": [lambda x: np.clip(x, 1, 300), lambda x: np.clip(x, -1.5, None)],
    "dtype": [lambda x, f=f: f(x, dtype="float32") for f in (np.prod, np.mean, np.cumsum)],
    "initial": [lambda x, f=f: f(x, -1, initial=1) for f in (np.sum, np.max, np.nanmin)],
    "histogram": [lambda x, b=b: np.histogram(np.real(x), b) for b in (7, "sturges", [0, 2, 2, 7])],
    "bincount": [lambda x: np.bincount(x.ravel(), minlength=3)],
    "norm": [
        lambda x, p=p, axis=axis: np.linalg.norm(x, p, axis)
        for p in (None, 0, 1, 3, np.inf, -np.inf)
        for axis in (None, -1)
    ],
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_same_as_numpy(name):
    compared = 0
    for f in CALLS[name]:
        for x in ARRAYS:
            if "quantile" in name and (not x.size or np.isinf(x).any()):
                continue  # NumPy drops the axes of `q`, or makes NaN out of an unused infinity
            try:
                want = f(x.copy())
            except (TypeError, ValueError, IndexError, ZeroDivisionError):
                continue
            assert_close(f(at.tensor(x)), want, 2e-3 if x.itemsize == 1 else 1e-6)
            compared += 1
    assert compared


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: np.quantile(x, 1.5), "between 0 and 1"),
        (lambda x: np.percentile([1.0, 2.0], -x), "between 0 and 100"),
        (lambda x: np.quantile(x, 0.5, method="cubic"), "method must be"),
        (lambda x: np.quantile(x, 0.5, weights=x), "inverted_cdf"),
        (lambda x: np.nanargmax(x * np.nan), "only NaN"),
        (lambda x: np.max(x, where=x > 1), "initial"),
        (lambda x: np.std(x, ddof=1, correction=1), "not both"),
        (lambda x: np.average(x, weights=[1, 2]), "do not fit"),
        (lambda x: np.bincount([0, -1, 1], x), "negative"),
        (lambda x: np.histogram(x, [2, 1]), "must increase"),
        (lambda x: np.histogram(x * np.inf), "finite"),
        (lambda x: np.linalg.norm(x, "fro"), "vector norm"),
        (lambda x: np.linalg.norm(x[None], 3), "matrix norm"),
        (lambda x: np.subtract.reduce(x[None], (0, 1)), "one axis"),
        (lambda x: np.add.at(np.zeros(3), [0, 0, 1], x), "ndarray"),
        (lambda x: np.select([x], [x]), "boolean"),
        (lambda x: np.choose(-1, [x, x]), "no choice"),
    ],
)
def test_bad_arguments_are_named(f, message):
    with pytest.raises(at.AutotapeError, match=message):
        at.vjp(f, np.array([1.0, 2.0, 3.0]))


def test_the_parts_of_a_complex_tensor_are_views():
    z = at.tensor([1 + 2j, 3 + 4j])
    real, imag = np.real(z), np.imag(z)
    imag[0] = np.inf
    z[1] = 5
    assert (real.tolist(), z.tolist()) == ([1, 5], [complex(1, np.inf), 5])
    with pytest.raises(ValueError, match="read-only"):
        np.imag(real)[0] = 1


def test_results_are_not_aliases():
    x = at.tensor([[2.0, 1.0]])
    for f in (np.nan_to_num, np.sort, np.subtract.reduce, np.hypot.accumulate, np.unwrap):
        f(x)[0] = 9
    np.clip(x, None, None)[0] = 9
    assert x.tolist() == [[2, 1]]


def test_nan_to_num_can_write_in_place():
    x = at.tensor([np.nan, 1.0])
    np.nan_to_num(x, copy=False)
    assert x.tolist() == [0, 1]


def test_only_an_element_is_a_scalar():
    x = at.tensor([1.0])
    assert [anp.isscalar(y) for y in (x[0], x, x[0, ...], [x[0]], 2.0)] == [1, 0, 0, 0, 1]


def test_a_mean_of_halves_does_not_overflow():
    assert np.mean(at.tensor(np.full(100, 6e4, "float16"))) == np.float16(6e4)


@pytest.mark.parametrize("f", [np.fmax, np.hypot, np.quantile, np.linalg.norm])
def test_a_traced_float_acts_as_a_python_float(f):
    x, compiled = np.array([1, -2, 3], "float32"), at.function(lambda x, y: f(x, y))
    for y in (0.5, 0.0, 1.0):
        assert_close(compiled(x, y), f(x, y), 1e-6)


@pytest.mark.parametrize("f", [np.std, np.var, np.prod, np.median, np.nanmean, np.linalg.norm])
def test_the_length_may_be_unknown_in_a_trace(f):
    compiled = at.function(at.value_and_grad(f), input_signature=[((None,), "float32")])
    for x in (np.array([1, -2, 3], "float32"), np.array([4, 1, 0, 2], "float32")):
        assert_close(compiled(x), at.value_and_grad(f)(x), 1e-6)


def test_a_python_complex_times_a_scalar_is_a_tensor_in_every_mode():
    slope = at.jacfwd(lambda x: np.angle(x[0] + 1j * x[1]))
    with OpLog():
        assert_close(slope(np.array([-3.0, 4.0])), np.array([-4, -3]) / 25)


@pytest.mark.parametrize("reduce", [np.sum, np.max, np.min])
@pytest.mark.parametrize("keepdims", [False, True])
def test_reductions_over_small_blocks(reduce, keepdims):
    x = np.random.default_rng(0).normal(size=(30, 2, 20, 3))
    got = reduce(at.tensor(x), (1, 3), keepdims=keepdims).numpy()
    np.testing.assert_allclose(got, reduce(x, (1, 3), keepdims=keepdims), 0, 1e-14, strict=True)
