"""`scipy.optimize.elementwise`: a root or a minimum for each element."""

import functools
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult, elementwise

from autotape._autodiff.boundary import fresh
from autotape._autodiff.transforms import grad
from autotape._core.shapes import broadcast_shapes
from autotape._core.types import Array, Func
from autotape.numpy._conversion import doubles
from autotape.numpy._counterparts import stands_in_for
from autotape.scipy._solvers.functions import Problem, as_plain, plain, posed, untensored
from autotape.scipy._solvers.roots import implicit
from autotape.scipy._solvers.searches import Found, cannot_stage, search

_OPTIONS = ("tolerances", "maxiter", "xmin", "xmax", "factor")


def _solve_now(solver: Func, problem: Problem, given: dict[str, Any]) -> bool:
    def call() -> Any:
        options = as_plain({name: x for name, x in given.items() if name not in ("init", "args")})
        f = options.pop("f")
        for name in given.keys() & {"init", "args"}:  # their parts broadcast
            options[name] = tuple(map(untensored, given[name]))
        return solver(f, *[options.pop(name) for name in list(given)[1:2]], **options)

    return problem.solve_now(call)


def _search(
    solver: Func, problem: Problem, given: dict[str, Any], *starts: Any, **more: Any
) -> Found:
    shape = broadcast_shapes(*[doubles(x).shape for x in (*starts, *given["args"])])
    options = {name: untensored(given[name]) for name in _OPTIONS if name in given}
    x, low, high = (np.broadcast_to(doubles(start), shape) for start in starts)
    return search(problem, solver.__name__, x, low, high, options | more)


def _finder(solver: Func) -> Func:
    @functools.wraps(solver)
    def find(*args: Any, **kwargs: Any) -> Any:
        problem, given = posed(solver, args, kwargs, calls_back=True)
        if _solve_now(solver, problem, given):
            return problem.solution
        f, init = given["f"], given["init"]
        if result := problem.solution:
            x, found = doubles(plain(result.x)), bool(np.all(result.success))
            del result["f_bracket"]  # it would be a silent constant
        else:
            x, _, _, success = _search(solver, problem, given, init[1], init[0], init[-1])
            result, found = OptimizeResult(success=success), True

        def slope(x: Array, *args: object) -> Array:
            return grad(lambda x: np.sum(f(x, *args)))(x)

        problem.function = slope if solver is elementwise.find_minimum else f
        result["x"] = implicit(problem, x, {"found": found, "elementwise": True})[0]
        result["f_x"] = f(fresh(result.x), *given["args"])
        return result

    return find


def _bracketer(solver: Func, *names: str) -> Func:
    """A bracket is a place to start from, and has no derivative."""

    @functools.wraps(solver)
    def bracket(*args: Any, **kwargs: Any) -> Any:
        problem, given = posed(solver, args, kwargs, calls_back=True)
        if _solve_now(solver, problem, given):
            return problem.solution
        if not (result := problem.solution):
            starts = {name: given[name] for name in names if given[name] is not None}
            if list(starts) != list(names[: len(starts)]):
                raise cannot_stage(f"{solver.__name__} with xr0 alone", "give xl0 too")
            points = [starts.get(name, given[names[0]]) for name in ("xm0", "xl0", "xr0")]
            x, low, high, success = _search(solver, problem, given, *points, points=len(starts))
            ends = (low, x, high) if "xm0" in names else (low, high)
            result = OptimizeResult(bracket=ends, success=success)
        result["f_bracket"] = tuple(given["f"](fresh(x), *given["args"]) for x in result.bracket)
        return result

    return bracket


for _solver in (elementwise.find_root, elementwise.find_minimum):
    stands_in_for(_solver)(_finder(_solver))
stands_in_for(elementwise.bracket_root)(_bracketer(elementwise.bracket_root, "xl0", "xr0"))
stands_in_for(elementwise.bracket_minimum)(
    _bracketer(elementwise.bracket_minimum, "xm0", "xl0", "xr0")
)
