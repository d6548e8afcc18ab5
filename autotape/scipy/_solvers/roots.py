"""Roots and fixed points, differentiated by the implicit function theorem.

The rules are written in terms of the solution, which is differentiable in its turn, so they hold at
every order and do not depend on how the solver got there.
"""

from typing import Any

import numpy as np
import scipy.optimize

from autotape._autodiff.boundary import fresh
from autotape._autodiff.pullbacks import pull_back
from autotape._autodiff.transforms import jacrev, jvp
from autotape._compiler.control_ops.shared import push_through
from autotape._compiler.graph import GRAPH, Graph, maps
from autotape._core import NoRuleError, Spec
from autotape._core.execute import execute
from autotape._core.shapes import spec_of
from autotape._core.types import Array, ArrayLike, Func, Tangents
from autotape._ops import primitives as ops
from autotape._ops.families import general
from autotape._ops.parameters import FLAG, takes
from autotape.numpy._conversion import array
from autotape.scipy._solvers import functions
from autotape.scipy._solvers.functions import Problem, plain, posed, runner, untensored
from autotape.scipy._solvers.searches import cannot_stage, search

_OPTIONS = functions.settings_among("method tol options xtol maxiter found elementwise")
_FAR = 0.01  # from a root, relative to its size
_CLOSE = 1e-6  # a solver may stop this near and report a failure, for want of precision
_SINGULAR = (
    "Singular matrix: the equations at this root or minimum do not fix it, so it has no "
    "derivative. Remove redundant unknowns or constraints, or add a small smooth penalty."
)
_FAILED = (
    "a derivative was taken through a root that was not found, so it is not that of a solution. "
    "Check the residual, and try another starting point or method."
)


def _has_function(x0: Spec, *constants: Spec, function: Graph, **_: object) -> bool:
    return x0.dtype == np.float64 and maps(function, [x0, *constants], [x0])


def _solve(x0: Array, *constants: object, function: Any, fixed: bool, options: Any) -> Any:
    run, settings = runner(function), dict(options)
    if "found" in settings:  # SciPy has been run already, and x0 is its answer
        return x0, np.bool_(settings["found"])

    def evaluate(x: Array) -> Any:
        return run(np.reshape(x, x0.shape), *constants)[0]

    if fixed:
        return np.asarray(scipy.optimize.fixed_point(evaluate, x0, **settings))[()], np.True_
    settings["options"] = dict(settings["options"])
    result = scipy.optimize.root(evaluate, x0, **settings)
    return result.x.reshape(x0.shape)[()], np.bool_(result.success)


def _linearized(
    out: Array, constants: Any, function: Any, fixed: bool, options: Any
) -> tuple[Array, Array]:
    """The Jacobian of the residual, or its diagonal if that is all, and what is in doubt.

    A solver may claim success at a minimum of the residual, or be told not to report a failure.
    Newton's next step from such a point is long.
    """
    if isinstance(function, functions.Untraced):
        function.check()
    x, found = out

    def residual(x: Array) -> Array:
        value = function.replay(x, *constants)[0]
        return np.ravel(value - x if fixed else value)

    if dict(options).get("elementwise"):
        matrix = jvp(residual, (x,), (np.ones(x.shape),))[1]
    else:
        matrix = np.reshape(jacrev(residual)(x), (x.size, x.size))
    step = _solved(ops.stop_gradient(matrix), ops.stop_gradient(residual(x)))
    allowed = ops.where(found, _FAR, _CLOSE) * np.max(ops.magnitude(x), initial=1)
    return matrix, ops.logical_not(np.all(abs(step) <= allowed))


def _solved(matrix: Array, right: Array) -> Array:
    try:
        return right / matrix if matrix.ndim == 1 else np.linalg.solve(matrix, right)
    except np.linalg.LinAlgError as error:
        raise np.linalg.LinAlgError(_SINGULAR) from error


def _divided(change: Array, matrix: Array, failed: Array) -> Array:
    solved = np.reshape(_solved(matrix, -np.ravel(change)), change.shape)
    return ops.warn_where(solved, failed, message=_FAILED)


def _root_jvp(tangents: Tangents, out: Array, x0: Array, *constants: Array, **p: Any) -> Any:
    matrix, failed = _linearized(out, constants, **p)
    _, (change,) = push_through(p["function"], [out[0], *constants], [None, *tangents[1:]])
    return _divided(change, matrix, failed), None


def _root_vjp(g: Any, wanted: Any, out: Any, x0: Array, *constants: Array, **p: Any) -> Any:
    matrix, failed = _linearized(out, constants, **p)
    seed = _divided(g[0], matrix.T, failed)
    return pull_back(p["function"].replay, [out[0], *constants], [False, *wanted[1:]], [seed])


# The solution, and whether it was found.
implicit_root = general(
    "implicit_root",
    _solve,
    takes(0, ..., function=GRAPH, fixed=FLAG, options=_OPTIONS, fits=_has_function),
    infer=lambda x0, *constants, **params: (x0, spec_of(np.True_)),
    jvp=_root_jvp,
    vjp=_root_vjp,
    batch=functions.one_by_one,
)


def implicit(
    problem: Problem, x0: Array, settings: object, fixed: bool = False, paired: bool = False
) -> Any:
    """The solution and whether it was found. A `paired` function returns its Jacobian too."""

    def call(function: Func, args: Any, x: Array) -> Array:
        value = function(fresh(x), *args)
        value = array(value[0] if paired else value)
        if value.size != x.size or "c" in (value.dtype.kind, x.dtype.kind):
            raise NoRuleError(
                "a root has a derivative rule only with as many real equations as real unknowns, "
                f"not {value.size} of {value.dtype} for {x.size} of {x.dtype}"
            )
        return ops.cast(np.reshape(value, x.shape), x.dtype)

    function, constants = problem.closed(call, x0)
    params = {"function": function, "fixed": fixed, "options": functions.as_pairs(settings)}
    return execute(implicit_root, (x0, *constants), params)


def root(
    fun: Func,
    x0: ArrayLike,
    args: object = (),
    method: str = "hybr",
    jac: object = None,
    tol: float | None = None,
    callback: object = None,
    options: object = None,
) -> Any:
    """`scipy.optimize.root`, with a result whose `x` is differentiable.

    Derivatives reach `args` and whatever `fun` closes over. They solve with the dense Jacobian at
    the root, which must be square and invertible. Differentiating a failed solve warns.
    Under `vmap` and in a compiled function, the result has only `x`, `fun` and `success`, and `jac`
    and `callback` are not used.

    >>> from autotape.scipy.optimize import root
    >>> round(float(at.grad(lambda a: root(lambda x: x * x - a, 1.0).x[0])(4.0)), 6)
    0.25
    """
    args = args if isinstance(args, tuple) else (args,)
    paired = bool(jac) and not callable(jac)

    def evaluate(*inputs: object) -> Any:
        return tuple(map(untensored, fun(*inputs))) if paired else untensored(fun(*inputs))

    def scipys_call() -> Any:
        slope = (lambda *inputs: untensored(jac(*inputs))) if callable(jac) else jac
        return scipy.optimize.root(
            evaluate, untensored(x0), args, method, slope, tol, callback, options
        )

    problem = Problem(fun, args)
    if problem.solve_now(scipys_call):
        return problem.solution
    if result := problem.solution:
        result.x, _ = implicit(
            problem, plain(result.x), {"found": bool(result.success)}, paired=paired
        )
        return result
    start = np.ravel(array(x0)) if method.lower() in ("hybr", "lm") else array(x0)
    settings = {"method": method, "tol": tol, "options": options or {}}
    x, found = implicit(problem, ops.at_least_double(start), settings, paired=paired)
    residual = fun(fresh(x), *args)
    return scipy.optimize.OptimizeResult(
        x=x, success=found, fun=array(residual[0] if paired else residual)
    )


def fixed_point(
    func: Func,
    x0: ArrayLike,
    args: Any = (),
    xtol: float = 1e-8,
    maxiter: int = 500,
    method: str = "del2",
) -> Any:
    """`scipy.optimize.fixed_point`, differentiable in `args` and in whatever `func` closes over.

    A derivative solves with the dense Jacobian, however many iterations the solution took.

    >>> from autotape.scipy.optimize import fixed_point
    >>> round(float(at.grad(lambda a: fixed_point(lambda x: x / 2 + a, 0.0))(3.0)), 6)
    2.0
    """
    settings = {"xtol": xtol, "maxiter": maxiter, "method": method}

    def scipys_call() -> Any:
        return scipy.optimize.fixed_point(
            lambda *xs: untensored(func(*xs)), untensored(x0), args, **settings
        )

    problem = Problem(func, args)
    if problem.solve_now(scipys_call):
        return problem.solution
    if problem.solution is not None:
        return implicit(problem, plain(problem.solution), {"found": True}, fixed=True)[0]
    start = ops.at_least_double(array(x0))
    start = np.broadcast_arrays(start, array(func(fresh(start), *args)))[0]  # as iterating would
    return implicit(problem, start, settings, fixed=True)[0]


def _at_the_root(solver: Any) -> Func:
    """A root finder of SciPy's that returns the root, or with `full_output` a tuple it leads."""

    def solve(*args: object, **kwargs: object) -> Any:
        problem, given = posed(solver, args, kwargs)
        if problem.solve_now(lambda: solver(**functions.as_plain(given))):
            return problem.solution
        if problem.solution is None:
            if "a" not in given or given["full_output"]:
                raise cannot_stage(solver.__name__, "use `root` or a bracket, which can")
            ends = {name: given[name] for name in ("xtol", "rtol", "maxiter", "disp")}
            x = search(problem, solver.__name__, given["a"], given["a"], given["b"], ends).x
            return implicit(problem, x, {"found": True})[0]
        x, *report = problem.solution if given["full_output"] else [problem.solution]
        settings = {"found": _was_found(solver, report)}
        settings["elementwise"] = solver is scipy.optimize.newton
        x, _ = implicit(problem, ops.at_least_double(plain(x)), settings)
        return getattr(problem.solution, "_make", tuple)([x, *report]) if report else x

    solve.__name__ = solve.__qualname__ = solver.__name__
    solve.__doc__ = (
        f"`scipy.optimize.{solver.__name__}`, with a root that is differentiable as `root`'s is."
    )
    return solve


def _was_found(solver: object, report: list[Any]) -> bool:
    """Without `full_output`, SciPy itself raises or warns of a failure."""
    if not report:
        return True
    if solver is scipy.optimize.fsolve:
        return bool(report[1] == 1)
    return bool(np.all(getattr(report[0], "converged", report[0])))


bisect, brenth = _at_the_root(scipy.optimize.bisect), _at_the_root(scipy.optimize.brenth)
brentq, fsolve = _at_the_root(scipy.optimize.brentq), _at_the_root(scipy.optimize.fsolve)
newton, ridder = _at_the_root(scipy.optimize.newton), _at_the_root(scipy.optimize.ridder)
