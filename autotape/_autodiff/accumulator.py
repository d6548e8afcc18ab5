"""`ForwardAccumulator`: forward mode."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Self

import numpy as np

from autotape._autodiff.batching import Batch
from autotape._autodiff.hazards import audit, hazards_after, in_rule, nonzero
from autotape._autodiff.motion import push_elementwise, routed
from autotape._autodiff.sweep import sweep
from autotape._autodiff.tape import tensors_in, wants_zeros
from autotape._autodiff.transposing import Opaque, jvp_from_vjp
from autotape._core import ArgumentError, Op, ShapeError, Spec, Tensor, Variable, nests, warn
from autotape._core.context import BoundRule, Context, Recorder, current, using
from autotape._core.following import reject_unseen
from autotape._core.foreign import is_foreign
from autotape._core.indexed_slices import IndexedSlices
from autotape._core.links import Link, Nodes, attach, find
from autotape._core.op import outputs_of
from autotape._core.reading import identity_of, refreshed, snapshot
from autotape._core.shapes import same_shape
from autotape._core.tensor import data_of, node_if_any, node_of, twin
from autotape._core.types import Array, Arrays, Cotangent, Nest, Params, Result, Tangents, Values
from autotape._core.views import note_watched, owns_buffer
from autotape._ops import primitives as ops
from autotape._ops.cotangents import Masked
from autotape.numpy._conversion import array, as_tensor, tensor


class Tangent(Link):
    __slots__ = ("ambiguous", "hazards", "moves", "stopped", "value")
    value: Array  # None for zero
    stopped: bool | Opaque  # part of it was lost, in an assignment to a variable or for that error
    ambiguous: Array  # a mask of the elements that warn when they are used, or None
    moves: Array  # a mask of the elements that depend on the primals, or None for all
    hazards: int  # of the ops that it has come through; see `hazards.py`

    def __init__(
        self,
        value: Array,
        stopped: bool | Opaque = False,
        ambiguous: Array = None,
        moves: Array = None,
        hazards: int = 0,
    ) -> None:
        self.value, self.stopped, self.ambiguous = value, stopped, ambiguous
        self.moves, self.hazards = moves, hazards

    def release(self) -> None:
        self.value = self.moves = None


class Accumulation(Recorder):
    """The part of an accumulator that sits on the stack."""

    batch: Batch | None = None  # in effect only while tangents are computed
    has_ambiguity = False

    def follows(self, link: Tangent) -> bool:
        return link.value is not None or type(link.stopped) is Opaque

    def watch(self, primal: Tensor, tangent: Array, moves: Array = None, hazards: int = 0) -> None:
        node = identity_of(refreshed(primal))
        if find(node, self):
            raise ArgumentError(
                "a primal appears twice; give it once, with the sum of its tangents"
            )
        if not in_rule.get():  # a zero in a user's tangent, such as a Jacobian's, is exact
            with using(self._batched(current())):
                moves = nonzero(tangent if is_foreign(tangent) else data_of(tangent))
        attach(node, Tangent(tangent, moves=moves, hazards=hazards), self)
        self.remember(node)

    def _batched(self, context: Context) -> Context:
        return context if self.batch is None else context.with_scope(self.batch)

    def assign(self, variable: Tensor, value: Tensor) -> bool:
        link = find(node_if_any(value), self)
        stopped = link is not None and (link.stopped or link.value is not None)
        if own := find(node_of(variable), self):
            own.stopped = stopped
        elif stopped:
            attach(node_of(variable), Tangent(None, stopped), self)
        return False

    def record(
        self, op: Op, operands: Arrays, values: Values, nodes: Nodes, params: Params, result: object
    ) -> None:
        links = [find(node, self) for node in nodes]
        if not any(links) or (op.jvp is None and op.vjp is None) or self.discarded:
            return
        outputs = outputs_of(result)
        if not any(output.dtype.kind in "fc" for output in outputs):
            return
        stopped: bool | Opaque = False
        for link in links:
            if link and link.stopped and type(stopped) is bool:
                stopped = link.stopped
        results: Arrays = [None] * len(outputs)
        mask, hazards = None, 0
        if any(link and link.value is not None for link in links):
            context = self._batched(current().before(self))
            for link in filter(None, links):
                hazards |= link.hazards
            if hazards or op.hazards:
                hazards = hazards_after(op, hazards, values, params, result)
            with using(context), np.errstate(all="ignore"):
                raw = not context.active and self.plain
                if raw:
                    data = tuple(map(data_of, outputs))
                    operands, result = values, data if type(result) is tuple else data[0]
                token = in_rule.set(True)
                try:
                    results, mask = self._push(op, links, operands, params, result, raw, hazards)
                except Opaque as error:
                    # A rule runs its function again, and may well use none of those tangents.
                    if token.old_value is not True:
                        raise
                    stopped = error
                finally:
                    in_rule.reset(token)
            if op.in_place and links[0] and data_of(outputs[0]) is values[0]:
                links[0].release()  # the old value is gone, though a tape may still hold its node
        for output, tangent in zip(outputs, results):
            moves = None
            if type(tangent) is Masked:
                tangent, moves = tangent.value, tangent.mask
            if tangent is not None or stopped:
                self.link_new(node_of(output), Tangent(tangent, stopped, mask, moves, hazards))

    def _push(
        self,
        op: Op,
        links: list[Any],
        operands: Sequence[Any],
        params: Params,
        out: Any,
        raw: bool,
        hazards: int,
    ) -> tuple[list[Cotangent], Array]:
        """The tangent of each output, masked by what moves, and the ambiguous elements."""
        # A write that reused its buffer has used up the old value, and so the old tangent too.
        reuses = (
            raw
            and op.in_place
            and out is operands[0]
            and links[0]
            and owns_buffer(links[0], "value")
        )
        tangents = [link and link.value for link in links]
        if raw:
            tangents = list(map(data_of, tangents))
        mask = moves = None
        if self.has_ambiguity or op.ambiguous:
            self.has_ambiguity, masks = True, [link and link.ambiguous for link in links]
            tangents, mask = ops.pass_ambiguity(op, tangents, masks, operands, params)
        elif reuses and op.in_place:
            if tangents[1] is None or links[0].moves is not None or links[1].moves is not None:
                moves = _written_mask(op, links[0], links[1], operands, params)
            links[0].release()
            written = 0 if tangents[1] is None else tangents[1]
            return [
                _masked(op.in_place(tangents[0], written, *operands[2:], **params), moves)
            ], None
        movers = [link and link.moves for link in links]
        if op.takes_masks and op.hazards:
            tangents, params = list(map(_masked, tangents, movers)), {**params, "hazards": hazards}
        jvp = partial(
            op_jvp if raw else _monitored_jvp, op, out=out, inputs=operands, params=params
        )
        if op.elementwise:
            *pushed, moves = push_elementwise(op, jvp, tangents, movers, hazards, out, operands)
        else:
            pushed = list(outputs_of(jvp(tangents)))
            if op.passes_masks:
                moves = routed(op, tangents, movers, out, operands, params)
        return [_fitted(t, y, moves) for t, y in zip(pushed, outputs_of(out))], mask

    def tangent_of(self, x: Tensor, with_mask: bool = False) -> Cotangent:
        node = identity_of(x) if isinstance(x, Variable) else node_if_any(snapshot(x))
        reject_unseen(node, self)
        link = find(node, self)
        if link is not None and link.stopped:
            if isinstance(link.stopped, Opaque):
                raise link.stopped
            warn(
                "The result depends on a primal through an assignment to a Variable, and the "
                "tangent stops there. Compute with the assigned tensor itself to include that "
                "path, or assign at.stop_gradient(x) to leave it out on purpose."
            )
        if link is None or link.ambiguous is None or link.value is None:
            return link and _masked(link.value, link.moves if with_mask else None)
        context = current().keeping(lambda scope: scope is not self)
        with using(self._batched(context)):
            return ops.warn_if_ambiguous(link.value, link.ambiguous)

    def discard(self) -> None:
        self.discarded = True
        self.release()


def _masked(tangent: Array, moves: Array) -> Cotangent:
    return tangent if tangent is None or moves is None else Masked(tangent, moves, True, True)


def _fitted(tangent: Cotangent, like: Array, moves: Array) -> Cotangent:
    if type(tangent) is Masked:
        tangent, moves = tangent.value, tangent.mask
    if tangent is None or like.dtype.kind not in "fc":
        return None
    return _masked(_kept(ops.fit(tangent, like)), moves)


def _written_mask(op: Op, old: Tangent, new: Any, operands: Arrays, params: Params) -> Array:
    """The elements that move after a write, in the old mask's buffer if it is free."""
    assert op.in_place
    moves, shape = new is not None and new.value is not None, old.value.shape
    if not owns_buffer(old, "moves") or old.moves.shape != shape:
        old.moves = np.array(np.broadcast_to(old.moves is None or old.moves, shape))
    written = data_of(new.moves) if moves and new.moves is not None else moves
    return op.in_place(old.moves, written, *operands[2:], **params)


def op_jvp(op: Op, tangents: Tangents, out: Result, inputs: Arrays, params: Params) -> Result:
    """The op's JVP: its own rule, or the transpose of its VJP."""
    if op.jvp is None:
        return jvp_from_vjp(sweep, op, tangents, out, inputs, params)
    return op.jvp(tangents, out, inputs, params)


def _monitored_jvp(
    op: Op, tangents: Tangents, out: Result, inputs: Arrays, params: Params
) -> Result:
    rule: BoundRule = partial(op_jvp, op, out=out, inputs=inputs, params=params)
    for monitor in current().monitors:
        rule = monitor.tangent(op, outputs_of(out), rule)
    return rule(tangents)


def _kept(tangent: Array) -> Array:
    if isinstance(tangent, Tensor):  # a rule may return a handle that its caller goes on to write
        return twin(tangent)
    # A small view would keep its base alive, and from being written in place.
    return tangent.copy() if 4 * tangent.size <= getattr(tangent.base, "size", -1) else tangent


def checked_tangent(tangent: Any, primal: Any) -> Tensor:
    tangent = array(tangent)
    if not same_shape(tangent.shape, primal.shape):
        raise ShapeError(f"a tangent has shape {tangent.shape}, but its primal {primal.shape}")
    if primal.dtype.kind not in "fc":
        raise ArgumentError(f"a primal must be floating or complex, not {primal.dtype}")
    if tangent.dtype.kind == "c" and primal.dtype.kind != "c":
        raise ArgumentError(f"a tangent is complex, but its primal is {primal.dtype}")
    return snapshot(as_tensor(ops.cast(tangent, primal.dtype)))


class ForwardAccumulator:
    """Pushes a tangent for each of `primals` through the ops of its block, as they run.

    >>> x = at.tensor(3.0)
    >>> with at.ForwardAccumulator(x, 1.0) as accumulator:
    ...     y = x * x
    >>> accumulator.jvp(y)
    Tensor(6., dtype=float64)

    `primals` is a tensor, a variable or a nest of them, and `tangents` has the same structure. If
    every tangent has one more axis in front, they are a batch, and so is each result of `jvp`.
    """

    def __init__(self, primals: Nest, tangents: Tangents) -> None:
        self._accumulation = accumulation = Accumulation()
        self._primals, structure = tensors_in(primals, "primals")
        given = [array(t) for t in nests.flatten_like(structure, tangents, "tangents")]
        likes: list[Any] = self._primals
        self._inputs = list(map(twin, likes))
        if given and all(t.ndim == x.ndim + 1 for t, x in zip(given, likes)):
            accumulation.batch = Batch(given[0].shape[0])
            likes = [Spec((given[0].shape[0], *x.shape), x.dtype) for x in likes]
        for primal, tangent in zip(self._primals, map(checked_tangent, given, likes)):
            if accumulation.batch is not None:
                tangent = accumulation.batch.example(tangent)
            accumulation.plain &= not is_foreign(tangent)
            accumulation.watch(primal, tangent)

    def __enter__(self) -> Self:
        self._accumulation.__enter__()
        for primal in self._primals:
            note_watched(primal)
        self._primals = []
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._accumulation.__exit__(kind, error, traceback)

    def __del__(self) -> None:
        if hasattr(self, "_accumulation"):
            self._accumulation.discard()

    def jvp(self, primals: Nest, unconnected_gradients: str = "none") -> Nest:
        """The tangent of each tensor in a nest: `None`, or zeros if asked, where there is none."""
        zero, batch = wants_zeros(unconnected_gradients), self._accumulation.batch

        def tangent_of(x: object) -> Array:
            if isinstance(x, IndexedSlices):
                if batch is not None:
                    raise ArgumentError("a batch of tangents needs a dense gradient")
                values = tangent_of(as_tensor(x.values))
                return None if values is None else IndexedSlices(values, x.indices, x.dense_shape)
            tangent = self._accumulation.tangent_of(tensors_in(x, "what `jvp` is given")[0][0])
            if tangent is None and not zero:
                return None
            tangent = ops.zeros(x) if tangent is None else tangent
            tangent = tangent if batch is None else batch.whole(tangent)
            audit([tangent], [x], self._inputs)
            return snapshot(tangent) if isinstance(tangent, Tensor) else tensor(tangent)

        leaves, structure = nests.flatten_until(primals, lambda x: isinstance(x, IndexedSlices))
        return structure.unflatten(map(tangent_of, leaves))
