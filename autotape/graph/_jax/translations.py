"""Ops in JAX's own terms, where a lowering is missing or would not differentiate as JAX does.

An op may carry factors of its first operand, which only our rules know to depend on it. Its
translation reads that operand alone.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import jax.scipy.linalg as linalg
import jax.scipy.special as special
import numpy as np
from jax import lax

from autotape._backends.xla.arrays import JaxArray
from autotape._backends.xla.lowering import Emitter, Lowering, converted, has_elements
from autotape._backends.xla.pointwise import promoted
from autotape._compiler.graph import Node
from autotape._compiler.passes import named
from autotape._core import Op
from autotape._core.types import Rule
from autotape._ops import primitives as ops

TRANSLATIONS: dict[Op | np.ufunc, Lowering] = {}


def translates(
    op: Op | np.ufunc,
    kinds: str = "biufc",
    accepts: Callable[[Node], bool] = has_elements,
    reads: int | None = None,
) -> Callable[[Rule], Rule]:
    def register(emit: Rule) -> Rule:
        TRANSLATIONS[op] = Lowering(emit, kinds, accepts, reads)
        return emit

    return register


def pointwise(op: Op | np.ufunc, function: Rule, kinds: str = "biuf") -> None:
    def emit(e: Emitter, *operands: JaxArray, **params: object) -> JaxArray:
        return function(*promoted(e, operands), **params)

    translates(op, kinds, lambda node: True)(emit)


for _ufunc in (
    np.sqrt, np.expm1, np.log, np.log1p, np.log2, np.log10, np.sin, np.cos, np.tan, np.tanh,
    np.sinh, np.cosh, np.arcsin, np.arccos, np.arctan, np.arcsinh, np.arccosh, np.arctanh, np.exp2,
):  # fmt: skip
    pointwise(_ufunc, getattr(jnp, _ufunc.__name__), "biufc")
for _binary in (np.maximum, np.minimum):
    pointwise(_binary, getattr(jnp, _binary.__name__))
pointwise(
    np.nextafter,
    lambda x, y: x + lax.stop_gradient(jnp.nextafter(*lax.stop_gradient((x, y))) - x),
    "f",
)
pointwise(np.reciprocal, jnp.reciprocal, "fc")
pointwise(np.ldexp, lambda x, n: x * jnp.exp2(n.astype(x.dtype)))
pointwise(ops.sech_squared, lambda x: 1 - jnp.tanh(x) ** 2, "fc")
pointwise(ops.tanh_slope, lambda x, tanh: 1 - jnp.tanh(x) ** 2, "fc")
pointwise(ops.arcsin_slope, lambda x: 1 / (jnp.sqrt(1 - x) * jnp.sqrt(1 + x)), "fc")
pointwise(ops.soft_share, lambda x, y, rate: special.expit((x - y) * rate))
pointwise(ops.cosine, lambda x, y, length: x / jnp.where((x == 0) & (y == 0), 1, jnp.hypot(x, y)))
translates(ops.draw, accepts=lambda node: False)(NotImplemented)  # its lowering needs 64-bit types
translates(named, accepts=lambda node: True)(lambda e, x, name: x)


def _nth_derivative(function: Rule) -> Rule:
    def derivative(x: JaxArray, order: int) -> JaxArray:
        if not order:
            return function(x)
        return jax.jvp(lambda x: derivative(x, order - 1), (x,), (jnp.ones_like(x),))[1]

    return derivative


pointwise(ops.sinc, _nth_derivative(jnp.sinc), "biufc")
pointwise(ops.i0, _nth_derivative(jnp.i0))


@translates(np.power, "iufc", lambda node: True)
def _power(e: Emitter, x: JaxArray, y: JaxArray) -> JaxArray:
    (x, y), known = promoted(e, (x, y)), e.node.inputs[1].data
    if known is not None and not known.shape and known.imag == 0 and known.real in range(-64, 65):
        return lax.integer_pow(x, int(known.real))
    return jnp.power(x, y)


@translates(ops.refuse_where, accepts=lambda node: True)
def _refuse_where(e: Emitter, x: JaxArray, condition: JaxArray, message: str) -> JaxArray:
    e.fail(condition)
    return x


for _op, _reduce in ((ops.reduce_max, jnp.max), (ops.reduce_min, jnp.min)):
    translates(_op, "biuf")(lambda e, x, axis, keepdims, f=_reduce: f(x, axis, keepdims=keepdims))


def _adjoint(a: JaxArray) -> JaxArray:
    return jnp.conj(a).mT


def _stacked(e: Emitter, x: JaxArray) -> JaxArray:
    return jnp.broadcast_to(converted(x, e.out.dtype), (*e.out.shape[:-2], *x.shape[-2:]))


def _each_matrix(e: Emitter, function: Rule, *matrices: JaxArray) -> JaxArray:
    flat = [_stacked(e, x).reshape(-1, *x.shape[-2:]) for x in matrices]
    return jax.vmap(function)(*flat).reshape(e.out.shape)


def _solve(e: Emitter, a: JaxArray, b: JaxArray, transposed: bool = False) -> JaxArray:
    return jnp.linalg.solve(_stacked(e, a.mT if transposed else a), _stacked(e, b))


translates(ops.solve, "fc")(_solve)
translates(ops.solve_factored, "ifc", reads=2)(_solve)
translates(ops.inv, "fc")(lambda e, a: jnp.linalg.inv(a))
translates(ops.qr, "fc")(lambda e, a, full: tuple(lax.linalg.qr(a, full_matrices=full)))
translates(ops.svd, "fc")(lambda e, a, full: tuple(jnp.linalg.svd(a, full)))
translates(ops.sylvester, "fc")(lambda e, *xs: _each_matrix(e, _sylvester, *xs))
translates(
    ops.matrix_function, "fc", lambda node: has_elements(node) and node.params["name"] == "expm"
)(lambda e, a, name: _each_matrix(e, linalg.expm, a))


def _sylvester(a: JaxArray, b: JaxArray, q: JaxArray) -> JaxArray:
    system = jnp.kron(a, jnp.eye(len(b), dtype=a.dtype)) + jnp.kron(
        jnp.eye(len(a), dtype=a.dtype), b.T
    )
    return jnp.linalg.solve(system, q.ravel()).reshape(q.shape)


def _hermitian(a: JaxArray, lower: bool = True) -> JaxArray:
    """The matrix that one triangle stands for."""
    below = jnp.tril(a if lower else _adjoint(a), -1)
    return below + _adjoint(below) + a.real * jnp.eye(a.shape[-1], dtype=a.dtype)


translates(ops.cholesky, "fc")(lambda e, a: jnp.linalg.cholesky(_hermitian(a)))


@translates(ops.eigh, "fc", lambda node: has_elements(node) and node.params["driver"] is None)
def _eigh(e: Emitter, a: JaxArray, lower: bool, driver: None) -> JaxArray:
    return tuple(jnp.linalg.eigh(_hermitian(a, lower), "L" if lower else "U"))


@translates(ops.eig, "fc", lambda node: has_elements(node) and len(node.inputs) == 1)
def _eig(e: Emitter, a: JaxArray) -> JaxArray:
    if e.node.outputs[1] in e.needed:
        return None  # JAX differentiates only the values
    return jnp.linalg.eigvals(a), jnp.zeros(a.shape)


@translates(ops.cofactors, "fc", lambda node: has_elements(node) and len(node.inputs) == 1)
def _cofactors(e: Emitter, a: JaxArray) -> JaxArray:
    return jnp.linalg.det(a)[..., None, None] * jnp.linalg.inv(a).mT


@translates(ops.spectrum, "fc", reads=1)
def _spectrum(e: Emitter, a: JaxArray, singular: bool) -> JaxArray:
    return (jnp.linalg.svdvals(a) if singular else jnp.linalg.eigvalsh(a))[..., None, :]


@translates(ops.pinv, "bfc")
def _pinv(
    e: Emitter, a: JaxArray, u: JaxArray, s: JaxArray, v: JaxArray, kept: JaxArray, truncates: bool
) -> JaxArray:
    if truncates:
        return (v * jnp.where(kept, 1 / jnp.where(kept, s, 1), 0)) @ _adjoint(u)
    least = jnp.where(kept, s / s[..., :1], 2).min((-2, -1))
    return jnp.linalg.pinv(_stacked_like(a, kept), lax.stop_gradient(0.999 * least))


def _stacked_like(a: JaxArray, other: JaxArray) -> JaxArray:
    return jnp.broadcast_to(a, (*other.shape[:-2], *a.shape[-2:]))


@translates(ops.polar, "fc")
def _polar(e: Emitter, a: JaxArray) -> JaxArray:
    u, _, vh = jnp.linalg.svd(a, full_matrices=False)
    return u @ vh


@translates(ops.solve_banded, "fc")
def _solve_banded(e: Emitter, band: JaxArray, b: JaxArray, upper: int) -> JaxArray:
    rows, columns = np.indices((band.shape[-1],) * 2)
    places = upper + rows - columns
    inside = (places >= 0) & (places < band.shape[-2])
    return _solve(e, jnp.where(inside, band[..., places * inside, columns], 0), b)


@translates(ops.trigonometric, "fc")
def _trigonometric(e: Emitter, x: JaxArray, axis: int, **kind: object) -> JaxArray:
    matrix = e.node.op.kernel(np.eye(x.shape[axis]), axis=-1, **kind)
    moved = jnp.matmul(jnp.moveaxis(x, axis, -1), matrix, precision="highest")
    return jnp.moveaxis(moved, -1, axis)
