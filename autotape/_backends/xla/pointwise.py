"""Lowerings of elementwise ops. One that is missing here, or a dtype that is, runs on the host."""

from collections.abc import Callable, Sequence
from typing import Any

import jax.numpy as jnp
import jax.scipy.special as special
import numpy as np
from jax import lax

from autotape._backends.xla.lowering import GUARD_FAILED, Emitter, converted, lowers
from autotape._compiler.graph import Node


def _loop_dtypes(node: Node) -> Sequence[np.dtype[Any]]:
    """The dtypes that NumPy computes in, which are not JAX's."""
    dtypes = [x.dtype for x in node.inputs]
    if node.op.ufunc is not None:
        return node.op.ufunc.resolve_dtypes((*dtypes, None))
    return [np.result_type(*dtypes, node.outputs[0].dtype)] * len(dtypes)


def _promoted(e: Emitter, operands: Sequence[Any]) -> list[Any]:
    return list(map(converted, operands, _loop_dtypes(e.node)))


def _pointwise(
    name: str, function: Callable[..., Any], kinds: str, differs: Callable[..., Any] | None = None
) -> None:
    """`differs` marks the operands for which `function` is not NumPy's."""

    def emit(e: Emitter, *operands: Any, **params: Any) -> Any:
        promoted = _promoted(e, operands)
        if differs and (trouble := differs(*promoted)) is not False:
            e.report(trouble)
        return function(*promoted, **params)

    # NumPy compares these two exactly, and JAX as floats.
    mixed = {np.dtype(np.uint64), np.dtype(np.int64)}
    lowers(name, kinds, lambda node: not mixed <= set(_loop_dtypes(node)))(emit)


_AS_IN_JAX = {
    "biufc": "add subtract multiply divide negative square conjugate absolute real imag equal "
    "not_equal isnan isinf isfinite exp logical_and logical_or logical_xor logical_not",
    "biuf": "less less_equal greater greater_equal invert bitwise_and bitwise_or bitwise_xor sqrt "
    "expm1 log log1p log2 log10 sin cos tan tanh sinh cosh arcsin arccos arctan arctan2 arcsinh "
    "arccosh arctanh cbrt hypot logaddexp floor ceil trunc rint sign signbit copysign",
    "f": "reciprocal",
}
for _kinds, _names in _AS_IN_JAX.items():
    for _name in _names.split():
        _pointwise(_name, getattr(jnp, _name), _kinds)


def _awkward_division(x: Any, y: Any) -> Any:
    return (y == 0) | ~jnp.isfinite(x) | ~jnp.isfinite(y)


def _remainder(x: Any, y: Any) -> Any:
    result = jnp.remainder(x, y)
    return jnp.copysign(result, y) if result.dtype.kind == "f" else result


def _share(x: Any, y: Any) -> Any:
    return jnp.where(x == y, 0.5, (x > y).astype(x.dtype))


def _soft_share(x: Any, y: Any, rate: float) -> Any:
    return 1 / (1 + jnp.exp(jnp.where(x == y, 0, y - x) * rate))


def _sech_squared(x: Any) -> Any:
    decay = jnp.exp(-2 * abs(x))
    return 4 * decay / jnp.square(1 + decay)


# XLA's own maximum loses a NaN in some of its kernels for CPUs.
_pointwise("maximum", lambda x, y: jnp.where((x > y) | (x != x), x, y), "biuf")
_pointwise("minimum", lambda x, y: jnp.where((x < y) | (x != x), x, y), "biuf")
_pointwise("floor_divide", jnp.floor_divide, "iuf", _awkward_division)
_pointwise("remainder", _remainder, "iuf", _awkward_division)
_pointwise("fmod", jnp.fmod, "iuf", _awkward_division)
_pointwise("exp2", lambda x: jnp.power(x.dtype.type(2), x), "f")
_pointwise("share", _share, "f")
_pointwise("gated", lambda x, weight: jnp.where(weight == 0, 0, x * weight), "f")
_pointwise("soft_share", _soft_share, "f")
_pointwise("sech_squared", _sech_squared, "f")
_pointwise("tanh_slope", lambda x, tanh: _sech_squared(x), "f")
_pointwise("direction_cosine", lambda x, y, length: x / length, "f")
_pointwise("arcsin_slope", lambda x: 1 / (jnp.sqrt(1 - x) * jnp.sqrt(1 + x)), "f")
_pointwise("erf", special.erf, "f")
_pointwise("erfc", special.erfc, "f")
_pointwise("expit", lambda x: 1 / (1 + jnp.exp(-x)), "f")
_pointwise("log_expit", lambda x: -jnp.logaddexp(0, -x), "f")


@lowers("power", "iuf")
def _power(e: Emitter, x: Any, y: Any) -> Any:
    (x, y), known = _promoted(e, (x, y)), e.node.inputs[1].data
    if known is not None and not known.shape:
        if known in (0, 1, 2, 3, 4):
            return lax.integer_pow(x, int(known))
        if known == 0.5:
            return jnp.sqrt(x)
    if x.dtype.kind != "f":
        e.report((y < 0) | (y > 63))  # JAX reads only six bits of the exponent
    return jnp.power(x, y)


@lowers("astype")
def _astype(e: Emitter, x: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "b":
        return x != 0
    if x.dtype.kind == "c" and dtype.kind != "c":
        x = x.real
    if x.dtype.kind == "f" and dtype.kind in "iu":  # out of range, XLA saturates
        limits = np.iinfo(dtype)
        e.report(~((x > float(limits.min) - 1) & (x < float(limits.max) + 1)))
    return x


@lowers("where")
def _where(e: Emitter, condition: Any, x: Any, y: Any) -> Any:
    return jnp.where(condition, converted(x, e.out.dtype), converted(y, e.out.dtype))


@lowers("broadcast_to doubted")
def _broadcast(e: Emitter, x: Any, *others: Any, **params: Any) -> Any:
    return x


@lowers("warn_where refuse_where")
def _complain_where(e: Emitter, x: Any, condition: Any, message: str) -> Any:
    e.report(condition)
    return x


@lowers("guard")
def _guard(e: Emitter, x: Any, expected: Any) -> Any:
    e.report((x != expected) & ((x == x) | (expected == expected)), GUARD_FAILED)
    return jnp.asarray(True)
