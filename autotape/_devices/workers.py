"""A thread for each component of a parallel device, and the sums that they form together."""

import contextvars
import threading
from collections.abc import Sequence
from functools import reduce
from queue import SimpleQueue
from typing import Any

import numpy as np

from autotape._core import StateError
from autotape._core.types import Data, Func
from autotape._devices.device import DeviceError

Mail = list[list["SimpleQueue[Any]"]]  # [receiver][sender]

_member = contextvars.ContextVar[tuple["Workers", int, Mail] | None](
    "autotape.member", default=None
)


class _Deserted(DeviceError):
    """Another component has ended, so the sum cannot be formed."""


def _serve(inbox: "SimpleQueue[Any]") -> None:
    while (task := inbox.get()) is not None:
        task[0](*task[1:])
        del task


class Workers:
    def __init__(self, size: int, name: str) -> None:
        self._inboxes: list[SimpleQueue[Any]] = [SimpleQueue() for _ in range(size)]
        self._threads = [
            threading.Thread(target=_serve, args=[inbox], name=f"autotape-{name}-{i}", daemon=True)
            for i, inbox in enumerate(self._inboxes)
        ]
        self._lock = threading.RLock()  # all components must take their tasks in one order
        self._is_dismissed = False
        for thread in self._threads:
            thread.start()

    def run(self, function: Func, arguments: Sequence[Sequence[Any]]) -> list[Any]:
        """`function(*arguments[i])` on thread `i`, for each `i`."""
        if (member := _member.get()) and member[0] is self:
            raise StateError("an op on a parallel device cannot itself run ops on that device")
        size = len(self._inboxes)
        mail: Mail = [[SimpleQueue() for _ in range(size)] for _ in range(size)]
        replies: SimpleQueue[tuple[int, Any, BaseException | None]] = SimpleQueue()

        def leave(i: int) -> None:
            for boxes in mail:
                boxes[i].put(None)

        def component(i: int) -> None:
            _member.set((self, i, mail))
            try:
                replies.put((i, function(*arguments[i]), None))
            except BaseException as error:
                replies.put((i, None, error))
            leave(i)

        try:
            with self._lock:
                if self._is_dismissed:
                    raise StateError("this parallel device is closed; make a new one")
                for i, inbox in enumerate(self._inboxes):
                    inbox.put((contextvars.copy_context().run, component, i))
            answers = sorted([replies.get() for _ in range(size)])
        except BaseException:  # after Ctrl-C, none may wait for a component that was not started
            for i in range(size):
                leave(i)
            raise
        _raise_any([(i, error) for i, _, error in answers if error is not None])
        return [result for _, result, _ in answers]

    def total(self, x: object) -> Data:
        """The sum of the `x` of each component, called from the thread of each."""
        member = _member.get()
        if member is None or member[0] is not self:
            raise DeviceError(
                "a compiled function with an all_reduce must run on that parallel device. Pass it "
                "a packed tensor, or call it in an at.runtime.device block."
            )
        _, i, mail = member
        share = np.array(x)  # a compiled call goes on to reuse the memory of `x`
        for boxes in mail:
            boxes[i].put(share)
        shares = []
        for box in mail[i]:
            shares.append(box.get())
            if shares[-1] is None:
                raise _Deserted("the components did not all reach the same all_reduce")
        return reduce(np.add, shares)[()]

    def dismiss(self) -> None:
        with self._lock:
            self._is_dismissed = True
            for inbox in self._inboxes:
                inbox.put(None)

    def join(self, timeout: float | None) -> None:
        for thread in self._threads:
            thread.join(timeout)


def _raise_any(errors: list[tuple[int, BaseException]]) -> None:
    """Raise the first error that is not just the result of another, with the rest as notes."""
    causes = [(i, error) for i, error in errors if not isinstance(error, _Deserted)] or errors
    if causes:
        (index, first), *others = causes
        first.add_note(f"In component {index} of a parallel device.")
        for i, error in others:
            first.add_note(f"Component {i} failed too: {error!r}")
        raise first
