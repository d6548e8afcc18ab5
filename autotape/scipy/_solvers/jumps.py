"""Finding a jump in a differential equation's rate whose time moves with what is differentiated.

Such a jump adds a term to the derivative that no rule here supplies, so it is reported. A kink, or
a jump at a fixed time, adds none.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from autotape._compiler.graph import Graph
from autotape._core.types import Array
from autotape.scipy._solvers.functions import Callee, runner

_SMALLEST = 1e-3  # jump that is looked for, relative to the largest rate of its component
_HALVINGS = 40  # of a step; only a jump still bends the rate over what is left
_NUDGE = 1e-5


def may_jump(rate: Callee) -> bool:
    return not isinstance(rate, Graph) or any(
        node.op.jumps
        or any(value.dtype.kind not in "fc" for value in node.outputs)
        or any(may_jump(graph) for _, graph in node.subgraphs())
        for node in rate.nodes
    )


def _brackets(rate_at: Callable[[float], Any], steps: Any, noise: object) -> Iterator[Any]:
    """A narrow interval around each jump, and the unit in which each component's is measured."""
    rates = np.array([rate_at(t) for t in steps])
    unit = _SMALLEST * np.abs(rates).max(0) + noise

    def halved(start: Array, end: Any) -> tuple[float, Any, Any, Any]:
        """How far the rate is from straight between two (time, rate) pairs, and three pairs."""
        time = (start[0] + end[0]) / 2
        middle = time, rate_at(time)
        return np.max(np.abs(start[1] - 2 * middle[1] + end[1]) / unit), start, middle, end

    for ends in pairwise(zip(steps, rates)):
        bend, start, middle, end = halved(*ends)
        for _ in range(_HALVINGS):
            if not bend > 1:
                break
            halves = halved(start, middle), halved(middle, end)
            bend, start, middle, end = max(halves, key=itemgetter(0))
        else:
            yield start[0], end[0], unit


def has_moving_jump(solution: Any, rate: Callee, constants: Any, flags: Any, atol: Any) -> bool:
    """Whether a jump along SciPy's dense `solution` moves with `y` or with a flagged constant.

    The first flag is for the initial point: a jump right there matters only if that moves.
    """
    start_moves, *flags = flags
    run, path, sizes = runner(rate), solution.sol, np.abs(solution.y).max(1)
    rng = np.random.default_rng(0)

    def nudge(size: Any) -> Any:
        return _NUDGE * rng.uniform(0.5, 1, np.shape(size)) * np.where(size == 0, 1, np.abs(size))

    def rate_at(t: float, shift: Any = 0, constants: Any = constants) -> Any:
        return run(np.float64(t), path(t) + shift, *constants)[0]

    nudged = [(x + nudge(x)).astype(x.dtype) if flag else x for x, flag in zip(constants, flags)]
    elsewhere = nudge(sizes), nudged
    noise = (np.asarray(atol) + 1e-6 * sizes) / abs(solution.t[-1] - solution.t[0])
    for start, end, unit in _brackets(rate_at, solution.t, noise):
        if start == solution.t[0] and not start_moves:
            continue
        jump = np.abs(rate_at(end) - rate_at(start))
        left = np.abs(rate_at(end, *elsewhere) - rate_at(start, *elsewhere))
        if np.any((jump > unit) & (left < jump / 100)):
            return True
    return False
