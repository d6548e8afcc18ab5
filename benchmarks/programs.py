"""Value and gradient of short programs of many kinds, to show what the ten workloads do not."""

import argparse
from collections.abc import Callable
from functools import partial
from statistics import geometric_mean
from typing import Any

import numpy as np
import training
from modes import library
from timing import as_in_a_notebook, best_times

TOOLS = "torch", "autotape", "jax-jit", "autotape-native"
PROGRAMS: dict[Callable[..., Any], tuple[Any, ...]] = {}
_rng = np.random.default_rng(0)


def normal(*shape: int, dtype: str = "f8", scale: float = 1) -> Any:
    return (_rng.normal(size=shape) * scale).astype(dtype)


def on(*arrays: Any) -> Callable[[Any], None]:
    """Register a function of a namespace and these arrays; the first is differentiated."""
    return lambda program: PROGRAMS.update({program: arrays})


@on(normal(500, 3))
def gravity(xp: Any, x: Any) -> Any:
    gaps = x[:, None] - x[None]
    return xp.sum(1 / xp.sqrt(xp.sum(gaps * gaps, -1) + 1))


@on(normal(16, 2), normal(20_000, 2))
def k_means(xp: Any, centres: Any, x: Any) -> Any:
    return xp.sum(xp.amin(xp.sum((x[:, None] - centres) ** 2, -1), 1))


@on(normal(100), normal(20_000, 100), normal(20_000))
def logistic_regression(xp: Any, w: Any, x: Any, y: Any) -> Any:
    return xp.mean(xp.logaddexp(0 * y, -y * (x @ w))) + xp.sum(w * w)


@on(normal(20), normal(1000, 20), normal(1000))
def huber_regression(xp: Any, w: Any, x: Any, y: Any) -> Any:
    error = x @ w - y
    return xp.mean(xp.where(xp.abs(error) < 1, 0.5 * error * error, xp.abs(error) - 0.5))


@on(normal(2000, 16), *_rng.integers(2000, size=(2, 50_000)), normal(50_000))
def factorisation(xp: Any, table: Any, i: Any, j: Any, y: Any) -> Any:
    return xp.mean((xp.sum(table[i] * table[j], 1) - y) ** 2)


@on(normal(4, 256, 256, dtype="f4", scale=1 / 16), normal(128, 256, dtype="f4"))
def relu_network(xp: Any, weights: Any, h: Any) -> Any:
    for i in range(4):
        h = xp.maximum(h @ weights[i], xp.zeros((), dtype=h.dtype))
    return xp.mean(h**2)


@on(normal(64, 64, scale=1 / 8), normal(100, 64))
def vector_recurrence(xp: Any, w: Any, xs: Any) -> Any:
    h = xs[0]
    for t in range(100):
        h = xp.tanh(w @ h + xs[t])
    return h @ h


@on(normal(20), normal(20, 20))
def euler_steps(xp: Any, y: Any, a: Any) -> Any:
    for _ in range(60):
        y = y + 0.01 * (a @ y - y**3)
    return xp.linalg.norm(y)


@on(normal(101))
def element_by_element(xp: Any, x: Any) -> Any:
    return sum((x[i + 1] - x[i] ** 2) ** 2 for i in range(100))


@on(normal(100))
def small_rosenbrock(xp: Any, x: Any) -> Any:
    return xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)


@on(normal(2000, 1000, dtype="f4"))
def softmax(xp: Any, x: Any) -> Any:
    weights = xp.exp(x - xp.amax(x, 1, keepdims=True))
    return xp.sum((weights / xp.sum(weights, 1, keepdims=True)) ** 2)


@on(normal(1000, 100))
def standardised_sine(xp: Any, x: Any) -> Any:
    x = x - xp.mean(x, 0)
    return xp.sum(xp.sin(x / xp.sqrt(xp.mean(x**2, 0) + 1e-5)))


@on(normal(1000, 1000))
def transposed_tanh(xp: Any, x: Any) -> Any:
    return xp.sum(xp.tanh(x.T * 2 + x) * x.T)


@on(normal(300_000))
def power_and_arctan(xp: Any, x: Any) -> Any:
    return xp.sum((x * x + 1) ** 1.7 + xp.arctan(x))


@on(normal(100_000))
def polynomial(xp: Any, x: Any) -> Any:
    return xp.sum(x**3 - x**4)


@on(normal(200_000))
def clipping(xp: Any, x: Any) -> Any:
    return xp.sum(xp.clip(x, -1, 1) * xp.abs(x))


@on(normal(500, 500))
def running_sums(xp: Any, x: Any) -> Any:
    return xp.sum(xp.cumsum(x * x, 1) ** 2)


@on(normal(20_000, 3, 3))
def tiny_matrices(xp: Any, a: Any) -> Any:
    return xp.sum((a @ a @ a) ** 2)


@on(normal(32, 40, 40), normal(32, 40, 40))
def einsum(xp: Any, a: Any, b: Any) -> Any:
    return xp.sum(xp.einsum("bij,bjk->bik", a, b) ** 2) + xp.sum(xp.einsum("bii->b", a))


@on(normal(100, 100))
def determinant_and_inverse(xp: Any, a: Any) -> Any:
    return xp.linalg.slogdet(a)[1] + xp.trace(xp.linalg.inv(a))


def call(program: Any, tool: str) -> Callable[[], Any]:
    lib = library(tool)
    loss, arrays = partial(program, lib.xp), [lib.array(x) for x in PROGRAMS[program]]
    if tool == "torch":
        source = arrays[0].requires_grad_()
        return lambda: (value := loss(*arrays), *lib.xp.autograd.grad(value, source))
    return partial(lib.finish(lib.f.value_and_grad(loss)), *arrays)


def main(rounds: int = 5) -> None:
    as_in_a_notebook()
    print("| Program | Eager ÷ PyTorch | `native` ÷ `jax.jit` |\n|---|---|---|")
    rows = []
    for program in PROGRAMS:
        calls = {tool: call(program, tool) for tool in TOOLS}
        want, *others = [np.asarray(run()[1]) for run in calls.values()]
        for got in others:
            assert np.linalg.norm(got - want) <= 1e-3 * np.linalg.norm(want), program.__name__
        torch, eager, jit, native = best_times(calls, rounds).values()
        rows.append((eager / torch, native / jit))
        print("| `{}` | {:.2f} | {:.2f} |".format(program.__name__, *rows[-1]), flush=True)
    batch = [x[:64] for x in training.load_digits()[0]]
    steps = {"torch": training.torch_network()[0], "autotape": training.our_network("eager")[0]}
    calls = {name: partial(f, *batch) for name, f in steps.items()}
    torch, eager = best_times(calls, rounds).values()
    print(f"| A convolutional step, with Adam | {eager / torch:.2f} | |")
    eagers, natives = zip(*rows)
    means = geometric_mean([*eagers, eager / torch]), geometric_mean(natives)
    print("| Geometric mean | {:.2f} | {:.2f} |".format(*means))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    main(**vars(parser.parse_args()))
