"""Polynomials as vectors of coefficients, highest power first."""

import operator
import warnings
from typing import Any

import numpy as np

from autotape._core import ArgumentError, ShapeError, Tensor
from autotape._core.following import is_followed
from autotape._core.foreign import is_foreign
from autotape._core.reading import read
from autotape._core.tensor import node_if_any
from autotape._core.types import Array, ArrayLike
from autotape._ops import primitives as ops
from autotape.numpy._calculus import convolve
from autotape.numpy._conversion import array, as_tensor
from autotape.numpy._dispatch import implements
from autotape.numpy._joining import stack
from autotape.numpy._padding import pad
from autotape.numpy._rearranging import at_least
from autotape.numpy._spectra import holds


def _vector(x: ArrayLike, what: str) -> Array:
    if (x := at_least(x, 1)).ndim != 1:
        raise ShapeError(f"{what} must be a vector, not shape {x.shape}")
    return x


def _trimmed(p: Array, tolerance: float = 0) -> Array:
    """`p` without leading zeros, unless they may have a derivative."""
    if isinstance(p, Tensor) and (is_foreign(read(p)) or is_followed(node_if_any(read(p)))):
        return p
    while len(p) > 1 and abs(p[0]) <= tolerance:
        p = p[1:]
    return p


@implements(np.vander)
def vander(x: ArrayLike, N: int | None = None, increasing: bool = False) -> Array:
    if (x := array(x)).ndim != 1:
        raise ShapeError(f"vander takes a vector, not shape {x.shape}")
    powers = np.arange(len(x) if N is None else N)
    return x[:, None] ** (powers if increasing else powers[::-1])


@implements(np.polyval)
def polyval(p: ArrayLike, x: ArrayLike) -> Array:
    p, x = array(p), array(x)
    value = np.zeros_like(x)
    for coefficient in p:
        value = value * x + coefficient
    return value


def _aligned(a1: Any, a2: Any) -> list[Array]:
    pair = _vector(a1, "a polynomial"), _vector(a2, "a polynomial")
    return [pad(p, (max(map(len, pair)) - len(p), 0)) for p in pair]


implements(np.polyadd)(lambda a1, a2: operator.add(*_aligned(a1, a2)))
implements(np.polysub)(lambda a1, a2: operator.sub(*_aligned(a1, a2)))


@implements(np.polymul)
def polymul(a1: Any, a2: Any) -> Array:
    return convolve(*[_trimmed(_vector(p, "a polynomial")) for p in (a1, a2)])


@implements(np.polydiv)
def polydiv(u: ArrayLike, v: ArrayLike) -> tuple[Array, Array]:
    u, v = _vector(u, "a polynomial") + 0.0, _vector(v, "a polynomial") + 0.0
    dtype = np.result_type(u, v)
    rest, quotient = as_tensor(u).astype(dtype), []
    steps = max(len(u) - len(v) + 1, 0)
    for k in range(steps):
        quotient.append(rest[k] / v[0])
        rest[k : k + len(v)] -= quotient[-1] * v
    remainder = _trimmed(rest[min(steps, len(u) - 1) :], tolerance=1e-8)
    return stack(quotient) if steps else np.zeros_like(rest, shape=1), remainder


def _order(m: int) -> range:
    if m < 0:
        raise ArgumentError(f"the order must be 0 or more, not {m}")
    return range(int(m))


@implements(np.polyder)
def polyder(p: ArrayLike, m: int = 1) -> Array:
    p = array(p)
    for _ in _order(m):
        p = p[:-1] * np.arange(len(p) - 1, 0, -1)
    return p


@implements(np.polyint)
def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Array:
    p, constants = array(p), at_least(0.0 if k is None else k, 1)
    if 1 < len(constants) < m:
        raise ArgumentError(f"k must be one constant or {m} of them, not {len(constants)}")
    for i in _order(m):
        p = ops.join([p / np.arange(len(p), 0, -1), constants[i % len(constants)][None]], 0)
    return p


def _floating(x: Array) -> Array:
    return x if x.dtype.char in "fdFD" else ops.cast(x, float)


@implements(np.poly)
def poly(seq_of_zeros: Any) -> Any:
    given = _floating(at_least(seq_of_zeros, 1))
    zeros = np.linalg.eigvals(given) if given.ndim == 2 else _vector(given, "the roots")
    if not len(zeros):
        return 1.0
    p = np.ones(1, zeros.dtype)
    for zero in zeros:
        p = pad(p, (0, 1)) - zero * pad(p, (1, 0))
    if p.dtype.kind != "c":
        return p
    is_real = given.dtype.kind != "c" or holds(np.sort(zeros) == np.sort(ops.conj(zeros)), False)
    return ops.real(p) if is_real else p


@implements(np.roots)
def roots(p: ArrayLike) -> Array:
    p = _floating(_vector(p, "a polynomial"))
    count = max(len(p) - 1, 0)
    while count and holds(p[-count - 1] == 0, False):
        count -= 1
    found = ops.roots(p, count=count)
    return (
        ops.real(found) if p.dtype.kind != "c" and holds(found == ops.real(found), False) else found
    )


@implements(np.polyfit)
def polyfit(
    x: Any, y: Any, deg: int, rcond: Any = None, full: bool = False, w: Any = None, cov: Any = False
) -> Any:
    x, y, order = array(x) + 0.0, array(y) + 0.0, len(_order(deg)) + 1
    if x.ndim != 1 or not x.size or y.ndim not in (1, 2) or len(x) != len(y):
        raise ShapeError(f"polyfit cannot fit y of shape {y.shape} to x of shape {x.shape}")
    rcond = len(x) * np.finfo(x.dtype).eps if rcond is None else rcond
    per_row = (slice(None), *[None] * (y.ndim - 1))
    design = vander(x, order)
    if w is not None:
        if (w := array(w)).shape != x.shape:
            raise ShapeError(f"weights of shape {w.shape} do not fit x of shape {x.shape}")
        design, y = design * w[:, None], y * w[per_row]
    norms = np.sqrt(np.sum(design * design, 0))  # unit columns improve the condition number
    design = design / norms
    solution, residuals, rank, singular_values = np.linalg.lstsq(design, y, rcond)
    coefficients = solution / norms[per_row]
    if full:
        return coefficients, residuals, rank, singular_values, rcond
    if holds(rank != order, False):
        warnings.warn("Polyfit may be poorly conditioned", np.exceptions.RankWarning, stacklevel=4)
    if not cov:
        return coefficients
    if cov != "unscaled" and len(x) <= order:
        raise ArgumentError("scaling the covariance needs more points than coefficients")
    covariance = np.linalg.inv(design.T @ design) / np.outer(norms, norms)
    variance = 1 if cov == "unscaled" else residuals / (len(x) - order)
    return coefficients, (covariance[..., None] if y.ndim == 2 else covariance) * variance
