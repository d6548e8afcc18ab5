"""Foreign code as one op, and a finite-element solve with a hand-written adjoint."""

import dataclasses

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import splu

import autotape as at
from tests.oracle import BACKENDS, assert_close

X = np.array([1.0, 2.0, 3.0])

# Linear triangles on the unit square, held at zero on its left edge.
SIDE = 3
GRID = np.arange(SIDE * SIDE).reshape(SIDE, SIDE)
CORNERS = [GRID[i : SIDE - 1 + i, j : SIDE - 1 + j].ravel() for i in (0, 1) for j in (0, 1)]
TRIANGLES = np.hstack([[CORNERS[k] for k in order] for order in ((0, 1, 2), (3, 2, 1))]).T
LOCAL = np.array([[2, -1, -1], [-1, 1, 0], [-1, 0, 1]]) / 2
FREE = GRID[:, 1:].ravel()
GATHER = np.eye(GRID.size)[TRIANGLES][..., FREE]  # triangle, corner, free node
K, LOAD = np.linspace(1, 2, len(TRIANGLES)), np.linspace(-1, 2, len(FREE))


def dense_solve(k, load):
    return np.linalg.solve(np.einsum("e,eai,ab,ebj->ij", k, GATHER, LOCAL, GATHER), load)


@at.numpy_function
def sparse_solve(k, load):
    rows, columns = np.repeat(TRIANGLES, 3, 1).ravel(), np.tile(TRIANGLES, 3).ravel()
    matrix = sparse.csc_array((np.outer(k, LOCAL).ravel(), (rows, columns)))
    return splu(matrix[FREE][:, FREE].tocsc()).solve(load)


def energies(u, v):
    return np.einsum("ea,ab,eb->e", GATHER @ u, LOCAL, GATHER @ v)


def with_adjoint(is_recursive):
    @at.custom_gradient
    def solve(k, load):
        u = sparse_solve(k, load)

        def adjoint(g):
            z = (solve if is_recursive else sparse_solve)(k, g)
            return -energies(z, u), z

        return u, adjoint

    return solve


def with_tangent(is_recursive):
    solve = at.custom_jvp(sparse_solve)

    @solve.defjvp
    def tangent(primals, tangents):
        (k, _), (dk, dload), u = primals, tangents, solve(*primals)
        moved = np.einsum("e,eai,ab,eb->i", dk, GATHER, LOCAL, GATHER @ u)
        return u, (solve if is_recursive else sparse_solve)(k, dload - moved)

    return solve


def cost(solve):
    return lambda k, load=LOAD: np.sum(np.sin(solve(k, load)))


FIRST_ORDER = {
    "grad": lambda solve: at.grad(cost(solve), (0, 1)),
    "jvp": lambda solve: lambda *xs: at.jvp(solve, xs, (np.cos(K), np.sin(LOAD))),
    "jacrev": lambda solve: at.jacrev(solve, (0, 1)),
    "jacfwd": lambda solve: at.jacfwd(solve, (0, 1)),
    "vmap": lambda solve: lambda k, load: at.vmap(at.grad(cost(solve)))(np.stack([k, k[::-1]])),
    "grad of vmap": lambda solve: at.grad(
        lambda k, load: at.vmap(cost(solve), (None, 0))(k, np.stack([load, -2 * load])).sum()
    ),
    "grad of function": lambda solve: at.grad(at.function(cost(solve), backend="numpy")),
    "scan": lambda solve: at.grad(
        lambda k, load: at.scan(lambda u, _: (solve(k, u), None), load, None, length=2)[0].sum()
    ),
}
RULES = pytest.mark.parametrize("rule", [with_adjoint, with_tangent])


@RULES
@pytest.mark.parametrize("mode", FIRST_ORDER)
@pytest.mark.parametrize("is_recursive", [False, True])
def test_a_wrapped_solve_works_in_every_first_order_mode(rule, mode, is_recursive):
    derivative = FIRST_ORDER[mode](rule(is_recursive))
    compiled = at.function(derivative)
    for k in (K, K**2):
        want = FIRST_ORDER[mode](dense_solve)(k, LOAD)
        assert_close([derivative(k, LOAD), compiled(k, LOAD)], [want, want])


@RULES
@pytest.mark.parametrize("second", [at.hessian, lambda f: lambda k: at.hvp(f, k, np.cos(K))])
def test_a_higher_order_needs_a_rule_that_has_a_derivative(rule, second):
    derivative, want = second(cost(rule(True))), second(cost(dense_solve))(K)
    assert_close([derivative(K), at.function(derivative)(K)], [want, want])
    with pytest.raises(at.AutotapeError, match=r"sparse_solve is a numpy_function.*higher order"):
        second(cost(rule(False)))(K)


@pytest.mark.parametrize("transform", [at.grad, at.jacfwd, lambda f: at.function(at.grad(f))])
def test_with_no_rule_there_is_no_derivative(transform):
    with pytest.raises(at.AutotapeError, match="has no derivative"):
        transform(cost(sparse_solve))(K)
    order = at.numpy_function(np.argsort)
    assert transform(lambda x: x[order(x)][0] * sparse_solve(K, LOAD)[0])(X)[1] == 0


def test_a_complex_rule_is_transposed_by_columns():
    turned = at.numpy_function(lambda z: np.conj(z) * (2 + 1j) + z[::-1])
    f = at.custom_jvp(turned)
    f.defjvp(lambda xs, ts: (f(*xs), turned(*ts)))
    z, w = X + 1j, np.array([1j, 2, 3 - 1j])
    assert_close(at.vjp(f, z)[1](w), at.vjp(lambda z: np.conj(z) * (2 + 1j) + z[::-1], z)[1](w))


def test_a_foreign_rule_that_is_not_linear_warns_in_the_other_mode():
    clipped = at.numpy_function(lambda g: g.clip(-0.1, 0.1))
    with pytest.warns(at.AutotapeWarning, match="not linear"):
        at.jvp(at.custom_gradient(lambda x: (x, clipped)), (X,), (X,))


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("result, extra", [(None, 1), ((3,), 0), (lambda x: x, 0)])
def test_it_runs_at_each_compiled_call_and_reads_its_state_afresh(backend, result, extra):
    calls, traces = [], []

    def counted(x):
        calls.append(1)
        return x * len(calls)

    f = at.numpy_function(counted, result)
    compiled = at.function(lambda: traces.append(1) or f(X) + 10 * f(X), backend=backend)
    for n in (1 + extra, 3 + extra, 5 + extra):
        assert_close(compiled(), X * (11 * n + 10))
    assert len(traces) == 1


def test_a_compiled_gradient_solves_twice():
    calls = []
    double = at.numpy_function(lambda x: calls.append(1) or 2 * x, result=(3,))

    @at.custom_gradient
    def f(x):
        y = double(x)
        return y, lambda g: double(g) + 0 * y

    compiled = at.function(at.value_and_grad(lambda x: np.sum(f(x) ** 2)))
    assert_close(compiled(X)[1], 8 * X)
    assert len(calls) == 2


def test_vmap_calls_it_once_for_each_example():
    seen = []
    f = at.numpy_function(lambda x, y: seen.append((type(x), x.shape)) or {"sum": x + y})
    xs = np.arange(18.0).reshape(2, 3, 3)
    assert_close(at.vmap(at.vmap(f, (0, None)), (0, None))(xs, X)["sum"], xs + X)
    assert seen == [(np.ndarray, (3,))] * 6
    assert at.vmap(f, (0, None))(xs[0, :0], X)["sum"].shape == (0, 3)


@pytest.mark.parametrize("wrap", [lambda f: f, at.function])
def test_it_gets_plain_values_of_its_own(wrap):
    Box, buffer = dataclasses.make_dataclass("Box", ["v"]), np.zeros(3)

    @at.numpy_function
    def f(x, box, scale, matrix, *, mode):
        assert (type(x), type(box.v), type(scale), mode) == (np.ndarray, np.ndarray, float, "a")
        x *= scale
        buffer[:] = matrix @ x + box.v
        return buffer, 1

    def twice(x, scale):
        options = Box(v), scale, sparse.eye_array(3)
        return f(x, *options, mode="a")[0], f(-x, *options, mode="a")[0], x

    v, twice = at.Variable(np.ones(3)), wrap(twice)
    for scale in (2.0, 3.0):
        assert_close(twice(X, scale), (scale * X + 1, 1 - scale * X, X))


def test_results_that_do_not_fit_are_errors():
    positive = at.function(at.numpy_function(lambda x: x[x > 0]))
    positive(X)
    with pytest.raises(at.AutotapeError, match=r"shape \(1,\), where float64 of shape \(3,\)"):
        positive(X - 2.5)
    assert at.numpy_function(np.sum, ((), "float32"))(X).dtype == np.float32
    v = at.Variable(X)
    for f, message in [
        (at.numpy_function(lambda x: x * 1j, (3,)), "complex128"),
        (at.numpy_function(str), "must return arrays"),
        (at.numpy_function(lambda x: None), "must return arrays"),
        (at.numpy_function(lambda x: x * v), "returned a tensor"),
    ]:
        with pytest.raises(at.AutotapeError, match=message):
            f(X)
    with pytest.raises(at.AutotapeError, match="`result` must be"):
        at.numpy_function(np.sin, result="float64")


def test_its_own_errors_come_through_and_made_up_values_are_named():
    def strict(x):
        if x[0] != 1:
            raise ValueError("not a real input")
        return x

    assert_close(at.function(at.numpy_function(strict))(X), X)
    with pytest.raises(ValueError, match=r"^not a real input$"):
        at.numpy_function(strict)(-X)
    looped = at.function(lambda x: at.scan(lambda x, _: (f(x), None), x, None, length=2)[0])
    f = at.numpy_function(strict)
    with pytest.raises(ValueError, match="result="):
        looped(X)


def test_it_cannot_be_saved(tmp_path):
    with pytest.raises(at.AutotapeError, match="numpy_function"):
        at.graph.save(tmp_path / "f", sparse_solve, (K, LOAD))


def test_its_random_draws_are_not_frozen_and_so_give_no_warning():
    noisy = at.numpy_function(lambda x: x + np.random.uniform(1, 2))
    compiled = at.function(lambda x: y if (y := noisy(x))[0] > 0 else -y)
    assert compiled(X)[0] != compiled(X)[0]
    with pytest.warns(at.AutotapeWarning, match="Random numbers"):
        at.function(lambda x: noisy(x * np.random.uniform())[:2] + noisy(x[:2]))(X)
