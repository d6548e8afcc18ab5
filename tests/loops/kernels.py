"""Loops in the styles of textbooks, ported Fortran and MATLAB, and machine-learning scripts.

Each maps its first argument to a loss. `KERNELS` gives the arguments.
"""

import itertools
import math
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, gammaln, logsumexp

KERNELS = {}


def draw(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


def kernel(*arguments):
    return lambda f: KERNELS.setdefault(f, arguments) and f


@kernel(draw(12, 12) + 12 * np.eye(12))
def lu_by_rows(a):
    a, n = a.copy(), len(a)
    for k in range(n - 1):
        for i in range(k + 1, n):
            factor = a[i][k] / a[k][k]
            a[i, k + 1 :] -= factor * a[k, k + 1 :]
            a[i][k] = factor
    return np.sum(a**2)


@kernel(draw(11, 11) + 11 * np.eye(11))
def lu_by_outer_products(a):
    a = a.copy()
    for k in range(a.shape[0] - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return np.sum(np.sin(a))


@kernel(draw(10, 10), draw(10))
def gauss_with_pivoting(a, b):
    n, m = len(b), np.column_stack([a, b])
    for k in range(n):
        p = k
        for i in range(k + 1, n):
            if abs(m[i, k]) > abs(m[p, k]):
                p = i
        if p != k:
            m[[k, p]] = m[[p, k]]
        for i in range(k + 1, n):
            m[i] = m[i] - m[i, k] / m[k, k] * m[k]
    x = np.zeros(n)
    for i in range(n - 1, -1, -1):
        x[i] = (m[i, n] - np.dot(m[i, i + 1 : n], x[i + 1 :])) / m[i, i]
    return x @ x


@kernel(draw(14, 10))
def gram_schmidt(a):
    a = a.copy()
    q, r = np.zeros_like(a), np.zeros((a.shape[1], a.shape[1]))
    for k in range(a.shape[1]):
        r[k, k] = np.sqrt(np.dot(a[:, k], a[:, k]))
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, a.shape[1]):
            r[k, j] = np.dot(q[:, k], a[:, j])
            a[:, j] -= q[:, k] * r[k, j]
    return np.sum(r) + np.sum(q**3)


@kernel(0.1 * draw(14))
def durbin(r):
    y = np.empty_like(r)
    alpha, beta, y[0] = -r[0], 1.0, -r[0]
    for k in range(1, r.shape[0]):
        beta *= 1.0 - alpha * alpha
        alpha = -(r[k] + np.dot(np.flip(r[:k]), y[:k])) / beta
        y[:k] += alpha * np.flip(y[:k])
        y[k] = alpha
    return np.sum(y**2)


@kernel(draw(10, 10), draw(10, 11, seed=1))
def symmetric_updates(c, a):
    c = c.copy()
    for i in range(a.shape[0]):
        c[i, : i + 1] *= 1.2
        for k in range(a.shape[1]):
            c[i, : i + 1] += 1.5 * a[i, k] * a[: i + 1, k]
    for j in range(10):
        c[:j, j] = c[:j, :] @ c[j] * 0.01 + c[:j, :j].sum(axis=1)
    return np.sum(np.cos(c))


@kernel(draw(12, 12))
def seidel(a):
    a, n = a.copy(), len(a)
    for _ in range(3):
        for i in range(1, n - 1):
            a[i, 1:-1] += a[i - 1, :-2] + a[i - 1, 1:-1] + a[i + 1, 2:] + a[i, 2:]
            for j in range(1, n - 1):
                a[i, j] += a[i, j - 1]
                a[i, j] /= 9.0
    return np.sum(a**2)


@kernel(draw(12, 11), draw(3, 3, seed=1))
def convolution(image, weights):
    h, w = image.shape[0] - 2, image.shape[1] - 2
    out = np.zeros((h, w))
    for i, j in itertools.product(range(h), range(w)):
        out[i, j] = np.sum(image[i : i + 3, j : j + 3] * weights)
    for i, j in np.ndindex(out.shape):
        out[i, j] = max(out[i, j], 0.1 * out[i, j])
    return np.sum(out**2)


@kernel(draw(30), np.arange(0, 31, 2) ** 2 // 30, np.arange(30) * 7 % 15)
def compressed_rows(values, starts, columns):
    x, y = np.linspace(1, 2, 15), np.zeros(15)
    for i in range(len(starts) - 1):
        for k in range(starts[i], starts[i + 1]):
            y[i] += values[k] * x[columns[k]]
        y[i] += np.sum(values[starts[i] : starts[i + 1]] ** 2)
    return np.sum(np.sin(y))


@kernel(draw(3, 3), (draw(40) > 0).astype(int))
def hidden_markov(logits, observed):
    moves, emits = (
        logits - logsumexp(logits, axis=1, keepdims=True),
        np.log([[0.9, 0.1], [0.5, 0.5], [0.2, 0.8]]),
    )
    alpha = emits[:, 0]
    for symbol in observed:
        alpha = logsumexp(alpha[:, None] + moves, axis=0) + emits[:, symbol]
    return logsumexp(alpha)


@kernel(np.array([0.4, 0.1]))
def epidemic(rates):
    beta, gamma = rates
    s, i, r, days = [990], [10], [0], [0]
    for t in range(1, 40):
        new = beta * s[t - 1] * i[-1] / 1000
        s.append(s[-1] - new)
        r.append(r[-1] + gamma * i[-1])
        i.append(i[-1] + new - gamma * i[-1])
        days.append(t / 7)
    assert type(days[-1]) is float
    return np.max(np.array(i)) + r[-1] * days[-1]


@kernel(draw(10, 2))
def n_bodies(start):
    x, v = start.copy(), np.zeros_like(start)
    for _ in range(10):
        force = np.zeros_like(x)
        for i in range(len(x)):
            for j in range(len(x)):
                if i == j:
                    continue
                d = x[j] - x[i]
                force[i] += d / (np.linalg.norm(d) ** 2 + 0.1) ** 1.5
        v += 0.01 * force
        x += 0.01 * v
    return np.sum(x**2)


def _newton(f, slope, x, tolerance=1e-13):
    for _ in range(50):
        step = f(x) / slope(x)
        x = x - step
        if abs(step) < tolerance:
            return x
    raise RuntimeError("no convergence")


@kernel(1 + abs(draw(12)))
def cube_roots(a):
    total = _newton(lambda x: x * x - a[0], lambda x: 2 * x, 1.0)
    for c in a:
        total += _newton(lambda x: x**3 - c, lambda x: 3 * x**2, 1.0)  # noqa: B023
    return total


@kernel(draw(12, 12))
def conjugate_gradients(m):
    a, b = m @ m.T + 12 * np.eye(12), np.ones(12)
    x, r = np.zeros(12), b.copy()
    p, size, count = r.copy(), r @ r, 0
    while size > 1e-24 and count < 100:
        product = a @ p
        step = size / (p @ product)
        x += step * p
        r -= step * product
        size, previous = r @ r, size
        p = r + size / previous * p
        count += 1
    return x @ b


@dataclass
class Neuron:
    rest: float = -65.0
    threshold: float = -55.0

    @property
    def reset(self):
        return self.rest - 5

    def drift(self, v, current, tau):
        return (self.rest - v + current) / tau

    def simulate(self, p, currents):
        v, spikes, wait = self.rest, 0, 0
        trace = np.empty(len(currents))
        for step, current in enumerate(currents):
            if wait > 0:
                wait -= 1
            elif v >= self.threshold:
                v, wait = self.reset, 2
                spikes += 1
            else:
                v += self.drift(v, p[0] * current, p[1])
            trace[step] = v
        return trace, spikes


@kernel(np.array([20.0, 5.0]), 1 + 0.3 * draw(50))
def spiking(p, currents):
    trace, spikes = Neuron().simulate(p, currents)
    return np.mean(trace) / (1 + spikes)


State = namedtuple("State", "h c")


def _cell(weights, state, x):
    i, f, o, g = np.split(weights["w"] @ np.concatenate([x, state.h]) + weights["b"], 4)
    c = expit(f) * state.c + expit(i) * np.tanh(g)
    return State(expit(o) * np.tanh(c), c)


@kernel(0.3 * draw(12, 6), draw(15, 2))
def lstm(packed, inputs):
    weights = {"w": packed[:, :5], "b": packed[:, 5]}
    state, outputs = State(np.zeros(3), np.zeros(3)), []
    for x in inputs:
        state = _cell(weights, state, x)
        outputs.append(state.h)
    return np.sum(np.stack(outputs) ** 2)


@kernel(np.array([100.0, 0.2, 0.05]))
def american_option(p):
    n, dt = 16, 1 / 16
    up = math.exp(p[1] * math.sqrt(dt))
    q = (math.exp(p[2] * dt) - 1 / up) / (up - 1 / up)
    value = np.array([max(103 - p[0] * up ** (2 * j - n), 0.0) for j in range(n + 1)])
    for i in range(n - 1, -1, -1):
        for j in range(i + 1):
            held = math.exp(-p[2] * dt) * (q * value[j + 1] + (1 - q) * value[j])
            value[j] = max(held, 103 - p[0] * up ** (2 * j - i))
    return value[0]


@kernel(draw(20))
def jacobi_until_settled(source):
    u, error = np.zeros(20), 1.0
    while error > 1e-3:
        old = u.copy()
        u[1:-1] = 0.4 * (old[2:] + old[:-2]) + source[1:-1]
        u[0], u[-1] = u[1], 0
        error = np.max(np.abs(u - old))
    return np.sum(u**2)


@kernel(np.array([0.5, -0.2, 0.1]), draw(30), [0.1 * k for k in range(30)])
def autoregression(phi, y, weights):
    errors, total = np.zeros(len(y)), 0
    for t in range(3, len(y)):
        predicted = sum(phi[k] * y[t - k - 1] for k in range(3)) + phi[0] * np.mean(
            errors[max(0, t - 5) : t]
        )
        errors[t] = y[t] - predicted - phi @ y[t - 3 : t][::-1]
        total += weights[t] * errors[t] ** 2 * (2 if t % 7 in (0, 6) else 1)
    return total


@kernel(np.array([0.7, 1.4]))
def series(p):
    term, total, n = 1.0, 0.0, 0
    while True:
        total += (-1) ** n * term * math.exp(-gammaln(p[1] + n))
        n += 1
        term *= p[0] / n
        if term < 1e-14:
            break
    return total


@kernel(draw(12))
def insertion_sort(x):
    x = x.copy()
    for i in range(1, len(x)):
        key, j = x[i], i - 1
        while j >= 0 and x[j] > key:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = key
    return x @ np.arange(12.0) ** 2


@kernel(1.5 + 0.1 * draw(12))
def transfer_matrices(indices):
    total = np.eye(2, dtype=complex)
    for n in indices:
        phase = 0.7 * n
        layer = np.array(
            [[np.cos(phase), 1j * np.sin(phase) / n], [1j * n * np.sin(phase), np.cos(phase)]]
        )
        total = total @ layer
    return abs(2 / total.sum()) ** 2


@kernel(draw(4), draw(23, 4), draw(23, seed=1))
def descent(w, x, y):
    velocity = 0
    for epoch in range(12):
        rate = 0.1 / (1 + epoch) if epoch > 2 else 0.1
        for start in range(0, 20, 2):
            rows, wanted = x[start : start + 2], y[start : start + 2]
            velocity = 0.9 * velocity - rate * rows.T @ (rows @ w - wanted)
            w = w + 0.1 * velocity
    return np.mean((x @ w - y) ** 2)


@kernel(draw(15), draw(15, 2, seed=1))
def particles_in_cells(charges, positions):
    grid = np.zeros((8, 8))
    for charge, (x, y) in zip(charges, positions):
        i, j = math.floor(x + 4), int(y + 4)
        if not (0 <= i < 7 and 0 <= j < 7):
            continue
        grid[i : i + 2, j] += charge * np.array([i - x - 3, x + 4 - i])
    return np.sum(grid**2)
