"""`grad` and its kin: derivatives as functions.

They take arrays, Python floats or nests of them, never modify their arguments, and return NumPy
values unless an argument is a tensor or an enclosing tape, accumulator or trace follows the result.
"""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from autotape._autodiff.accumulator import Accumulation, checked_tangent
from autotape._autodiff.batching import standard_basis, vmap
from autotape._autodiff.boundary import (
    Argnums,
    delivered,
    differentiable,
    fresh,
    partially,
    split_result,
    with_aux,
)
from autotape._autodiff.hazards import audit
from autotape._autodiff.pullbacks import Pullback
from autotape._autodiff.tape import checked_seed, reject_complex
from autotape._autodiff.wrappers import transform, whole
from autotape._core import ArgumentError, ShapeError, Tensor, nests
from autotape._core.foreign import is_foreign
from autotape._core.hooks import beside
from autotape._core.types import Array, Arrays, Func, Nest, Tangents
from autotape._ops import primitives as ops
from autotape._ops.cotangents import Masked
from autotape.numpy._conversion import tensor


@transform
def value_and_grad(fun: Func, argnums: Argnums = 0, has_aux: bool = False) -> Func:
    """A function that returns `(value, gradient)` of `fun`, whose result is one real number.

    `argnums` picks the positional argument, or a tuple of them, to differentiate. With `has_aux`,
    `fun` returns `(value, aux)` and the result is `((value, aux), gradient)`.
    """

    def evaluate(*args: object, **kwargs: object) -> Nest:
        call = Pullback(*partially(fun, argnums, args, kwargs), "grad", has_aux)
        if not call.outputs:
            raise ArgumentError(
                "grad needs one scalar, but got none; did the function forget to return?"
            )
        if not call.out_structure.is_leaf():
            raise ArgumentError(
                f"grad needs one scalar, but the function returned "
                f"{nests.describe(call.out_structure)}; for (value, extra), pass has_aux=True"
            )
        (y,) = call.outputs
        if y.shape and y.size != 1:
            raise ShapeError(
                f"grad needs a scalar, but the function returned shape {y.shape}. Sum it, or use "
                "at.jacrev or at.vjp."
            )
        if y.dtype.kind == "c":
            raise ArgumentError("grad needs a real result; take np.real or np.abs, or use at.vjp")
        results = [y, *call.flat_gradients([ops.full(y, 1)])]
        (value, *leaves), aux = with_aux(results, call.aux, (args, kwargs, call.leaves))
        return (value, aux) if has_aux else value, call.in_structure.unflatten(leaves)

    return evaluate


@transform
def grad(fun: Func, argnums: Argnums = 0, has_aux: bool = False) -> Func:
    """The gradient of the real scalar `fun`, as a function; with `has_aux`, `(gradient, aux)`.

    >>> at.grad(lambda x: np.sum(x**3))(np.array([1.0, 2.0]))
    array([ 3., 12.])
    """
    both = value_and_grad(fun, argnums, has_aux)

    def gradient(*args: object, **kwargs: object) -> Nest:
        value, result = both(*args, **kwargs)
        return (result, value[1]) if has_aux else result

    return gradient


@whole
def vjp(fun: Func, *primals: Nest, has_aux: bool = False) -> tuple[Any, ...]:
    """`(value, pullback)`, or `(value, pullback, aux)`.

    `pullback` maps a cotangent shaped like the value to a tuple with one for each of `primals`, and
    may be called many times.
    """
    call = Pullback(lambda nest: fun(*nest), primals, "vjp", has_aux, persistent=True)
    tensors = [x for x in call.leaves if isinstance(x, Tensor)][:1]

    def pullback(cotangent: object) -> Nest:
        given = nests.flatten_like(call.out_structure, cotangent, "the cotangent")
        seeds = [
            None if g is None else checked_seed(g, y, "the cotangent")
            for g, y in zip(given, call.outputs)
        ]
        return delivered([call.gradients(seeds)], None, (tensors, given))[0]

    value, aux = delivered([call.value()], call.aux, tensors)
    return (value, pullback, aux) if has_aux else (value, pullback)


def push_forward(
    fun: Callable[[list[Any]], Any],
    primals: Sequence[Any],
    tangents: Tangents,
    has_aux: bool,
    hazards: int | None = None,
) -> tuple[list[Tensor], list[Array], nests.Structure, Any]:
    """The leaves of `fun(primals)`, their tangents, their structure and `aux`. `None` is zero.

    With the `hazards` behind the primals, tangents may be `Masked` on both sides.
    """
    accumulation, inputs = Accumulation(), list(primals)
    try:
        for i, tangent in enumerate(tangents):
            if tangent is not None:
                inputs[i] = differentiable(primals[i], "jvp")
                moves = tangent.mask if type(tangent) is Masked else None
                tangent = checked_tangent(ops.unmasked(tangent), inputs[i])
                accumulation.plain &= not is_foreign(tangent)
                accumulation.watch(inputs[i], tangent, moves, hazards or 0)
        with accumulation:
            outputs, structure, aux = split_result(fun(inputs), has_aux)
        pushed = [accumulation.tangent_of(y, hazards is not None) for y in outputs]
        return outputs, pushed, structure, aux
    finally:
        accumulation.discard()


def push_tangents(
    fun: Func, inputs: Arrays, tangents: Arrays, hazards: int
) -> tuple[list[Tensor], list[Array]]:
    """The results of `fun`, from arrays to a list of them, and their tangents."""
    return push_forward(lambda xs: fun(*xs), inputs, tangents, False, hazards)[:2]


@whole
def jvp(fun: Func, primals: Nest, tangents: Tangents, has_aux: bool = False) -> tuple[Any, ...]:
    """`(value, tangent)` of `fun(*primals)` along `tangents`, or `(value, tangent, aux)`.

    >>> at.jvp(np.sin, (0.0,), (2.0,))
    (np.float64(0.0), np.float64(2.0))
    """
    if not isinstance(primals, tuple | list) or not isinstance(tangents, tuple | list):
        raise ArgumentError("jvp takes a tuple of primals and one of tangents: jvp(f, (x,), (v,))")
    sources, in_structure = nests.flatten_sources(tuple(primals))
    given = nests.flatten_like(in_structure, tuple(tangents), "the tangents")
    leaves = [x if t is not None else fresh(x) for x, t in zip(sources, given)]
    outputs, pushed, structure, aux = push_forward(
        lambda inputs: fun(*in_structure.unflatten(inputs)), leaves, given, has_aux
    )
    audit(pushed, leaves, given, outputs)
    pushed = [ops.zeros(y) if t is None else t for y, t in zip(outputs, pushed)]
    results = [structure.unflatten(outputs), structure.unflatten(pushed)]
    del outputs, pushed
    return delivered(results, aux, (sources, given))[: 3 if has_aux else 2]


def _basis(likes: Sequence[Any]) -> tuple[Tensor, Callable[[Array], list[Array]], list[slice]]:
    """One standard basis for several arrays: its indices, its vectors, and each array's share."""
    bases = [standard_basis(like.shape, like.dtype) for like in likes]
    edges = list(itertools.accumulate((count for count, _ in bases), initial=0))

    def vector(i: Array) -> list[Array]:
        return [unit(i - start) for (_, unit), start in zip(bases, edges)]

    indices = functools.reduce(beside, likes, tensor(np.arange(edges[-1])))
    return indices, vector, [slice(*e) for e in itertools.pairwise(edges)]


@transform
def jacrev(
    fun: Func, argnums: Argnums = 0, has_aux: bool = False, *, chunk_size: int | None = None
) -> Func:
    """The Jacobian of `fun` by reverse mode, which suits few outputs: `out.shape + in.shape`.

    `chunk_size` bounds memory by computing that many rows at a time.
    """

    def jacobian(*args: object, **kwargs: object) -> Nest:
        call = Pullback(*partially(fun, argnums, args, kwargs), "jacrev", has_aux, True)
        reject_complex(call.outputs, "the results of jacrev's function", "at.jacfwd or at.vjp")
        indices, vector, shares = _basis(call.outputs)
        rows = vmap(lambda i: call.gradients(vector(i)), chunk_size=chunk_size)(indices)
        call.tape.discard()

        def block(y: Tensor, share: slice, g: Array) -> Array:
            return ops.reshape(ops.getitem(g, index=(share,)), shape=(*y.shape, *g.shape[1:]))

        blocks = call.out_structure.unflatten(
            nests.map_leaves(functools.partial(block, *pair), rows)
            for pair in zip(call.outputs, shares)
        )
        result = delivered([blocks], call.aux, (args, kwargs, call.leaves))
        return result if has_aux else result[0]

    return jacobian


@transform
def jacfwd(
    fun: Func, argnums: Argnums = 0, has_aux: bool = False, *, chunk_size: int | None = None
) -> Func:
    """The Jacobian of `fun` by forward mode, which suits few inputs: `out.shape + in.shape`.

    `chunk_size` bounds memory by computing that many columns at a time, with a call for each chunk.
    """

    def jacobian(*args: object, **kwargs: object) -> Nest:
        of_one_nest, nest = partially(fun, argnums, args, kwargs)
        leaves, in_structure = nests.flatten_sources(nest)
        inputs = [differentiable(x, "jacfwd") for x in leaves]
        reject_complex(inputs, "the arguments of jacfwd", "at.jacrev or at.jvp")
        indices, vector, shares = _basis(inputs)
        aux = None

        def column(i: Array) -> Nest:
            nonlocal aux
            outputs, pushed, structure, aux = push_forward(
                lambda inputs: of_one_nest(in_structure.unflatten(inputs)),
                inputs,
                vector(i),
                has_aux,
            )
            audit(pushed, inputs, outputs)
            return structure.unflatten(
                beside(ops.zeros(y), y) if t is None else t for y, t in zip(outputs, pushed)
            )

        def blocks(columns: Array) -> Nest:
            parts = [ops.move_axis(ops.getitem(columns, index=(share,)), 0, -1) for share in shares]
            return in_structure.unflatten(
                ops.reshape(part, shape=(*part.shape[:-1], *x.shape))
                for part, x in zip(parts, inputs)
            )

        result = nests.map_leaves(blocks, vmap(column, chunk_size=chunk_size)(indices))
        result = delivered([result], aux, (args, kwargs, leaves))
        return result if has_aux else result[0]

    return jacobian


def hessian(
    fun: Func, argnums: Argnums = 0, has_aux: bool = False, *, chunk_size: int | None = None
) -> Func:
    """The second derivatives of `fun`: `out.shape + in.shape + in.shape`."""
    return jacfwd(jacrev(fun, argnums, has_aux), argnums, has_aux, chunk_size=chunk_size)


def hvp(f: Func, x: object, v: object) -> Nest:
    """The Hessian of the scalar `f` at `x`, times `v`, without forming the Hessian."""
    return jvp(grad(f), (x,), (v,))[1]
