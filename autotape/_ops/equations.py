"""Matrix equations and banded systems: SciPy solves them, and rules differentiate the equation."""

from typing import Any

import numpy as np

from autotape._core import ShapeError, Spec
from autotape._core.shapes import broadcast_shapes
from autotape._core.types import Array, Data, Flags, Result, Tangents
from autotape._ops.families import general
from autotape._ops.indexing import window
from autotape._ops.joining import join
from autotape._ops.lapack import check_square, linalg_dtype, with_scipy
from autotape._ops.linear import zeros
from autotape._ops.matrices import adjoint, as_column, column_sums, hermitian_part, identity_like
from autotape._ops.parameters import FLAG, SIZE, takes
from autotape._ops.solves import inv, solve
from autotape._ops.structure import swap_last


def _like_last(*operands: Spec, **params: object) -> Spec:
    stack = broadcast_shapes(*[x.shape[:-2] for x in operands])
    return Spec((*stack, *operands[-1].shape[-2:]), linalg_dtype(*[x.dtype for x in operands]))


def _infer_sylvester(a: Spec, b: Spec, q: Spec) -> Spec:
    check_square(a)
    check_square(b)
    if q.shape[-2:] != (a.shape[-1], b.shape[-1]):
        raise ShapeError("the right-hand side needs the rows of `a` and the columns of `b`")
    return _like_last(a, b, q)


def _sylvester_jvp(tangents: Tangents, x: Array, a: Array, b: Array, q: Array) -> Array:
    da, db, dq = tangents
    terms = [dq, None if da is None else -(da @ x), None if db is None else -(x @ db)]
    return sylvester(a, b, sum(term for term in terms if term is not None))


def _sylvester_vjp(g: Array, wanted: Flags, x: Array, a: Array, b: Array, q: Array) -> Result:
    gq, turned = sylvester(swap_last(a), swap_last(b), g), -swap_last(x)
    return (
        gq @ turned if wanted[0] else None,
        turned @ gq if wanted[1] else None,
        gq if wanted[2] else None,
    )


# The solution of `a @ x + x @ b = q`.
sylvester = general(
    "sylvester",
    lambda *operands: with_scipy("solve_sylvester", _infer_sylvester(*operands), *operands),
    takes(2, 2, 2),
    infer=_infer_sylvester,
    jvp=_sylvester_jvp,
    vjp=_sylvester_vjp,
)


def lyapunov(a: Array, q: Array) -> Array:
    """The solution of `a @ x + x @ adjoint(a) = q`."""
    return sylvester(a, adjoint(a), q)


def stein(a: Array, q: Array) -> Array:
    """The solution of `x = a @ x @ adjoint(a) + q`, by the Cayley transform."""
    resolvent = inv(a + identity_like(a))
    return lyapunov(resolvent @ (a - identity_like(a)), resolvent @ q @ adjoint(resolvent) * -2)


def _infer_riccati(a: Spec, b: Spec, q: Spec, r: Spec, **params: object) -> Spec:
    return _like_last(b, q, r, a)


def _riccati(*operands: Any, discrete: bool, balanced: bool) -> Data:
    name = "solve_discrete_are" if discrete else "solve_continuous_are"
    return with_scipy(name, _infer_riccati(*operands), *operands, balanced=balanced)


def _riccati_jvp(
    tangents: Tangents, x: Array, *inputs: Array, discrete: bool, balanced: bool
) -> Array:
    """The gain is optimal, so holding it fixed leaves a linear equation for the closed loop."""
    a, b, _, r = inputs
    da, db, dq, dr = [zeros(y) if t is None else t for t, y in zip(tangents, inputs)]
    r, pull = hermitian_part(r), adjoint(b) @ x
    gain = solve(r + pull @ b, pull @ a) if discrete else solve(r, pull)
    loop, drift = adjoint(a - b @ gain), x @ (da - db @ gain) * 2
    forcing = hermitian_part(dq + adjoint(gain) @ dr @ gain + (loop @ drift if discrete else drift))
    return stein(loop, forcing) if discrete else lyapunov(loop, -forcing)


riccati = general(
    "riccati",
    _riccati,
    takes(2, 2, 2, 2, discrete=FLAG, balanced=FLAG),
    infer=_infer_riccati,
    jvp=_riccati_jvp,
)


def _shifted(x: Array, by: int) -> Array:
    """Row `i` is row `i + by` of `x`, or zero."""
    return window(x, (by, 0), x.shape[-2:])


def _diagonals(band: Array, upper: int) -> list[tuple[int, Array]]:
    """How far each diagonal lies below the main one, and its elements as a column."""
    return [(i - upper, as_column(band[..., i, :])) for i in range(band.shape[-2])]


def transposed_band(band: Array, upper: int) -> Array:
    columns = [_shifted(column, -below) for below, column in _diagonals(band, upper)]
    return swap_last(join(columns[::-1], band.ndim - 1))


def _infer_banded(band: Spec, b: Spec, upper: int) -> Spec:
    if band.shape[-1] != b.shape[-2]:
        raise ShapeError("the band and the right-hand side differ in length")
    return _like_last(band, b)


def _solve_banded(band: Any, b: Data, upper: int) -> Data:
    from scipy.linalg import solve_banded

    shape, dtype = _infer_banded(band, b, upper)
    x, widths = np.array(np.broadcast_to(b, shape), dtype), (band.shape[-2] - 1 - upper, upper)
    bands = np.broadcast_to(np.asarray(band, dtype), (*shape[:-2], *band.shape[-2:]))
    for at in np.ndindex(shape[:-2]) if x.size else ():
        x[at] = solve_banded(widths, bands[at], x[at], check_finite=False)
    return x


def _banded_jvp(tangents: Tangents, x: Array, band: Array, b: Array, upper: int) -> Array:
    residual = 0 if tangents[1] is None else tangents[1]
    for below, column in [] if tangents[0] is None else _diagonals(tangents[0], upper):
        residual = residual - _shifted(column * x, -below)
    return solve_banded(band, residual, upper=upper)


def _banded_vjp(g: Array, wanted: Flags, x: Array, band: Array, b: Array, upper: int) -> Result:
    lower = int(band.shape[-2]) - 1 - upper
    gb = solve_banded(transposed_band(band, upper), g, upper=lower)
    if not wanted[0]:
        return None, gb
    rows = [column_sums(swap_last(_shifted(gb, i) * x)) for i in range(-upper, lower + 1)]
    return -join(rows, x.ndim - 2), gb if wanted[1] else None


# `band` holds a diagonal in each row, as LAPACK stores them, with `upper` above the main one.
solve_banded = general(
    "solve_banded",
    _solve_banded,
    takes(2, 2, upper=SIZE),
    infer=_infer_banded,
    jvp=_banded_jvp,
    vjp=_banded_vjp,
)
