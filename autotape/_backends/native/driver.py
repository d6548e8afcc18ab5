"""The native code that runs a table of kernels, so that a whole run is one call from Python.

A row is (kernel, operands, parts, next row, row on failure). With no kernel, it calls Python's
handler with its address; with no parts either, the driver returns its number. A kernel with several
parts runs on `threads`.
"""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple

from autotape._backends.native.jit import Compiled, compile_module, once, pointer_to, python_api
from autotape._backends.native.threads import pool

ROW_WIDTH = 5
# The slots of `bases`. Slot 0 is null, for absolute addresses.
WORKSPACE, HANDLER, STACK_TOP, STACK_END, FIRST_EXTERNAL_SLOT = range(1, 6)
# A kernel returns 0, or 1 for its row's failure, or this plus the place of a kind of failure.
FIRST_FAILURE = 2
RAISED = FIRST_FAILURE  # the first kind: Python has an exception set

_TEXT = """
%Row = type {{ptr, ptr, i64, i64, i64}}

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
  call void {share}(ptr %kernel, ptr %bases, ptr %operands)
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
"""
_PYTHON_API = """PyEval_SaveThread PyEval_RestoreThread PyGILState_Ensure PyGILState_Release
    PyLong_FromLongLong PyObject_CallFunctionObjArgs Py_DecRef"""


class Driver(NamedTuple):
    # `drive(table, bases, id(tuple of ndarrays), its length, first row)` releases the GIL, and
    # gives the row where it stopped or a negated status.
    drive: Callable[[int, int, int, int, int], int]
    ask: Compiled  # `i32 ask(ptr bases, i64 question)` calls the handler
    perform: Compiled  # `i32 perform(ptr bases, ptr row)`


@once
def driver() -> Driver:
    text = _TEXT.format(
        share=pointer_to(pool().share.address),
        tuple_items=tuple.__basicsize__,
        array_data=object.__basicsize__,  # NumPy's C API puts the data pointer first
        first_slot=FIRST_EXTERNAL_SLOT,
        first_failure=FIRST_FAILURE,
        handler=HANDLER,
        raised=RAISED,
        **python_api(_PYTHON_API),
    )
    drive, ask, perform = compile_module(text, ["drive", "ask", "perform"])
    # Called as one of Python's own functions, so an exception that the handler leaves is raised.
    function: Any = ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 6)(drive.address)
    return Driver(function, ask, perform)
