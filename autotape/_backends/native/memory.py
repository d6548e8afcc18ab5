"""One plan for all intermediate buffers: those that are never alive together share memory."""

import bisect
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from autotape._backends.native.kernels import Launch
from autotape._backends.native.schedule import Loop, Step
from autotape._backends.native.sources import Buffer

ALIGNMENT = 64


class Plan(NamedTuple):
    calls: list[Launch]  # without the copies that turned out not to be needed
    homes: dict[Buffer, Buffer]  # the buffer whose memory another one is
    offsets: dict[Buffer, int]  # in the workspace
    size: int


def plan_memory(calls: Sequence[Launch], cycles: Sequence[tuple[Step, Step]]) -> Plan:
    position = {call.step: i for i, call in enumerate(calls)}
    spans = [range(position[first], position[last] + 1) for first, last in cycles]
    uses: defaultdict[Buffer, list[int]] = defaultdict(list)
    for i, call in enumerate(calls):
        for buffer in dict(call.operands):
            uses[buffer].append(i)
    lives = {buffer: [found[0], _last_use(found, spans)] for buffer, found in uses.items()}
    homes: dict[Buffer, Buffer] = {}
    copies = [
        (i, c.step.copies) for i, c in enumerate(calls) if type(c.step) is Loop and c.step.copies
    ]

    def merge(guest: Buffer, home: Buffer) -> None:
        homes[guest] = home
        lives[home] = [min(lives[home][0], lives[guest][0]), max(lives[home][1], lives[guest][1])]

    def home_of(buffer: Buffer) -> Buffer:
        path = []
        while buffer in homes:
            path.append(buffer)
            buffer = homes[buffer]
        homes.update(dict.fromkeys(path, buffer))
        return buffer

    for i, (original, copy) in copies:
        source = home_of(original)
        is_last_use = lives[source][1] == i and source.data is None and not source.is_external
        if is_last_use and lives[copy][0] == i and not (original.moves or copy.moves):
            merge(source, copy) if copy.is_external else merge(copy, source)
    needless = {i for i, pair in copies if home_of(pair[0]) is home_of(pair[1])}
    homes = {buffer: home_of(buffer) for buffer in list(homes)}
    own = {
        b: life
        for b, life in lives.items()
        if b not in homes and b.data is None and not b.is_external
    }
    return Plan([call for i, call in enumerate(calls) if i not in needless], homes, *_allocate(own))


def _last_use(uses: Sequence[int], spans: Sequence[range]) -> int:
    """What a loop reads from before it must last through all its iterations."""
    ends = [span[-1] for span in spans if uses[0] < span.start and uses[-1] in span]
    return max([uses[-1], *ends])


def _allocate(lives: dict[Buffer, list[int]]) -> tuple[dict[Buffer, int], int]:
    events = [(at, ends, b) for b, life in lives.items() for ends, at in enumerate(life)]
    free: defaultdict[int, list[int]] = defaultdict(list)  # the block freed last is still in cache
    sizes: list[int] = []  # those that `free` has blocks of, in order
    blocks: dict[Buffer, tuple[int, int]] = {}
    total = 0
    for _, ends, buffer in sorted(events, key=lambda event: event[:2]):
        if ends:
            offset, size = blocks[buffer]
            if not free[size]:
                bisect.insort(sizes, size)
            free[size].append(offset)
            continue
        size = -(-buffer.nbytes // ALIGNMENT) * ALIGNMENT
        size += 5 * ALIGNMENT * (size >= 4096)  # streams a power of two apart evict each other
        best = bisect.bisect_left(sizes, size)
        if best < len(sizes) and sizes[best] <= 4 * size:
            blocks[buffer] = free[sizes[best]].pop(), sizes[best]
            if not free[sizes[best]]:
                del sizes[best]
        else:
            blocks[buffer] = total, size
            total += size
    return {buffer: offset for buffer, (offset, _) in blocks.items()}, total
