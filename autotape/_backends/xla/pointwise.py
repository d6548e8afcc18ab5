"""Lowerings of elementwise ops. One that is missing here, or a dtype that is, runs on the host."""

from collections.abc import Sequence
from functools import partial

import jax.numpy as jnp
import numpy as np
from jax import lax

from autotape._backends.xla.arrays import JaxArray
from autotape._backends.xla.lowering import GUARD_FAILED, Emitter, converted, lowers
from autotape._compiler.graph import Node
from autotape._compiler.guards import guard, require
from autotape._core import Op
from autotape._core.types import DType, Rule
from autotape._ops import primitives as ops


def _loop_dtypes(node: Node) -> Sequence[DType]:
    """The dtypes that NumPy computes in, which are not JAX's."""
    dtypes = [x.dtype for x in node.inputs]
    if node.op.ufunc is not None:
        return node.op.ufunc.resolve_dtypes((*dtypes, None))
    return [np.result_type(*dtypes, node.outputs[0].dtype)] * len(dtypes)


def promoted(e: Emitter, operands: Sequence[JaxArray]) -> list[JaxArray]:
    return list(map(converted, operands, _loop_dtypes(e.node)))


def pointwise(op: Op | np.ufunc, function: Rule, kinds: str, differs: Rule | None = None) -> None:
    """`differs` marks the operands for which `function` is not NumPy's."""

    def emit(e: Emitter, *operands: JaxArray, **params: object) -> JaxArray:
        cast = promoted(e, operands)
        if differs and (trouble := differs(*cast)) is not False:
            e.report(trouble)
        return function(*cast, **params)

    # NumPy compares these two exactly, and JAX as floats.
    mixed = {np.dtype(np.uint64), np.dtype(np.int64)}
    lowers(op, kinds=kinds, accepts=lambda node: not mixed <= set(_loop_dtypes(node)))(emit)


_ufunc: np.ufunc
for _kinds, _ufuncs in {
    "biufc": (
        np.add, np.subtract, np.multiply, np.divide, np.negative, np.square, np.conjugate,
        np.absolute, np.equal, np.not_equal, np.isnan, np.isinf, np.isfinite, np.exp,
        np.logical_and, np.logical_or, np.logical_xor, np.logical_not,
    ),
    "biuf": (
        np.less, np.less_equal, np.greater, np.greater_equal, np.invert, np.bitwise_and,
        np.bitwise_or, np.bitwise_xor, np.log1p, np.log2, np.log10, np.tan, np.arcsin,
        np.arccos, np.arctan, np.arctan2, np.arcsinh, np.arccosh, np.arctanh, np.cbrt, np.hypot,
        np.logaddexp, np.floor, np.ceil, np.trunc, np.rint, np.signbit, np.copysign, np.logaddexp2,
        np.heaviside,
    ),
    "f": (np.reciprocal, np.nextafter),
    "iu": (np.bitwise_count, np.left_shift, np.right_shift),
}.items():  # fmt: skip
    for _ufunc in _ufuncs:
        pointwise(_ufunc, getattr(jnp, _ufunc.__name__), _kinds)
pointwise(ops.real, jnp.real, "biufc")
pointwise(ops.imag, jnp.imag, "biufc")
pointwise(ops.real_sign, jnp.sign, "biuf")


def _awkward_division(x: JaxArray, y: JaxArray) -> JaxArray:
    return (y == 0) | ~jnp.isfinite(x) | ~jnp.isfinite(y)


def _is_awkward(z: JaxArray, limit: float = 80) -> JaxArray:
    """Complex numbers at which libraries differ: on a cut, or where something may overflow."""
    return z.dtype.kind == "c" and ~(abs(z) < limit) | ((z.imag == 0) & (z.real <= 0))


_is_awkward_root = partial(_is_awkward, limit=1e18)  # which squares its parts


def _remainder(x: JaxArray, y: JaxArray) -> JaxArray:
    result = jnp.remainder(x, y)
    return jnp.copysign(result, y) if result.dtype.kind == "f" else result


def _share(x: JaxArray, y: JaxArray) -> JaxArray:
    return jnp.where(x == y, 0.5, (x > y).astype(x.dtype))


def _soft_share(x: JaxArray, y: JaxArray, rate: float) -> JaxArray:
    return 1 / (1 + jnp.exp(jnp.where(x == y, 0, y - x) * rate))


def _sech_squared(x: JaxArray) -> JaxArray:
    decay = jnp.exp(-2 * abs(x))
    return 4 * decay / jnp.square(1 + decay)


def _sinh(z: JaxArray) -> JaxArray:
    """XLA's own, of complex numbers, cancels near zero."""
    if z.dtype.kind != "c":
        return jnp.sinh(z)
    x, y = z.real, z.imag
    return lax.complex(jnp.sinh(x) * jnp.cos(y), jnp.cosh(x) * jnp.sin(y))


def _on_magnitudes(function: Rule, x: JaxArray, y: JaxArray) -> JaxArray:
    """JAX's Euclid never ends on the least integer, whose magnitude only an unsigned type holds."""
    unsigned = np.dtype(f"u{x.dtype.itemsize}")
    return function(abs(x).astype(unsigned), abs(y).astype(unsigned)).astype(x.dtype)


pointwise(np.sinh, _sinh, "biufc", _is_awkward)
pointwise(np.gcd, partial(_on_magnitudes, jnp.gcd), "iu")
pointwise(np.lcm, partial(_on_magnitudes, jnp.lcm), "iu")
# XLA's own maximum loses a NaN in some of its kernels for CPUs.
pointwise(np.maximum, lambda x, y: jnp.where((x > y) | (x != x), x, y), "biuf")
pointwise(np.minimum, lambda x, y: jnp.where((x < y) | (x != x), x, y), "biuf")
pointwise(np.floor_divide, jnp.floor_divide, "iuf", _awkward_division)
pointwise(np.remainder, _remainder, "iuf", _awkward_division)
pointwise(np.fmod, jnp.fmod, "iuf", _awkward_division)
pointwise(np.exp2, lambda x: jnp.power(x.dtype.type(2), x), "f")
pointwise(ops.share, _share, "biuf")
pointwise(ops.gated, lambda x, weight: jnp.where(weight == 0, 0, x * weight), "biufc")
pointwise(ops.spared, lambda x, counts: jnp.where((x != x) & (counts == 0), 0, x), "biufc")
pointwise(ops.soft_share, _soft_share, "f")
pointwise(ops.sech_squared, _sech_squared, "f")
pointwise(ops.tanh_slope, lambda x, tanh: _sech_squared(x), "f")
pointwise(ops.cosine, lambda x, y, length: x / length, "f")
pointwise(ops.arcsin_slope, lambda x: 1 / (jnp.sqrt(1 - x) * jnp.sqrt(1 + x)), "f")
pointwise(ops.complex_sign, lambda z: z / jnp.where(z == 0, 1, abs(z)), "c", _is_awkward_root)
pointwise(ops.from_parts, lambda x, y: lax.complex(*jnp.broadcast_arrays(x.real, y.real)), "biufc")
pointwise(np.sqrt, jnp.sqrt, "biufc", _is_awkward_root)
pointwise(np.log, jnp.log, "biufc", _is_awkward_root)
for _ufunc in (np.expm1, np.sin, np.cos, np.cosh, np.tanh):
    pointwise(_ufunc, getattr(jnp, _ufunc.__name__), "biufc", _is_awkward)


@lowers(np.power, kinds="iuf")
def _power(e: Emitter, x: JaxArray, y: JaxArray) -> JaxArray:
    (x, y), known = promoted(e, (x, y)), e.node.inputs[1].data
    if known is not None and not known.shape:
        if known in (0, 1, 2, 3, 4):
            return lax.integer_pow(x, int(known))
        if known == 0.5:
            return jnp.sqrt(x)
    if x.dtype.kind != "f":
        e.report((y < 0) | (y > 63))  # JAX reads only six bits of the exponent
    return jnp.power(x, y)


@lowers(ops.astype)
def _astype(e: Emitter, x: JaxArray, dtype: DType) -> JaxArray:
    if dtype.kind == "b":
        return x != 0
    if x.dtype.kind == "c" and dtype.kind != "c":
        x = x.real
    if x.dtype.kind == "f" and dtype.kind in "iu":  # out of range, XLA saturates
        limits = np.iinfo(dtype)
        e.report(~((x > float(limits.min) - 1) & (x < float(limits.max) + 1)))
    return x


@lowers(ops.where)
def _where(e: Emitter, condition: JaxArray, x: JaxArray, y: JaxArray) -> JaxArray:
    return jnp.where(condition, converted(x, e.out.dtype), converted(y, e.out.dtype))


@lowers(ops.broadcast_to, ops.ambiguous)
def _broadcast(e: Emitter, x: JaxArray, *others: JaxArray, **params: object) -> JaxArray:
    return x


@lowers(ops.warn_where, ops.refuse_where)
def _complain_where(e: Emitter, x: JaxArray, condition: JaxArray, message: str) -> JaxArray:
    e.report(condition)
    return x


@lowers(require)
def _require(e: Emitter, condition: JaxArray, message: str) -> JaxArray:
    e.fail(~condition)
    return condition


@lowers(guard)
def _guard(e: Emitter, x: JaxArray, expected: JaxArray) -> JaxArray:
    e.report((x != expected) & ((x == x) | (expected == expected)), GUARD_FAILED)
    return jnp.asarray(True)
