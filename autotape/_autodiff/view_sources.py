"""A slice, transpose or reshape as a source, when the tape watches only what it was taken from.

Its gradient counts the uses of that very tensor, so a target that reads the same elements in
another way gets a warning.
"""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from autotape._autodiff.recording import Recording, Step
from autotape._core import Tensor, warn
from autotape._core.links import Nodes, TapeTensor, find
from autotape._core.shapes import is_known
from autotape._core.types import NDArray
from autotape._core.views import view_of

_ANOTHER_WAY = (
    "Source {} is a slice or view that was never watched, and the target reads its elements in "
    "another way, which does not count. Take the gradient for the whole tensor and index that, or "
    "call tape.watch on the view before using it to count only its own uses."
)
_WRITTEN = (
    "Source {} is a view that was never watched, and its uses before a write to its base do not "
    "count. Call tape.watch on it, or on a .copy(), before using it."
)


def _former_nodes(tape: Recording, source: Tensor, same_data: bool) -> list[TapeTensor]:
    if (view := view_of(source)) is None or tape.is_watched(source):
        return []
    nodes = [ref() for ref, writes in view.former if (writes == view.history.writes) == same_data]
    return [node for node in nodes if node and find(node, tape)]


def aliases(tape: Recording, source: Tensor) -> list[TapeTensor]:
    """The other nodes of a view, which gets a new one whenever a recorder watches its base."""
    return _former_nodes(tape, source, same_data=True)


class _Reads:
    """How often the targets read each element of some values, and through which views."""

    def __init__(self, tape: Recording, targets: Nodes, sources: Sequence[TapeTensor]) -> None:
        self.tape = tape
        self.bases = {self.chain(node)[-1] for node in sources}
        self.numbered = {x: np.arange(math.prod(x.shape)).reshape(x.shape) for x in self.bases}
        self.counts = {x: np.zeros(math.prod(x.shape), np.intp) for x in self.bases}
        self.through: Counter[TapeTensor] = Counter()
        pending, seen = list(targets), set()
        while pending:
            if (node := pending.pop()) is None or node in seen:
                continue
            seen.add(node)
            chain = self.chain(node)
            if chain[-1] in self.bases:
                self.counts[chain[-1]][positions := self.positions(chain)] += 1
                self.through.update(dict.fromkeys(chain, positions.size))
            if type(step := find(chain[-1], tape)) is Step:
                pending += step.nodes

    def chain(self, node: TapeTensor) -> list[TapeTensor]:
        """`node`, what it is a rearrangement of, and so on."""
        chain = [node]
        while (parent := _parent(self.tape, chain[-1])) is not None:
            chain.append(parent)
        return chain

    def positions(self, chain: list[TapeTensor]) -> NDArray:
        positions = self.numbered[chain[-1]]
        for step in (find(node, self.tape) for node in chain[-2::-1]):
            positions = np.asarray(step.op.kernel(positions, **step.params))
        return positions

    def go_around(self, nodes: Sequence[TapeTensor]) -> bool:
        """Whether an element of a view is read through none of its `nodes`."""
        chain = self.chain(nodes[0])
        return self.counts[chain[-1]][self.positions(chain)].sum() > sum(
            self.through[node] for node in nodes
        )


def _selects(step: object) -> bool:
    return type(step) is Step and step.op.rearranges and not step.op.allocates


def _parent(tape: Recording, node: TapeTensor) -> TapeTensor | None:
    if not _selects(step := find(node, tape)) or len(step.nodes) != 1:
        return None
    return step.nodes[0] if is_known(node.shape + step.nodes[0].shape) else None


def _uses(tape: Recording, targets: Nodes, old: Sequence[TapeTensor], base: TapeTensor) -> bool:
    """Whether the targets depend on one of `old`, other than through the value `base`."""
    pending, seen = list(targets), {base}
    while pending:
        if (node := pending.pop()) is not None and node not in seen:
            seen.add(node)
            pending += step.nodes if type(step := find(node, tape)) is Step else ()
    return not seen.isdisjoint(old)


def warn_of_other_reads(
    tape: Recording, targets: Nodes, sources: Sequence[Tensor], nodes: Nodes
) -> None:
    parts = {}
    latest = max([node.id for node in targets if node], default=math.inf)
    for i, (source, node) in enumerate(zip(sources, nodes)):
        if not node or not _selects(find(node, tape)) or tape.is_watched(source):
            continue
        if _parent(tape, node):
            parts[i] = node
        elif node.id > latest and not aliases(tape, source):  # at places that are not known here
            warn(_ANOTHER_WAY.format(i))
    if not parts:
        return
    reads = _Reads(tape, targets, list(parts.values()))
    for i, node in parts.items():
        is_used_copy = view_of(sources[i]) is None and reads.through[node]
        old = _former_nodes(tape, sources[i], same_data=False)
        if not is_used_copy and reads.go_around([node, *aliases(tape, sources[i])]):
            warn(_ANOTHER_WAY.format(i))
        elif old and _uses(tape, targets, old, reads.chain(node)[-1]):
            warn(_WRITTEN.format(i))
