"""The backward half of the tape; `recording.py` is the forward half.

A sweep starts from a cotangent for each target. It takes the latest value that has one, runs the
VJP of the step that made that value, and adds the results to the cotangents of the step's inputs.
Ids grow with time, so a value's sum is complete when its turn comes.

If nothing else is recording, rules run on raw arrays. Otherwise they run on tensors, and so outer
tapes, `vmap` and traces follow the sweep as they follow any code. Everything here is a plain
transpose: callers conjugate complex seeds and results.
"""

from collections.abc import Sequence
from functools import partial
from heapq import heappop, heappush

import numpy as np

from autotape._autodiff import totals
from autotape._autodiff.activations import Recomputed, restored
from autotape._autodiff.hazards import in_rule
from autotape._autodiff.masks import masked_seed, pull_back_masked, with_mask
from autotape._autodiff.recording import Recording, Step
from autotape._autodiff.safeguards import Safeguards
from autotape._autodiff.totals import UNFINISHED, Total, dense, finished, fitted
from autotape._autodiff.transposing import is_plain, vjp_from_jvp
from autotape._core import Op, Tensor, recycling
from autotape._core.context import BoundRule, current, using
from autotape._core.foreign import Foreign
from autotape._core.hooks import hooks
from autotape._core.links import Nodes, TapeTensor, find
from autotape._core.tensor import data_of, wrap
from autotape._core.types import Array, Arrays, Cotangent, Data, Params, Result
from autotape._kernels.elementwise import LARGE
from autotape._ops.cotangents import Masked
from autotape._ops.elementwise import unmasked
from autotape._ops.large import pull_back_large
from autotape._ops.reductions import fit
from autotape.numpy._conversion import constant

Seeds = Sequence[tuple[TapeTensor | None, Cotangent]]
_ndarray = np.ndarray


def sweep(
    tape: Recording,
    seeds: Seeds,
    sources: Nodes,
    sparse: bool = False,
    is_tame: bool = False,
    stand_ins: dict[int, Data] | None = None,
) -> list[Cotangent]:
    """The cotangent of each source, or `None`. A tape that is not persistent is spent by this.

    The results are raw arrays, which may share memory, if nothing else is recording. In a rule,
    the seeds may be infinite unless `is_tame`. With `stand_ins` for the saved data, by its id, the
    tape is left as it was.
    """
    context = current()
    if not tape.persistent:
        context = context.keeping(lambda scope: scope is not tape)
    if placements := context.placements:  # a rule runs where its op did, which is where `g` is
        context = context.keeping(lambda scope: scope not in placements)
    raw = (
        not context.active
        and tape.plain
        and all(is_plain(seed) for _, seed in seeds)
        and not any(other.open and other is not tape for other in tape.companions)
    )
    is_nested, recycles = in_rule.get() and stand_ins is None, recycling.start()
    token = in_rule.set(True)
    try:
        with using(context), np.errstate(all="ignore"):
            seeds = [(node, data_of(seed) if raw else _as_tensor(seed)) for node, seed in seeds]
            may_fuse = raw and tape.large_elements and tape.may_fuse and not (sparse or is_nested)
            if may_fuse and (fused := hooks.fused_sweep(tape, seeds, sources)) is not None:
                return fused
            safeguards = Safeguards(tape, is_nested and not is_tame)
            run: BoundRule = _Sweep(
                tape, sources, raw, sparse, is_nested, safeguards, stand_ins
            ).run
            for monitor in context.monitors:
                run = monitor.sweep(run)
            found = run(seeds)
    finally:
        in_rule.reset(token)
        if recycles:
            recycling.stop()
        if not tape.persistent and stand_ins is None:
            tape.finish()
    return [None if node is None else found.get(node.id) for node in sources]


class _Waiting:
    """A value that waits for its turn, and its cotangent so far."""

    __slots__ = ("node", "total")
    node: TapeTensor
    total: Cotangent

    def take(self) -> Cotangent:
        total, self.total = self.total, None
        return total


class _Sweep:
    def __init__(
        self,
        tape: Recording,
        sources: Nodes,
        raw: bool,
        sparse: bool,
        is_nested: bool,
        safeguards: Safeguards,
        stand_ins: dict[int, Data] | None,
    ) -> None:
        self.tape, self.raw, self.sparse, self.is_nested = tape, raw, sparse, is_nested
        self.safeguards, self.stand_ins = safeguards, stand_ins or {}
        self.is_last = not tape.persistent and stand_ins is None
        self.monitors = current().monitors
        self.source_ids: set[int] = set()
        self.exposed: set[int] = set()
        self.needed, has_steps = 0, False  # the bits of `reach` that stand for these sources
        for node in sources:
            if node and (link := find(node, tape)):
                self.source_ids.add(node.id)
                self.needed |= link.reach & tape.source_bits
                if link.needs_mask and type(link) is not Step:
                    self.exposed.add(node.id)
                has_steps |= type(link) is Step
        self.oldest = min(self.source_ids, default=0)  # nothing older can lead to a source
        self.prunes = has_steps or self.needed != tape.source_bits
        self.waiting: dict[int, _Waiting] = {}  # by id
        self.heap: list[int] = []  # their ids, negated
        self.found: dict[int, Cotangent] = {}

    def run(self, seeds: Seeds) -> dict[int, Cotangent]:
        tape, waiting, heap = self.tape, self.waiting, self.heap
        for target, seed in seeds:
            if target is not None and (link := find(target, tape)) is not None:
                if not link.needs_mask:
                    seed = unmasked(seed)
                elif not self.is_nested:
                    seed = masked_seed(seed)
                self._add(target, seed)
        while heap:
            if (turn := waiting.pop(-heappop(heap), None)) is None:
                continue  # it went with another result of its op
            node = turn.node
            if node.id in self.source_ids:
                self._keep(turn)
            if type(link := find(node, tape)) is not Step or not link.wanted:
                continue
            step = link
            if not (wanted := self._still_wanted(step) if self.prunes else step.wanted):
                continue
            op, parents = step.op, step.nodes
            terms = self._pull_back(step, node, turn.take(), wanted)
            if self.is_last:
                step.release()
            i = -1
            for term in terms:  # `zip` would cost as much as a scalar's rule
                i += 1
                if term is None:
                    continue
                parent = parents[i]
                if not self.raw or type(term) in UNFINISHED:
                    self._add(parent, fitted(self._masked_as_needed(op, term, parent), parent))
                    continue
                if term.shape != parent.shape or term.dtype is not parent.dtype:
                    term = fit(term, parent)
                turn = self._turn_of(parent)
                if turn.total is None:
                    turn.total = term
                elif type(turn.total) is Total or type(turn.total) is Masked:
                    self._add(parent, term)
                else:
                    turn.total = turn.take() + term  # NumPy reuses a large unshared operand
            terms, term = (), None  # a sum that nothing else refers to can be updated in place
        return self.found

    def _turn_of(self, node: TapeTensor) -> _Waiting:
        if (turn := self.waiting.get(node.id)) is None:
            turn = self.waiting[node.id] = _Waiting()
            turn.node, turn.total = node, None
            heappush(self.heap, -node.id)
        return turn

    def _pull_back(
        self, step: Step, node: TapeTensor, g: Cotangent, wanted: int
    ) -> Sequence[Cotangent]:
        """A cotangent for each of the step's inputs, given that of its result `node`."""
        op, out, inputs, siblings = step.op, step.out, step.inputs, step.siblings
        safeguards, params = self.safeguards, step.params
        if type(g) is Total:
            g = g.finished()
        if siblings:
            gs = [g if x.id == node.id else self._take(x) for x in siblings]
            g = tuple(gs if op.takes_masks else map(unmasked, gs))
            if op.takes_masks and op.hazards:
                params = safeguards.entering_graph(step)
        is_guarded = op.elementwise and bool(step.hazards or safeguards.is_alert)
        if not self.raw:
            return self._pull_back_seen(step, node, g, wanted, params, is_guarded)
        if self.tape.recomputes:
            out = restored(out, self.is_last)
            inputs = tuple([restored(x, self.is_last) for x in inputs])
        terms = pull_back(op, wanted, out, inputs, params, g)
        return safeguards.applied(step, out, inputs, g, terms) if is_guarded else terms

    def _pull_back_seen(
        self, step: Step, node: TapeTensor, g: Cotangent, wanted: int, params: Params, guarded: bool
    ) -> Sequence[Cotangent]:
        """The same on tensors, for the other scopes to see."""
        op, out, siblings, safeguards = step.op, step.out, step.siblings, self.safeguards
        inputs = tuple(map(self._restore, step.inputs, step.nodes))
        if out is not None and siblings:
            out = tuple(map(wrap, out, [node if x.id == node.id else x for x in siblings]))
        elif out is not None:
            out = self._restore(out, node)
        rule: BoundRule = partial(pull_back, op, wanted, out, inputs, params)
        if guarded:
            rule = partial(lambda vjp, g: safeguards.applied(step, out, inputs, g, vjp(g)), rule)
        for monitor in self.monitors:
            rule = monitor.backward(op, node, rule)
        return rule(g)

    def _restore(self, saved: Data, node: TapeTensor | None) -> Array:
        """A saved value as other recorders know it."""
        if type(saved) is Recomputed and self.stand_ins:
            data = data_of(saved.op(*[self._restore(x, None) for x in saved.operands]))
        else:
            data = self.stand_ins.get(id(saved)) or restored(saved, self.is_last)
        return (
            wrap(data, node) if data is not node and (node or isinstance(data, Foreign)) else data
        )

    def _masked_as_needed(self, op: Op, term: Cotangent, parent: TapeTensor) -> Cotangent:
        if type(term) not in UNFINISHED:
            return term
        if not find(parent, self.tape).needs_mask:
            return unmasked(term) if type(term) is Masked else term
        return with_mask(term) if type(term) is not Masked and op.passes_masks else term

    def _add(self, node: TapeTensor, term: Cotangent) -> None:
        turn, keep_sparse = self._turn_of(node), self.sparse and node.id in self.source_ids
        turn.total = totals.add(turn.take(), term, node, keep_sparse)

    def _keep(self, turn: _Waiting) -> None:
        key, g = turn.node.id, turn.total
        if type(g) is Total and self.is_last and g.is_surely_finite():
            self.tape.finite.add(key)
        rows = g.sparse() if self.sparse and type(g) is Total else None
        self.found[key] = (finished if key in self.exposed else dense)(g) if rows is None else rows

    def _take(self, sibling: TapeTensor) -> Cotangent:
        if (turn := self.waiting.pop(sibling.id, None)) is None:
            return None
        if sibling.id in self.source_ids:
            self._keep(turn)
        return finished(turn.total)

    def _still_wanted(self, step: Step) -> int:
        """The inputs that lead to one of this sweep's sources, which may be few of the tape's."""
        wanted = 0
        for i, parent in enumerate(step.nodes):
            if step.wanted >> i & 1 and parent.id >= self.oldest:
                wanted |= bool(find(parent, self.tape).reach & self.needed) << i
        return wanted


def pull_back(
    op: Op, wanted: int, out: Result, inputs: Arrays, params: Params, g: Cotangent
) -> Sequence[Cotangent]:
    """The op's VJP: its own rule, or the transpose of its JVP."""
    if type(g) is Masked:
        return pull_back_masked(op, wanted, partial(pull_back, op, wanted, out, inputs, params), g)
    if op.vjp is None:
        return vjp_from_jvp(sweep, op, g, wanted, out, inputs, params)
    if type(g) is _ndarray and op.ufunc is not None and op.elementwise and g.size >= LARGE:
        return pull_back_large(op, g, wanted, out, inputs, params)
    return op.vjp(g, wanted, out, inputs, params)


def _as_tensor(seed: Cotangent) -> Cotangent:
    return seed if isinstance(seed, Tensor | Masked) else constant(np.asarray(seed))
