"""Each mode's rule, derived from the other's: it is linear, so a sweep over it transposes it.

The sweep needs these rules as they need it, so it is passed in.
"""

from collections.abc import Sequence
from contextvars import ContextVar

import numpy as np

from autotape._autodiff.batching import map_flat, standard_basis
from autotape._autodiff.recording import Recording
from autotape._core import NoRuleError, Op, Tensor, warn
from autotape._core.context import current
from autotape._core.foreign import Foreign, is_foreign
from autotape._core.hooks import on_device_of
from autotape._core.links import find
from autotape._core.op import outputs_of
from autotape._core.tensor import data_of, node_if_any
from autotape._core.types import Array, Arrays, Cotangent, Params, Result, Rule, Shaped, Tangents
from autotape._ops import primitives as ops
from autotape._ops.cotangents import Masked
from autotape._ops.elementwise import unmasked
from autotape.numpy._conversion import constant

_under_way = ContextVar[tuple[object, ...]]("autotape.transposing", default=())  # custom functions

_NOT_LINEAR = (
    "a {} rule is not linear in the tangent or gradient that it is given, so it has no transpose "
    "to serve the other mode. Its slope near zero is used, which may be wrong: make the rule "
    "linear, or use only the mode that it was written for."
)


class Opaque(NoRuleError):
    """An op runs code that has no derivative, although it may well be linear."""


def is_plain(x: Cotangent) -> bool:
    """Whether nothing is lost by taking only its NumPy data."""
    return node_if_any(x) is None and not is_foreign(x) and type(x) is not Masked


def _placeholder(like: Shaped) -> Tensor:
    value = ops.zeros(like)
    return ops.identity(on_device_of(value if isinstance(value, Tensor) else constant(value), like))


def _is_linear(tape: Recording, outputs: Arrays) -> bool:
    """Whether a rule that was run on zeros gave zeros, and no slope in it depends on its input."""
    for node in tape.linked_nodes():
        step = find(node, tape)
        if step.op.elementwise and step.op is not ops.spared:  # which looks only for NaN
            saved, saves_out = step.op.saves(step.wanted)
            if saves_out or saved & step.wanted:
                return False
    known = [x for x in map(data_of, outputs) if x is not None and not isinstance(x, Foreign)]
    return not any(np.any(np.abs(x) > 0) for x in known)


def _by_columns(op: Op, linear: Rule, likes: Sequence[Shaped], seeds: Arrays) -> list[Array]:
    """The transpose of a rule that can only be called: once for each element of its inputs."""

    def paired(inputs: Arrays) -> tuple[Array, Array]:
        """The rule's results against the seeds, and the size of the terms of that sum."""
        pairs = [pair for pair in zip(linear(inputs), seeds) if all(x is not None for x in pair)]
        terms = [np.real(unmasked(x) * unmasked(seed)) for x, seed in pairs]
        return sum(map(np.sum, terms)), sum(np.sum(abs(x)) for x in terms)

    def slopes(i: int, unit: complex) -> Array:
        count, vector = standard_basis(likes[i].shape, likes[i].dtype)
        zeros = [None if x is None else _placeholder(x) for x in likes]
        (found,) = map_flat(
            lambda k: [paired([*zeros[:i], unit * vector(k), *zeros[i + 1 :]])[0]],
            [True],
            [np.arange(count)],
        )
        return ops.reshape(found, shape=likes[i].shape)

    results: list[Array] = [None] * len(likes)
    trial: list[Array] = [None] * len(likes)
    predicted, rng = 0, np.random.default_rng(0)
    for i, like in enumerate(likes):
        if like is not None:
            results[i] = (
                slopes(i, 1) - 1j * slopes(i, 1j) if like.dtype.kind == "c" else slopes(i, 1)
            )
            trial[i] = constant(np.asarray(rng.uniform(-2, -0.5, like.shape), like.dtype))
            predicted = predicted + np.sum(np.real(results[i] * trial[i]))
    actual, size = paired(trial)
    is_bent = abs(actual - predicted) > 1e-3 * size  # loosely, for an iterative solver
    message = _NOT_LINEAR.format(op.name)
    return [x if x is None else ops.warn_where(x, is_bent, message=message) for x in results]


def _transposed(
    sweep: Rule, op: Op, linear: Rule, likes: Sequence[Shaped], seeds: Arrays
) -> list[Array]:
    """Apply the transpose of `linear`, whose inputs are shaped as `likes`, to `seeds`."""
    was_raw = not current().active and not any(isinstance(seed, Tensor) for seed in seeds)
    inputs = [None if like is None else _placeholder(like) for like in likes]
    with Recording() as tape:
        tape.probing = True
        for x in inputs:
            if x is not None:
                tape.watch(x)
        outputs = linear(inputs)
        pairs = [
            (node_if_any(ops.fit(output, seed)), seed)
            for output, seed in zip(outputs, seeds)
            if isinstance(output, Tensor) and seed is not None
        ]
    is_linear = _is_linear(tape, outputs)
    try:
        results = sweep(tape, pairs, list(map(node_if_any, inputs)))
    except Opaque:
        results, is_linear = _by_columns(op, linear, likes, seeds), True
    finally:
        tape.discard()
    if not is_linear:
        warn(_NOT_LINEAR.format(op.name))
    return [data_of(x) if was_raw and is_plain(x) else x for x in results]


def vjp_from_jvp(
    sweep: Rule, op: Op, g: Cotangent, wanted: int, out: Result, inputs: Arrays, params: Params
) -> list[Array]:
    def push(tangents: Tangents) -> Arrays:
        assert op.jvp
        return outputs_of(op.jvp(tangents, out, inputs, params))

    likes = [x if wanted >> i & 1 else None for i, x in enumerate(inputs)]
    if (origin := getattr(params.get("rule"), "origin", None)) is None:
        return _transposed(sweep, op, push, likes, outputs_of(g))
    if origin in _under_way.get():
        raise Opaque("a rule applies its own function to a tangent, so no sweep can transpose it")
    token = _under_way.set((*_under_way.get(), origin))
    try:
        return _transposed(sweep, op, push, likes, outputs_of(g))
    finally:
        _under_way.reset(token)


def jvp_from_vjp(
    sweep: Rule, op: Op, tangents: Tangents, out: Result, inputs: Arrays, params: Params
) -> Result:
    wanted = sum((tangent is not None) << i for i, tangent in enumerate(tangents))

    def pull_back(gs: list[Array]) -> list[Array]:
        assert op.vjp
        g = tuple(gs) if type(out) is tuple else gs[0]
        return list(map(unmasked, op.vjp(g, wanted, out, inputs, params)))

    likes = [x if x.dtype.kind in "fc" else None for x in outputs_of(out)]
    results = _transposed(sweep, op, pull_back, likes, tangents)
    return tuple(results) if type(out) is tuple else results[0]
