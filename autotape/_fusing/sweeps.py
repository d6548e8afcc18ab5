"""A whole sweep as one native program, for tapes that keep having the same structure."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from autotape._autodiff.activations import Recomputed
from autotape._autodiff.recording import Recording, Step
from autotape._autodiff.sweep import Seeds, sweep
from autotape._compiler.graph import frozen
from autotape._compiler.pipeline import optimise
from autotape._compiler.probes import probed, without_safeguards
from autotape._core import AutotapeError
from autotape._core.links import Nodes, TapeTensor, find
from autotape._core.shapes import size_in_bytes
from autotape._core.tensor import data_of
from autotape._core.types import Arrays, Cotangent, Data
from autotape._fusing.ledger import LEDGER, Fused, work_of
from autotape._fusing.packing import is_argument, kind_of, traced

_RECYCLED_UP_TO = 1 << 25  # bytes, as in `_recycler.pyx`
_BASE_COST, _COST_OF_A_STEP = 50_000_000, 1_500_000
LEAST_WORK_OF_A_STEP = 4_000  # on average; describing one takes about as long


class _Description:
    """All that a sweep depends on but the elements of `arrays`, as a key."""

    def __init__(self, tape: Recording, seeds: Seeds, sources: Nodes) -> None:
        self.arrays: list[Data] = []
        self._slots: dict[int, int] = {}  # by the id of each of those
        self._numbers: dict[TapeTensor | None, int] = {}
        self.is_plain, self.work = True, 0
        self.steps = [
            self._step(node, step)
            for node in tape.linked_nodes()
            if type(step := find(node, tape)) is Step
        ]
        ends = [(self._numbered(node), self._saved(seed)) for node, seed in seeds]
        starts = [(self._numbered(x), getattr(find(x, tape), "reach", 0)) for x in sources]
        kinds = map(kind_of, self.arrays)
        self.key = *map(tuple, (self.steps, ends, starts, kinds)), tape.source_bits
        # Native code fills all of a gradient, on several threads. A plain sweep does so on one, or
        # else gets fresh pages, of which a lookup touches few.
        for size in [size_in_bytes(x) for x in sources if x]:
            self.work += size // 16 if size <= _RECYCLED_UP_TO else -size // 16

    def _numbered(self, node: TapeTensor | None) -> Any:
        """Its shape and dtype where it first appears, and after that its number in that order."""
        if node in self._numbers or node is None:
            return self._numbers.get(node)
        self._numbers[node] = len(self._numbers)
        return node.shape, node.dtype

    def _saved(self, x: Data) -> Any:
        """An array's place among `arrays`, or what a constant or a recipe is."""
        if x is None or type(x) is TapeTensor:
            return None
        if type(x) is Recomputed:
            return x.op, *[self._saved(y) for y in x.operands]
        if type(x) is not np.ndarray and not is_argument(x):
            return kind_of(x)
        if id(x) not in self._slots:
            self._slots[id(x)] = len(self.arrays)
            self.arrays.append(x)
        return self._slots[id(x)]

    def _step(self, node: TapeTensor, step: Step) -> Any:
        op = step.op
        if step.siblings or op.takes is None or op.takes_masks or op.effect or op.volatile:
            self.is_plain = False  # its rule may run the user's code
            return None
        self.is_plain &= node.dtype.char in "fd"
        if not op.marker:
            self.work += 2 * work_of(op, math.prod(node.shape), node.dtype)
        key = [op, step.wanted, step.reach, step.needs_mask, step.hazards, self._saved(step.out)]
        key += [self._numbered(x) for x in step.nodes] + [self._saved(x) for x in step.inputs]
        return *key, self._numbered(node), frozen(step.params) if step.params else None


def fused_sweep(tape: Recording, seeds: Seeds, sources: Nodes) -> list[Cotangent] | None:
    """What `sweep` gives for raw seeds, or `None` if it is to do the work itself."""
    LEDGER.sweeps += 1
    if tape.large_elements < LEAST_WORK_OF_A_STEP * tape.count():
        return None
    found = _Description(tape, seeds, sources)
    if not found.is_plain or found.work < LEAST_WORK_OF_A_STEP * len(found.steps):
        return None
    build = partial(_build, tape, seeds, sources, found.arrays)
    cost = _BASE_COST + _COST_OF_A_STEP * len(found.steps)
    gradients = LEDGER.run(found.key, found.work, cost, build, found.arrays)
    if gradients is not None and not tape.persistent:
        tape.finite.update(x.id for x in sources if x)
    return gradients


def _build(tape: Recording, seeds: Seeds, sources: Nodes, arrays: Sequence[Data]) -> Fused | None:
    from autotape._backends.native import for_eager_use

    is_reached: list[bool] = []

    def backward(arguments: Arrays) -> Arrays:
        given = dict(zip(map(id, arrays), arguments))
        stand_ins = {key: data_of(x) for key, x in given.items()}
        found = sweep(tape, [(y, given[id(g)]) for y, g in seeds], sources, stand_ins=stand_ins)
        is_reached.extend(g is not None for g in found)
        return found

    try:
        graph, pack = traced(backward, arrays)
    except AutotapeError:  # a rule that needs values, or one that the plain sweep will raise too
        return None
    # A NaN sends the sweep back to NumPy, so the safeguards that it would show can go.
    graph, places = optimise(graph), range(count := len(graph.outputs))
    run = for_eager_use(probed(without_safeguards(graph, places) or graph, places), False)
    assert run

    def fused(arrays: Sequence[Data]) -> list[Data] | None:
        results = run(*pack(arrays))
        if not all(peak < math.inf for peak in results[count:]):
            return None
        gradients = iter(results)
        return [next(gradients) if flag else None for flag in is_reached]

    return fused
