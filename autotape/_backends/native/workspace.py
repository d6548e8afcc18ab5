"""The memory of one call in flight."""

import numpy as np

from autotape._backends.native.driver import STACK_END, STACK_TOP, WORKSPACE
from autotape._backends.native.memory import ALIGNMENT
from autotape._core.types import NDArray

_FIRST_BLOCK, _LARGEST_BLOCK = 1 << 18, 1 << 25


class Workspace:
    def __init__(self, size: int, slots: int) -> None:
        raw = np.empty(size + ALIGNMENT, np.uint8)
        self.memory = raw[-raw.ctypes.data % ALIGNMENT :]
        self.bases = np.zeros(slots, np.int64)
        self.bases[WORKSPACE] = self.memory.ctypes.data
        self.address = self.bases.ctypes.data
        self._blocks: dict[int, NDArray] = {}  # of the stacks, by where the one before ends
        self._next_size = _FIRST_BLOCK

    def free_stacks(self) -> None:
        self._blocks = {
            end: x for end, x in self._blocks.items() if not end and x.size == _FIRST_BLOCK
        }
        self._next_size = _FIRST_BLOCK << len(self._blocks)

    def grow_stack(self, size: int) -> None:
        """Go on to a block with room for a frame. Blocks never move, as frames point to frames."""
        end = int(self.bases[STACK_END])
        while (block := self._blocks.get(end)) is None or block.size < size:
            if block is None:
                self._blocks[end] = np.empty(
                    max(self._next_size, 4 * size if size < _LARGEST_BLOCK else size), np.uint8
                )
                self._next_size = min(2 * self._next_size, _LARGEST_BLOCK)
            else:
                end = block.ctypes.data + block.size
        self.bases[STACK_TOP] = block.ctypes.data
        self.bases[STACK_END] = block.ctypes.data + block.size
