"""What a row of the sample table is made of.

A row is a function of a `Draw` that returns `(f, *args)`. The checks call `f(xp, *args)` with
`xp` standing for NumPy, autotape or JAX (`xp.scipy` is the matching SciPy), and differentiate the
floating and complex arrays in `args`. `f` returns an array or a nest of them, and closes over
whatever is static.
"""

import importlib
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

ROWS = {}
TWISTS = ("none", "an empty axis", "a long axis", "mixed magnitudes")
TAILS = (5, 7, 9, 17, 33, 67)  # lengths that no vector's width divides


@dataclass(frozen=True)
class Row:
    name: str
    build: Any
    oracle: str  # "jax", or "differences" where JAX lacks the function or gets it wrong
    batches: bool  # false only if the shape of the result depends on the data
    float32: bool  # false only if single precision is meaningless or NumPy does not keep it
    empty: bool = True  # false only if the library's answer for an empty axis is an accident


def row(name, build=None, *, oracle="jax", batches=True, float32=True, empty=True):
    """Add a row; also a decorator, when `name` is the function."""
    if callable(name):
        name, build = name.__name__, name
    if build is None:
        return partial(row, name, oracle=oracle, batches=batches, float32=float32, empty=empty)
    assert name not in ROWS, f"two rows are named {name}"
    ROWS[name] = Row(name, build, oracle, batches, float32, empty)
    return build


class Library:
    """A module whose submodules load on demand."""

    def __init__(self, name, **extras):
        self._name = name
        self.__dict__.update(extras)

    def __getattr__(self, name):
        try:
            return getattr(importlib.import_module(self._name), name)
        except AttributeError:
            return importlib.import_module(f"{self._name}.{name}")


NUMPY = Library("numpy", scipy=Library("scipy"))
AUTOTAPE = Library("autotape.numpy", scipy=Library("autotape.scipy"))
JAX = Library("jax.numpy", scipy=Library("jax.scipy"))


class Draw:
    """Structure comes from `integer(low, high)`, which Hypothesis draws; values from a seed.

    A twist makes the draw awkward in one way, as far as the row leaves that open.
    """

    def __init__(self, integer, seed, dtype, twist="none"):
        self.integer = integer
        self.rng = np.random.default_rng(seed)
        self.dtype = np.dtype(dtype)
        self.twist = twist
        self.has_odd_axis = False

    def choice(self, *options):
        return options[self.integer(0, len(options) - 1)]

    def flag(self):
        return self.choice(False, True)

    def shape(self, min_dims=0, max_dims=3, min_side=1, max_side=4):
        odd = ()
        if self.twist == "an empty axis" and min_side == 1:
            odd = (0,)
        if self.twist == "a long axis" and max_side >= 4:
            odd = TAILS
        twisted = bool(odd and max_dims) and not self.has_odd_axis
        ndim = self.integer(max(min_dims, twisted), max_dims)
        sides = [self.integer(min_side, max_side) for _ in range(ndim)]
        if twisted:
            sides[self.axis(ndim)], self.has_odd_axis = self.choice(*odd), True
        return tuple(sides)

    def broadcastable(self, count, shape=None):
        """`count` shapes that broadcast to one."""
        shape = self.shape() if shape is None else shape
        return [
            tuple(self.choice(n, n, 1) for n in shape[self.choice(0, 0, 0, 1, 2) :])
            for _ in range(count)
        ]

    def axis(self, ndim):
        return self.integer(0, ndim - 1) - self.choice(0, ndim)

    def axes(self, ndim):
        """`None`, one axis or a tuple of them."""
        several = tuple(i - self.choice(0, ndim) for i in range(ndim) if self.flag())
        return self.choice(several, None, self.axis(ndim)) if ndim else None

    def array(self, shape=None, low=-2.0, high=2.0, complex=False):
        """Floats in a range; with `complex`, sometimes with an imaginary part."""
        shape = self.shape() if shape is None else shape
        values = np.asarray(self.rng.uniform(low, high, shape), self.dtype)
        # A narrower range is a perturbation, without which signs of vectors turn on rounding.
        if self.twist == "mixed magnitudes" and min(-low, high) >= 0.5:
            values *= 10.0 ** -self.rng.choice([0, 0, 1, 3, 6], shape)
        if complex and self.flag():
            values = np.asarray(values + 1j * self.rng.uniform(0.2, 1, shape).astype(self.dtype))
        return np.asfortranarray(values) if values.ndim > 1 and self.choice(0, 0, 1) else values

    def arrays(self, count, low=-2.0, high=2.0, complex=False):
        """Arrays that broadcast together."""
        return [self.array(shape, low, high, complex) for shape in self.broadcastable(count)]

    def integers(self, shape, low, high):
        """From `low` up to, but without, `high`."""
        return np.asarray(self.rng.integers(low, high, shape))

    def mask(self, shape):
        return np.asarray(self.rng.random(shape) < 0.5)

    def matrices(self, n=None, stack=None, complex=False):
        """Well-conditioned square matrices."""
        n = self.integer(1, 4) if n is None else n
        a = self.array(
            (*(self.shape(0, 2, 1, 2) if stack is None else stack), n, n), -1, 1, complex
        )
        return a + (n + 1) * np.eye(n, dtype=self.dtype)

    def positive_definite(self, n=None, stack=None, complex=False):
        a = self.matrices(n, stack, complex)
        return a @ a.conj().swapaxes(-1, -2) / a.shape[-1]


def elementwise_row(name, *ranges, complex=False, **options):
    """A row for a function such as "sin" or "scipy.special.erf", with a range for each input."""

    def f(xp, *args):
        function = xp
        for part in name.split("."):
            function = getattr(function, part)
        return function(*args)

    def build(d):
        shapes = d.broadcastable(len(ranges))
        return f, *[d.array(shape, *bounds, complex) for shape, bounds in zip(shapes, ranges)]

    row(name, build, **options)
