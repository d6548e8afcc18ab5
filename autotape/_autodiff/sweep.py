"""The backward sweep, and each mode's rule derived from the other's.

Everything here is a plain transpose: callers conjugate complex seeds and results.
"""

from collections.abc import Sequence
from functools import partial
from heapq import heappop, heappush
from typing import Any

import numpy as np

from autotape._autodiff import totals
from autotape._autodiff.large import EXTREMES, elementwise_vjp, extreme_vjp
from autotape._autodiff.recording import Recording
from autotape._autodiff.steps import Step
from autotape._autodiff.totals import UNFINISHED, Total, dense
from autotape._core.context import Rule, current, using
from autotape._core.errors import warn
from autotape._core.execute import outputs_of
from autotape._core.links import TapeTensor, find
from autotape._core.op import Op, Params
from autotape._core.shapes import Array
from autotape._core.tensor import Foreign, Tensor, on_device_of, wrap
from autotape._ops.cotangents import Masked
from autotape._ops.elementwise import multiply, square
from autotape._ops.large_loops import LARGE
from autotape._ops.reductions import fit
from autotape._ops.structure import identity, zeros
from autotape.numpy._conversion import constant

_NOT_DENSE = UNFINISHED | {Total}
_ndarray = np.ndarray


def sweep(
    tape: Recording,
    seeds: Sequence[tuple[TapeTensor | None, Array]],
    sources: Sequence[TapeTensor | None],
    sparse: bool = False,
) -> list[Any]:
    """The cotangent of each source, or `None`. A tape that is not persistent is spent by this.

    The results are raw arrays, which may share memory, if nothing else is recording.
    """
    context = current()
    if not tape.persistent:
        context = context.keeping(lambda scope: scope is not tape)
    if placements := context.placements:  # a rule runs where its op did, which is where `g` is
        context = context.keeping(lambda scope: scope not in placements)
    raw = (
        not context.active
        and tape.plain
        and all(_is_plain(seed) for _, seed in seeds)
        and not any(other.open and other is not tape for other in tape.companions)
    )
    try:
        with using(context), np.errstate(all="ignore"):
            seeds = [(node, _raw(seed) if raw else _tensor(seed)) for node, seed in seeds]
            run: Rule = _Sweep(tape, sources, raw, sparse).run
            for monitor in context.monitors:
                run = monitor.sweep(run)
            found = run(seeds)
    finally:
        if not tape.persistent:
            tape.finish()
    return [None if node is None else found.get(node.id) for node in sources]


def _is_plain(x: Any) -> bool:
    if isinstance(x, Tensor):
        return x._node is None and not isinstance(x._data, Foreign)
    return type(x) is not Masked


def _raw(x: Array) -> Array:
    return x._data if isinstance(x, Tensor) else x


def _tensor(x: Array) -> Array:
    return x if isinstance(x, Tensor | Masked) else constant(np.asarray(x))


def _restore(data: Any, node: TapeTensor | None) -> Array:
    """A saved value as other recorders know it."""
    return wrap(data, node) if data is not node and (node or isinstance(data, Foreign)) else data


class _Sweep:
    def __init__(
        self, tape: Recording, sources: Sequence[TapeTensor | None], raw: bool, sparse: bool
    ) -> None:
        self.tape, self.raw, self.sparse = tape, raw, sparse
        self.source_ids: set[int] = set()
        self.needed, has_steps = 0, False
        for node in sources:
            if node and (link := find(node, tape)):
                self.source_ids.add(node.id)
                self.needed |= link.reach & tape.source_bits
                has_steps |= type(link) is Step
        # Nothing older than the oldest source can lead to one.
        self.oldest = min(self.source_ids, default=0)
        self.prunes = has_steps or self.needed != tape.source_bits
        self.monitors = current().monitors
        self.sums: dict[int, Any] = {}
        self.nodes: dict[int, TapeTensor] = {}
        self.heap: list[int] = []
        self.found: dict[int, Any] = {}

    def run(self, seeds: Sequence[tuple[TapeTensor | None, Array]]) -> dict[int, Any]:
        tape, raw, sums, nodes, heap = self.tape, self.raw, self.sums, self.nodes, self.heap
        source_ids, prunes, frees = self.source_ids, self.prunes, not self.tape.persistent
        for node, seed in seeds:
            if node is not None and find(node, tape):
                self._add(node, seed)
        while heap:  # latest value first, so each sum is complete when its turn comes
            key = -heappop(heap)
            node = nodes.pop(key, None)
            if node is None:
                continue
            g, step = sums.pop(key), node._link
            if step.recorder is not tape:
                step = find(node, tape)
            if key in source_ids:
                g = self._keep(key, g, type(step) is Step)
            if type(step) is not Step:
                continue
            op: Any = step.op
            parents = step.nodes
            wanted = self._still_wanted(step) if prunes else step.wanted
            if not wanted:
                continue
            if type(g) is Total:
                g = g.finished()
            if raw and step.siblings is None and type(g) is not Masked and op.vjp:
                if op is multiply and _is_square(step):  # one term instead of two
                    op, wanted = square, 1
                if type(g) is _ndarray and g.size >= LARGE and op.layout == "elementwise":
                    terms: Any = elementwise_vjp(op, step, g, wanted)
                elif op.layout is None and op in EXTREMES and step.inputs[0].size >= LARGE:
                    terms = extreme_vjp(step, g)
                else:
                    terms = op.vjp(g, wanted, step.out, step.inputs, step.params)
            else:
                terms = self._transpose(step, node, g, wanted)
            g = term = None  # a rule's result that nothing else refers to can be updated in place
            if frees:
                step.release()
            i = -1
            for term in terms:  # `zip` would cost as much as a scalar's rule
                i += 1
                if term is None:
                    continue
                parent = parents[i]
                key = parent.id
                if not raw or type(term) in UNFINISHED:
                    self._add(parent, totals.fitted(term, parent))
                    continue
                if term.shape != parent.shape or term.dtype is not parent.dtype:
                    term = fit(term, parent)
                if key not in sums:
                    sums[key], nodes[key] = term, parent
                    heappush(heap, -key)
                elif type(sums[key]) in _NOT_DENSE:
                    self._add(parent, term)
                else:
                    sums[key] = sums.pop(key) + term  # NumPy reuses a large unshared operand
            terms = term = None
        return self.found

    def _add(self, node: TapeTensor, term: Any) -> None:
        key = node.id
        if key not in self.sums:
            self.nodes[key] = node
            heappush(self.heap, -key)
        keep_sparse = self.sparse and key in self.source_ids
        self.sums[key] = totals.add(self.sums.pop(key, None), term, node, keep_sparse)

    def _keep(self, key: int, g: Any, flows_on: bool) -> Any:
        rows = g.sparse() if self.sparse and type(g) is Total else None
        self.found[key] = dense(g) if rows is None else rows
        return g if flows_on else None

    def _still_wanted(self, step: Step) -> int:
        wanted = 0
        for i, parent in enumerate(step.nodes):
            if step.wanted >> i & 1 and parent.id >= self.oldest:
                wanted |= bool(find(parent, self.tape).reach & self.needed) << i
        return wanted

    def _take(self, sibling: TapeTensor) -> Any:
        if self.nodes.pop(sibling.id, None) is None:
            return None
        g = self.sums.pop(sibling.id)
        return self._keep(sibling.id, g, True) if sibling.id in self.source_ids else g

    def _transpose(self, step: Any, node: TapeTensor, g: Any, wanted: int) -> Sequence[Any]:
        op, out, inputs = step.op, step.out, step.inputs
        if not self.raw:
            inputs = list(map(_restore, inputs, step.nodes))
            if out is not None and step.siblings:
                out = tuple(map(wrap, out, [node if x.id == node.id else x for x in step.siblings]))
            elif out is not None:
                out = wrap(out, node)
        if step.siblings:
            g = [g if sibling.id == node.id else self._take(sibling) for sibling in step.siblings]
            g = tuple(x if type(x) is Masked and op.takes_masks else dense(x) for x in g)
        rule: Rule = partial(_pull_back, op, wanted, out, inputs, step.params)
        for monitor in self.monitors:
            rule = monitor.backward(op, node, rule)
        return rule(g)


def _is_square(product: Step) -> bool:
    """Reads of a variable share its node, but not always its value."""
    return product.nodes[0] is product.nodes[1] and product.inputs[0] is product.inputs[1]


def _pull_back(op: Op, wanted: int, out: Any, inputs: Any, params: Params, g: Any) -> Sequence[Any]:
    given = wanted, out, inputs, params
    if type(g) is not Masked or op.layout is None:
        return op_vjp(op, dense(g), *given)
    terms = op_vjp(op, g.value, *given)
    if op.layout == "rearranges":
        return [Masked(terms[0], op_vjp(op, totals.spread_mask(g), *given)[0])]
    return [_masked(term, g.mask) for term in terms]


def _masked(term: Any, mask: Array) -> Masked | None:
    if type(term) is Masked:
        return Masked(term.value, term.mask & mask)
    return None if term is None else Masked(term, mask)


def _placeholder(like: Any) -> Tensor:
    value = zeros(like)
    return identity(on_device_of(value if isinstance(value, Tensor) else constant(value), like))


def _is_linear(tape: Recording, outputs: Sequence[Any]) -> bool:
    """Whether a rule that was run on zeros gave zeros, and no slope in it depends on its input."""
    for node in tape.linked_nodes():
        step = find(node, tape)
        if step.op.layout == "elementwise":
            saved, saves_out = step.op.saves(step.wanted)
            if saves_out or saved & step.wanted:
                return False
    known = [x for x in map(_raw, outputs) if x is not None and not isinstance(x, Foreign)]
    return not any(np.any(np.abs(x) > 0) for x in known)


def _transposed(op: Op, linear: Any, likes: Sequence[Any], seeds: Sequence[Any]) -> list[Any]:
    """Apply the transpose of `linear`, whose inputs are shaped as `likes`, to `seeds`."""
    was_raw = not current().active and not any(isinstance(seed, Tensor) for seed in seeds)
    inputs = [None if like is None else _placeholder(like) for like in likes]
    with Recording() as tape:
        tape.probing = True
        for x in inputs:
            if x is not None:
                tape.watch(x)
        outputs = linear(inputs)
        pairs = [
            (fit(output, seed)._node, seed)
            for output, seed in zip(outputs, seeds)
            if isinstance(output, Tensor) and seed is not None
        ]
    if not _is_linear(tape, outputs):
        warn(
            f"a {op.name} rule is not linear in the tangent or gradient that it is given, so it "
            "has no transpose to serve the other mode. Its slope at zero is used, which may be "
            "wrong: make the rule linear, or use only the mode that it was written for."
        )
    results = sweep(tape, pairs, [None if x is None else x._node for x in inputs])
    tape.discard()
    return [_raw(x) if was_raw and _is_plain(x) else x for x in results]


def op_vjp(op: Op, g: Any, wanted: int, out: Any, inputs: Sequence[Any], params: Params) -> Any:
    """The op's VJP: its own rule, or the transpose of its JVP."""
    if op.vjp is not None:
        return op.vjp(g, wanted, out, inputs, params)
    likes = [x if wanted >> i & 1 else None for i, x in enumerate(inputs)]
    return _transposed(
        op,
        lambda tangents: outputs_of(op.jvp(tangents, out, inputs, params)),  # type: ignore[misc]
        likes,
        outputs_of(g),
    )


def op_jvp(op: Op, tangents: Sequence[Any], out: Any, inputs: Sequence[Any], params: Params) -> Any:
    """The op's JVP: its own rule, or the transpose of its VJP."""
    if op.jvp is not None:
        return op.jvp(tangents, out, inputs, params)
    wanted = sum((tangent is not None) << i for i, tangent in enumerate(tangents))

    def pull_back(gs: list[Any]) -> list[Any]:
        g = tuple(gs) if type(out) is tuple else gs[0]
        return [dense(term) for term in op.vjp(g, wanted, out, inputs, params)]  # type: ignore[misc]

    likes = [x if x.dtype.kind in "fc" else None for x in outputs_of(out)]
    results = _transposed(op, pull_back, likes, tangents)
    return tuple(results) if type(out) is tuple else results[0]
