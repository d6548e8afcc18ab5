"""`quad`, differentiated under the integral sign and by Leibniz's rule at the limits."""

import contextlib
import functools
import math
from typing import Any

import numpy as np
from scipy import integrate

from autotape._autodiff.boundary import fresh
from autotape._autodiff.transforms import jacrev
from autotape._compiler.graph import GRAPH, Graph, maps
from autotape._core import NoRuleError, Spec
from autotape._core.execute import execute
from autotape._core.shapes import spec_of
from autotape._core.types import Array, ArrayLike, Arrays, Data, Flags, Func, Tangents
from autotape._ops import primitives as ops
from autotape._ops.families import general
from autotape._ops.parameters import SHAPE, takes
from autotape.numpy._conversion import doubles, holds_tensor
from autotape.scipy._solvers import functions
from autotape.scipy._solvers.functions import Callee, Problem, as_plain, posed
from autotape.scipy._solvers.searches import cannot_stage

_SETTINGS = "epsabs epsrel limit points weight wvar maxp1 limlst"
_STEP = 2e-3  # of the differences that look for a jump, relative to the constant
_TINY = 1e-9
_JUMPS = (
    "the derivative of this integral differs from its differences. If the integrand jumps at a "
    "place that moves, split the integral there; if it is infinite there, change the variable."
)
_SINGULAR = (
    "the integrand is infinite at a limit that moves, so its derivative cannot be found this way. "
    "Change the variable so that the limits are fixed."
)


def _integrate(
    a: Data, b: Data, *constants: Data, function: Callee, shape: Any, options: Any
) -> tuple[Data, Data]:
    """Each element takes its own steps, and they share the evaluations that they have in common."""
    if dict(options).get("probing"):  # with other constants, the integrand may have no value
        with contextlib.suppress(ValueError, ArithmeticError), np.errstate(all="ignore"):
            quiet = (*options[:-1], ("full_output", True))
            return _integrate(a, b, *constants, function=function, shape=shape, options=quiet)
        return np.float64(np.nan), np.float64(np.nan)
    run = functions.checked_runner(function)
    values = functools.cache(lambda x: np.array(run(np.float64(x), *constants)[0]).ravel())
    pairs = [
        integrate.quad(lambda x, i=i: values(x)[i], a, b, **dict(options))
        for i in range(math.prod(shape))
    ]
    return tuple(np.reshape([pair[i] for pair in pairs], shape)[()] for i in (0, 1))  # type: ignore[return-value]


def _may_jump(function: Callee) -> bool:
    if not isinstance(function, Graph):
        return True
    return any(x.op.jumps or x.op.compares or x.op is ops.absolute for x in function.nodes)


def _at_limit(
    end: Array, other: Array, constants: Arrays, function: Callee, options: Any, **_: object
) -> Array:
    """The integrand just inside: at the limit itself it may jump, or round out of its domain."""
    if "weight" in dict(options):
        raise NoRuleError("quad with a `weight` has no derivative rule in its limits")
    is_finite = np.isfinite(end)
    end, inward = ops.where(is_finite, end, 0.0), np.sign(ops.stop_gradient(other - end))
    step = 8 * inward * np.spacing(abs(ops.stop_gradient(end)) + _TINY)
    near, further = (function.replay(end + k * step, *constants)[0] for k in (1, 1e4))
    near = ops.warn_where(
        near, is_finite & (abs(near) > 1.1 * abs(further) + _TINY), message=_SINGULAR
    )
    return ops.where(is_finite, near, 0.0)


def _in_constant(i: int, out: Any, a: Array, b: Array, constants: Arrays, **p: Any) -> Array:
    """The Jacobian of the integral in one of the constants."""
    function, c = p["function"], constants[i]
    if c.dtype.kind == "c":
        raise NoRuleError("quad has a derivative rule only in real parameters")

    def slopes(x: Array, *given: Array) -> list[Array]:
        whole = jacrev(lambda c: function.replay(x, *given[:i], c, *given[i + 1 :])[0])
        return [doubles(whole(given[i]))]

    derived = functions.derived(function, slopes, list(map(spec_of, (a, *constants))))
    params = {"function": derived, "shape": (*p["shape"], *c.shape), "options": p["options"]}
    jacobian = quadrature(a, b, *constants, **params)[0]
    if p["shape"] or not _may_jump(function):
        return jacobian
    a, b, value, error, *fixed = map(ops.stop_gradient, (a, b, *out, *constants))
    step = _STEP * (abs(fixed[i]) + _STEP) * np.cos(np.arange(c.size)).reshape(c.shape)
    p["options"] += (("probing", True),)
    less, more = (
        quadrature(a, b, *fixed[:i], ops.cast(fixed[i] + k * step, c.dtype), *fixed[i + 1 :], **p)
        for k in (-1, 1)
    )
    expected = np.sum(ops.stop_gradient(jacobian) * step)
    allowed = 0.01 * abs(expected) + abs(more[0] + less[0] - 2 * value) + error + less[1] + more[1]
    is_off = abs((more[0] - less[0]) / 2 - expected) > allowed + 1e-12 * abs(value)
    return ops.warn_where(jacobian, is_off, message=_JUMPS)


def _jacobians(wanted: Flags, out: Any, a: Array, b: Array, *constants: Array, **p: Any) -> Any:
    if wanted[0]:
        yield 0, -_at_limit(a, b, constants, **p)
    if wanted[1]:
        yield 1, _at_limit(b, a, constants, **p)
    for i in np.flatnonzero(wanted[2:]).tolist():
        yield i + 2, _in_constant(i, out, a, b, constants, **p)


def _jvp(tangents: Tangents, out: Any, *inputs: Array, **p: Any) -> Any:
    parts = _jacobians([t is not None for t in tangents], out, *inputs, **p)
    return sum(np.tensordot(slope, tangents[i], inputs[i].ndim) for i, slope in parts), None


def _vjp(g: Any, wanted: Flags, out: Any, *inputs: Array, **p: Any) -> list[Array]:
    slopes = {} if g[0] is None else dict(_jacobians(wanted, out, *inputs, **p))
    pulled = {i: np.tensordot(g[0], slope, len(p["shape"])) for i, slope in slopes.items()}
    return [pulled.get(i) for i in range(len(inputs))]


def _fits(a: Spec, b: Spec, *constants: Spec, function: Graph, shape: Any, **_: object) -> bool:
    double = np.dtype(float)
    return a == b == Spec((), double) and maps(function, [a, *constants], [Spec(shape, double)])


# The integral, and an estimate of its error.
quadrature = general(
    "quadrature",
    _integrate,
    takes(
        0,
        0,
        ...,
        function=GRAPH,
        shape=SHAPE,
        options=functions.settings_among(f"{_SETTINGS} probing"),
        fits=_fits,
    ),
    infer=lambda *operands, shape, **params: (Spec(shape, np.dtype(float)),) * 2,
    jvp=_jvp,
    vjp=_vjp,
    batch=functions.one_by_one,
)


def _integral(problem: Problem, a: Array, b: Array, options: Any, part: Func) -> Any:
    def call(f: Func, args: Any, x: Array) -> Array:
        return np.reshape(doubles(part(f(fresh(x), *args))), ())

    # An integrand that stays Python is tried at this point, and may be singular at a limit.
    ends = [ops.where(np.isfinite(end), end, 0.0) for end in (a, b)]
    inside = 0.382 * ends[0] + 0.618 * ends[1]
    inside = ops.where(a == -np.inf, ends[1] - 1, ops.where(b == np.inf, ends[0] + 1, inside))
    function, constants = problem.closed(call, inside)
    params = {"function": function, "shape": (), "options": options}
    return execute(quadrature, (a, b, *constants), params)


def quad(*args: Any, **kwargs: Any) -> Any:
    """`scipy.integrate.quad`, differentiable in the limits, `args` and what `func` closes over.

    A derivative is an integral of its own, with the same tolerances. If the integrand jumps at a
    place that moves, that misses a term, and a warning says so.

    >>> from autotape.scipy.integrate import quad
    >>> round(float(at.grad(lambda k: quad(lambda x: np.exp(-k * x), 0, np.inf)[0])(2.0)), 6)
    -0.25
    """
    problem, given = posed(integrate.quad, args, kwargs, calls_back=True)
    if not callable(given["func"]):
        return integrate.quad(*args, **kwargs)  # a LowLevelCallable
    if problem.solve_now(lambda: integrate.quad(**as_plain(given))):
        return problem.solution
    if given["full_output"] and problem.solution is None:
        raise cannot_stage("quad with full_output", "leave that out")
    if holds_tensor(given["wvar"]):
        given["wvar"] = np.asarray(given["wvar"])  # loud if it is followed
    if holds_tensor(points := given["points"]):  # they only guide the steps
        given["points"] = None if problem.solution is None else functions.plain(points)
    settings = {name: given[name] for name in _SETTINGS.split() if given[name] is not None}
    a, b = (np.reshape(doubles(given[name]), ()) for name in "ab")
    integral = functools.partial(_integral, problem, a, b, functions.as_pairs(settings))
    if given["complex_func"]:
        pair = tuple(map(ops.from_parts, integral(np.real), integral(np.imag)))
    else:
        pair = integral(lambda y: y)
    return *pair, *(problem.solution or ())[2:]


def _nested(func: Func, limits: list[ArrayLike], outer: tuple[Array, ...], **options: Any) -> Any:
    """The limits of each variable may be functions of those outside it."""
    low, high = (end(*outer) if callable(end) else end for end in limits[:2])
    if len(limits) == 2:
        return quad(lambda x: func(x, *outer[::-1]), low, high, **options)
    return quad(
        lambda x: _nested(func, limits[2:], (*outer, x), **options)[0], low, high, **options
    )


def _iterated(solver: Func) -> Func:
    @functools.wraps(solver)
    def integral(*args: Any, **kwargs: Any) -> Any:
        problem, given = posed(solver, args, kwargs, calls_back=True)
        if problem.solve_now(lambda: solver(**as_plain(given))):
            return problem.solution
        func, *limits, extra, epsabs, epsrel = given.values()
        return _nested(lambda *x: func(*x, *extra), limits, (), epsabs=epsabs, epsrel=epsrel)

    return integral


dblquad, tplquad = _iterated(integrate.dblquad), _iterated(integrate.tplquad)
