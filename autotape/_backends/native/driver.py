"""The native code that runs a table of kernels, so that a whole run is one call from Python.

A row is (kernel, operands, parts, next row, row on failure). With no kernel, it calls Python's
handler with its address; with no parts either, the driver returns its number. Kernels with several
parts run on OpenBLAS's threads: a pool of our own would fight those for the cores after every
product.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

from autotape._backends.native.jit import Compiled, compile_module
from autotape._kernels.blas import thread_routines

MAX_THREADS = 8
ROW_WIDTH = 5
# The slots of `bases`. Slot 0 is null, for absolute addresses.
WORKSPACE, HANDLER, STACK_TOP, STACK_END, FIRST_EXTERNAL_SLOT = range(1, 6)
# A kernel returns 0, or 1 for its row's failure, or this plus the place of a kind of failure.
FIRST_FAILURE = 2
RAISED = FIRST_FAILURE  # the first kind: Python has an exception set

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

define i32 @ask(ptr %bases, i64 %question) nounwind {{
  %handler.at = getelementptr ptr, ptr %bases, i64 {handler}
  %handler = load ptr, ptr %handler.at
  %lock = call i32 {PyGILState_Ensure}()
  %number = call ptr {PyLong_FromLongLong}(i64 %question)
  %answer = call ptr (ptr, ...) {PyObject_CallFunctionObjArgs}(ptr %handler, ptr %number, ptr null)
  call void {Py_DecRef}(ptr %number)
  call void {Py_DecRef}(ptr %answer)
  call void {PyGILState_Release}(i32 %lock)
  %raised = icmp eq ptr %answer, null
  %status = select i1 %raised, i32 {raised}, i32 0
  ret i32 %status
}}

define i32 @perform(ptr %bases, ptr %row.at) nounwind {{
entry:
  %row = load %Row, ptr %row.at
  %kernel = extractvalue %Row %row, 0
  %operands = extractvalue %Row %row, 1
  %parts = extractvalue %Row %row, 2
  %is.python = icmp eq ptr %kernel, null
  br i1 %is.python, label %python, label %native
python:
  %address = ptrtoint ptr %row.at to i64
  %answer = call i32 @ask(ptr %bases, i64 %address)
  ret i32 %answer
native:
  %is.single = icmp eq i64 %parts, 1
  br i1 %is.single, label %single, label %several
single:
  %status = call i32 %kernel(ptr %bases, ptr %operands, i64 0)
  ret i32 %status
several:
  call void @share(ptr %row.at, ptr %bases, i64 %parts)
  ret i32 0
}}

define i64 @drive(ptr %table, ptr %bases, ptr %arrays, i64 %count, i64 %start) nounwind {{
entry:
  %thread = call ptr {PyEval_SaveThread}()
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
  %at = phi i64 [%start, %next.array], [%then, %run]
  %row.at = getelementptr %Row, ptr %table, i64 %at
  %row = load %Row, ptr %row.at
  %parts = extractvalue %Row %row, 2
  %stops = icmp eq i64 %parts, 0
  br i1 %stops, label %done, label %run
run:
  %status = call i32 @perform(ptr %bases, ptr %row.at)
  %following = extractvalue %Row %row, 3
  %otherwise = extractvalue %Row %row, 4
  %passed = icmp eq i32 %status, 0
  %then = select i1 %passed, i64 %following, i64 %otherwise
  %wide = sext i32 %status to i64
  %failure = sub i64 0, %wide
  %goes.on = icmp slt i32 %status, {first_failure}
  br i1 %goes.on, label %next.row, label %done
done:
  %result = phi i64 [%at, %next.row], [%failure, %run]
  call void {PyEval_RestoreThread}(ptr %thread)
  ret i64 %result
}}

declare i64 @llvm.smin.i64(i64, i64)
"""
_PYTHON_API = """PyEval_SaveThread PyEval_RestoreThread PyGILState_Ensure PyGILState_Release
    PyLong_FromLongLong PyObject_CallFunctionObjArgs Py_DecRef"""


class Driver(NamedTuple):
    # `drive(table, bases, id(tuple of ndarrays), its length, first row)` releases the GIL, and
    # gives the row where it stopped or a negated status.
    drive: Callable[[int, int, int, int, int], int]
    ask: Compiled  # `i32 ask(ptr bases, i64 question)` calls the handler
    perform: Compiled  # `i32 perform(ptr bases, ptr row)`


def pointer_to(address: int | None) -> str:
    return f"inttoptr (i64 {address} to ptr)"


def _thread_calls() -> tuple[str, str]:
    if (routines := thread_routines()) is None:
        return "add i32 0, 1", "call void @work(ptr %jobs)"
    count, start = map(pointer_to, routines)
    return f"call i32 {count}()", f"call i32 {start}(i32 %count, ptr @work, ptr %jobs, i32 32)"


@cache
def driver() -> Driver:
    count_threads, start_threads = _thread_calls()
    api = {
        name: pointer_to(ctypes.cast(getattr(ctypes.pythonapi, name), ctypes.c_void_p).value)
        for name in _PYTHON_API.split()
    }
    text = _TEXT.format(
        max_threads=MAX_THREADS,
        count_threads=count_threads,
        start_threads=start_threads,
        tuple_items=tuple.__basicsize__,
        array_data=object.__basicsize__,  # NumPy's C API puts the data pointer first
        first_slot=FIRST_EXTERNAL_SLOT,
        first_failure=FIRST_FAILURE,
        handler=HANDLER,
        raised=RAISED,
        **api,
    )
    drive, ask, perform = compile_module(text, ["drive", "ask", "perform"])
    # Called as one of Python's own functions, so an exception that the handler leaves is raised.
    function: Any = ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 6)(drive.address)
    return Driver(function, ask, perform)
