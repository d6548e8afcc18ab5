"""Minima, differentiated as roots of the conditions that hold at one."""

import copy
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize

from autotape._autodiff.boundary import fresh
from autotape._autodiff.transforms import grad, hessian, jacfwd, jacrev
from autotape._core import NoRuleError
from autotape._core.types import Array, ArrayLike, Func, is_a
from autotape._ops import primitives as ops
from autotape.numpy._conversion import doubles, holds_tensor
from autotape.scipy._solvers.functions import Problem, as_plain, plain, posed, untensored
from autotape.scipy._solvers.roots import implicit
from autotape.scipy._solvers.searches import cannot_stage, search

_NEAR = 1e-3  # a limit further from the solution than this, relative to its size, does not bind
_NEED_DERIVATIVES = {"newton-cg", "dogleg", "trust-ncg", "trust-krylov", "trust-exact"}
_LOSSES: dict[str, Func] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (np.sqrt(1 + z) - 1),
    "huber": lambda z: ops.where(z <= 1, z, 2 * np.sqrt(np.maximum(z, 1)) - 1),
    "cauchy": np.log1p,
    "arctan": np.arctan,
}


class _Limit(NamedTuple):
    """`low <= value(x) <= high`. `None` is no limit."""

    value: Func
    low: Any
    high: Any


def _ends(given: Any, missing: float, like: Array) -> Array:
    if is_a(given, list | tuple):
        given = [missing if end is None else end for end in given]
    return np.broadcast_to(doubles(missing if given is None else given), like.shape)


def _evaluated(limits: Sequence[_Limit], x: Array) -> list[Array]:
    """The values, the lower limits and the upper limits, each as one vector."""
    values = [np.ravel(doubles(limit.value(fresh(x)))) for limit in limits]
    lows = [_ends(limit.low, -np.inf, y) for limit, y in zip(limits, values)]
    highs = [_ends(limit.high, np.inf, y) for limit, y in zip(limits, values)]
    return [np.concatenate(parts) for parts in (values, lows, highs)]


def _slack(limits: Sequence[_Limit], x: Array) -> Array:
    """How far inside its nearer limit each value is."""
    values, low, high = _evaluated(limits, x)
    is_low = (values - low <= high - values) | (low == high)
    end = ops.where(is_low, low, high)
    slack = ops.where(is_low, 1.0, -1.0) * (values - ops.where(np.isfinite(end), end, 0.0))
    return ops.where(np.isfinite(end), slack, np.finfo(float).max)


def _binding(objective: Func, limits: Sequence[_Limit], x: Array) -> tuple[Array, Array]:
    """Which limits bind at the minimum `x`, and their Lagrange multipliers.

    A solver stops a little short of a limit, and a free minimum may lie close to one. So a limit
    binds if the slope that it holds back would carry a Newton step across it.
    """
    _, low, high = _evaluated(limits, x)
    slack, normals = _slack(limits, x), jacrev(lambda x: _slack(limits, x))(x)
    squares = np.sum(normals**2, 1)
    is_near = (low == high) | (slack <= _NEAR * np.sqrt(squares) * np.max(abs(x), initial=1))
    normals, slack = normals * is_near[:, None], ops.where(is_near, slack, 0.0)
    multipliers = np.linalg.pinv(normals.T) @ grad(objective)(x)
    curvatures = abs(np.sum(normals @ hessian(objective)(x) * normals, 1))
    is_held = multipliers * squares**2 > curvatures * np.maximum(slack, 0)
    binds = (low == high) | (is_near & is_held)
    return binds, ops.stop_gradient(multipliers * binds)


def _at_the_minimum(
    problem: Problem, objective: Func, limits: Sequence[_Limit], x: Array, found: bool
) -> Array:
    """The vector `x`, with the derivative that keeps the Lagrangian's slope at zero."""
    problem.args = ()
    if not limits:
        problem.function = grad(objective)
        return implicit(problem, x, {"found": found})[0]
    n, (binds, multipliers) = x.size, _binding(objective, limits, x)

    def conditions(unknowns: Array) -> Array:
        def held(x: Array) -> Array:
            return ops.where(binds, _slack(limits, x), 0.0)

        x, forces = unknowns[:n], unknowns[n:]
        slope = grad(lambda x: objective(x) - forces @ held(x))(x)
        return np.concatenate([slope, ops.where(binds, held(x), forces)])

    problem.function = conditions
    return implicit(problem, np.concatenate([x, multipliers]), {"found": found})[0][:n]


def _bounds(bounds: Any) -> list[_Limit]:
    if bounds is None:
        return []
    ends = (bounds.lb, bounds.ub) if isinstance(bounds, optimize.Bounds) else zip(*bounds)
    return [_Limit(lambda x: x, *ends)]


def _constraint(given: Any) -> _Limit:
    if isinstance(given, optimize.LinearConstraint):
        matrix = given.A.toarray() if hasattr(given.A, "toarray") else given.A
        return _Limit(lambda x: matrix @ x, given.lb, given.ub)
    if isinstance(given, optimize.NonlinearConstraint):
        return _Limit(given.fun, given.lb, given.ub)
    high = 0.0 if given["type"].lower() == "eq" else None
    return _Limit(lambda x: given["fun"](x, *given.get("args", ())), 0.0, high)


def _plain_nest(x: Any) -> Any:
    """Limits and paired results, whose `None`s and ragged parts no array could hold."""
    if type(x) in (list, tuple):
        return type(x)(map(_plain_nest, x))
    if is_a(x, optimize.Bounds | optimize.LinearConstraint | optimize.NonlinearConstraint):
        x = copy.copy(x)  # SciPy changes the one that it is given
        vars(x).update(_plain_nest(vars(x)))
    if type(x) is dict:
        return {key: item if key == "args" else _plain_nest(item) for key, item in x.items()}
    return (lambda *inputs: _plain_nest(x(*inputs))) if inspect.isroutine(x) else untensored(x)


def _call(solver: Func, given: Mapping[str, Any], nested: str) -> Callable[[], Any]:
    """SciPy's own call. The function that comes first may return nests too."""

    def call() -> Any:
        first, function = next(iter(given.items()))
        apart = {name: _plain_nest(given[name]) for name in nested.split()}
        apart[first] = lambda *inputs, **options: _plain_nest(function(*inputs, **options))
        # An object such as `BFGS()` is passed on, and a callback keeps its signature.
        rest = {name: x for name, x in given.items() if name not in apart}
        needy = {k: x for k, x in rest.items() if holds_tensor(x) or inspect.isroutine(x)}
        needy.pop("callback", None)
        return solver(**rest | as_plain(needy) | apart)

    return call


def _scalar(value: ArrayLike) -> Array:
    return np.reshape(doubles(value), ())


def minimize(*args: Any, **kwargs: Any) -> Any:
    """`scipy.optimize.minimize`, with a result whose `x` and `fun` are differentiable.

    Derivatives reach `args`, the limits, and whatever the objective and the constraints close over.
    They solve with the dense Hessian at the minimum, and are as exact as the minimum is. The result
    then has no `hess_inv`; under `vmap` and in a compiled function, only `x`, `fun` and `success`.

    >>> from autotape.scipy.optimize import minimize
    >>> best = lambda a: minimize(lambda x: np.sum((x - a**2) ** 2), [0.0]).x[0]
    >>> round(float(at.grad(best)(3.0)), 4)
    6.0
    """
    problem, given = posed(optimize.minimize, args, kwargs, calls_back=True)
    if problem.solve_now(_call(optimize.minimize, given, "bounds constraints")):
        return problem.solution
    constraints = given["constraints"] or ()
    constraints = constraints if is_a(constraints, list | tuple) else [constraints]
    bounds, others = _bounds(given["bounds"]), list(map(_constraint, constraints))

    def objective(x: Array) -> Array:
        value = given["fun"](fresh(x), *given["args"])
        return _scalar(value[0] if given["jac"] is True else value)

    if result := problem.solution:
        x, found = plain(result.x), bool(result.success)
        for name in result.keys() & {"hess_inv", "hess"}:  # they would be silent constants
            del result[name]
    else:
        if callable(given["method"]) or str(given["method"]).lower() in _NEED_DERIVATIVES:
            raise cannot_stage("this method of minimize", "leave `method` out")
        start = np.atleast_1d(doubles(given["x0"]))
        _, low, high = _evaluated([*(bounds or _bounds([(None, None)])), *others], start)
        whole = Problem(
            lambda x: (
                np.concatenate([objective(x)[None], *_evaluated(others, x)[:1]])
                if others
                else objective(x)[None]
            ),
            (),
            calls_back=True,
        )
        options = {name: given[name] for name in ("method", "tol", "options")}
        options |= {"bounded": bool(bounds), "jac": "3-point" if given["jac"] else None}
        x, _, _, success = search(whole, "minimize", start, low, high, options)
        result, found = optimize.OptimizeResult(success=np.all(success)), True
    result.x = _at_the_minimum(problem, objective, bounds + others, x, found)
    result.fun = objective(result.x)
    return result


def minimize_scalar(*args: Any, **kwargs: Any) -> Any:
    """`scipy.optimize.minimize_scalar`, differentiable as `minimize` is."""
    problem, given = posed(optimize.minimize_scalar, args, kwargs, calls_back=True)
    if problem.solve_now(_call(optimize.minimize_scalar, given, "bounds bracket")):
        return problem.solution
    bounds = [] if given["bounds"] is None else _bounds([given["bounds"]])

    def objective(x: Array) -> Array:
        return _scalar(given["fun"](x[0], *given["args"]))

    if result := problem.solution:
        x, found = plain(result.x), bool(result.success)
    else:
        ends = given["bounds"] if bounds else given["bracket"]
        options = {name: given[name] for name in ("method", "tol", "options")}
        options |= {"bounded": bool(bounds), "points": 0 if ends is None else len(ends)}
        ends = (0.0, 1.0) if ends is None else ends
        x, _, _, success = search(problem, "minimize_scalar", ends[1], ends[0], ends[-1], options)
        result, found = optimize.OptimizeResult(success=success), True
    x = _at_the_minimum(problem, objective, bounds, np.reshape(doubles(x), 1), found)
    result.x, result.fun = x[0], objective(x)
    return result


def least_squares(*args: Any, **kwargs: Any) -> Any:
    """`scipy.optimize.least_squares`, with `x`, `fun`, `cost` and `jac` differentiable.

    The derivatives are those of `minimize`, and so use the full Hessian, not Gauss and Newton's.
    With a robust `loss`, the result then has no `jac`.
    """
    problem, given = posed(optimize.least_squares, args, kwargs, calls_back=True)
    if problem.solve_now(_call(optimize.least_squares, given, "bounds")):
        return problem.solution
    if callable(given["loss"]):
        raise NoRuleError("least_squares has a derivative rule only for a `loss` given by name")
    ends = given["bounds"]
    ends = (ends.lb, ends.ub) if isinstance(ends, optimize.Bounds) else ends
    is_free = not holds_tensor(ends) and not any(np.isfinite(end).any() for end in ends)
    limit = _Limit(lambda x: x, *ends)

    def residuals(x: Array) -> Array:
        values = given["fun"](fresh(x), *given["args"], **(given["kwargs"] or {}))
        return np.atleast_1d(doubles(values))

    def cost(x: Array) -> Array:
        scale = given["f_scale"]
        return np.sum(_LOSSES[given["loss"]]((residuals(x) / scale) ** 2)) * scale**2 / 2

    if result := problem.solution:
        x, found = plain(result.x), bool(result.success)
        del result["jac"]
    else:
        start = np.atleast_1d(doubles(given["x0"]))
        names = "method ftol xtol gtol x_scale loss f_scale diff_step max_nfev".split()
        options = {name: untensored(given[name]) for name in names}
        options["jac"] = "3-point" if callable(given["jac"]) else given["jac"]
        low, high = _evaluated([limit], start)[1:]
        x, _, _, success = search(
            Problem(residuals, (), calls_back=True), "least_squares", start, low, high, options
        )
        result, found = optimize.OptimizeResult(success=np.all(success)), True
    result.x = _at_the_minimum(problem, cost, [] if is_free else [limit], x, found)
    result.fun, result.cost = residuals(result.x), cost(result.x)
    if given["loss"] == "linear":
        result.jac = jacfwd(residuals)(result.x)
    return result
