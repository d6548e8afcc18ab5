"""Finding the tensors that a function reads besides its arguments, and supplying them again."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from autotape._core import Tensor, Variable, WriteError
from autotape._core.context import Context, Interceptor, Recorder, current, using
from autotape._core.following import Unseen, links_of, mark_unseen
from autotape._core.foreign import owner_of
from autotape._core.links import Link, Nodes, attach, find
from autotape._core.op import outputs_of
from autotape._core.reading import snapshot
from autotape._core.tensor import node_if_any, node_of
from autotape._ops.structure import stop_gradient

_LEAK = (
    "this value was computed inside a function with a custom or recomputed derivative, but not "
    "returned from it, so its derivative was not recorded. Return it, or apply at.stop_gradient "
    "inside the function."
)


# `stop_gradient`, as another object: the bridge to JAX, which ignores rules, goes through it.
cut = dataclasses.replace(stop_gradient)


class Capture(Interceptor, Recorder):
    """Hides a block from the tapes and accumulators around it, and notes what it reads."""

    def __init__(self) -> None:
        super().__init__()
        self.outer = current()
        self.handles: dict[int, Tensor] = {}
        self.values: list[Tensor] = []  # of the handles when first read, as seen from outside
        # For what depends on a value that a hidden recorder follows, in case it leaks out.
        self._marks = {r: Unseen(r) for r in self.outer.recorders if not isinstance(r, Capture)}
        for mark in self._marks.values():
            mark.complaint = _LEAK

    def hidden(self) -> Context:
        return self.outer.keeping(
            lambda scope: isinstance(scope, Capture) or not isinstance(scope, Recorder)
        )

    def argument(self, x: Tensor) -> Tensor:
        """`x` for use inside. A graph, which is differentiated later, must see the cut too."""
        with using(self.hidden()):
            inside = cut(x)
        self._claim(inside, [node_if_any(x)])
        return inside

    def _claim(self, made: Tensor, parents: Nodes) -> None:
        attach(node_of(made), Link(), self)
        if made.dtype.kind in "fc":
            links = [link for node in parents for link in links_of(node)]
            for home, mark in self._marks.items():
                if any(x.recorder in (home, mark) and x.recorder.follows(x) for x in links):
                    mark_unseen(node_of(made), mark)

    def follows(self, link: Link) -> bool:
        return False

    def _is_from_outside(self, tensor: Tensor) -> bool:
        owner = owner_of(tensor)
        made_inside = owner is not None and owner.open and owner not in self.outer.entered
        return not made_inside and not find(node_if_any(tensor), self)

    def read(self, tensor: Tensor) -> Tensor:
        if id(tensor) not in self.handles and self._is_from_outside(tensor):
            self.handles[id(tensor)] = tensor
            with using(self.outer):
                self.values.append(snapshot(tensor))
        return tensor

    def before_write(self, tensor: Tensor) -> None:
        if not isinstance(tensor, Variable) and self._is_from_outside(tensor):
            raise WriteError(
                "a function with a custom or recomputed derivative wrote to a tensor from outside "
                "it. Return the new value instead."
            )

    def record(
        self, op: Any, operands: object, values: object, nodes: Any, params: object, result: object
    ) -> None:
        for output in outputs_of(result):
            self._claim(output, nodes if op.vjp or op.jvp else ())

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        super().__exit__(kind, error, traceback)
        self.discarded = True

    def finish(self) -> tuple[list[Tensor], list[Tensor]]:
        """The handles and their values. Links to this scope outlive it, so it lets go of them."""
        found = list(self.handles.values()), self.values
        self.handles, self.values = {}, []
        return found


class Substitution(Interceptor):
    """Makes each of `handles` read as the matching value, and keeps assignments to itself."""

    def __init__(self, handles: Sequence[Tensor], values: Sequence[Tensor]) -> None:
        self.values = {id(handle): value for handle, value in zip(handles, values)}
        self.unread = set(self.values)
        self._keeps = True

    @contextmanager
    def passing_assignments(self) -> Iterator[None]:
        """For code that is not a rerun, and so has not made its assignments already."""
        self._keeps = False
        try:
            yield
        finally:
            self._keeps = True

    def stand_in(self, tensor: Tensor) -> Tensor:
        return self.values.get(id(tensor), tensor)

    def read(self, tensor: Tensor) -> Tensor:
        self.unread.discard(id(tensor))
        return self.values.get(id(tensor), tensor)

    def assign(self, variable: Tensor, value: Tensor) -> bool:
        if self._keeps:
            self.values[id(variable)] = stop_gradient(value)
        else:
            self.values.pop(id(variable), None)
        return self._keeps
