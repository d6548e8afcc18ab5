"""Ops that exist for the sake of graphs."""

import autotape as at
from autotape._compiler.dimensions import dimension
from autotape._compiler.guards import guard
from autotape._compiler.tracing import reassigned
from autotape._core.execute import execute
from tests.samples.table import AUTOTAPE, row


@row
def named(d):
    return (lambda xp, x: xp.sin(at.graph.named(x, "x") if xp is AUTOTAPE else x)), d.array()


@row
def traced_state(d):
    """What a trace records for a size, a check that passes and a variable that is read back."""

    def f(xp, x):
        if xp is not AUTOTAPE:
            return 3 * xp.sin(x)
        size = execute(dimension, (), {"size": 3}).astype(x.dtype)
        return size * guard(size == 3, True) * xp.sin(reassigned(at.stop_gradient(x), x))

    return f, d.array((2,))
