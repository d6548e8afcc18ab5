"""`solve_ivp` and `odeint`: from SciPy's call to the ops, and back to SciPy's result."""

from functools import partial
from typing import Any

import numpy as np
import scipy.integrate
from scipy.optimize import OptimizeResult

from autotape._autodiff.boundary import fresh
from autotape._compiler.tracing import Untraceable, is_tracing
from autotape._core import ArgumentError, EscapeError, NoRuleError
from autotape._core.execute import execute
from autotape._core.types import Array, ArrayLike, Func
from autotape._ops import primitives as ops
from autotape.numpy._conversion import array
from autotape.scipy._solvers.functions import Problem, as_pairs, as_plain, plain, posed, untensored
from autotape.scipy._solvers.ode_ops import ode, ode_steps
from autotape.scipy._solvers.roots import implicit

# They describe the Jacobian of this one system, not those of its derivatives.
_JACOBIAN_OPTIONS = {"jac", "jac_sparsity", "lband", "uband"}
_ODEINT_TOLERANCE = 1.49012e-8
_SUCCESS = {
    "message": "The solver reached the end of the interval.",
    "success": True,
    "status": 0,
    **dict.fromkeys(["sol", "t_events", "y_events", "nfev", "njev", "nlu"]),
}


def _as_real(y: Array, is_complex: bool) -> Array:
    return ops.cast(ops.join([ops.real(y), ops.imag(y)], 0) if is_complex else y, np.float64)


def _from_real(y: Array, is_complex: bool) -> Array:
    return y[: len(y) // 2] + y[len(y) // 2 :] * 1j if is_complex else y


def _times(t: ArrayLike) -> Array:
    return ops.cast(array(t), np.float64)


def _refuse(what: str, cure: str) -> NoRuleError:
    return NoRuleError(f"solve_ivp has no rule for `{what}` under `vmap`. {cure}")


class _Flow:
    """The solution from `y0` at `t0`. `evaluate(function, args, t, y)` calls the problem's rate."""

    def __init__(
        self, problem: Problem, evaluate: Func, t0: Array, y0: Array, settings: Any
    ) -> None:
        if y0.ndim != 1:
            raise ArgumentError(f"`y0` must be 1-dimensional, but has shape {y0.shape}")
        shape, is_complex = y0.shape, y0.dtype.kind == "c"

        def call(function: Func, args: object, t: Array, state: Array) -> Array:
            y = _from_real(fresh(state), is_complex)
            rate = np.ravel(array(evaluate(function, args, t, y)))
            return _as_real(rate if rate.shape == shape else ops.expand(rate, shape), is_complex)

        self.t0, self.start, self.is_complex = t0, _as_real(y0, is_complex), is_complex
        rate, self.constants = problem.closed(call, t0, self.start)
        if is_complex:
            settings = {name: np.tile(x, 2) if np.ndim(x) else x for name, x in settings.items()}
        self.params = {"rate": rate, "options": as_pairs(settings)}

    def at(self, t: ArrayLike, end: Array, known: object = None) -> Array:
        """The states at times `t` on the way to `end`. SciPy may have made them `known`."""
        t = _times(t)
        kernel = None if known is None else lambda *_, **params: _as_real(known, self.is_complex)
        operands = (self.start, self.t0, end, np.ravel(t), *self.constants)
        states = execute(ode, operands, self.params, kernel)
        return _from_real(states if t.ndim else states[:, 0], self.is_complex)

    def steps(self, end: Array) -> Array:
        """The times at which the solver stops. Counting first makes their number a guard."""
        operands = (self.start, self.t0, end, *self.constants)
        try:
            size = int(ode_steps(*operands, **self.params, size=0)[0])
        except EscapeError:
            raise _refuse("t_eval=None", "The number of steps varies: pass t_eval.") from None
        return ode_steps(*operands, **self.params, size=size)[1]


def _event_time(event: Func, args: Any, state_at: Any, time: object) -> Array:
    """The root that SciPy found of the event's function along the solution."""
    problem = Problem(lambda t: event(t, state_at(t, t), *args), ())
    if problem.solve_now(lambda: plain(problem.function(time))):
        return time
    return implicit(problem, time, {"found": True})[0]


def _follow_events(result: Any, events: Any, args: Any, state_at: Any) -> list[Array]:
    """Make the result's events differentiable; returns the last time of each that occurred."""
    ends = []
    for i, event in enumerate([events] if callable(events) else events):
        if times := [_event_time(event, args, state_at, time) for time in result.t_events[i]]:
            ends.append(times[-1])
            result.t_events[i] = array(times)
            result.y_events[i] = state_at(result.t_events[i], times[-1]).T
    return ends


def solve_ivp(
    fun: Func,
    t_span: Any,
    y0: ArrayLike,
    method: object = "RK45",
    t_eval: Any = None,
    dense_output: bool = False,
    events: object = None,
    vectorized: bool = False,
    args: Any = None,
    **options: object,
) -> Any:
    """`scipy.integrate.solve_ivp`, with a result whose `y` is differentiable.

    Derivatives reach `y0`, `t_span`, `t_eval`, `args` and whatever `fun` closes over. They are
    those of the exact solution at the times `t`, computed with the same method and tolerances.
    `fun` may jump only at fixed times: a jump that moves with `y` or a parameter gives a warning.
    `t_events`, `y_events` and `sol` are differentiable too; `sol` solves again at each call.

    Under `vmap`, pass `t_eval` and no `events`. There and in a compiled function, a failed solve
    raises an error, `jac` is not used, and `nfev`, `njev` and `nlu` are `None`.

    >>> from autotape.scipy.integrate import solve_ivp
    >>> def remaining(k):
    ...     return solve_ivp(lambda t, y: -k * y, (0, 2), [1.0], rtol=1e-8).y[0, -1]
    >>> round(float(at.grad(remaining)(0.0)), 6)
    -2.0
    """

    def scipys_call() -> Any:
        return scipy.integrate.solve_ivp(
            lambda *inputs: untensored(fun(*inputs)),
            untensored(t_span),
            untensored(y0),
            method,
            untensored(t_eval),
            dense_output,
            events,
            vectorized,
            args,
            **options,
        )

    problem = Problem(fun, () if args is None else args)
    if problem.solve_now(scipys_call):
        return problem.solution
    if events is not None and problem.solution is None:
        if is_tracing():
            raise Untraceable("solve_ivp finds a varying number of `events`")
        raise _refuse("events", "Their number varies: loop over the examples.")

    def evaluate(fun: Func, args: Any, t: Array, y: Array) -> Any:
        return fun(t, y[:, None] if vectorized else y, *args)

    settings = {"method": method, "rtol": 1e-3, "atol": 1e-6}
    settings.update({name: x for name, x in options.items() if name not in _JACOBIAN_OPTIONS})
    t0, t1 = map(_times, t_span)
    flow = _Flow(problem, evaluate, t0, array(y0), settings)
    result = problem.solution
    if result is None:
        result = OptimizeResult(_SUCCESS, t=t_eval)
        if t_eval is None:
            result.t = flow.steps(t1)
    elif events is not None:
        ends = _follow_events(result, events, problem.args, flow.at)
        if result.status == 1:
            t1 = max(ends, key=lambda t: abs(plain(t) - plain(t0)))
    if not result.success:
        t1 = result.t[-1] if len(result.t) else t0
    if dense_output:
        result.sol = partial(flow.at, end=t1)
    if t_eval is not None:
        result.t = _times(t_eval)[: len(result.t)].copy()
    elif len(result.t) > 1:  # the steps between the ends count as fixed times
        result.t = ops.join([t0[None], result.t[1:-1], t1[None]], 0)
    if problem.solution is None:
        result.y = flow.at(result.t, t1)
    elif len(result.t):
        result.y = flow.at(result.t, t1, known=result.y)
    return result


def odeint(func: Func, y0: Array, t: Array, *options: object, **named: object) -> Any:
    """`scipy.integrate.odeint`. Where it is differentiated, `solve_ivp` solves it by LSODA.

    >>> from autotape.scipy.integrate import odeint
    >>> round(float(at.grad(lambda k: odeint(lambda y, t: -k * y, 1.0, [0, 2])[-1, 0])(0.0)), 6)
    -2.0
    """
    problem, given = posed(scipy.integrate.odeint, (func, y0, t, *options), named)
    if problem.solve_now(lambda: scipy.integrate.odeint(**as_plain(given))):
        return problem.solution
    if given["full_output"] and problem.solution is None:
        raise NoRuleError("odeint has no rule for `full_output` under `vmap` or in a trace")

    def evaluate(func: Func, args: Any, t: Array, y: Array) -> Any:
        return func(t, y, *args) if given["tfirst"] else func(y, t, *args)

    settings = {x: _ODEINT_TOLERANCE if given[x] is None else given[x] for x in ("rtol", "atol")}
    settings.update(method="LSODA", max_step=given["hmax"] or np.inf)
    t = np.ravel(_times(t))
    y = _Flow(problem, evaluate, t[0], np.atleast_1d(array(y0)), settings).at(t, t[-1]).T
    return (y, problem.solution[1]) if given["full_output"] else y
