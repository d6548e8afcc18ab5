"""`Recording`: the part of a tape that sits on the stack and notes each op."""

import weakref
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from autotape._autodiff.shortcut import shortcut
from autotape._autodiff.steps import Reach, Step, private_copy
from autotape._core.context import Recorder, current, set_context
from autotape._core.errors import StateError
from autotape._core.execute import outputs_of
from autotape._core.following import VARIABLE_WATCHERS
from autotape._core.links import TapeTensor, attach, find, unlinked
from autotape._core.op import Op, Params
from autotape._core.tensor import Tensor, identity_of, node_of, read
from autotape._core.variable import Variable
from autotape._core.views import note_watched

ASSIGNMENT = "an assignment to a Variable"
_DISTINCT_BITS = 1024  # later sources share a bit, which bounds the size of `reach`

RECORDINGS: set["weakref.ref[Recording]"] = set()  # all that exist, for the saved_bytes counter


class Recording(Recorder):
    shortcut = shortcut

    def __init__(self, persistent: bool = False, watch_variables: bool = False) -> None:
        super().__init__()
        RECORDINGS.add(weakref.ref(self, RECORDINGS.discard))
        self.persistent = persistent
        self.watch_variables = watch_variables
        self.spent = False
        self.source_bits = 0
        self.cuts: dict[tuple[str, int], int] = {}  # (op name, source bits) -> its own bit
        self.variables: dict[Variable, None] = {}
        self.companions: set[Recorder] = set()  # others that may follow what this one saved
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
        if new.open and new.watch_variables:
            VARIABLE_WATCHERS.add(new)
        set_context(current().replacing(self, new))
        self.discard()
        return new

    def _new_bit(self) -> int:
        self._bits_used += 1
        return 1 << self._bits_used - 1

    def _reach_link(self, node: TapeTensor) -> Reach:
        link = find(node, self)
        if link is None:
            link = Reach()
            link.reach = 0
            attach(node, link, self)
        return link

    def follows(self, link: Any) -> bool:
        return bool(link.reach & self.source_bits) and not self.spent

    def watch(self, tensor: Tensor) -> None:
        if isinstance(tensor, Variable):
            self.variables[tensor] = None
        elif tensor._view is not None:
            tensor._view.refresh(tensor)
        if tensor.dtype.kind not in "fc":
            return
        owner, entered = getattr(tensor._data, "owner", None), current().entered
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

    def add_source(self, node: TapeTensor) -> None:
        """All that `watch` has to do for a new floating tensor, which nobody will name again."""
        link = self._reach_link(node)
        if not link.reach & self.source_bits:
            if self._bits_used < _DISTINCT_BITS or not self._last_source_bit:
                self._last_source_bit = self._new_bit()
            link.reach |= self._last_source_bit
            self.source_bits |= self._last_source_bit

    def _watched_node(self, tensor: Tensor) -> TapeTensor | None:
        handle, node = self._watched.get(id(tensor), (None, None))
        return node if handle is not None and handle() is tensor else None

    def source_node(self, tensor: Tensor) -> TapeTensor | None:
        """A source means its value when it was last watched, or else its present value."""
        if node := self._watched_node(tensor):
            return node
        if tensor._view and tensor._view.has_same_data() and find(tensor._node, self):
            return tensor._node
        return (tensor if isinstance(tensor, Variable) else read(tensor))._node

    def read(self, tensor: Tensor) -> Tensor:
        is_new = tensor not in self.variables
        if is_new and self.watch_variables and tensor.trainable and self.open and not self.spent:
            self.watch(tensor)
        return tensor

    def assign(self, variable: Variable, value: Tensor) -> bool:
        link = find(value._node, self)
        cuts = self._cut(ASSIGNMENT, link.reach) if link and not self.spent else 0
        if cuts or find(variable._node, self):
            link = self._reach_link(variable._node)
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
        self,
        op: Op,
        operands: Sequence[Any],
        values: list[Any],
        nodes: list[TapeTensor | None],
        params: Params,
        result: Any,
    ) -> None:
        reach = wanted = 0
        bit, source_bits = 1, self.source_bits
        for node in nodes:
            if node is not None:
                link = node._link
                if link is not None and (link.recorder is not self or link.next is not None):
                    self.companions.update(current().entered)  # type: ignore[arg-type]
                    link = find(node, self)
                if link is not None:
                    reach |= link.reach
                    if link.reach & source_bits:
                        wanted |= bit
            bit <<= 1
        if not reach or self.spent:
            return
        is_single = type(result) is Tensor
        cuts = not (op.vjp or op.jvp) or (is_single and result._data.dtype.kind not in "fc")
        if cuts or not wanted:
            self._note(outputs_of(result), self._cut(op.name, reach) if cuts else reach)
            return

        step = Step()
        step.recorder, step.reach, step.op, step.params = self, reach, op, params
        step.wanted, step.nodes = wanted, tuple(nodes)
        saved_inputs, saves_out = op.saves(wanted)
        if saved_inputs:
            inputs: list[Any] = nodes.copy()
            for i, value in enumerate(values):
                if saved_inputs >> i & 1:
                    is_callers = value is operands[i] and type(value) is np.ndarray
                    inputs[i] = private_copy(value) if is_callers else value
            step.inputs = tuple(inputs)
        else:
            step.inputs = step.nodes
        if not is_single:
            self._link_siblings(step, result, saves_out)
            return
        node = node_of(result)
        step.out, step.siblings = result._data if saves_out else None, None
        step.next, node._link = node._link, step
        self.remember(node)

    def _note(self, outputs: Sequence[Tensor], reach: int) -> None:
        for output in outputs:
            node, link = node_of(output), Reach()
            link.recorder, link.reach = self, reach
            link.next, node._link = node._link, link

    def _link_siblings(self, step: Step, outputs: Sequence[Tensor], saves_out: bool) -> None:
        """Give each output a copy of the step: a chain of links belongs to one value."""
        nodes = [node_of(output) for output in outputs]
        step.out = tuple(output._data for output in outputs) if saves_out else None
        # Differentiating the rule needs the others' real nodes, at the price of a reference cycle.
        nested = self.persistent or len(current().entered) > 1 or self.companions
        is_linked = saves_out and nested and len(nodes) > 1
        step.siblings = tuple(nodes if is_linked else map(unlinked, nodes))
        for output, node in zip(outputs, nodes):
            if node.dtype.kind not in "fc":
                self._note([output], self._cut(step.op.name, step.reach))  # type: ignore[union-attr]
                continue
            twin = Step()
            for name in (*Step.__slots__, "reach", "recorder"):
                setattr(twin, name, getattr(step, name))
            twin.next, node._link = node._link, twin
            self.remember(node)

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
