"""Lowerings of products, solves and Fourier transforms.

Decompositions whose signs or order are LAPACK's choice (`qr`, `eig`, `eigh`, `svd`) are left to the
host, so that they give the eager result on any device.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from autotape._backends.xla.lowering import Emitter, converted, has_elements, lowers
from autotape._compiler.graph import Node


@lowers("matmul", "fc")
def _matmul(e: Emitter, x: Any, y: Any) -> Any:
    # By default a GPU rounds the operands of a float32 product to ten bits.
    x, y = converted(x, e.out.dtype), converted(y, e.out.dtype)
    return jnp.matmul(x, y, precision=lax.Precision.HIGHEST)


def _has_routine(node: Node) -> bool:
    return has_elements(node) and all(x.dtype != np.float16 for x in node.inputs)


def _finite(e: Emitter, x: Any) -> Any:
    """Where NumPy raises `LinAlgError`, XLA gives NaN or infinity."""
    e.report(~jnp.isfinite(x))
    return x


def _stacked(e: Emitter, x: Any) -> Any:
    return jnp.broadcast_to(converted(x, e.out.dtype), (*e.out.shape[:-2], *x.shape[-2:]))


def _divided(e: Emitter, a: Any, b: Any, **options: bool) -> Any:
    e.report(jnp.diagonal(a, 0, -2, -1) == 0)
    return lax.linalg.triangular_solve(a, b, left_side=True, **options)


def _solve_lu(e: Emitter, packed: Any, rows: Any, b: Any, transposed: bool = False) -> Any:
    rows = jnp.broadcast_to(rows, b.shape[:-1])[..., None]
    unit = {"left_side": True, "lower": True, "unit_diagonal": True, "transpose_a": transposed}
    if transposed:
        x = lax.linalg.triangular_solve(packed, _divided(e, packed, b, transpose_a=True), **unit)
        return jnp.take_along_axis(x, jnp.argsort(rows, -2), -2)
    b = jnp.take_along_axis(b, rows, -2)
    return _divided(e, packed, lax.linalg.triangular_solve(packed, b, **unit))


@lowers("solve inv", "fc", _has_routine)
def _solve(e: Emitter, a: Any, b: Any = None) -> Any:
    packed, _, rows = lax.linalg.lu(converted(a, e.out.dtype))
    b = jnp.eye(a.shape[-1]) if b is None else b
    return _finite(e, _solve_lu(e, _stacked(e, packed), rows, _stacked(e, b)))


@lowers("lu", "ifc", lambda node: _has_routine(node) and node.inputs[0].dtype.kind != "i")
def _lu(e: Emitter, a: Any) -> Any:
    packed, swaps, _ = lax.linalg.lu(a)
    return _finite(e, packed), swaps


@lowers("solve_factored", "ifc", _has_routine)
def _solve_factored(e: Emitter, a: Any, b: Any, packed: Any, swaps: Any, transposed: bool) -> Any:
    size, swaps = a.shape[-1], converted(swaps[..., 0, :], np.dtype(np.int32))
    e.report((swaps < 0) | (swaps >= size))
    rows = lax.linalg.lu_pivots_to_permutation(jnp.clip(swaps, 0, size - 1), size)
    return _solve_lu(e, _stacked(e, packed), rows, _stacked(e, b), transposed)


@lowers("solve_triangular", "fc", _has_routine)
def _solve_triangular(e: Emitter, a: Any, b: Any, lower: bool) -> Any:
    return _divided(
        e, _stacked(e, jnp.tril(a) if lower else jnp.triu(a)), _stacked(e, b), lower=lower
    )


@lowers("cholesky", "fc", _has_routine)
def _cholesky(e: Emitter, a: Any) -> Any:
    return _finite(e, lax.linalg.cholesky(jnp.tril(a), symmetrize_input=False))


lowers("det", "fc", _has_routine)(lambda e, a: _finite(e, jnp.linalg.det(a)))


@lowers("slogdet", "fc", _has_routine)
def _slogdet(e: Emitter, a: Any) -> Any:
    sign, logarithm = jnp.linalg.slogdet(a)
    return sign, _finite(e, logarithm)


@lowers("fft ifft rfft irfft", "fc", _has_routine)
def _fourier(e: Emitter, x: Any, n: int, axis: int, norm: str) -> Any:
    name = e.node.op.name
    if name == "irfft":  # NumPy ignores the imaginary parts that a real signal cannot have
        terms = np.arange(x.shape[axis]).reshape(-1, *[1] * (-1 - axis))
        x = jnp.where((terms == 0) | (2 * terms == n), x.real, x)
    return getattr(jnp.fft, name)(x, n, axis, norm)
