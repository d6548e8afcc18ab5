"""Ops that only a derivative's own safeguards run."""

import numpy as np

from autotape._ops import primitives as ops
from tests.samples.table import AUTOTAPE, row


@row
def spared(d):
    x = d.array()
    is_nan = d.rng.random(x.shape) < 0.5
    counts = ~is_nan & (d.rng.random(x.shape) < 0.5)

    def f(xp, x):
        if xp is AUTOTAPE:
            return ops.spared(xp.where(is_nan, np.nan, x), counts)
        return xp.where(is_nan, 0, x)

    return f, x


@row
def audit(d):
    def f(xp, x, y):
        return ops.audit(x, y, count=1, batched=0) if xp is AUTOTAPE else xp.isnan(x).any()

    return f, *d.arrays(2)
