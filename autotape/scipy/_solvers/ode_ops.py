"""An initial value problem as ops.

Derivatives solve differential equations of their own, with their own error control: the steps that
suit a solution at rest would not suit its derivative. Forward mode appends the tangent to the
state. Reverse mode integrates the adjoint along the stored solution, since the solution itself may
be unstable backwards in time. The operands are `y0, t0, t1, times, *constants`, in double
precision, and `rate` maps `t, y, *constants` to the derivative of `y`.
"""

from typing import Any

import numpy as np
import scipy.integrate
import scipy.sparse

from autotape._autodiff.pullbacks import pull_back
from autotape._compiler.control import scan
from autotape._compiler.control_ops.lists import pick, present, spread
from autotape._compiler.control_ops.shared import pull_through, push_through
from autotape._compiler.graph import GRAPH, Graph, maps
from autotape._core import Op, Spec, StateError
from autotape._core.shapes import spec_of
from autotape._core.types import Array, ArrayLike, Cotangent, Flags, Tangents
from autotape._ops import primitives as ops
from autotape._ops.families import general
from autotape._ops.parameters import FLAG, SIZE, each, takes
from autotape.scipy._solvers.functions import derived, one_by_one, runner, settings_among
from autotape.scipy._solvers.jumps import has_moving_jump, may_jump

_DOUBLE = np.dtype(np.float64)
_TIME = Spec((), _DOUBLE)
_OPTIONS = settings_among("method rtol atol first_step min_step max_step lband uband")
_JUMPS = (
    "the right-hand side of a differential equation jumps (or, for a second derivative, has a "
    "kink) at a time that depends on `y` or on what is differentiated, and the derivative lacks "
    "the effect of that time. Smooth it, or stop there with a terminal event and give each "
    "side a right-hand side of its own."
)


def _has_rate(y0: Spec, t0: Spec, t1: Spec, *constants: Spec, rate: Graph, **_: object) -> bool:
    is_vector = y0 == (y0.shape[:1], _DOUBLE)
    return is_vector and t0 == t1 == _TIME and maps(rate, [_TIME, y0, *constants], [y0])


def _has_times(y0: Spec, t0: Spec, t1: Spec, times: Spec, *constants: Spec, **params: Any) -> bool:
    return times.ndim == 1 and _has_rate(y0, t0, t1, *constants, **params)


def _has_pull(g: Spec, *operands: Spec, pull: Graph, flags: Flags, **params: Any) -> bool:
    y0, constants = operands[0], operands[4:]
    terms = [x for x, flag in zip(constants, flags, strict=True) if flag]
    return _has_times(*operands, **params) and maps(pull, [y0, _TIME, y0, *constants], [y0, *terms])


def _integrate(rate: Any, span: Any, y0: ArrayLike, options: Any, **more: Any) -> Any:
    solution = scipy.integrate.solve_ivp(rate, span, y0, **dict(options), **more)
    if not solution.success:
        raise StateError(f"solve_ivp failed, on the problem or its derivative: {solution.message}")
    return solution


def _forward(rate: object, y0: Array, span: Any, constants: Any, options: Any, **more: Any) -> Any:
    run = runner(rate)
    return _integrate(lambda t, y: run(np.float64(t), y, *constants)[0], span, y0, options, **more)


def _derivative_tolerance(options: dict[str, Any]) -> float:
    """`atol` is in the state's units, and derivatives are scaled to start near 1."""
    atol = np.ravel(options["atol"])
    return float(np.min(atol[atol > 0], initial=1e-3 * np.min(options["rtol"])))


def _steps(y0: Any, t0: Any, t1: Any, *constants: Any, rate: Any, options: Any, size: int) -> Any:
    times = _forward(rate, y0, (t0, t1), constants, options).t
    return np.intp(len(times)), np.resize(times, size)


# How many times the solver stops at, and the first `size` of them.
ode_steps = general(
    "ode_steps",
    _steps,
    takes(1, 0, 0, ..., rate=GRAPH, options=_OPTIONS, size=SIZE, fits=_has_rate),
    infer=lambda *specs, rate, options, size: (spec_of(np.intp(0)), Spec((size,), _DOUBLE)),
    batch=one_by_one,
)


def _solve(y0: Any, t0: Any, t1: Any, times: Any, *constants: Any, rate: Any, options: Any) -> Any:
    if t0 == t1 or not len(times):
        return np.repeat(y0[:, None], len(times), 1)
    direction = np.sign(t1 - t0)
    ordered, places = np.unique(direction * times, return_inverse=True)
    return _forward(rate, y0, (t0, t1), constants, options, t_eval=direction * ordered).y[:, places]


def _jumps(y0: Any, t0: Any, t1: Any, *constants: Any, rate: Any, flags: Any, options: Any) -> Any:
    if t0 == t1 or not len(y0):
        return np.False_
    solution = _forward(rate, y0, (t0, t1), constants, options, dense_output=True)
    with np.errstate(all="ignore"):
        return np.bool_(has_moving_jump(solution, rate, constants, flags, dict(options)["atol"]))


# Whether the rate jumps at a time that depends on the state or on a flagged constant.
ode_jumps = general(
    "ode_jumps",
    _jumps,
    takes(1, 0, 0, ..., rate=GRAPH, flags=each(FLAG), options=_OPTIONS, fits=_has_rate),
    infer=lambda *specs, **params: spec_of(np.True_),
    batch=one_by_one,
)


def _checked(derivative: Array, operands: Any, moving: Any, rate: Any, options: object) -> Array:
    """`derivative`, with a warning if it lacks the term of a jump."""
    if not may_jump(rate):
        return derivative
    y0, t0, t1, _, *constants = map(ops.stop_gradient, operands)
    flags = (any(moving[:2]), *moving[4:])
    jumps = ode_jumps(y0, t0, t1, *constants, rate=rate, flags=flags, options=options)
    return ops.warn_where(derivative, jumps, message=_JUMPS)


def _rates(rate: Any, times: Array, ys: Array, constants: Any) -> Array:
    _, rates = scan(lambda _, at: (None, rate.replay(*at, *constants)[0]), None, (times, ys.T))
    return rates.T


def _with_tangent(tangents: Tangents, *operands: Array, rate: Any, options: Any) -> list[Array]:
    """The solution and its tangent, from one solve of twice the size."""
    (y0, t0, t1, times, *constants), (t_y0, t_t0, _, t_times, *t_constants) = operands, tangents
    size, moving, count = y0.shape[0], present(t_constants), len(constants)
    t_y0 = ops.zeros(y0) if t_y0 is None else t_y0
    if t_t0 is not None:
        t_y0 = t_y0 - rate.replay(t0, y0, *constants)[0] * t_t0
    given = [t_y0, *pick(moving, t_constants)]
    scale = ops.stop_gradient(np.max(ops.join([abs(np.ravel(t)) for t in given], 0)))
    scale = ops.where(scale > 0, scale, 1.0)
    start, directions = ops.join([y0, t_y0 / scale], 0), [t / scale for t in given[1:]]

    def both_rates(t: Array, state: Array, *rest: Array) -> list[Array]:
        own = rest[:count]
        changes = [ops.cast(change, x.dtype) for change, x in zip(rest[count:], pick(moving, own))]
        along = [None, state[size:], *spread(moving, changes)]
        (value,), (tangent,) = push_through(rate, [t, state[:size], *own], along)
        return [ops.join([value, tangent], 0)]

    settings = dict(options)
    atol = np.broadcast_to(settings["atol"], size).tolist()
    settings["atol"] = (*atol, *[_derivative_tolerance(settings)] * size)
    settings["rtol"] = float(np.min(settings["rtol"]))
    both = derived(rate, both_rates, [spec_of(x) for x in (t0, start, *constants, *directions)])
    states = ode(
        start, t0, t1, times, *constants, *directions, rate=both, options=(*settings.items(),)
    )
    ys, tangent = states[:size], states[size:] * scale
    if t_times is not None:
        tangent = tangent + _rates(rate, times, ys, constants) * t_times
    return [ys, tangent]


def _ode_jvp(tangents: Any, out: Array, *operands: Array, rate: Any, options: Any) -> Array:
    _, tangent = _with_tangent(tangents, *operands, rate=rate, options=options)
    return _checked(tangent, operands, present(tangents), rate, options)


def _ode_vjp(g: Array, wanted: Any, out: Array, *operands: Array, rate: Any, options: Any) -> Any:
    (y0, t0, _, times, *constants), flags = operands, tuple(wanted[4:])
    g = _checked(g, operands, wanted, rate, options)

    def pull(g: Array, *inputs: Array) -> list[Array]:
        return pull_through(rate, inputs, [False, True, *flags], [g])

    pulled = derived(rate, pull, [spec_of(x) for x in (y0, t0, y0, *constants)])
    g_y0, *g_constants = ode_adjoint(
        g, *operands, rate=rate, pull=pulled, flags=flags, options=options
    )
    g_t0 = -np.sum(g_y0 * rate.replay(t0, y0, *constants)[0]) if wanted[1] else None
    g_times = np.sum(g * _rates(rate, times, out, constants), 0) if wanted[3] else None
    return [g_y0 if wanted[0] else None, g_t0, None, g_times, *spread(flags, g_constants)]


ode: Op = general(
    "ode",
    _solve,
    takes(1, 0, 0, 1, ..., rate=GRAPH, options=_OPTIONS, fits=_has_times),
    infer=lambda y0, t0, t1, times, *constants, **params: Spec((*y0.shape, *times.shape), _DOUBLE),
    jvp=_ode_jvp,
    vjp=_ode_vjp,
    batch=one_by_one,
)


def _as_doubles(x: Array) -> Any:
    return np.ascontiguousarray(x, complex if x.dtype.kind == "c" else float).ravel().view(float)


def _adjoint(g: Cotangent, *operands: Any, rate: Any, pull: Any, flags: Flags, options: Any) -> Any:
    y0, t0, t1, times, *constants = operands
    likes, run, settings = [y0, *pick(flags, constants)], runner(pull), dict(options)
    edges = np.cumsum([_as_doubles(x).size for x in likes])
    state, scale = np.zeros(edges[-1]), np.abs(g).max(initial=0)
    if not np.isfinite(scale):
        state += np.nan
    elif scale and t0 == t1:
        state[: len(y0)] = g.sum(1) / scale
    elif scale:
        path = _forward(rate, y0, (t0, t1), constants, options, dense_output=True).sol
        # A float32 constant's cotangent is rounded to float32, and no step can resolve that noise.
        noise = 10 * max(float(np.finfo(x.dtype).eps) for x in likes)
        rtol = max(np.min(settings["rtol"]), noise)
        settings.update(atol=_derivative_tolerance(settings), rtol=rtol)
        settings.pop("first_step", None)

        def backward(t: float, state: Any) -> Any:
            terms = run(state[: len(y0)], np.float64(t), path(t), *constants)
            return -np.concatenate([_as_doubles(term) for term in terms])

        def jacobian(t: float, state: Any) -> Any:
            """The equation is linear, and does not read the constants' cotangents."""
            matrix = scipy.sparse.csc_array(np.array([backward(t, e) for e in np.eye(len(y0))]).T)
            matrix.resize(len(state), len(state))
            return matrix

        if settings["method"] in ("Radau", "BDF") and len(state) > len(y0) + 100:
            settings["jac"] = jacobian
        seen = np.flatnonzero(g.any(0))
        seen = seen[np.argsort((t0 - t1) * times[seen])]
        for k, until in zip(seen, [*times[seen[1:]], t0]):
            state[: len(y0)] += g[:, k] / scale
            if until != times[k]:
                span = times[k], until
                state = _integrate(backward, span, state, settings, t_eval=[until]).y[:, 0]
    return tuple(
        (part.view(complex) if x.dtype.kind == "c" else part).astype(x.dtype).reshape(x.shape)[()]
        for part, x in zip(np.split(state * scale, edges[:-1]), likes)
    )


# The adjoint is the gradient of `g` times the solution, so its derivatives are the gradient of `g`
# times the solution's tangent.


def _adjoint_jvp(tangents: Tangents, out: Array, g: Array, *operands: Array, **p: Any) -> Any:
    wanted = [True, False, False, False, *p["flags"]]

    def both(*operands: Array) -> list[Array]:
        return _with_tangent(tangents[1:], *operands, rate=p["rate"], options=p["options"])

    return tuple(pick(wanted, pull_back(both, operands, wanted, [tangents[0], g])))


def _adjoint_vjp(gs: Any, wanted: Flags, out: Array, g: Array, *operands: Array, **p: Any) -> Any:
    along = spread([True, False, False, False, *p["flags"]], gs)

    def tangent(*operands: Array) -> list[Array]:
        return _with_tangent(along, *operands, rate=p["rate"], options=p["options"])[1:]

    found = (
        pull_back(tangent, operands, wanted[1:], [g]) if any(wanted[1:]) else [None] * len(operands)
    )
    return [tangent(*operands)[0] if wanted[0] else None, *found]


ode_adjoint: Op = general(
    "ode_adjoint",
    _adjoint,
    takes(
        2,
        1,
        0,
        0,
        1,
        ...,
        rate=GRAPH,
        pull=GRAPH,
        flags=each(FLAG),
        options=_OPTIONS,
        fits=_has_pull,
    ),
    infer=lambda g, y0, t0, t1, times, *constants, flags, **params: (y0, *pick(flags, constants)),
    jvp=_adjoint_jvp,
    vjp=_adjoint_vjp,
    batch=one_by_one,
)
