"""References for values and derivatives, and comparisons of nests."""

import os

import numpy as np
import optree

import autotape as at
from autotape._core.context import Monitor
from autotape._core.op import outputs_of
from autotape._core.shapes import spec_of

BACKENDS = ["numpy", "native", "xla"]
NOISE = 1e-9  # of `difference`, with its usual step
DEVICE = os.environ.get("AUTOTAPE_TEST_DEVICE", "xla_cpu")  # "gpu" runs the same tests on one
DEPTH = int(os.environ.get("AUTOTAPE_TEST_DEPTH", 1))  # multiplies the number of random examples


def assert_close(got, want, rtol=1e-9, strict=True, noise=0.0):
    """Leaf by leaf, relative to the largest element; `strict` compares dtypes too.

    What cancels to zero may keep the rounding of numbers near 1, and the `noise` of its reference.
    """
    got, want = optree.tree_leaves(got), optree.tree_leaves(want)
    assert len(got) == len(want)
    for a, b in zip(map(np.asarray, got), map(np.asarray, want)):
        assert a.shape == b.shape
        assert a.dtype == b.dtype or not strict
        a, b = a + 0.0, b + 0.0
        finite = b[np.isfinite(b)]
        scale = np.abs(finite.astype(complex)).max(initial=0.0)
        rounding = min(rtol, 128 * max(np.finfo(a.dtype).eps, np.finfo(b.dtype).eps))
        atol = rtol * scale + rounding + noise
        if finite.size < b.size or not (abs(a - b) <= atol).all():  # NumPy's check is slow
            np.testing.assert_allclose(a, b, rtol, atol)


def is_inexact(x):
    return np.result_type(getattr(x, "dtype", x)).kind in "fc"


def random_like(rng, arrays):
    def one(x):
        real, imaginary = rng.uniform(-1, 1, (2, *np.shape(x)))
        return np.asarray(real + 1j * imaginary if x.dtype.kind == "c" else real, x.dtype)

    return [one(np.asarray(x)) for x in arrays]


def inner(a, b):
    return sum(np.vdot(np.asarray(x), np.asarray(y)).real for x, y in zip(a, b, strict=True))


class KinkError(Exception):
    """Differences are no reference at this point."""


def difference(f, xs, vs, step=1e-5, smooth=False):
    """The derivative of `f(*xs)`, a list of arrays, along `vs`, by a fourth-order formula.

    The formula is no reference across a kink, which sets the slopes of its two chords apart.
    With `smooth`, that is an error.
    """
    shifted = [f(*[np.asarray(x + k * step * v) for x, v in zip(xs, vs)]) for k in (-2, -1, 1, 2)]
    if smooth:
        if len({tuple(y.shape for y in ys) for ys in shifted}) > 1:
            raise KinkError
        for a, b, c, d in zip(*shifted):
            wide, narrow = np.asarray(d - a) / (4 * step), np.asarray(c - b) / (2 * step)
            if (abs(wide - narrow) > 1e-6 * abs(narrow).max(initial=0) + NOISE).any():
                raise KinkError
    return [(a - 8 * b + 8 * c - d) / (12 * step) for a, b, c, d in zip(*shifted)]


def derivatives(library, f, xs, vs, ws):
    """The JVP along `vs`, the VJP of `ws` (conjugated for JAX), and the JVP of that VJP."""
    flip = (lambda x: x) if library is at else (lambda x: x.conj())

    def pulled(*xs):
        return [flip(g) for g in library.vjp(f, *xs)[1]([flip(w) for w in ws])]

    return library.jvp(f, tuple(xs), tuple(vs))[1], *library.jvp(pulled, tuple(xs), tuple(vs))


class OpLog(Monitor):
    """Notes the ops that run, and holds their shape rules to what they return."""

    def __init__(self):
        self.names = set()

    def around(self, op, values, params, proceed):
        self.names.add(op.name)
        result = proceed(op, values, params)
        if all(hasattr(value, "dtype") for value in values):
            inferred = op.infer(*map(spec_of, values), **params)
            assert outputs_of(inferred) == tuple(map(spec_of, outputs_of(result))), op
        return result
