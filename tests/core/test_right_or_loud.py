"""The ordinary ways to lose a derivative: each is right, or says what to do."""

import copy
import math
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at
from autotape._core.errors import require

X = np.array([0.5, 1.0, 2.0])


def forward(f):
    return lambda x: at.jvp(f, (x,), (np.ones_like(x),))[1]


MODES = pytest.mark.parametrize("derivative", [at.jacrev, at.jacfwd])

ESCAPES = {
    "asarray": np.asarray,
    "array of scalars": lambda x: np.array([x[0], x[1]]),
    "float": lambda x: float(x[0]),
    "float64": lambda x: np.float64(x[0]),
    "complex": lambda x: complex(x[0]),
    "math": lambda x: math.sin(x[0]),
    "item": lambda x: x[0].item(),
    "tolist": lambda x: x.tolist(),
    "pickle": pickle.dumps,
    "write one": lambda x: np.zeros(3).__setitem__(0, x[0]),
    "write many": lambda x: np.zeros(3).__setitem__(slice(None), x),
    "fill": lambda x: np.zeros(3).fill(x[0]),
    "add in place": lambda x: np.zeros(3).__iadd__(x),
    "out": lambda x: np.sin(x, out=np.zeros(3)),
    "add.at": lambda x: np.add.at(np.zeros(3), [0, 1, 1], x),
    "fromiter": lambda x: np.fromiter(x, float),
    "vectorize": np.vectorize(math.sin),
    "method of an ndarray": lambda x: X.dot(x),
}


@MODES
@pytest.mark.parametrize("escape", ESCAPES.values(), ids=ESCAPES)
def test_an_escape_names_the_cure(escape, derivative):
    with pytest.raises(at.AutotapeError, match=r"autotape\.numpy|\.numpy\(\)"):
        derivative(escape)(X)


@MODES
def test_looking_and_the_explicit_ways_out_work(derivative):
    def f(x):
        assert (f"{x[0]:.2f}", str(x)) == ("0.50", str(X)) and "0.5" in repr(x)
        assert x[0] < x[1] and int(x[2]) == 2 and float(np.floor(x[2])) == 2
        return x * x.numpy() * np.asarray(at.stop_gradient(x)) + copy.deepcopy(x)

    assert_allclose(derivative(f)(X), np.diag(X * X + 1))


def test_a_value_is_free_once_its_tape_has_closed():
    v = at.Variable(2.0)
    with at.GradientTape() as tape:
        y = v * v
        with tape.stop_recording():
            assert float(y) == 4
    assert float(y) == 4 and tape.gradient(y, v) == 4


def test_a_function_or_keyword_with_no_rule_is_named():
    twice = np.frompyfunc(lambda x: 2 * x, 1, 1)
    assert_array_equal(twice(at.tensor(X)), 2 * X)
    with pytest.raises(at.AutotapeError, match=r"vectorized.* has no derivative rule"):
        at.jacrev(twice)(X)
    with pytest.raises(at.AutotapeError, match="keyword `signature`"):
        at.jacrev(lambda x: np.sin(x, signature="d->d"))(X)


def test_a_missing_extra_gives_the_install_command():
    with pytest.raises(ImportError, match=r"pip install 'autotape\[xla\]'"):
        require("autotape._absent", "xla")


@pytest.mark.parametrize("derivative", [at.grad, forward])
def test_an_assignment_warns_only_if_the_derivative_would_have_flowed_on(derivative):
    v = at.Variable(0.0)
    for stopped in (lambda x: v.assign(x) * x, lambda x: at.Variable(x) * x):
        with pytest.warns(at.AutotapeWarning, match="assignment to a Variable"):
            assert derivative(stopped)(3.0) == 3
    for harmless in (
        lambda x: (v.assign(x), 3 * x)[1],
        lambda x: v.assign(at.stop_gradient(x)) * x,
        lambda x: v.assign(x).assign(3.0) * x,
        lambda x: np.floor(v.assign(x)) * x,
    ):
        assert derivative(harmless)(3.0) == 3


def test_a_callers_arrays_are_saved_as_they_were():
    def f(x):
        data, index, mask = X.copy(), np.array([0, 0]), X > 0.7
        frozen = np.broadcast_to(data, (2, 3))
        y = np.sum(x * data) + np.sum(x * frozen) + np.sum(x[index]) + np.where(mask, x, 0).sum()
        data[:], index[:], mask[:] = 9, 2, False
        return y

    assert_allclose(at.grad(f)(X), 3 * X + [2, 1, 1])


def test_what_is_handed_out_is_independent():
    source = X.copy()
    x = at.tensor(source)
    with at.GradientTape() as tape:
        tape.watch(x)
        y = np.exp(x)
    kept, shared = y.numpy(), np.asarray(y, copy=False)
    source[:] = y.numpy()[:] = np.asarray(y)[:] = 0
    with pytest.raises(ValueError, match="read-only"):
        shared[:] = 0
    assert_allclose(tape.gradient(y, x), np.exp(X))
    y[:] = 5
    assert_allclose([kept, shared], [np.exp(X)] * 2)


@MODES
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_unselected_branch_contributes_exactly_zero(derivative):
    def f(x):
        root = np.sqrt(x)
        return np.where(x > 0, np.log(x) * root + root * x[2], 0).sum()

    x = np.array([-1.0, 0.0, 1.0])
    assert_array_equal(derivative(f)(x), [0, 0, 2.5])
    for second in (at.jacrev, at.jacfwd):
        assert_array_equal(second(derivative(f))(x), np.diag([0, 0, 0.75]))
    with pytest.warns(at.AutotapeWarning, match="NaN"):
        assert np.isnan(derivative(lambda x: np.sqrt(x) ** 2)(0.0))


@MODES
def test_kinks_and_removable_singularities(derivative):
    assert derivative(abs)(0.0) == derivative(lambda x: x**0)(0.0) == 0
    assert derivative(np.max)(np.array([1.0, 0, 1])).tolist() == [0.5, 0, 0.5]
    assert derivative(np.maximum, (0, 1))(1.0, 1.0) == (0.5, 0.5)
    assert_allclose(derivative(np.expm1)(-45.0), math.exp(-45))
    with pytest.warns(at.AutotapeWarning, match="kink"):
        derivative(derivative(lambda x: abs(x) ** 2))(0.0)


def test_complex_gradients_descend():
    z = 3 + 4j
    assert_allclose(at.grad(lambda z: abs(z) ** 2)(z), 2 * z)
    assert_allclose(at.vjp(lambda z: z * z, z)[1](1j), [np.conj(2 * z) * 1j])
    assert_allclose(at.jvp(lambda z: z * np.conj(z), (z,), (1j,))[1], 8)
    assert_allclose(at.grad(lambda x: np.imag(np.exp(1j * x)))(1.0), np.cos(1))
    assert_allclose(at.hvp(lambda z: abs(z) ** 2, z, 1j), 2j, atol=1e-15)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8"])
def test_a_gradient_has_its_sources_shape_and_dtype(dtype):
    x = np.ones((2, 1), dtype)
    gradient = at.grad(lambda x: np.sum(np.real(x * X)))(x)
    assert gradient.dtype == dtype and gradient.tolist() == [[3.5], [3.5]]
    assert [y.dtype for y in at.jvp(lambda x: x * 2.0 + 1, (x,), (x,))] == [dtype] * 2
