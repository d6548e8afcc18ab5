"""Derivatives held against finite differences, and against JAX."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import optree

from autotape._autodiff import transforms
from autotape._compiler.tracing import Untraceable
from autotape._core import (
    ArgumentError,
    AutotapeError,
    EscapeError,
    NoRuleError,
    StateError,
    Tensor,
    nests,
    require,
)
from autotape._core.types import Func, is_a
from autotape.graph._jax.tracing import along_one_path

_Function = Func
_Arrays = list[Any]

_MODES = {"fwd": "forward", "rev": "reverse"}
_STEPS = (1e-3, 1e-5, 1e-7, 1e-9)  # a smaller one is tried only if the last disagreed
_PROBES = 48  # elements of an argument that are differenced one by one


class _Mismatch(AutotapeError, AssertionError):
    """A derivative differs from its reference."""


def _plain(x: object) -> Any:
    return np.asarray(x.numpy() if isinstance(x, Tensor) else x)


def _is_inexact(x: object) -> bool:
    return is_a(x, float | complex) or getattr(getattr(x, "dtype", 0), "kind", "i") in "fc"


class _Arguments:
    """The floating and complex leaves of `args`, and a name for each."""

    def __init__(self, args: object) -> None:
        if not isinstance(args, tuple | list):
            raise ArgumentError("`args` is a tuple of the function's arguments, such as (x,)")
        # After the first argument, a dataclass of numbers alone is taken for settings.
        first = set(map(id, nests.leaves_in(args[:1])))
        self.leaves, self.structure = nests.flatten_objects(
            tuple(args), lambda x: _is_inexact(x) and (id(x) in first or hasattr(x, "dtype"))
        )
        self.places = [i for i, x in enumerate(self.leaves) if _is_inexact(x)]
        if not self.places:
            raise ArgumentError("there is nothing to check: no argument is floating or complex")
        given = [_plain(self.leaves[i]) for i in self.places]
        self.values = [x.astype(np.result_type(x, np.float64)) for x in given]
        paths: list[optree.PyTreeAccessor] = self.structure.accessors()
        self.names = [paths[i].codify("args") for i in self.places]

    def flat(self, f: _Function) -> _Function:
        """`f`, from these leaves to a list of its inexact results."""

        def flat(*values: object) -> _Arrays:
            given = dict(zip(self.places, values))
            leaves = [given.get(i, x) for i, x in enumerate(self.leaves)]
            results = nests.flatten(f(*self.structure.unflatten(leaves)))[0]
            if not any(map(_is_inexact, results)):
                raise ArgumentError("there is nothing to check: no result is floating or complex")
            return [y for y in results if _is_inexact(y)]

        return flat


def _random_like(rng: np.random.Generator, arrays: _Arrays) -> _Arrays:
    def draw(shape: Any) -> Any:  # never near zero, which would hide an element
        return rng.uniform(0.5, 1, shape) * rng.choice([-1, 1], shape)

    return [
        np.asarray(
            draw(x.shape) + 1j * draw(x.shape) if x.dtype.kind == "c" else draw(x.shape)
        ).astype(x.dtype)
        for x in arrays
    ]


def _evaluate(f: _Function, xs: _Arrays) -> _Arrays:
    return [_plain(y) for y in f(*[np.array(x) for x in xs])]


def _derivative(library: Any, f: _Function, mode: str, vector: _Arrays) -> _Function:
    """The JVP or VJP of `f` for a fixed vector, in autotape's convention for complex values."""
    if mode == "fwd":
        return lambda *xs: library.jvp(f, xs, tuple(vector))[1]
    if library is transforms:
        return lambda *xs: list(library.vjp(f, *xs)[1](vector))
    return lambda *xs: [g.conj() for g in library.vjp(f, *xs)[1]([w.conj() for w in vector])]


def _excess(got: Any, want: Any, rtol: float, atol: float) -> Any:
    """Each element's error as a multiple of the tolerance; infinite if either side is NaN."""
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    with np.errstate(all="ignore"):
        ratio = np.where(got == want, 0, np.abs(got - want) / (atol + rtol * scale))
    return np.nan_to_num(ratio, nan=np.inf)


def _compare(got: Any, want: Any, what: str, source: str, rtol: float, atol: float) -> None:
    if got.shape != want.shape:
        raise _Mismatch(f"{what} has shape {got.shape}, but {want.shape} by {source}")
    excess = _excess(got, want, rtol, atol)
    if np.any(excess > 1):
        worst = np.unravel_index(np.argmax(excess), excess.shape)
        raise _Mismatch(
            f"{what} is wrong in {np.sum(excess > 1)} of {excess.size} elements. The worst is at "
            f"{[int(i) for i in worst]}: {got[worst]:.10g}, but {want[worst]:.10g} by {source}."
        )


def _labels(modes: Sequence[str], arguments: _Arguments, count: int) -> list[str]:
    """A name for each result of the derivative that applies `modes`, innermost first."""
    name = " over ".join(_MODES[mode] for mode in reversed(modes))
    name = f"the {name} derivative (order {len(modes)})" if modes else "the value"
    if "rev" in modes:
        return [f"{name} for {argument}" for argument in arguments.names]
    return [f"{name} of result {i}" for i in range(count)]


def _check_order(order: int, modes: Sequence[str]) -> None:
    if operator.index(order) < 1 or not modes or not set(modes) <= _MODES.keys():
        raise ArgumentError("`order` must be at least 1, and `modes` hold 'fwd', 'rev' or both")


def _difference(f: _Function, xs: _Arrays, vs: _Arrays, step: float) -> _Arrays:
    with np.errstate(all="ignore"):
        near = [_evaluate(f, [x + k * step * v for x, v in zip(xs, vs)]) for k in (-2, -1, 1, 2)]
        return [np.asarray((8 * (c - b) - (d - a)) / (12 * step)) for a, b, c, d in zip(*near)]


def _probes(rng: np.random.Generator, x: Any) -> Iterator[Any]:
    """Orthonormal directions that cover `x`: its elements, or groups of them if it is large."""
    for group in np.array_split(rng.permutation(x.size), min(x.size, _PROBES) or 1):
        for unit in (1, 1j) if x.dtype.kind == "c" else (1,):
            direction = np.zeros(x.shape, x.dtype)
            direction.flat[group] = unit * rng.choice([-1, 1], len(group)) / np.sqrt(len(group))
            yield direction


def _estimate(
    f: _Function, xs: _Arrays, mode: str, vector: _Arrays, got: _Arrays, step: float
) -> _Arrays:
    """What `got` should be, by finite differences."""
    scales = [np.abs(x).max(initial=1) for x in xs]
    if mode == "fwd":
        return _difference(f, xs, vector, step * min(scales))
    rng, estimates = np.random.default_rng(0), []
    for i, gradient in enumerate(got):
        estimate = np.where(np.isfinite(gradient), gradient, 0)
        for probe in _probes(rng, xs[i]):  # replace one component at a time by its measurement
            vs = [probe if j == i else 0 for j in range(len(xs))]
            slopes = _difference(f, xs, vs, step * scales[i])
            measured = sum(np.vdot(w, slope).real for w, slope in zip(vector, slopes))
            change = (measured - np.vdot(probe, estimate).real) * probe
            estimate = np.where(probe != 0, estimate + change, estimate)
        estimates.append(estimate)
    return estimates


def check_grads(
    f: _Function,
    args: Sequence[object],
    order: int = 2,
    modes: Sequence[str] = ("fwd", "rev"),
    *,
    rtol: float = 1e-6,
    atol: float = 1e-9,
) -> None:
    """Check the derivatives of `f(*args)` by finite differences, in each nesting of `modes`.

    `rtol` is relative to the largest element of each derivative.

    >>> at.testing.check_grads(lambda x: np.sin(x) * x, (np.array([1.0, 2.0]),))
    """
    _check_order(order, modes)
    arguments, rng = _Arguments(args), np.random.default_rng(0)
    xs, pending = arguments.values, [(arguments.flat(f), [])]  # type: ignore[var-annotated]
    for inner, applied in pending:  # grows as it goes, so the lowest order fails first
        for mode in modes:
            vector = _random_like(rng, xs if mode == "fwd" else _evaluate(inner, xs))
            derivative = _derivative(transforms, inner, mode, vector)
            got, tries = _evaluate(derivative, xs), []
            for step in _STEPS:
                want = _estimate(inner, xs, mode, vector, got, step)
                worst = max(_excess(*pair, rtol, atol).max(initial=0) for pair in zip(got, want))
                tries.append((worst, want))
                if worst <= 1:
                    break
            want = min(tries, key=operator.itemgetter(0))[1]
            for a, b, what in zip(got, want, _labels([*applied, mode], arguments, len(got))):
                _compare(a, b, what, "finite differences", rtol, atol)
            if len(applied) + 1 < order:
                pending.append((derivative, [*applied, mode]))


def _pulled_by_columns(jax: Any, f: _Function, vector: _Arrays) -> _Function:
    """JAX's VJP from its forward mode, which passes over a discarded NaN and takes any loop."""
    jnp = jax.numpy

    def pulled(*xs: Any) -> _Arrays:
        def weighted(parts: list[tuple[Any, Any]]) -> Any:
            moved = [
                x + a + 1j * b if x.dtype.kind == "c" else x + a for x, (a, b) in zip(xs, parts)
            ]
            return sum(jnp.vdot(w, y).real for w, y in zip(vector, f(*moved)))

        slopes = jax.jacfwd(weighted)([(jnp.zeros(x.shape),) * 2 for x in xs])
        return [a + 1j * b if x.dtype.kind == "c" else a for x, (a, b) in zip(xs, slopes)]

    return pulled


def _by_jax(jax: Any, candidates: list[_Function], xs: _Arrays) -> tuple[_Function, _Arrays]:
    """Of some equal functions, the first that runs with no NaN, or else the last; and its value."""
    for f in candidates:
        try:
            with jax.enable_x64(True):
                values = [np.asarray(y) for y in f(*map(jax.numpy.asarray, xs))]
        except (TypeError, ValueError, NotImplementedError, NoRuleError) as error:
            if f is candidates[-1]:
                raise _needs_reference(error) from error
        else:
            if not any(np.isnan(y).any() for y in values):
                break
    return f, values


def _needs_reference(error: Exception) -> ArgumentError:
    return ArgumentError(
        f"JAX cannot run or differentiate the function: {str(error).splitlines()[0].rstrip('.')}. "
        "Pass a `reference` that is written with jax.numpy, or use check_grads."
    )


def check_against_jax(
    f: _Function,
    args: Sequence[object],
    reference: _Function | None = None,
    order: int = 2,
    modes: Sequence[str] = ("fwd", "rev"),
    *,
    rtol: float = 1e-9,
    atol: float = 1e-12,
) -> None:
    """Check the value and derivatives of `f(*args)` against JAX's of `reference(*args)`.

    By default the reference is what `f` computes, traced and given to JAX without any derivative
    rule of ours or yours, along the path that Python takes for `args`.

    >>> at.testing.check_against_jax(lambda x: np.sin(x) * x, (np.array([1.0, 2.0]),))
    """
    jax = require("jax", "xla")
    _check_order(order, modes)
    arguments, rng = _Arguments(args), np.random.default_rng(0)
    xs, function = arguments.values, arguments.flat(f)
    value = _evaluate(function, xs)
    if reference is None:
        try:
            translation = along_one_path(function, xs)
        except (EscapeError, StateError, Untraceable) as error:
            raise _needs_reference(error) from error
    pending = [(function, [arguments.flat(reference) if reference else translation], [])]  # type: ignore[var-annotated]
    for ours, candidates, applied in pending:
        got = _evaluate(ours, xs) if applied else value
        theirs, want = _by_jax(jax, candidates, xs)
        if len(got) != len(want):
            raise _Mismatch(f"the function has {len(got)} results, but the reference {len(want)}")
        for a, b, what in zip(got, want, _labels(applied, arguments, len(got))):
            _compare(a, b, what, "JAX", rtol, atol)
        # Reverse mode comes first, as its report names the argument.
        for mode in sorted(modes, reverse=True) if len(applied) < order else ():
            vector = _random_like(rng, xs if mode == "fwd" else got)
            candidates = [_derivative(jax, theirs, mode, vector)]
            if mode == "rev":
                candidates.append(_pulled_by_columns(jax, theirs, vector))
            pending.append(
                (_derivative(transforms, ours, mode, vector), candidates, [*applied, mode])
            )
