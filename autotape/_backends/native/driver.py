"""The native loop that runs a table of kernels, so that a whole run is one call from Python.

A row is (kernel, operands, parts, next row, row on failure). At a row with no kernel, or after many
rows so that Ctrl-C is heard, the driver returns the row's number. Kernels with several parts run on
OpenBLAS's threads: a pool of our own would fight those for the cores after every product.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

from autotape._backends.native.jit import compile_module
from autotape._kernels.blas import thread_routines

MAX_THREADS = 8
ROW_WIDTH = 5
FIRST_EXTERNAL_SLOT = 2  # slot 0 is null, for absolute addresses, and slot 1 is the workspace

_TEXT = """
%Row = type {{ptr, ptr, i64, i64, i64}}
%Job = type {{ptr, ptr, i64, i64}}

define void @work(ptr %job) nounwind {{
entry:
  %fields = load %Job, ptr %job
  %row.at = extractvalue %Job %fields, 0
  %bases = extractvalue %Job %fields, 1
  %first = extractvalue %Job %fields, 2
  %stop = extractvalue %Job %fields, 3
  %row = load %Row, ptr %row.at
  %kernel = extractvalue %Row %row, 0
  %operands = extractvalue %Row %row, 1
  br label %each
each:
  %part = phi i64 [%first, %entry], [%part.next, %each]
  call i32 %kernel(ptr %bases, ptr %operands, i64 %part)
  %part.next = add i64 %part, 1
  %more = icmp slt i64 %part.next, %stop
  br i1 %more, label %each, label %done
done:
  ret void
}}

define void @share(ptr %row, ptr %bases, i64 %parts) nounwind {{
entry:
  %jobs = alloca [{max_threads} x %Job]
  %available = {count_threads}
  %wide = sext i32 %available to i64
  %threads = call i64 @llvm.smin.i64(i64 %wide, i64 %parts)
  br label %each
each:
  %i = phi i64 [0, %entry], [%i.next, %each]
  %i.next = add i64 %i, 1
  %low = mul i64 %i, %parts
  %high = mul i64 %i.next, %parts
  %first = udiv i64 %low, %threads
  %stop = udiv i64 %high, %threads
  %a = insertvalue %Job poison, ptr %row, 0
  %b = insertvalue %Job %a, ptr %bases, 1
  %c = insertvalue %Job %b, i64 %first, 2
  %d = insertvalue %Job %c, i64 %stop, 3
  %job = getelementptr %Job, ptr %jobs, i64 %i
  store %Job %d, ptr %job
  %more = icmp slt i64 %i.next, %threads
  br i1 %more, label %each, label %start
start:
  %count = trunc i64 %threads to i32
  {start_threads}
  ret void
}}

define i64 @drive(ptr %table, ptr %bases, ptr %arrays, i64 %count, i64 %start) nounwind {{
entry:
  br label %next.array
next.array:
  %i = phi i64 [0, %entry], [%i.next, %bind]
  %is.left = icmp slt i64 %i, %count
  br i1 %is.left, label %bind, label %next.row
bind:
  %items = getelementptr i8, ptr %arrays, i64 {tuple_items}
  %item = getelementptr ptr, ptr %items, i64 %i
  %array = load ptr, ptr %item
  %data.at = getelementptr i8, ptr %array, i64 {array_data}
  %data = load ptr, ptr %data.at
  %slots = getelementptr ptr, ptr %bases, i64 {first_slot}
  %slot = getelementptr ptr, ptr %slots, i64 %i
  store ptr %data, ptr %slot
  %i.next = add i64 %i, 1
  br label %next.array
next.row:
  %at = phi i64 [%start, %next.array], [%then, %single], [%following, %several]
  %budget = phi i64 [100000, %next.array], [%spent, %single], [%spent, %several]
  %spent = sub i64 %budget, 1
  %row.at = getelementptr %Row, ptr %table, i64 %at
  %row = load %Row, ptr %row.at
  %kernel = extractvalue %Row %row, 0
  %operands = extractvalue %Row %row, 1
  %parts = extractvalue %Row %row, 2
  %following = extractvalue %Row %row, 3
  %otherwise = extractvalue %Row %row, 4
  %is.python = icmp eq ptr %kernel, null
  %is.late = icmp eq i64 %spent, 0
  %stops = or i1 %is.python, %is.late
  br i1 %stops, label %done, label %run
run:
  %is.single = icmp eq i64 %parts, 1
  br i1 %is.single, label %single, label %several
single:
  %status = call i32 %kernel(ptr %bases, ptr %operands, i64 0)
  %passed = icmp eq i32 %status, 0
  %then = select i1 %passed, i64 %following, i64 %otherwise
  br label %next.row
several:
  call void @share(ptr %row.at, ptr %bases, i64 %parts)
  br label %next.row
done:
  ret i64 %at
}}

declare i64 @llvm.smin.i64(i64, i64)
"""


def _thread_calls() -> tuple[str, str]:
    if (routines := thread_routines()) is None:
        return "add i32 0, 1", "call void @work(ptr %jobs)"
    count, start = routines
    return (
        f"call i32 inttoptr (i64 {count} to ptr)()",
        f"call i32 inttoptr (i64 {start} to ptr)(i32 %count, ptr @work, ptr %jobs, i32 32)",
    )


@cache
def driver() -> Callable[[int, int, int, int, int], int]:
    """`drive(table, bases, id(tuple of ndarrays), its length, first row)`; it releases the GIL."""
    count_threads, start_threads = _thread_calls()
    text = _TEXT.format(
        max_threads=MAX_THREADS,
        count_threads=count_threads,
        start_threads=start_threads,
        tuple_items=tuple.__basicsize__,
        array_data=object.__basicsize__,  # NumPy's C API puts the data pointer first
        first_slot=FIRST_EXTERNAL_SLOT,
    )
    (compiled,) = compile_module(text, ["drive"])
    function: Any = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 6)(compiled.address)
    function.compiled = compiled
    return function
