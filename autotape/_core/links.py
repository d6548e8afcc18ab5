"""The identity of a value, and what each recorder knows about it.

A value owns its links and a recorder holds values only weakly, so whatever was noted about a
value (a tape's step, a tangent) dies when the last thing that could need it does.
"""

from __future__ import annotations

import inspect
import itertools
import threading
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from autotape._core.types import DType, NDArray, Shape

_next_id = itertools.count(1).__next__
_relinking = threading.RLock()


class TapeTensor:
    """The id, shape and dtype of a recorded value, without its data."""

    __slots__ = ("__weakref__", "_line", "_link", "dtype", "id", "shape")
    __signature__ = inspect.signature(lambda shape, dtype: None)  # a compiled class shows none
    _line: str | None  # of the user's code that made the value; set only under a monitor

    def __init__(self, shape: Shape, dtype: DType) -> None:
        self.id = _next_id()  # ids grow with time, so they order ops topologically
        self.shape = shape
        self.dtype = dtype
        self._link: Any = None

    def zeros_like(self) -> NDArray:
        """An array of zeros with this shape and dtype."""
        return np.zeros(self.shape, self.dtype)

    def ones_like(self) -> NDArray:
        """An array of ones with this shape and dtype."""
        return np.ones(self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"TapeTensor(id={self.id}, shape={self.shape}, dtype={self.dtype})"


Nodes: TypeAlias = Sequence[TapeTensor | None]  # `None` for a value that nothing follows


def unlinked(node: TapeTensor) -> TapeTensor:
    """A twin of `node` that keeps nothing alive."""
    twin = TapeTensor(node.shape, node.dtype)
    twin.id = node.id
    return twin


class Follower:
    """Whatever may link notes to values: a scope, or a mark that one has missed something."""

    open = False
    discarded = False  # nobody can ask it anything again, so its links may go
    probing = False  # it differentiates a rule, in which even `.numpy()` would lose the derivative

    def follows(self, link: Any) -> bool:
        """Whether a derivative would be lost if the linked value left as plain data."""
        return True


class Link:
    """One recorder's note on one value; the notes on a value form a chain."""

    __slots__ = ("next", "recorder")
    next: Link | None
    recorder: Follower

    def release(self) -> None:
        """Let go of any data."""


def find(node: TapeTensor | None, recorder: Follower) -> Any:
    """The link of `recorder` on `node`, or `None`."""
    link = None if node is None else node._link
    while link is not None and link.recorder is not recorder:
        link = link.next
    return link


def attach_to_new(node: TapeTensor, link: Link, recorder: Follower) -> None:
    """Link a node that no other thread has seen yet."""
    link.recorder, link.next, node._link = recorder, node._link, link


def attach(node: TapeTensor, link: Link, recorder: Follower) -> None:
    """Link a node that other threads may share, and shed the links of recorders that are gone."""
    link.recorder = recorder
    with _relinking:
        link.next = node._link
        last = link
        while last.next is not None:
            if last.next.recorder.discarded:
                last.next = last.next.next
            else:
                last = last.next
        node._link = link
