"""`grad` and its kin, and `vmap`, as code ported from JAX uses them."""

import subprocess
import sys
from collections import namedtuple

import jax
import numpy as np
import optree
import pytest
import scipy.optimize
from numpy.testing import assert_allclose, assert_array_equal

import autotape as at
from autotape._core.context import Monitor
from tests.oracle import assert_close

X = np.array([0.5, 1.0, 2.0])
M = np.arange(6.0).reshape(2, 3)
Pair = namedtuple("Pair", "a b")


@pytest.mark.parametrize("name", ["grad", "value_and_grad", "jacrev", "jacfwd", "hessian"])
@pytest.mark.parametrize("argnums", [0, (-1, 0)], ids=str)
def test_argnums_aux_and_nests_are_as_in_jax(name, argnums):
    def f(p, n, s, *, shift):
        y = (p["w"].a ** n).sum() * p["w"].b * s + shift
        return (y if "grad" in name else {"y": y, "z": [p["w"].a * s]}), {"aux": y * 2}

    def run(library):
        derivative = getattr(library, name)(f, argnums, has_aux=True)
        return derivative({"w": Pair(X, 2.0), "unused": M, "none": None}, 3, 1.5, shift=1.0)

    with jax.enable_x64(True):
        got, want = run(at), jax.jit(lambda: run(jax))()
    assert optree.tree_structure(got) == optree.tree_structure(want)
    assert_close(got, want)


def test_vjp_jvp_and_hvp():
    value, pullback, aux = at.vjp(lambda x, s: ([x * s, s], "aux"), X, 2.0, has_aux=True)
    value[0][:] = 0
    for _ in range(2):
        assert_close(pullback([X, 1.0]), (2 * X, X @ X + 1))
    assert aux == "aux"
    assert_close(at.jvp(lambda x: (x * x, 1.0), [X], [X]), ((X * X, 1.0), (2 * X * X, 0.0)))
    assert_close(at.hvp(lambda p: np.sum(p["x"] ** 3), {"x": X}, {"x": X}), {"x": 6 * X * X})


def test_results_are_numpy_values_of_their_own():
    a, b, unused = at.grad(lambda a, b, c: np.sum(a + b), (0, 1, 2))(X, X, X)
    arrays = [a, b, unused, *at.jvp(lambda x: x, (X,), (X,)), at.vmap(lambda x: x)(X), X]
    for i, x in enumerate(arrays):
        assert type(x) is np.ndarray and x.flags.writeable
        assert not any(np.shares_memory(x, other) for other in arrays[:i])
    assert isinstance(at.grad(np.sin)(1.0), float)
    assert isinstance(at.grad(np.sin)(at.tensor(1.0)), at.Tensor)
    loss = at.value_and_grad(lambda p: np.sum((p - X) ** 2))
    assert_allclose(scipy.optimize.minimize(loss, np.zeros(3), jac=True).x, X, atol=1e-6)


def test_arguments_are_neither_modified_nor_confused():
    def f(a, b, c):
        a *= 2
        b *= 3
        c *= 5
        return np.sum(a * b * c * t)

    t = at.tensor(X)
    assert_allclose(at.grad(f)(t, t, c=t), 30 * X**3)
    assert_array_equal(t, X)


def test_perturbations_are_not_confused():
    def forward(f):
        return lambda x: at.jvp(f, (x,), (1.0,))[1]

    for outer in (at.grad, forward):
        for inner in (at.grad, forward):
            assert outer(lambda x, d=inner: x * d(lambda y: x + y)(1.0))(1.0) == 1
            assert outer(lambda x, d=inner: x * d(lambda y: x * y)(x))(3.0) == 6
            assert outer(lambda x, d=inner: x * d(lambda y: x)(x))(3.0) == 0


def test_an_enclosing_tape_follows_a_closed_over_variable_and_aux():
    v = at.Variable(3.0)
    with at.GradientTape() as tape:
        g, aux = at.grad(lambda x: (v * v * x, v * x), has_aux=True)(2.0)
        y = g + aux
    assert tape.gradient(y, v) == 8


def test_bad_calls_say_what_to_do():
    for message, call in {
        "2.0, not 2": lambda: at.grad(np.sin)(2),
        "jacrev": lambda: at.grad(np.sin)(X),
        "has_aux=True": lambda: at.grad(lambda x: (x, x))(1.0),
        "pair": lambda: at.grad(np.sin, has_aux=True)(1.0),
        "needs one scalar": lambda: at.grad(lambda x: None)(1.0),
        "real result": lambda: at.grad(lambda x: x * 1j)(1.0),
        "positional": lambda: at.grad(np.sin, 1)(1.0),
        "twice": lambda: at.grad(np.sin, (0, -1))(1.0),
        "type str": lambda: at.grad(len)("x"),
        "tuple of primals": lambda: at.jvp(np.sin, X, X),
        "cotangent has shape": lambda: at.vjp(np.sin, X)[1](1.0),
        "lengths are": lambda: at.vmap(np.add)(X, M),
        "in_axes has axis": lambda: at.vmap(np.sin, 1)(X),
        "in_axes, the values": lambda: at.vmap(np.sin, (0, 0))(X),
        "out_axes is None": lambda: at.vmap(np.sin, out_axes=None)(X),
        "at.cond": lambda: at.vmap(lambda x: x if x > 1 else -x)(X),
        r"\(3,\) and \(2,\)": lambda: at.vmap(lambda x: x + np.ones(2))(M),
    }.items():
        with pytest.raises(at.AutotapeError, match=message):
            call()


@pytest.mark.parametrize("chunk_size", [None, 2])
@pytest.mark.parametrize(
    "in_axes, out_axes",
    [
        (0, 0),
        (({"a": 1, "b": None}, -1), (-1, 0)),
        ([None, 2], (1, 0)),
        (({"a": 2, "b": 0}, 1), -1),
    ],
)
def test_vmap_axes_are_as_in_jax(in_axes, out_axes, chunk_size):
    def f(p, c):
        return p["a"] * p["b"].sum() + c[0], 1.0

    a, b, c = np.random.default_rng(0).normal(size=(3, 3, 3, 3))
    with jax.enable_x64(True):
        want = jax.vmap(f, in_axes, out_axes)({"a": a, "b": b}, c)
    assert_close(at.vmap(f, in_axes, out_axes, chunk_size=chunk_size)({"a": a, "b": b}, c), want)


def test_vmap_nests_indexes_and_writes():
    def bump(row, i):
        row[i] += 10
        return row

    assert_array_equal(at.vmap(at.vmap(np.multiply, (None, 0)), (0, None))(X, X), np.outer(X, X))
    assert_array_equal(at.vmap(bump)(M, i=np.array([2, 0])), [[0, 1, 12], [13, 4, 5]])
    assert_array_equal(at.vmap(bump, (None, 0))(X, np.arange(3)), X + 10 * np.eye(3))
    assert at.vmap(np.sum)(np.ones((0, 3))).shape == (0,)


def test_per_example_gradients_of_a_variable():
    w = at.Variable(X)

    def gradient(row):
        with at.GradientTape() as tape:
            loss = (w @ row) ** 2
        return tape.gradient(loss, w)

    assert_allclose(at.vmap(gradient)(M), 2 * (M @ X)[:, None] * M)


def test_a_batched_value_cannot_leak():
    kept, v = [], at.Variable(0.0)
    at.vmap(kept.append)(X)
    for call in (lambda: kept[0] * 2, lambda: at.vmap(v.assign)(X)):
        with pytest.raises(at.AutotapeError, match="vmap"):
            call()


@pytest.mark.parametrize("jacobian", [at.jacrev, at.jacfwd, at.hessian])
def test_jacobians_do_not_loop_over_rows(jacobian):
    seen = []

    class Sizes(Monitor):
        def around(self, op, values, params, proceed):
            result = proceed(op, values, params)
            seen.append(np.size(result))
            return result

    def sizes(n, **options):
        seen.clear()
        with Sizes():
            result = jacobian(lambda x: np.sin(x) * x, **options)(np.ones(n))
        return len(seen), result

    assert sizes(3)[0] == sizes(12)[0]
    assert_array_equal(sizes(12, chunk_size=5)[1], sizes(12)[1])
    assert sizes(0)[1].size == 0


def test_nist_certified_standard_deviations():
    """Misra1a, from NIST's Statistical Reference Datasets for nonlinear regression."""
    x = np.array([77.6, 114.9, 141.1, 190.8, 239.9, 289.0, 332.8, 378.4, 434.8, 477.3, 536.8])
    x = np.append(x, [593.1, 689.1, 760.0])
    certified = np.array([2.3894212918e02, 5.5015643181e-04])
    for jacobian in (at.jacfwd, at.jacrev):
        r = np.linalg.qr(jacobian(lambda b: b[0] * (1 - np.exp(-b[1] * x)))(certified), "r")
        deviations = 1.0187876330e-01 * np.linalg.norm(np.linalg.inv(r), axis=1)
        assert_allclose(deviations, [2.7070075241e00, 7.2668688436e-06], rtol=1e-8)


def test_differentiating_imports_no_optional_library():
    script = """if True:
        import sys, numpy as np, autotape as at, autotape.testing
        f = at.recompute_grad(lambda x: np.sum(np.tanh(np.linalg.inv(x))))
        at.hessian(f)(np.eye(2)), at.function(at.grad(f), backend="numpy")(np.eye(2))
        assert not {"jax", "jaxlib", "torch", "llvmlite"} & sys.modules.keys()
    """
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
