"""The identity of a value, and what each recorder knows about it.

A value owns its links and a recorder holds values only weakly, so whatever was noted about a
value (a tape's step, a tangent) dies when the last thing that could need it does.
"""

from __future__ import annotations

import itertools
import threading
from typing import TYPE_CHECKING, Any

import numpy as np

from autotape._core.shapes import Shape

if TYPE_CHECKING:
    from autotape._core.context import Recorder

next_id = itertools.count(1).__next__
_relinking = threading.RLock()


class TapeTensor:
    """The id, shape and dtype of a recorded value, without its data."""

    __slots__ = ("__weakref__", "_line", "_link", "dtype", "id", "shape")
    _line: str  # of the user's code that made the value; set only under a monitor

    def __init__(self, shape: Shape, dtype: np.dtype[Any]) -> None:
        self.id = next_id()  # ids grow with time, so they order ops topologically
        self.shape = shape
        self.dtype = dtype
        self._link: Any = None

    def zeros_like(self) -> np.ndarray[Any, Any]:
        """An array of zeros with this shape and dtype."""
        return np.zeros(self.shape, self.dtype)

    def ones_like(self) -> np.ndarray[Any, Any]:
        """An array of ones with this shape and dtype."""
        return np.ones(self.shape, self.dtype)

    def __repr__(self) -> str:
        return f"TapeTensor(id={self.id}, shape={self.shape}, dtype={self.dtype})"


def unlinked(node: TapeTensor) -> TapeTensor:
    """A twin of `node` that keeps nothing alive."""
    twin = TapeTensor(node.shape, node.dtype)
    twin.id = node.id
    return twin


class Link:
    """One recorder's note on one value; the notes on a value form a chain."""

    __slots__ = ("next", "recorder")
    next: Link | None
    recorder: Recorder

    def release(self) -> None:
        """Let go of any data."""


def find(node: TapeTensor | None, recorder: Recorder) -> Any:
    """The link of `recorder` on `node`, or `None`."""
    link = node._link if node else None
    while link is not None and link.recorder is not recorder:
        link = link.next
    return link


def attach(node: TapeTensor, link: Link, recorder: Recorder) -> None:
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
