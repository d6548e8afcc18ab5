"""Every ordering of the four transforms, three deep, against JAX on generated programs."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given, seed, settings
from hypothesis import strategies as st

import autotape as at
from tests.oracle import DEVICE, assert_close

PROGRAMS_PER_KIND = 2
SHAPE = (2, 3)
ROWS, COLUMNS = np.array([[1], [1]]), np.array([2, 0, 2])


def written(xp, a, index, value):
    if xp is jnp:
        return a.at[index].set(value)
    a = at.tensor(a)
    a[index] = value
    return a


# Each takes two earlier values, and gives a bounded one of the same shape.
STEPS = {
    "product": lambda xp, a, b: xp.sin(a * b),
    "row broadcast": lambda xp, a, b: xp.tanh(a + b[0]),
    "scalar broadcast": lambda xp, a, b: a / (2 + xp.cos(b[1, 2])),
    "outer": lambda xp, a, b: xp.sin(a[:, :1] * b[-1]),
    "reduce": lambda xp, a, b: xp.tanh(a * xp.sum(b, axis=1, keepdims=True)),
    "maximum": lambda xp, a, b: xp.sin(a - xp.max(b + xp.arange(3) * 0.37, axis=1)[:, None]),
    "gather": lambda xp, a, b: xp.sin(a[ROWS, COLUMNS] - b[::-1]),
    "matmul": lambda xp, a, b: xp.tanh(a @ b.T @ a),
    "reshape": lambda xp, a, b: xp.cos(a.T.reshape(SHAPE) + b),
    "join": lambda xp, a, b: xp.concatenate([a[:, 1:], b[:, :1] ** 2], axis=1),
    "select": lambda xp, a, b: xp.where(a > 0.123, xp.exp(-b * b), a),
    "write": lambda xp, a, b: written(xp, a, np.s_[:, 1], b[0, :2] * b[1, 1:]),
    "data index": lambda xp, a, b: a * xp.sin(b)[(a[0, 0] > 0.123).astype(int)],
    "complex": lambda xp, a, b: xp.sin(xp.abs(a + 1j * b + 3) * xp.real(xp.exp(1j * a))),
}
EARLIER = st.integers(0, 7)
PROGRAMS = st.lists(
    st.tuples(st.sampled_from(sorted(STEPS)), EARLIER, EARLIER), min_size=3, max_size=6
)


def interpret(xp, program):
    def f(x, y):
        values = [x, y]
        for name, i, j in program:
            values.append(STEPS[name](xp, values[~(i % len(values))], values[~(j % len(values))]))
        return sum(values[2:])

    return f


# Each maps f(x, y) to another such function. It closes over y and reuses x, as a library that
# confused perturbations would get wrong.
def reverse(library, f):
    return lambda x, y: library.vjp(lambda z: f(z, y * x), x)[1](x + y)[0] * x


def forward(library, f):
    return lambda x, y: library.jvp(lambda z: f(x - y, z), (x,), (x * y,))[1] + y


def batched(library, f):
    return lambda x, y: library.vmap(lambda s, z: f(z * s, y), (0, None), 1)(x[0, :2], x).sum(1)


def compiled(library, f):
    return f if library is jax else lambda x, y: at.function(lambda z: f(z, y), backend="numpy")(x)


def nested(library, ordering, f):
    for transform in ordering:
        f = transform(library, f)
    return f


ORDERINGS = list(itertools.product([reverse, forward, batched, compiled], repeat=3))


def essence(ordering):
    return tuple(transform for transform in ordering if transform is not compiled)


KINDS = list(dict.fromkeys(map(essence, ORDERINGS)))


@pytest.mark.parametrize(
    "kind",
    [pytest.param(kind, marks=[pytest.mark.slow] * (len(kind) > 2)) for kind in KINDS],
    ids=lambda kind: "-".join(t.__name__ for t in kind),
)
def test_orderings_agree_with_jax(kind):
    """Compiling changes no value, so the orderings of one `essence` share JAX's answer."""

    @seed(KINDS.index(kind))  # other programs for each kind
    @settings(max_examples=PROGRAMS_PER_KIND)
    @given(PROGRAMS, st.integers(0, 2**16))
    def check(program, number):
        assume(len({name for name, _, _ in program}) > 2)
        x, y = np.random.default_rng(number).uniform(-1, 1, (2, *SHAPE))
        with jax.enable_x64(True):
            want = jax.jit(nested(jax, kind, interpret(jnp, program)))(x, y)
        for ordering in ORDERINGS:
            if essence(ordering) == kind:
                assert_close(nested(at, ordering, interpret(np, program))(x, y), want)
        mine = [ordering for ordering in ORDERINGS if essence(ordering) == kind]
        there = [at.tensor(z, device=DEVICE) for z in (x, y)]
        got = nested(at, mine[number % len(mine)], interpret(np, program))(*there)
        assert got.device == there[0].device
        assert_close(got, want)

    check()
