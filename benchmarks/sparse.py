"""Sparse derivatives beside asdex, and how they and the sparse solves grow.

    sparse.py [peer] [growth] [compliance]

Each first call and each peak of memory is measured in a process of its own.
"""

import multiprocessing
import resource
import statistics
import sys
import time
import tracemalloc
import types
from pathlib import Path
from unittest import mock

import numpy as np
from scipy.sparse import linalg
from timing import best_times

import autotape as at

sys.path.insert(0, str(Path(__file__).parents[1]))
from tests.programs import sparse_solves
from tests.programs.sparse_derivatives import HESSIANS, JACOBIANS, square

DERIVATIVES = JACOBIANS | HESSIANS
SOLVES = [sparse_solves.compliance, sparse_solves.implicit_steps, sparse_solves.screened]


def apart(function, *args):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(function, args)


def seconds(call):
    """Less those in SciPy's factorisations."""
    inside, splu = [], linalg.splu

    def factors(matrix):
        start = time.perf_counter()
        lu = splu(matrix)
        inside.append(time.perf_counter() - start)
        return lu

    with mock.patch.object(linalg, "splu", factors):
        start = time.perf_counter()
        call()
        return time.perf_counter() - start - sum(inside)


def ours(f, x, is_hessian, is_compiled=True):
    transform = at.sparse_hessian if is_hessian else at.sparse_jacobian
    derivative = transform(at.function(f) if is_compiled else f)
    return lambda: derivative(x)


def theirs(f, x, is_hessian):
    import asdex
    import jax

    jax.config.update("jax_enable_x64", True)
    f, x = types.FunctionType(f.__code__, {"np": jax.numpy}), jax.numpy.asarray(x)
    derivative = jax.jit((asdex.hessian if is_hessian else asdex.jacobian)(f, x))
    return lambda: jax.block_until_ready(derivative(x))


def cubes(x):
    return np.sum(x[1:] ** 3 * x[:-1])


def waves(x):
    return np.sin(x[1:]) * x[:-1]


def beside_the_peer(f, scale):
    """First calls come after a small problem, which pays for imports and for Numba's compiling."""
    x, is_hessian, first, calls = DERIVATIVES[f](scale), f in HESSIANS, [], {}
    for library in (ours, theirs):
        library(cubes if is_hessian else waves, np.ones(5), is_hessian)()
        start = time.perf_counter()
        calls[library.__name__] = call = library(f, x, is_hessian)
        call()
        first.append(time.perf_counter() - start)
    got, want = (call() for call in calls.values())
    probe = np.random.default_rng(0).normal(size=x.size)
    np.testing.assert_allclose(got @ probe, want.reshape(got.shape) @ probe, 1e-8, 1e-8)
    return *first, *best_times(calls).values()


def peer():
    for scale in (0.1, 1):
        print(f"\n{f'scale {scale}':<16}first call: ours, asdex (s)   later: ours, asdex (ms)")
        ratios = []
        for f in DERIVATIVES:
            a, b, c, d = apart(beside_the_peer, f, scale)
            print(f"{f.__name__:<16}{a:>20.3f}{b:>8.3f}{1e3 * c:>18.3f}{1e3 * d:>8.3f}", flush=True)
            ratios.append((a / b, c / d))
        first, later = map(statistics.geometric_mean, zip(*ratios))
        print(f"{'geometric mean':<16}{first:>28.2f}{later:>26.2f}")


def costs(f, scale, mode):
    """The first call, later calls, the peak of the first one's arrays, and the process's peak."""
    if f in SOLVES:
        at.adopt(sparse_solves)

    def made(x):
        if f in SOLVES:
            return lambda: at.value_and_grad(f)(x)
        return ours(f, x, f in HESSIANS, mode == "compiled")

    argument = DERIVATIVES.get(f, square(200))
    made(argument(0.001))()
    first = min(seconds(made(argument(scale))) for _ in range(2))
    call = made(argument(scale))
    later = min(seconds(call) for _ in range(5 if f in SOLVES else 30))
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    call = made(argument(scale))
    tracemalloc.start()
    call()
    return first, later, tracemalloc.get_traced_memory()[1], resident


def growth():
    print(f"\n{'from a tenth to full size':<28}first call  later calls   memory   process (MB)")
    for f in [*DERIVATIVES, *SOLVES]:
        for mode in ["gradient"] if f in SOLVES else ["eager", "compiled"]:
            small, full = (apart(costs, f, scale, mode) for scale in (0.1, 1))
            cells = "".join(f"{b / a:>11.1f}" for a, b in zip(small[:3], full))
            megabytes = full[3] / (2**20 if sys.platform == "darwin" else 2**10)
            print(f"{f'{f.__name__}, {mode}':<27}{cells}{megabytes:>15.0f}", flush=True)


def compliance():
    f, x = sparse_solves.compliance, square(200)(1)
    with at.adopt(sparse_solves):
        both = at.value_and_grad(f)
        plain, adopted = best_times({"plain": lambda: f(x), "both": lambda: both(x)}).values()
    print(
        f"\ncompliance: {plain:.3f} s plain, and {adopted / plain:.2f} times that with a gradient"
    )


if __name__ == "__main__":
    for part in (peer, growth, compliance):
        if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
            part()
