"""SciPy's searches as one op, for `vmap` and graphs.

What it finds has no derivative. The caller gives it one, by the equation that it satisfies.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize
from scipy.optimize import elementwise

from autotape._autodiff.boundary import fresh
from autotape._compiler.graph import GRAPH, Graph
from autotape._compiler.tracing import Untraceable, is_tracing
from autotape._core import NoRuleError, Spec
from autotape._core.errors import DataError
from autotape._core.execute import execute
from autotape._core.types import Array, ArrayLike, Data, Func
from autotape._ops import primitives as ops
from autotape._ops.families import general
from autotape._ops.parameters import among, takes
from autotape.numpy._conversion import doubles
from autotape.scipy._solvers import functions
from autotape.scipy._solvers.functions import Problem

_OPTIONS = functions.settings_among(
    """method tol options xtol rtol maxiter disp jac ftol gtol x_scale loss f_scale diff_step
    max_nfev tolerances xmin xmax factor bounded points"""
)


class Found(NamedTuple):
    """`low` and `high` are as given, unless a bracket was sought."""

    x: Array
    low: Array
    high: Array
    success: Array


def _bracketed_root(name: str, f: Func, x: Data, low: Data, high: Data, **options: Any) -> Found:
    root = getattr(optimize, name)(lambda x: f(x).item(), low, high, **options)
    return Found(root, low, high, True)


def _minimize(f: Func, x: Data, low: Data, high: Data, bounded: bool, **options: Any) -> Found:
    """`f` gives the objective and then the constraints, whose limits follow those of `x`."""
    n = x.size
    limits = optimize.NonlinearConstraint(lambda x: f(x)[1:], low[n:], high[n:])
    result = optimize.minimize(
        lambda x: f(x)[0],
        x,
        bounds=optimize.Bounds(low[:n], high[:n]) if bounded else None,
        constraints=[limits] if len(low) > n else (),
        **options,
    )
    return Found(result.x, low, high, result.success)


def _minimize_scalar(
    f: Func, x: Data, low: Data, high: Data, bounded: bool, points: int, **options: Any
) -> Found:
    bracket = {0: None, 2: (low, high), 3: (low, x, high)}[points]
    limits = {"bounds": (low, high)} if bounded else {"bracket": bracket}
    result = optimize.minimize_scalar(lambda x: f(x).item(), **limits, **options)
    return Found(result.x, low, high, result.success)


def _least_squares(f: Func, x: Data, low: Data, high: Data, **options: Any) -> Found:
    result = optimize.least_squares(f, x, bounds=(low, high), **options)
    return Found(result.x, low, high, result.success)


def _on_subsets(f: Func, start: Data) -> Func:
    """An elementwise solver asks only about unfinished elements, and may ask twice about one."""

    def evaluate(x: Data, places: Data) -> Data:
        x, places = np.broadcast_arrays(x, places)
        values, left = np.empty(x.shape), np.arange(x.size)
        while left.size:
            asked, first = np.unique(places.flat[left].astype(int), return_index=True)
            point = np.array(start)
            point.flat[asked] = x.flat[left[first]]
            values.flat[left[first]] = np.broadcast_to(f(point), start.shape).flat[asked]
            left = np.delete(left, first)
        return values

    return evaluate


def _elementwise(name: str, f: Func, x: Data, low: Data, high: Data, **options: Any) -> Found:
    starts: dict[str, Any] = {
        "find_root": {"init": (low, high)},
        "find_minimum": {"init": (low, x, high)},
        "bracket_root": {"xl0": low, "xr0": high},
        "bracket_minimum": {"xm0": x, "xl0": low, "xr0": high},
    }
    first, *others = list(starts[name].items())[: options.pop("points", 3)]
    places = np.arange(x.size, dtype=float).reshape(x.shape)
    result = getattr(elementwise, name)(
        _on_subsets(f, x), first[1], **dict(others), args=(places,), **options
    )
    middle = result.x if "x" in result else result.bracket[-2]
    return Found(middle, result.bracket[0], result.bracket[-1], result.success)


_BRACKETING = ("bisect", "brenth", "brentq", "ridder")
_ELEMENTWISE = ("find_root", "find_minimum", "bracket_root", "bracket_minimum")
_SOLVERS: dict[str, Callable[..., Found]] = {
    "minimize": _minimize,
    "minimize_scalar": _minimize_scalar,
    "least_squares": _least_squares,
    **{name: partial(_bracketed_root, name) for name in _BRACKETING},
    **{name: partial(_elementwise, name) for name in _ELEMENTWISE},
}


def _search(
    x: Data, low: Data, high: Data, *constants: Data, function: Any, solver: str, options: Any
) -> tuple[Data, ...]:
    run, settings = functions.checked_runner(function), dict(options)
    for name in settings.keys() & {"options", "tolerances"}:
        settings[name] = dict(settings[name])

    def f(point: ArrayLike) -> Data:
        return np.array(run(np.asarray(point, float).reshape(x.shape)[()], *constants)[0])

    try:
        found = _SOLVERS[solver](f, x, low, high, **settings)
    except (ValueError, RuntimeError) as error:
        raise DataError(f"{solver} failed: {error}") from error
    specs = _infer(x, low, high)
    return tuple(np.full(spec.shape, y, spec.dtype)[()] for y, spec in zip(found, specs))


def _infer(x: Spec, low: Spec, high: Spec, *constants: Spec, **_: object) -> tuple[Spec, ...]:
    return *[Spec(y.shape, y.dtype) for y in (x, low, high)], Spec(x.shape, np.dtype(bool))


def _fits(x: Spec, low: Spec, high: Spec, *constants: Spec, function: Graph, **_: object) -> bool:
    are_doubles = x.dtype == low.dtype == high.dtype == np.float64
    return are_doubles and [y.spec for y in function.inputs] == [x, *constants]


searched = general(
    "searched",
    _search,
    takes(0, 0, 0, ..., function=GRAPH, solver=among(*_SOLVERS), options=_OPTIONS, fits=_fits),
    infer=_infer,
    batch=functions.one_by_one,
)


def search(
    problem: Problem,
    solver: str,
    x: ArrayLike,
    low: ArrayLike,
    high: ArrayLike,
    options: Mapping[str, Any],
) -> Found:
    """Options that are `None` keep SciPy's defaults."""
    starts = [ops.stop_gradient(doubles(y)) for y in (x, low, high)]
    function, constants = problem.closed(lambda f, args, x: doubles(f(fresh(x), *args)), starts[0])
    settings = functions.as_pairs({name: y for name, y in options.items() if y is not None})
    params = {"function": function, "solver": solver, "options": settings}
    return Found(*execute(searched, (*starts, *constants), params))


def cannot_stage(what: str, cure: str) -> Exception:
    """A compiled function then runs eagerly, which `vmap` cannot."""
    error = Untraceable if is_tracing() else NoRuleError
    return error(f"{what} cannot be traced or batched; {cure}")
