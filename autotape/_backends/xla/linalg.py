"""Lowerings of products, solves, decompositions and Fourier transforms."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from autotape._backends.xla.arrays import JaxArray
from autotape._backends.xla.lowering import Emitter, converted, has_elements, lowers
from autotape._compiler.graph import Node
from autotape._ops import primitives as ops


@lowers(ops.matmul, kinds="fc")
def _matmul(e: Emitter, x: JaxArray, y: JaxArray) -> JaxArray:
    # Left to itself, a GPU rounds the operands of a float32 product to ten bits.
    asked = jax.config.jax_default_matmul_precision  # type: ignore[attr-defined]
    x, y = converted(x, e.out.dtype), converted(y, e.out.dtype)
    return jnp.matmul(x, y, precision=None if asked else lax.Precision.HIGHEST)


def _has_routine(node: Node) -> bool:
    return has_elements(node) and all(x.dtype != np.float16 for x in node.inputs)


def _finite(e: Emitter, x: JaxArray) -> JaxArray:
    """Where NumPy raises `LinAlgError`, XLA gives NaN or infinity."""
    e.report(~jnp.isfinite(x))
    return x


def _stacked(e: Emitter, x: JaxArray) -> JaxArray:
    return jnp.broadcast_to(converted(x, e.out.dtype), (*e.out.shape[:-2], *x.shape[-2:]))


def _divided(e: Emitter, a: JaxArray, b: JaxArray, **options: bool) -> JaxArray:
    e.report(jnp.diagonal(a, 0, -2, -1) == 0)
    return lax.linalg.triangular_solve(a, b, left_side=True, **options)


def _solve_lu(
    e: Emitter, packed: JaxArray, rows: JaxArray, b: JaxArray, transposed: bool = False
) -> JaxArray:
    rows = jnp.broadcast_to(rows, b.shape[:-1])[..., None]
    unit = {"left_side": True, "lower": True, "unit_diagonal": True, "transpose_a": transposed}
    if transposed:
        x = lax.linalg.triangular_solve(packed, _divided(e, packed, b, transpose_a=True), **unit)
        return jnp.take_along_axis(x, jnp.argsort(rows, -2), -2)
    b = jnp.take_along_axis(b, rows, -2)
    return _divided(e, packed, lax.linalg.triangular_solve(packed, b, **unit))


@lowers(ops.solve, ops.inv, kinds="fc", accepts=_has_routine)
def _solve(e: Emitter, a: JaxArray, b: JaxArray = None) -> JaxArray:
    packed, _, rows = lax.linalg.lu(converted(a, e.out.dtype))
    b = jnp.eye(a.shape[-1]) if b is None else b
    return _finite(e, _solve_lu(e, _stacked(e, packed), rows, _stacked(e, b)))


@lowers(
    ops.lu,
    kinds="ifc",
    accepts=lambda node: _has_routine(node) and node.inputs[0].dtype.kind != "i",
)
def _lu(e: Emitter, a: JaxArray) -> JaxArray:
    packed, swaps, _ = lax.linalg.lu(a)
    return _finite(e, packed), swaps


@lowers(ops.solve_factored, kinds="ifc", accepts=_has_routine)
def _solve_factored(
    e: Emitter, a: JaxArray, b: JaxArray, packed: JaxArray, swaps: JaxArray, transposed: bool
) -> JaxArray:
    size, swaps = a.shape[-1], converted(swaps[..., 0, :], np.dtype(np.int32))
    e.report((swaps < 0) | (swaps >= size))
    rows = lax.linalg.lu_pivots_to_permutation(jnp.clip(swaps, 0, size - 1), size)
    return _solve_lu(e, _stacked(e, packed), rows, _stacked(e, b), transposed)


@lowers(ops.solve_triangular, kinds="fc", accepts=_has_routine)
def _solve_triangular(e: Emitter, a: JaxArray, b: JaxArray, lower: bool) -> JaxArray:
    return _divided(
        e, _stacked(e, jnp.tril(a) if lower else jnp.triu(a)), _stacked(e, b), lower=lower
    )


@lowers(ops.cholesky, kinds="fc", accepts=_has_routine)
def _cholesky(e: Emitter, a: JaxArray) -> JaxArray:
    return _finite(e, lax.linalg.cholesky(jnp.tril(a), symmetrize_input=False))


lowers(ops.det, kinds="fc", accepts=_has_routine)(lambda e, a: _finite(e, jnp.linalg.det(a)))


@lowers(ops.slogdet, kinds="fc", accepts=_has_routine)
def _slogdet(e: Emitter, a: JaxArray) -> JaxArray:
    sign, logarithm = jnp.linalg.slogdet(a)
    return sign, _finite(e, logarithm)


def _doubled(e: Emitter, a: JaxArray) -> JaxArray:
    """NumPy decomposes in double precision, and the signs of the vectors may turn on rounding."""
    return converted(_finite(e, a), np.result_type(a.dtype, np.float64))


@lowers(ops.qr, kinds="fc", accepts=_has_routine)
def _qr(e: Emitter, a: JaxArray, full: bool) -> JaxArray:
    return tuple(lax.linalg.qr(_doubled(e, a), full_matrices=full))


@lowers(ops.svd, kinds="fc", accepts=_has_routine)
def _svd(e: Emitter, a: JaxArray, full: bool) -> JaxArray:
    return tuple(lax.linalg.svd(_doubled(e, a), full_matrices=full))


@lowers(
    ops.eigh, kinds="fc", accepts=lambda x: _has_routine(x) and x.params["driver"] in (None, "evd")
)
def _eigh(e: Emitter, a: JaxArray, lower: bool, driver: str | None) -> JaxArray:
    return lax.linalg.eigh(_doubled(e, a), lower=lower, symmetrize_input=False)[::-1]


lowers(ops.spectrum, kinds="fc")(lambda e, a, values, u, v, singular: values)


@lowers(ops.pinv, kinds="bfc", accepts=_has_routine)
def _pinv(
    e: Emitter, a: JaxArray, u: JaxArray, s: JaxArray, v: JaxArray, kept: JaxArray, truncates: bool
) -> JaxArray:
    return _matmul(e, v * jnp.where(kept, 1 / s, 0), jnp.conj(u).mT)


@lowers(ops.polar, kinds="fc", accepts=_has_routine)
def _polar(e: Emitter, a: JaxArray) -> JaxArray:
    u, _, vh = _svd(e, a, False)
    return _matmul(e, u, vh)


@lowers(ops.fft, ops.ifft, ops.rfft, ops.irfft, kinds="fc", accepts=_has_routine)
def _fourier(e: Emitter, x: JaxArray, n: int, axis: int, norm: str) -> JaxArray:
    if e.node.op is ops.irfft:  # NumPy ignores the imaginary parts that a real signal cannot have
        terms = np.arange(x.shape[axis]).reshape(-1, *[1] * (-1 - axis))
        x = jnp.where((terms == 0) | (2 * terms == n), x.real, x)
    return getattr(jnp.fft, e.node.op.name)(x, n, axis, norm)
