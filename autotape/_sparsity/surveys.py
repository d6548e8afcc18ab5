"""The one run of a function from which its pattern is found."""

import contextlib
from functools import partial

from autotape._core import Op
from autotape._core.context import Compute, Monitor
from autotape._core.types import Params, Result, Values
from autotape._function import program
from autotape._function.variants import NeedsPython
from autotape._sparsity.passes import Call
from autotape._sparsity.paths import Tracker, frozen
from autotape._sparsity.patterns import canonical, pattern_of
from autotape._sparsity.probes import probe
from autotape._sparsity.rules import Pattern


class _Uncompiled(Monitor):
    """Has compiled functions run as Python, whose loops and branches show op by op."""

    def around(self, op: Op, values: Values, params: Params, proceed: Compute) -> Result:
        if op is program.call:
            raise NeedsPython
        return proceed(op, values, params)


class Survey:
    """Its seed is a probe, so that it also checks the first derivative."""

    def __init__(self, call: Call) -> None:
        with contextlib.suppress(NeedsPython), _Uncompiled():
            self._run(call)
            return
        self._run(call)  # the compiled call belonged to a rule, which has no Python to run

    def _run(self, call: Call) -> None:
        tracker = Tracker()
        self.probed = probe(partial(tracker.follow, call.push), call)
        self.path, self.indices = tracker.path(), list(map(frozen, tracker.traced))
        self.shape = int(self.probed[1].size), call.size

    def pattern(self, is_symmetric: bool) -> Pattern:
        return canonical(pattern_of(self.path, self.indices, self.shape), is_symmetric)
