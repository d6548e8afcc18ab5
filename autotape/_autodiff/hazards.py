"""When zero times infinity is zero: when the zero holds for all nearby inputs.

An element contributes nothing if the result does not use it, or if it does not move with the
inputs. Each mode sees one of those coming, and carries a mask for it: `masks.py` for unused
elements in a sweep, and `motion.py` for unmoving ones in forward mode. Each meets the other only
after the NaN is made, and takes it back. Ops say where with `hazards`, `flat` and `turns`.

Data that is at hand is looked at, so that ordinary numbers cost little. Traced data is not.
"""

import math
from collections.abc import Callable
from contextvars import ContextVar

import numpy as np

from autotape._core import Op, Tensor
from autotape._core.context import current, using
from autotape._core.foreign import at_hand, home_of
from autotape._core.op import outputs_of
from autotape._core.types import Array, Arrays, Data, Params, Result, Values
from autotape._kernels.reductions import sum_of_squares
from autotape._ops import primitives as ops
from autotape._ops.families import MIXED_OVERFLOW, OVERFLOW

# In a rule, a seed is a derivative: its zeros may be accidents, and its NaNs may yet be discarded.
in_rule = ContextVar("autotape.in_rule", default=False)

_NUMERIC = (Tensor, np.ndarray, np.generic, float, complex)


def may_be(test: Callable[[Data], Data], x: Array) -> bool:
    data = x if type(x) is np.ndarray else at_hand(x)
    return data is None or bool(np.count_nonzero(test(data)))


def may_be_infinite(x: Array) -> bool:
    """Or NaN. Squares that overflow count too, which only makes the caller more careful."""
    data = x if type(x) is np.ndarray else at_hand(x)
    return data is None or not abs(sum_of_squares(data)) < math.inf


def _has_no_zero(x: Data) -> bool:
    return (
        bool(x.all())
        if type(x) is np.ndarray and x.size > 256
        else np.count_nonzero(x) == np.size(x)
    )


def hazards_after(op: Op, behind: int, values: Values, params: Params, out: Result) -> int:
    """Those of an op's result, given those of its operands."""
    if not op.hazards:
        is_mixed = behind & (OVERFLOW | MIXED_OVERFLOW)
        return behind if op.passes_masks else is_mixed and MIXED_OVERFLOW
    own = op.hazards(*values, **params)
    if own & OVERFLOW and True not in [may_be(np.isinf, y) for y in outputs_of(out)]:
        own &= ~OVERFLOW
    return behind | own


def nonzero(witness: Array) -> Array:
    """A mask of its elements that are not zero, or `None` if none is known to be zero."""
    if witness is None or (type(witness) in (int, float) and witness):
        return None
    if (data := at_hand(witness)) is not None and _has_no_zero(data):
        return None
    return witness if getattr(witness, "dtype", None) == np.bool_ else ops.not_equal(witness, 0)


def spared(term: Array, counts: Array) -> Array:
    """`term` without the NaNs outside the mask `counts`."""
    return term if counts is None or not may_be(np.isnan, term) else ops.spared(term, counts)


def off_poles(op: Op, inputs: Arrays) -> Array:
    """Where an infinite slope can only be an overflow: a mask, `True`, or `None` for nowhere."""
    hazards = op.hazards(*inputs) if op.hazards else 0
    if not hazards & OVERFLOW and not op.turns:
        return None
    return ops.not_equal(inputs[0], 0) if hazards & ~OVERFLOW else np.True_


def audit(derivatives: Arrays, *givens: Arrays) -> None:
    """Warn of a NaN in `derivatives`, if the inputs and values in `givens` are finite."""
    suspects = [x for x in derivatives if x is not None and may_be_infinite(x)]
    if suspects and not in_rule.get():
        given = [x for arrays in givens for x in arrays if isinstance(x, _NUMERIC)]
        if all(home_of(x) is None for x in (*suspects, *given)):  # a device is not waited for
            context = current()
            with using(context.keeping(lambda scope: scope not in context.placements)):
                ops.audit(*suspects, *given, count=len(suspects), batched=0)
