"""The two ops that carry a derivative rule of the user's.

Their operands are `count` results, already computed, and then the inputs that those came from. A
rule is a function of the inputs alone, so it can be batched, kept in a graph and differentiated:

- backward: `rule(cotangents, wanted, results, inputs)` gives a cotangent for each input, from
  cotangents that may be `Masked`;
- forward: `rule(tangents, results, inputs)` gives a tangent for each result.
"""

from collections.abc import Callable, Sequence
from typing import Any

from autotape._autodiff.batching import map_flat
from autotape._autodiff.totals import dense
from autotape._core import Op
from autotape._core.context import current
from autotape._core.foreign import is_foreign
from autotape._core.tensor import data_of, node_if_any
from autotape._core.types import Array, Arrays, Cotangent, Flags, Result, Rule, Shaped, Tangents
from autotape._ops import primitives as ops
from autotape._ops.families import general
from autotape._ops.parameters import COUNT, takes


def _plain_if_unseen(values: Arrays) -> list[Array]:
    """Keep a sweep on raw arrays, although the rule worked on tensors."""
    if current().active:
        return list(values)
    return [x if node_if_any(x) or is_foreign(x) else data_of(x) for x in values]


def _vjp(g: Cotangent, wanted: Flags, out: Result, *operands: Array, rule: Rule, count: int) -> Any:
    return [None] * count + _plain_if_unseen(rule(g, wanted[count:], out, operands[count:]))


def _jvp(tangents: Tangents, out: Result, *operands: Array, rule: Rule, count: int) -> Result:
    return tuple(_plain_if_unseen(rule(tangents[count:], out, operands[count:])))


def _mapped(function: Rule, groups: Sequence[Arrays], flags: Sequence[Flags]) -> Any:
    """`function(*groups)` for each example, where the groups may hold `None`."""

    def flat(*values: Array) -> list[Array]:
        remaining = iter(values)
        return function(*[[next(remaining) for _ in group] for group in groups])

    pairs = [pair for group, marks in zip(groups, flags) for pair in zip(group, marks)]
    return map_flat(flat, [x is not None and mark for x, mark in pairs], [x for x, _ in pairs])


def _batched_backward(rule: Rule, mapped: Flags, all_results: Flags) -> Rule:
    # The sweep sums the cotangent of a shared input over the batch axis.
    return lambda gs, wanted, outs, inputs: _mapped(
        lambda gs, outs, inputs: rule(gs, wanted, outs, inputs),
        [list(map(dense, gs)), outs, inputs],
        [all_results, all_results, mapped],
    )


def _batched_forward(rule: Rule, mapped: Flags, all_results: Flags) -> Rule:
    def batched(*groups: Arrays) -> Any:
        return _mapped(rule, groups, [mapped, all_results, mapped])

    vars(batched)["origin"] = getattr(rule, "origin", None)
    return batched


def _carrier(name: str, batched: Callable[..., Rule], **fields: Any) -> Op:
    def results(*operands: Shaped, rule: Rule, count: int) -> tuple[Shaped, ...]:
        return operands[:count]

    def batch(op: Op, mapped: Flags, *operands: Array, rule: Rule, count: int) -> Result:
        rule = batched(rule, mapped[count:], [True] * count)
        return op(
            *ops.batch_all(mapped, operands)[:count], *operands[count:], rule=rule, count=count
        )

    # The only rule that a file can hold is a `SavedRule`.
    operands = takes(
        ...,
        rule=lambda x, _: getattr(x, "backward", None) is ("vjp" in fields),
        count=COUNT,
        fits=lambda *xs, rule, count: count <= len(xs) and rule.fits(xs[:count], xs[count:]),
    )
    return general(name, results, operands, infer=results, batch=batch, marker=True, **fields)


custom_backward = _carrier("custom_gradient", _batched_backward, vjp=_vjp, takes_masks=True)
custom_forward = _carrier("custom_jvp", _batched_forward, jvp=_jvp)
