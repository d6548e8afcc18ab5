"""Threads for the parts of a large loop. They never hold the GIL, and are started when needed.

The caller offers all the parts and then takes them one by one, as the workers do. So it never waits
for a worker that has not begun, and the result is the same with any number of them, or none.
"""

import atexit
import ctypes
import os
import sys
import time

import numpy as np

from autotape._backends.native.jit import (
    Compiled,
    compile_module,
    once,
    pointer_to,
    python_api,
    resolves,
)
from autotape._kernels.blas import thread_counter

PARTS = 8  # fixed, so that sums round alike on any number of threads
_SPINS = 600  # a worker offers its core this often, for about 0.2 ms, before it sleeps
_ABSENT, _AWAKE, _ASLEEP = range(3)

# The pool's words, each on a cache line of its own. The last three have one for each part.
_WORDS = "busy round done threads kernel bases operands".split()
_OFFERS, _STATES, _LOCKS = (len(_WORDS) + i * PARTS for i in range(3))
_LINE = 16

_TEXT = """
%Line = type [{line} x i64]

define internal void @take(i64 %thread, i64 %count) nounwind {{
entry:
  %scaled = mul i64 %thread, {parts}
  %first = udiv i64 %scaled, %count
  br label %each
each:
  %i = phi i64 [0, %entry], [%i.next, %next]
  %ahead = add i64 %first, %i
  %part = urem i64 %ahead, {parts}
  %offer = getelementptr %Line, ptr {offers}, i64 %part
  %was = atomicrmw xchg ptr %offer, i64 0 seq_cst
  %is.ours = icmp ne i64 %was, 0
  br i1 %is.ours, label %run, label %next
run:
  %kernel = load ptr, ptr {kernel}
  %bases = load ptr, ptr {bases}
  %operands = load ptr, ptr {operands}
  call i32 %kernel(ptr %bases, ptr %operands, i64 %part)
  atomicrmw add ptr {done}, i64 1 seq_cst
  br label %next
next:
  %i.next = add i64 %i, 1
  %more = icmp ult i64 %i.next, {parts}
  br i1 %more, label %each, label %end
end:
  ret void
}}

define internal void @serve(ptr %number) nounwind {{
entry:
  %thread = ptrtoint ptr %number to i64
  %state = getelementptr %Line, ptr {states}, i64 %thread
  %lock.at = getelementptr %Line, ptr {locks}, i64 %thread
  br label %look
look:
  %seen = load atomic i64, ptr {round} seq_cst, align 8
  %count = load atomic i64, ptr {threads} seq_cst, align 8
  %is.wanted = icmp ult i64 %thread, %count
  br i1 %is.wanted, label %work, label %leave
work:
  call void @take(i64 %thread, i64 %count)
  br label %spin
spin:
  %spins = phi i64 [0, %work], [%spins.next, %pause]
  %now = load atomic i64, ptr {round} seq_cst, align 8
  %is.new = icmp ne i64 %now, %seen
  br i1 %is.new, label %look, label %pause
pause:
  {give_way}
  %spins.next = add i64 %spins, 1
  %is.patient = icmp ult i64 %spins.next, {spins}
  br i1 %is.patient, label %spin, label %sleep
sleep:
  store atomic i64 {asleep}, ptr %state seq_cst, align 8
  %lock = load ptr, ptr %lock.at
  call i32 {PyThread_acquire_lock}(ptr %lock, i32 1)
  br label %look
leave:
  store atomic i64 {absent}, ptr %state seq_cst, align 8
  ret void
}}

define i64 @announce(i64 %count, i64 %reached) nounwind {{
entry:
  store atomic i64 %count, ptr {threads} seq_cst, align 8
  atomicrmw add ptr {round}, i64 1 seq_cst
  br label %each
each:
  %thread = phi i64 [1, %entry], [%thread.next, %next]
  %more = icmp ult i64 %thread, %reached
  br i1 %more, label %ask, label %end
ask:
  %state = getelementptr %Line, ptr {states}, i64 %thread
  %was = load atomic i64, ptr %state seq_cst, align 8
  switch i64 %was, label %next [i64 {asleep}, label %wake i64 {absent}, label %missing]
wake:
  store atomic i64 {awake}, ptr %state seq_cst, align 8
  %lock.at = getelementptr %Line, ptr {locks}, i64 %thread
  %lock = load ptr, ptr %lock.at
  call void {PyThread_release_lock}(ptr %lock)
  br label %next
missing:
  %is.wanted = icmp ult i64 %thread, %count
  br i1 %is.wanted, label %start, label %next
start:
  store atomic i64 {awake}, ptr %state seq_cst, align 8
  %number = inttoptr i64 %thread to ptr
  %id = call i32 {PyThread_start_new_thread}(ptr @serve, ptr %number)
  %failed = icmp eq i32 %id, -1
  br i1 %failed, label %undo, label %next
undo:
  store atomic i64 {absent}, ptr %state seq_cst, align 8
  br label %next
next:
  %thread.next = add i64 %thread, 1
  br label %each
end:
  ret i64 0
}}

define i64 @reserve() nounwind {{
  %was = atomicrmw xchg ptr {busy}, i64 1 seq_cst
  %is.ours = xor i64 %was, 1
  ret i64 %is.ours
}}

define void @share(ptr %kernel, ptr %bases, ptr %operands) nounwind {{
entry:
  %allowed = {count_threads}
  %wide = zext i32 %allowed to i64
  %count = call i64 @llvm.umin.i64(i64 %wide, i64 {limit})
  %is.lone = icmp ule i64 %count, 1
  br i1 %is.lone, label %alone, label %ask
ask:
  %reserved = call i64 @reserve()
  %is.taken = icmp eq i64 %reserved, 0
  br i1 %is.taken, label %alone, label %describe
alone:
  %part = phi i64 [0, %entry], [0, %ask], [%part.next, %alone]
  call i32 %kernel(ptr %bases, ptr %operands, i64 %part)
  %part.next = add i64 %part, 1
  %is.left = icmp ult i64 %part.next, {parts}
  br i1 %is.left, label %alone, label %end
describe:
  store ptr %kernel, ptr {kernel}
  store ptr %bases, ptr {bases}
  store ptr %operands, ptr {operands}
  store atomic i64 0, ptr {done} release, align 8
  br label %offer
offer:
  %i = phi i64 [0, %describe], [%i.next, %offer]
  %offer.at = getelementptr %Line, ptr {offers}, i64 %i
  store atomic i64 1, ptr %offer.at release, align 8
  %i.next = add i64 %i, 1
  %more = icmp ult i64 %i.next, {parts}
  br i1 %more, label %offer, label %work
work:
  call i64 @announce(i64 %count, i64 %count)
  call void @take(i64 0, i64 %count)
  br label %wait
wait:
  %finished = load atomic i64, ptr {done} seq_cst, align 8
  %is.whole = icmp eq i64 %finished, {parts}
  br i1 %is.whole, label %free, label %pause
pause:
  {give_way}
  br label %wait
free:
  store atomic i64 0, ptr {busy} release, align 8
  br label %end
end:
  ret void
}}

declare i64 @llvm.umin.i64(i64, i64)
declare i32 @sched_yield()
"""


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    asked = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0].strip()
    return min(cores or 1, (int(asked) if asked.isdecimal() else 0) or sys.maxsize)


class Pool:
    share: Compiled  # `void share(ptr kernel, ptr bases, ptr operands)` runs all the parts

    def __init__(self) -> None:
        self._lines = lines = np.zeros((_LOCKS + PARTS, _LINE), np.int64)
        self._words = lines[:, 0]
        self._has_ended = False
        self._renew()
        places = dict(zip(_WORDS, range(len(_WORDS))), offers=_OFFERS, states=_STATES, locks=_LOCKS)
        counter = thread_counter()  # so that a limit on BLAS, as threadpoolctl sets, holds here too
        text = _TEXT.format(
            line=_LINE,
            parts=PARTS,
            limit=min(PARTS, usable_cores()),
            spins=_SPINS,
            absent=_ABSENT,
            awake=_AWAKE,
            asleep=_ASLEEP,
            count_threads=f"call i32 {pointer_to(counter)}()" if counter else f"add i32 0, {PARTS}",
            give_way="call i32 @sched_yield()" * resolves("sched_yield"),
            **{name: pointer_to(lines[i].ctypes.data) for name, i in places.items()},
            **python_api("PyThread_start_new_thread PyThread_acquire_lock PyThread_release_lock"),
        )
        self.share, announce, reserve = compile_module(text, ["share", "announce", "reserve"])
        self._announce = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(announce.address)
        self._reserve = ctypes.CFUNCTYPE(ctypes.c_int64)(reserve.address)
        atexit.register(self._end)  # before the workers' code is freed
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(
                before=self._close, after_in_parent=self._open, after_in_child=self._renew
            )

    def workers(self) -> int:
        return int(np.count_nonzero(self._words[_STATES:_LOCKS]))

    def _renew(self) -> None:
        """No worker, and a lock for each to sleep on."""
        allocate = ctypes.PYFUNCTYPE(ctypes.c_void_p)(("PyThread_allocate_lock", ctypes.pythonapi))
        acquire = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)(
            ("PyThread_acquire_lock", ctypes.pythonapi)
        )
        self._words[:] = 0
        for i in range(_LOCKS + 1, _LOCKS + PARTS):
            self._words[i] = lock = allocate()
            acquire(lock, 1)

    def _close(self) -> None:
        """End the workers. Until `_open`, each caller does all of its parts itself."""
        while not self._has_ended and not self._reserve():
            time.sleep(1e-4)
        while self.workers():
            self._announce(0, PARTS)
            time.sleep(1e-3)

    def _open(self) -> None:
        self._words[_WORDS.index("busy")] = self._has_ended

    def _end(self) -> None:
        """For good, although another exit handler may still fork."""
        self._close()
        self._has_ended = True


pool = once(Pool)
