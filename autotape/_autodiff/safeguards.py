"""What a sweep does to the terms of an elementwise rule near infinities; see `hazards.py`."""

from collections.abc import Sequence

import numpy as np

from autotape._autodiff.hazards import may_be, may_be_infinite, nonzero, off_poles, spared
from autotape._autodiff.masks import narrowed
from autotape._autodiff.recording import Recording, Step
from autotape._core import Op
from autotape._core.links import find
from autotape._core.types import Array, Arrays, Cotangent, Params
from autotape._ops import primitives as ops
from autotape._ops.cotangents import Masked
from autotape._ops.families import MIXED_OVERFLOW, OVERFLOW, POLE, STEEP, TAME


class Safeguards:
    def __init__(self, tape: Recording, is_alert: bool) -> None:
        self.tape = tape
        self.is_alert = is_alert  # a cotangent may be infinite by now

    def entering_graph(self, step: Step) -> Params:
        """The parameters for the rule of an op that carries graphs, which are swept unseen."""
        assert step.op.hazards
        params = step.params
        if step.op.hazards(**params) & (STEEP | POLE):
            self.is_alert = True
        return params if self.is_alert else {**params, "hazards": params["hazards"] | TAME}

    def applied(
        self, step: Step, out: Array, xs: Arrays, g: Cotangent, terms: Sequence[Cotangent]
    ) -> Sequence[Cotangent]:
        op = step.op
        if not (op.hazards or op.flat or op.turns or step.hazards & OVERFLOW):
            return terms
        results = list(terms)
        for i, term in enumerate(terms):
            if term is None or op is ops.where:  # whose rule gives a mask already
                continue
            if step.hazards & (OVERFLOW | MIXED_OVERFLOW) and op.saves(1 << i) != (0, False):
                term = _changed(term, _past_overflow(step, _value(term), _value(g), out, xs))
            has_nan = self.is_alert and may_be(np.isnan, _value(term))
            if has_nan and op.turns:
                term = _changed(term, _past_turn(_value(term), op.turns(*xs)))
            if op.flat and (has_nan or self._hides_hazard(op, step, i)):
                mask = nonzero(op.flat(i, step.wanted, out, *xs))
                term = term if mask is None else narrowed(term, mask, False, True)
            results[i] = term
        if op.hazards and not self.is_alert and op.hazards(*xs) & (STEEP | POLE):
            self.is_alert = True in [may_be_infinite(_value(x)) for x in results if x is not None]
        return results

    def _hides_hazard(self, op: Op, step: Step, i: int) -> bool:
        """Whether a mask may be of use. Zero times a pole is NaN in the value too."""
        behind = find(step.nodes[i], self.tape).hazards
        return bool(behind & (STEEP if op.turns or op.hazards else STEEP | POLE | OVERFLOW))


def _value(term: Cotangent) -> Array:
    return term.value if type(term) is Masked else term


def _changed(term: Cotangent, value: Array) -> Cotangent:
    return Masked(value, term.mask, term.is_zeroed, term.is_soft) if type(term) is Masked else value


def _past_turn(term: Array, witness: Array) -> Array:
    """A turning point and an infinite slope after it make a kink, like that of `abs`."""
    if (sloped := nonzero(witness)) is None:
        return term
    is_smooth = sloped | ops.equal(term, term)
    return ops.kinked(spared(term, sloped), ops.where(is_smooth, 1, witness))


def _past_overflow(step: Step, term: Array, g: Array, out: Array, xs: Arrays) -> Array:
    """An overflow contributes 0 if a later op has made it finite again, and not otherwise."""
    op = step.op
    hazards = op.hazards(*xs) if op.hazards else 0
    if step.hazards & OVERFLOW and (is_regular := off_poles(op, xs)) is not None:
        is_used = ops.not_equal(g, 0)
        term = spared(term, is_used if is_regular is np.True_ else is_used | ~is_regular)
    if hazards & (STEEP | POLE) and (op.turns or len(xs) == 1):
        # The zero slope of log at infinity must not pass for that of an op with a finite result.
        is_infinite = ops.isinf(op(*xs) if out is None else out)
        term = ops.where(is_infinite & ops.not_equal(g, 0) & ops.equal(term, 0), np.nan, term)
    return term
