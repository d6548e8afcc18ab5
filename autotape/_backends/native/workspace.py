"""The memory of one call in flight."""

import ctypes

import numpy as np

from autotape._backends.native.driver import STACK_END, STACK_TOP, WORKSPACE
from autotape._backends.native.memory import ALIGNMENT
from autotape._core.types import NDArray

_FIRST_BLOCK, _LARGEST_BLOCK = 1 << 18, 1 << 25


class Workspace:
    def __init__(self, size: int, slots: int) -> None:
        raw = np.empty(size + ALIGNMENT, np.uint8)
        self.memory = raw[-raw.ctypes.data % ALIGNMENT :]
        self.bases = (ctypes.c_int64 * slots)()  # quicker to write to than an ndarray
        self.bases[WORKSPACE] = self.memory.ctypes.data
        self.address = ctypes.addressof(self.bases)
        self._blocks: dict[int, NDArray] = {}  # of the stacks, by where the one before ends
        self._first = 0, 0

    def reset_stacks(self, keeps_room: bool) -> None:
        """After a call. With one block that is large enough, the next need not ask for any."""
        if len(self._blocks) > 1 or (
            not keeps_room and self._first[1] - self._first[0] > _FIRST_BLOCK
        ):
            size = sum(block.size for block in self._blocks.values()) if keeps_room else 0
            self._blocks.clear()
            self.bases[STACK_END] = 0
            self.grow_stack(size, spare=1)
        if self._blocks:
            self.bases[STACK_TOP], self.bases[STACK_END] = self._first

    def grow_stack(self, size: int, spare: int = 4) -> None:
        """Go on to a block with room for a frame. Blocks never move, as frames point to frames."""
        end = self.bases[STACK_END]
        while (block := self._blocks.get(end)) is None or block.size < size:
            if block is None:
                usual = min(max(_FIRST_BLOCK << len(self._blocks), spare * size), _LARGEST_BLOCK)
                self._blocks[end] = np.empty(max(usual, size), np.uint8)
            else:
                end = block.ctypes.data + block.size
        ends = block.ctypes.data, block.ctypes.data + block.size
        self.bases[STACK_TOP], self.bases[STACK_END] = ends
        self._first = self._first if end else ends
