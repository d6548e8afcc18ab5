"""`scipy.linalg`: the exponential and other functions of whole matrices."""

from typing import Any

from scipy import linalg

from autotape._core import ShapeError, Tensor
from autotape._core.types import Array, ArrayLike
from autotape._ops import primitives as ops
from autotape.numpy._solving import matrix_power
from autotape.numpy._spectra import holds
from autotape.scipy._binding import stands_for
from autotape.scipy._solving import square

_DROPPED = (
    "a function of a real matrix is complex, but a batched result keeps the real dtype and lost "
    "its imaginary part. Pass a complex matrix."
)


def _principal(a: Array, name: str, **options: object) -> Array:
    """A function with a branch cut, which is real if `a` is and the cut allows."""
    result = ops.matrix_function(a, name=name, **options)
    if a.dtype.kind == "c" or not holds(ops.imag(result) == 0, True):
        return result
    is_lost = ops.largest(ops.imag(result)) > ops.largest(result) * ops.epsilon(a) ** 0.5
    return ops.warn_where(ops.real(result), is_lost, message=_DROPPED)


@stands_for(linalg.expm)
def expm(A: ArrayLike) -> Array:
    return ops.matrix_function(square(A), name="expm")


@stands_for(linalg.expm_frechet)
def expm_frechet(A: ArrayLike, E: Any, method: str | None = None, compute_expm: bool = True) -> Any:
    a, direction = square(A), square(E)
    if a.shape[-1] != direction.shape[-1]:
        raise ShapeError(f"A and E differ in size: {a.shape} and {direction.shape}")
    derivative = ops.frechet(a, direction, name="expm")
    return (expm(a), derivative) if compute_expm else derivative


@stands_for(linalg.sqrtm)
def sqrtm(A: ArrayLike) -> Array:
    return _principal(square(A), "sqrtm")


@stands_for(linalg.logm)
def logm(A: ArrayLike) -> Array:
    return _principal(square(A), "logm")


@stands_for(linalg.fractional_matrix_power)
def fractional_matrix_power(A: Array, t: Array) -> Array:
    if isinstance(t, Tensor):
        return expm(t * logm(A))
    if t == int(t):
        return matrix_power(square(A), int(t))
    return _principal(square(A), "fractional_matrix_power", t=float(t))


def _odd_and_even(a: Array, circular: bool) -> tuple[Array, Array]:
    """The sine and cosine, circular or hyperbolic."""
    unit = 1j if circular else 1
    up = expm(a * unit)
    if circular and a.dtype.kind != "c":
        return ops.imag(up), ops.real(up)
    down = expm(a * -unit)
    return (up - down) / (2 * unit), (up + down) / 2


def _register(sine: object, cosine: object, tangent: object, circular: bool) -> None:
    stands_for(sine)(lambda A: _odd_and_even(square(A), circular)[0])
    stands_for(cosine)(lambda A: _odd_and_even(square(A), circular)[1])
    stands_for(tangent)(lambda A: ops.solve(*_odd_and_even(square(A), circular)[::-1]))


_register(linalg.sinm, linalg.cosm, linalg.tanm, circular=True)
_register(linalg.sinhm, linalg.coshm, linalg.tanhm, circular=False)
