"""The Euclidean norm, which neither overflows nor underflows, and has slope 0 at 0."""

from typing import Any

import numpy as np

from autotape._core import Spec
from autotape._core.shapes import reduced_shape
from autotape._core.types import Array, Axes, Data, Flags, Result, Tangents
from autotape._ops.elementwise import conj, kinked, nonzero_or_one
from autotape._ops.families import general
from autotape._ops.linear import shifting_axis
from autotape._ops.reductions import REDUCES, keep_dims, reduce_sum


def _norm(x: Data, axis: Axes, keepdims: bool) -> Data:
    limits = np.finfo(x.dtype)
    with np.errstate(over="ignore", under="ignore"):
        squares = x * x if x.dtype.kind == "f" else x.real * x.real + x.imag * x.imag
        total = reduce_sum.kernel(squares, axis, keepdims)
        if ((total > limits.tiny / limits.eps) & (total < np.inf)).all():
            return np.sqrt(total)
        size = abs(x)
        shift = np.frexp(size.max(axis, keepdims=True, initial=0))[1]  # powers of 2 scale exactly
        total = np.square(np.ldexp(size, -shift), dtype=np.result_type(size, "f4")).sum(axis)
    result = np.ldexp(np.sqrt(total), shift.reshape(total.shape)).astype(size.dtype)
    return result.reshape(reduced_shape(x.shape, axis, keepdims))[()]


def _slope(out: Array, x: Array, axis: Axes, keepdims: bool) -> Array:
    length = keep_dims(out, x.shape, axis, keepdims)
    slope = conj(x) / nonzero_or_one(length)
    return slope if any(type(n) is int and not n for n in x.shape) else kinked(slope, length)


def _jvp(tangents: Tangents, out: Array, x: Array, **params: Any) -> Array:
    return reduce_sum(tangents[0] * _slope(out, x, **params), **params)


def _vjp(g: Array, wanted: Flags, out: Array, x: Array, **params: Any) -> Result:
    return (keep_dims(g, x.shape, **params) * _slope(out, x, **params),)


def _infer(x: Spec, axis: Axes, keepdims: bool) -> Spec:
    return Spec(reduced_shape(x.shape, axis, keepdims), np.finfo(x.dtype).dtype)


euclidean_norm = general(
    "euclidean_norm", _norm, REDUCES, infer=_infer, jvp=_jvp, vjp=_vjp, batch=shifting_axis
)
