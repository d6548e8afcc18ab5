"""SciPy's solvers."""

import numpy as np
import scipy.sparse.linalg

from autotape._compiler.tracing import trace_flat
from tests.samples.table import AUTOTAPE, row

TIGHT = {"method": "DOP853", "rtol": 1e-12, "atol": 1e-12}


@row("integrate.solve_ivp", oracle="differences", float32=False)
def _(d):
    def f(xp, y0, k):
        def rate(t, y):
            return t - k * y * y[::-1]

        return xp.scipy.integrate.solve_ivp(rate, (0, 0.2), y0, t_eval=[0.1, 0.2], **TIGHT).y

    return f, d.array((2,), 0.5, 1), d.array((), 0.5, 1)


@row("optimize.root_fixed_point", oracle="differences", float32=False)
def _(d):
    def f(xp, a, b):
        optimize = xp.scipy.optimize
        found = optimize.root(
            lambda x, a: x**3 + x + x[::-1] * b / 4 - a, [0.5, 0.5], (a,), tol=1e-12
        )
        return found.x, optimize.fixed_point(lambda x: xp.cos(a * x) * b, a, xtol=1e-13)

    return f, d.array((2,), 0.5, 1), d.array((), 0.5, 1)


@row("integrate.ode_steps", float32=False)
def _(d):
    def f(xp, y0):
        if xp is not AUTOTAPE:
            return np.intp(len(xp.scipy.integrate.solve_ivp(lambda t, y: -y, (0, 3), y0).t))
        from autotape.scipy._solvers.ode_ops import ode_steps

        t0, t1 = np.float64(0), np.float64(3)
        rate = trace_flat(lambda t, y: [-y], [t0, y0])
        return ode_steps(y0, t0, t1, rate=rate, options=(), size=0)[0]

    return f, d.array((2,))


@row("integrate.ode_jumps", float32=False)
def _(d):
    def f(xp, y0):
        if xp is not AUTOTAPE:
            return np.any(y0 < 1)
        from autotape.scipy._solvers.ode_ops import ode_jumps

        t0, t1 = np.float64(0), np.float64(1)
        rate = trace_flat(lambda t, y: [xp.where(y < 1, 1.0, 2.0)], [t0, y0])
        return ode_jumps(
            y0, t0, t1, rate=rate, flags=(True,), options=(("rtol", 1e-3), ("atol", 1e-6))
        )

    return f, d.array((2,), 0.5, 0.8) + d.choice(0.0, 1.0)


@row("integrate.samples", oracle="differences", float32=False)
def _(d):
    n, axis, initial = d.choice(2, 3, 4, 5, 6), d.choice(0, -2), d.choice(None, 0)

    def f(xp, y, steps):
        integrate, x = xp.scipy.integrate, xp.cumsum(steps)
        return (
            integrate.trapezoid(y, x, axis=axis),
            integrate.cumulative_trapezoid(y, x, axis=axis, initial=initial),
            integrate.simpson(y, x=x, axis=axis),
            integrate.simpson(y, dx=steps[0], axis=axis),
        )

    return f, d.array((n, 2)), d.array((n,), 0.5, 1)


@row("integrate.quad", oracle="differences", float32=False)
def _(d):
    def f(xp, k, end):
        return xp.scipy.integrate.quad(lambda x, k: xp.sin(k[0] * x + k[1]), 0, end, (k,))[:1]

    return lambda xp, *args: [xp.asarray(y) for y in f(xp, *args)], d.array((2,)), d.array((), 1, 2)


@row("optimize.searched", float32=False)
def _(d):
    def f(xp, a):
        if xp is not AUTOTAPE:
            return np.rint(1e6 * np.cbrt(a)).astype(int)
        from autotape.scipy._solvers.searches import searched

        low, high = np.float64(0), np.float64(2)
        cubic = trace_flat(lambda x, a: [x**3 - a], [low, a])
        x = searched(low, low, high, a, function=cubic, solver="brentq", options=())[0]
        return xp.rint(1e6 * x).astype(int)

    return f, d.array((), 0.5, 4)


@row("sparse.product_and_solve", oracle="differences")
def _(d):
    n, trans = d.integer(1, 4), d.choice("N", "T", "H")
    places = [np.append(np.arange(n), d.integers(5, 0, n)) for _ in range(2)]
    values = d.array((n + 5,), -0.2, 0.2, complex=True) + (np.arange(n + 5) < n).astype(d.dtype) * 2

    def f(xp, values, x):
        matrix = xp.scipy.sparse.csc_array((values, tuple(places)), (n, n))
        x = x.astype(np.result_type(x, values))
        matrix = matrix.astype(x.dtype)
        lu = xp.scipy.sparse.linalg.splu(matrix)
        is_scipys = type(lu) is scipy.sparse.linalg.SuperLU  # nothing is followed
        return matrix @ x, lu.solve(np.asarray(x) if is_scipys else x, trans)

    return f, values, d.array(d.choice((n,), (n, 2)), complex=True)


@row("sparse.iterated_solve", oracle="differences", float32=False)
def _(d):
    method = d.choice("gmres", "bicgstab")

    def f(xp, a, b):
        module = xp.scipy.sparse.linalg
        operator = module.LinearOperator((2, 2), lambda x: a @ x + x[::-1] / 4)
        return getattr(module, method)(operator, b, rtol=1e-14)[0]

    return f, d.matrices(2, ()), d.array((2,), 0.5, 1)
