"""Functions with sparse Jacobians or Hessians. They write nothing in place, so JAX can run them.

The tables give each one's argument at a scale, where 1 is the full size.
"""

import numpy as np
from numpy.random import default_rng


def brusselator(x):
    """Two species on a periodic grid: six entries a row."""
    u, v = x[0], x[1]

    def spread(w):
        return np.roll(w, 1, 0) + np.roll(w, -1, 0) + np.roll(w, 1, 1) + np.roll(w, -1, 1) - 4 * w

    return np.stack(
        [1 + u * u * v - 4.4 * u + 10 * spread(u), 3.4 * u - u * u * v + 10 * spread(v)]
    )


def collocation(x):
    """A pendulum's constraints. The last unknown is the final time, so one column is full."""
    path, step = np.reshape(x[:-1], (-1, 3)), x[-1] / (x.shape[0] // 3)
    rate = np.stack([path[:, 1], path[:, 2] - np.sin(path[:, 0])], axis=1)
    return path[1:, :2] - path[:-1, :2] - step / 2 * (rate[1:] + rate[:-1])


def budgets(x):
    """Banded rows and one full row."""
    return np.concatenate([np.maximum(x[1:], x[:-1]) ** 2, np.sum(np.exp(x), keepdims=True)])


def chain(x):
    return np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


def arrowhead(x):
    """One full row and column: two passes with symmetry, one for each unknown without."""
    return np.sum((x[1:] ** 2 + x[0] ** 2) ** 2 - 4 * x[1:])


def surface(z):
    """The area of a film over a grid."""
    across, down = z[1:, :-1] - z[:-1, :-1], z[:-1, 1:] - z[:-1, :-1]
    return np.sum(np.sqrt(1 + across**2 + down**2))


def _near_one(*shape):
    return 1 + 0.1 * default_rng(0).normal(size=shape)


def square(side):
    return lambda n: _near_one(*[max(round(side * n**0.5), 4)] * 2)


JACOBIANS = {
    brusselator: lambda n: _near_one(2, *[max(round(128 * n**0.5), 4)] * 2),
    collocation: lambda n: _near_one(3 * max(int(10_000 * n), 4) + 1),
    budgets: lambda n: _near_one(max(int(30_000 * n), 4)),
}
HESSIANS = {
    chain: lambda n: _near_one(max(int(100_000 * n), 4)),
    arrowhead: lambda n: _near_one(max(int(30_000 * n), 4)),
    surface: square(200),
}
