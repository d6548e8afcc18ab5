"""The forward half of the tape; `sweep.py` is the backward half.

There is no list of ops. A `Recording` sits on the stack of scopes, and `execute` shows it each op.
If an input depends on a source, it links a `Step` to the node (the `TapeTensor`) of the result.
A step holds the nodes of its inputs, so the tape is the graph behind the values that are still
alive, and a branch that nobody can ask about is freed as soon as its last tensor is.
"""

import math
import os
import weakref
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from autotape._autodiff.activations import Recomputed, is_worth_dropping
from autotape._autodiff.hazards import hazards_after
from autotape._core import Op, StateError, Tensor, Variable
from autotape._core.context import Recorder, Scope, current, set_context
from autotape._core.execute import NO_PARAMS
from autotape._core.following import VARIABLE_WATCHERS
from autotape._core.foreign import owner_of
from autotape._core.links import Link, Nodes, TapeTensor, attach, attach_to_new, find, unlinked
from autotape._core.op import outputs_of
from autotape._core.reading import identity_of, read, refreshed
from autotape._core.shapes import unstretched
from autotape._core.tensor import data_of, node_if_any, node_of
from autotape._core.types import Arrays, Data, NDArray, Params, Result, Values
from autotape._core.views import note_watched, view_of

ASSIGNMENT = "an assignment to a Variable"
FUSING = os.environ.get("AUTOTAPE_FUSE")
_REAL_OR_COMPLEX = frozenset(type(np.dtype(code)) for code in np.typecodes["AllFloat"])
_BOOL = np.dtype(bool)
_DISTINCT_BITS = 1024  # later sources share a bit, which bounds the size of `reach`

RECORDINGS: set["weakref.ref[Recording]"] = set()  # all that exist, for the saved_bytes counter


class Reach(Link):
    """What a value depends on: all that a tape knows of a source, or of a value with no slope.

    `reach` has a bit for each source behind the value, and one for each cut: a place where a path
    from a source stopped being differentiable, which `explain` can then name.
    """

    __slots__ = ("hazards", "needs_mask", "reach", "wanted")
    reach: int
    wanted: int  # a bit for each input that depends on a source
    needs_mask: bool  # an element of it may have an infinite slope; see `masks.py`
    hazards: int  # of the ops that its elements have come through; see `hazards.py`


def _reached(reach: int, hazards: int = 0) -> Reach:
    """With `hazards`, a source that stands for a value which has them behind it."""
    link = Reach()
    link.reach, link.wanted, link.needs_mask, link.hazards = reach, 0, bool(hazards), hazards
    return link


class Step(Reach):
    """How a value was computed, with what the op's VJP will need."""

    __slots__ = ("inputs", "nodes", "op", "out", "params", "recipe", "siblings")
    op: Op
    params: Params
    nodes: tuple[Any, ...]  # a `TapeTensor` for each input, or `None` for a constant
    inputs: tuple[Data, ...]  # the saved data of each input, or else its node
    out: Result  # the saved data of the output or outputs
    recipe: Recomputed | None  # what later steps save in place of its data
    siblings: tuple[TapeTensor, ...]  # the nodes of all the outputs, if there are several

    def release(self) -> None:
        self.nodes = self.inputs = self.siblings = ()
        self.params, self.out, self.recipe, self.wanted = NO_PARAMS, None, None, 0


class Recording(Recorder):
    """The part of a tape that sits on the stack and notes each op."""

    def __init__(self, persistent: bool = False, watch_variables: bool = False) -> None:
        super().__init__()
        RECORDINGS.add(weakref.ref(self, RECORDINGS.discard))
        self.persistent = persistent
        self.watch_variables = watch_variables
        self.may_fuse = FUSING != "0"
        self.recomputes = False  # some saved values are `Recomputed`
        self.spent = False  # it has given its gradient, and freed what it saved
        self.source_bits = 0
        self.cuts: dict[tuple[str, int], int] = {}  # (op name, source bits) -> its own bit
        self.variables: dict[Variable, None] = {}
        self.companions: set[Scope] = set()  # others that may follow what this one saved
        self.finite: set[int] = set()  # ids of sources whose gradients need no search for a NaN
        self.used_unseen: set[int] = set()  # ids of results of rolled loops, which used them too
        self._watched: dict[int, tuple[weakref.ref[Tensor], TapeTensor]] = {}
        self._watched_early: list[Tensor] = []  # before the block, which their views must see
        self._bits_used = 0
        self._last_source_bit = 0

    def __enter__(self) -> Self:
        super().__enter__()
        if self.watch_variables:
            VARIABLE_WATCHERS.add(self)
        while self._watched_early:
            note_watched(self._watched_early.pop())
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        VARIABLE_WATCHERS.discard(self)
        super().__exit__(kind, error, traceback)

    def renewed(self) -> "Recording":
        """An empty recording that takes this one's place on the stack, if it has one."""
        new = Recording(self.persistent, self.watch_variables)
        new.open, self.open = self.open, False
        new._recycles, self._recycles = self._recycles, False
        if new.open and new.watch_variables:
            VARIABLE_WATCHERS.add(new)
        set_context(current().replacing(self, new))
        self.discard()
        return new

    def _new_bit(self) -> int:
        self._bits_used += 1
        return 1 << self._bits_used - 1

    def _reach_link(self, node: TapeTensor, hazards: int = 0) -> Reach:
        link = find(node, self)
        if link is None:
            attach(node, link := _reached(0, hazards), self)
        return link

    def follows(self, link: Reach) -> bool:
        return bool(link.reach & self.source_bits) and not self.spent

    def watch(self, tensor: Tensor) -> None:
        if isinstance(tensor, Variable):
            self.variables[tensor] = None
            self.meet_variable()
        if refreshed(tensor).dtype.kind not in "fc":
            return
        owner, entered = owner_of(tensor), current().entered
        if owner in entered and self in entered and entered.index(self) < entered.index(owner):
            raise StateError(
                "a tape cannot watch a value of a `vmap` or a trace that began after it. Open the "
                "tape inside that function, or watch the function's argument."
            )
        node = identity_of(tensor)
        self.add_source(node)
        if self._watched_node(tensor) is not node:
            self._watched[id(tensor)] = weakref.ref(tensor), node
            if type(tensor) is Tensor and self.open:
                note_watched(tensor)
            elif type(tensor) is Tensor:
                self._watched_early.append(tensor)

    def add_source(self, node: TapeTensor, hazards: int = 0) -> None:
        """All that `watch` has to do for a new floating tensor, which nobody will name again."""
        link = self._reach_link(node, hazards)
        if not link.reach & self.source_bits:
            if self._bits_used < _DISTINCT_BITS or not self._last_source_bit:
                self._last_source_bit = self._new_bit()
            link.reach |= self._last_source_bit
            self.source_bits |= self._last_source_bit

    def _watched_node(self, tensor: Tensor) -> TapeTensor | None:
        handle, node = self._watched.get(id(tensor), (None, None))
        return node if handle is not None and handle() is tensor else None

    def is_watched(self, tensor: Tensor) -> bool:
        return self._watched_node(tensor) is not None

    def source_node(self, tensor: Tensor) -> TapeTensor | None:
        """A source means its value when it was last watched, or else its present value."""
        if node := self._watched_node(tensor):
            return node
        view, node = view_of(tensor), node_if_any(tensor)
        if isinstance(tensor, Variable) or (view and view.has_same_data() and find(node, self)):
            return node
        return node_if_any(read(tensor))

    def meet_variable(self) -> None:
        """Training must round alike at every step, or it would not resume bit for bit."""
        self.may_fuse = FUSING == "1"

    def read(self, tensor: Tensor) -> Tensor:
        self.meet_variable()
        is_new = tensor not in self.variables
        if is_new and self.watch_variables and tensor.trainable and self.open and not self.spent:
            self.watch(tensor)
        return tensor

    def assign(self, variable: Tensor, value: Tensor) -> bool:
        link = find(node_if_any(value), self)
        cuts = self._cut(ASSIGNMENT, link.reach) if link and not self.spent else 0
        if cuts or find(node_of(variable), self):
            link = self._reach_link(node_of(variable))
            link.reach = link.reach & self.source_bits | cuts
        return False

    def _cut(self, name: str, reach: int) -> int:
        """The reach of a value that depends on `reach`, but not differentiably."""
        sources = reach & self.source_bits
        reach ^= sources
        if name != ASSIGNMENT:  # the gradient would have stopped here even without the assignment
            reach &= ~sum(bit for (cut, _), bit in self.cuts.items() if cut == ASSIGNMENT)
        if not sources:
            return reach
        if (name, sources) not in self.cuts and len(self.cuts) >= _DISTINCT_BITS:
            sources = -1
        if (name, sources) not in self.cuts:
            self.cuts[name, sources] = self._new_bit()
        return reach | self.cuts[name, sources]

    def record(
        self, op: Op, operands: Arrays, values: Values, nodes: Nodes, params: Params, result: Result
    ) -> None:
        reach = wanted = hazards = 0
        bit, needs_mask = 1, False
        for node in nodes:
            if node is not None and (link := node._link) is not None:
                if link.recorder is not self or link.next is not None:
                    self.companions.update(current().entered)
                    link = find(node, self)
                if (behind := link) is not None:
                    reach |= behind.reach
                    if type(behind) is Step or behind.reach & self.source_bits:
                        wanted |= bit
                        needs_mask = needs_mask or behind.needs_mask
                        hazards |= behind.hazards
            bit <<= 1
        if not reach or self.spent:
            return
        is_single = type(result) is Tensor
        cuts = not (op.vjp or op.jvp) or (
            is_single and type(data_of(result).dtype) not in _REAL_OR_COMPLEX
        )
        if cuts or not wanted:
            self._note(outputs_of(result), self._cut(op.name, reach) if cuts else reach)
            return

        step = Step()
        step.reach, step.op, step.params, step.wanted = reach, op, params, wanted
        step.inputs = step.nodes = tuple(nodes)
        saved, saves_out = op.saves(wanted)
        slope_varies = (saved and _save_inputs(step, saved, operands, values)) or saves_out
        if op.elementwise:
            step.needs_mask = needs_mask or slope_varies
        else:
            step.needs_mask = op.takes_masks or (needs_mask and (op.rearranges or op.routes))
        if hazards or op.hazards:
            hazards = hazards_after(op, hazards, values, params, result)
            if op.takes_masks and op.hazards:
                step.params = {**params, "hazards": hazards}
        step.hazards, step.recipe = hazards, None
        if is_single:
            step.out, step.siblings = data_of(result) if saves_out else None, ()
            self.link_new(node_of(result), step)
            if self.recomputes or op.activation:
                self._drop_activations(step, data_of(result))
        else:
            self._link_siblings(step, result, saves_out)

    def _drop_activations(self, step: Step, data: Data) -> None:
        if step.op.activation:
            if self.plain and is_worth_dropping(data):
                step.recipe, self.recomputes = Recomputed(step.op, step.inputs), True
                step.out = None if step.out is None else step.recipe
            return
        if not step.op.bilinear:
            return
        recipes = [getattr(find(node, self), "recipe", None) for node in step.nodes]
        step.inputs = tuple(
            [
                x if x is node else recipe or x
                for x, node, recipe in zip(step.inputs, step.nodes, recipes)
            ]
        )

    def _note(self, outputs: Sequence[Tensor], reach: int) -> None:
        for output in outputs:
            attach_to_new(node_of(output), _reached(reach), self)

    def _link_siblings(self, step: Step, outputs: Sequence[Tensor], saves_out: bool) -> None:
        """Give each output a copy of the step: a chain of links belongs to one value."""
        nodes = [node_of(output) for output in outputs]
        step.out = tuple(map(data_of, outputs)) if saves_out else None
        # Differentiating the rule needs the others' real nodes, at the price of a reference cycle.
        nested = self.persistent or len(current().entered) > 1 or self.companions
        is_linked = saves_out and nested and len(nodes) > 1
        step.siblings = tuple(nodes if is_linked else map(unlinked, nodes))
        for output, node in zip(outputs, nodes):
            if node.dtype.kind not in "fc":
                self._note([output], self._cut(step.op.name, step.reach))
                continue
            own = Step()
            for name in (*Step.__slots__, *Reach.__slots__):
                setattr(own, name, getattr(step, name))
            self.link_new(node, own)

    def finish(self) -> None:
        """Free every saved value; what `explain` needs stays."""
        self.spent = True
        VARIABLE_WATCHERS.discard(self)
        self.companions = set()
        self.release()

    def discard(self) -> None:
        self.finish()
        self.discarded = True
        self._watched, self.variables = {}, {}


def _save_inputs(step: Step, saved: int, operands: Arrays, values: Values) -> bool:
    """Keep the inputs that have a bit in `saved`, and say whether a slope may be infinite."""
    inputs, slope_varies = list(step.nodes), False
    for i in range(len(values)):
        if saved & 1:
            value = values[i]
            is_callers = value is operands[i] and type(value) is np.ndarray
            inputs[i] = private_copy(value) if is_callers else value
            if type(value) is int or type(value) is float:
                slope_varies = slope_varies or not 0 < abs(value) < math.inf
            elif getattr(value, "dtype", None) is not _BOOL or step.op.hazards:
                slope_varies = True
        saved >>= 1
    step.inputs = tuple(inputs)
    return slope_varies


def private_copy(array: NDArray) -> NDArray:
    """A copy of a caller's array, which may change later, without spelling out broadcast axes."""
    if 0 not in array.strides:
        return array.copy("K")
    return np.broadcast_to(unstretched(array).copy(), array.shape)
