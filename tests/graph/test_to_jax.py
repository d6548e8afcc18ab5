"""NumPy code under JAX's transforms."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.special

import autotape as at
import autotape.numpy as anp
from autotape.graph import to_jax
from tests.oracle import assert_close

X = np.array([0.3, 1.2, -0.7])
TRANSFORMS = {
    "grad": (at.grad, jax.grad),
    "jit": (at.grad, lambda f: jax.jit(jax.grad(f))),
    "grad of jit": (at.grad, lambda f: jax.grad(jax.jit(f))),
    "hessian": (at.hessian, lambda f: jax.jit(jax.hessian(f))),
    "vmap": (
        lambda f: lambda x: at.vmap(at.grad(f))(np.stack([x, -x])),
        lambda f: lambda x: jax.jit(jax.vmap(jax.grad(f)))(jnp.stack([x, -x])),
    ),
}
WEIGHT = at.Variable(X[::-1])


def model(x):
    y = anp.zeros(4)
    y[1:] = np.tanh(x * WEIGHT)
    y[np.argpartition(x, 1)[0]] += scipy.special.gammaln(2 + x[0]) * scipy.special.j0(WEIGHT[0])
    y = at.cond(x[0] > 0, np.sin, np.negative, y)
    y = at.scan(lambda y, a: (y * a + 1, None), y, x)[0]
    inner = at.grad(lambda z: np.sum(np.tanh(z) * np.maximum(z, 0)))(y)
    return np.linalg.solve(np.outer(y, y) + np.eye(4), inner).sum()


@pytest.mark.parametrize("x64", [False, True])
@pytest.mark.parametrize("name", TRANSFORMS)
@pytest.mark.filterwarnings("error")
def test_jax_transforms_a_numpy_model(name, x64):
    ours, theirs = TRANSFORMS[name]
    with jax.enable_x64(x64):
        got = theirs(to_jax(model))(jnp.asarray(X))
    assert got.dtype == (np.float64 if x64 else np.float32)
    assert_close(got, ours(model)(X), 1e-10 if x64 else 1e-4, strict=False)


def test_nests_keywords_and_static_arguments():
    Pair = dataclasses.make_dataclass("Pair", ["a", "b"])

    def f(p, count, *, scale, mode):
        return {mode: [p["x"][:count] * scale], "n": count}

    got = to_jax(f)({"x": X}, 2, scale=jnp.float32(2), mode="y")
    assert isinstance(got["y"][0], jax.Array) and got["n"] == 2
    assert_close(got["y"], 2 * X[:2], 1e-6, strict=False)
    assert jax.grad(lambda a: to_jax(lambda p: p.a * p.b)(Pair(a, 3.0)))(2.0) == 3
    assert jax.jit(to_jax(lambda k, x: k * x))(2.0, X.astype("f2")).dtype == np.float16


def test_an_optimizer_of_jax_fits_it():
    slope = jax.jit(jax.grad(to_jax(lambda w: np.sum((np.cumsum(w) - X) ** 2))))
    w, state = jnp.zeros(3), (optimizer := optax.sgd(0.1, 0.5)).init(jnp.zeros(3))
    for _ in range(200):
        updates, state = optimizer.update(slope(w), state)
        w += updates
    assert_close(np.cumsum(w), X, 1e-4, strict=False)


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit, jax.grad])
@pytest.mark.parametrize(
    "f, message",
    [
        (lambda x: x.sum() if x[0] > 0 else 0.0, "np.where"),
        (lambda x: x[x > 0].sum(), "once for all values"),
        (lambda x: x.sum() * float(x[0]), "once for all values"),
        (lambda x: x.sum() if WEIGHT[0] > 0 else 0.0, "once for all values"),
        (lambda x: WEIGHT.assign(x), "cannot assign"),
        (lambda x: x.sum() * at.random.normal(()), "at.random"),
        (lambda x: x.fill(0), "write to its argument"),
    ],
)
def test_what_jax_cannot_hold_is_an_error(f, message, transform):
    with pytest.raises(at.AutotapeError, match=message):
        transform(to_jax(f))(jnp.asarray(X))


def test_python_may_branch_on_constants():
    assert to_jax(lambda x: x if anp.ones(2).sum() > 1 else -x)(jnp.ones(())) == 1


@pytest.mark.parametrize("f", [scipy.special.j0, at.numpy_function(np.sin)])
def test_an_op_that_jax_lacks_runs_but_has_no_derivative(f):
    assert_close(jax.jit(jax.vmap(to_jax(f)))(X), f(X), 1e-6, strict=False)
    with pytest.raises(at.AutotapeError, match="JAX has no derivative for the op"):
        jax.grad(to_jax(f))(1.0)


def test_an_index_out_of_range_gives_nan_and_is_not_clamped():
    picked = jax.jit(jax.value_and_grad(to_jax(lambda x, i: x[i] ** 2)))
    assert_close(picked(X, -2), (1.44, np.array([0, 2.4, 0])), 1e-6, strict=False)
    value, gradient = picked(X, 3)
    assert np.isnan(value) and np.isnan(gradient).any()


def test_a_saved_function_goes_to_jax_unless_it_has_a_rule(tmp_path):
    at.graph.save(tmp_path / "plain", np.sin, (np.float32(0),))
    assert jax.grad(to_jax(at.graph.load(tmp_path / "plain")))(jnp.zeros(())) == 1
    at.graph.save(tmp_path / "rule", at.recompute_grad(np.sin), (np.float32(0),))
    with pytest.raises(at.AutotapeError, match="custom rule"):
        to_jax(at.graph.load(tmp_path / "rule"))(jnp.zeros(()))


def test_it_does_not_drop_the_derivative_of_a_tape_outside():
    with pytest.raises(at.AutotapeError, match="drop the derivative"):
        at.grad(lambda k: k * float(to_jax(lambda x: k * x)(jnp.ones(()))))(2.0)
