"""The allocator behind `recycling.py`, through NumPy's C API for memory handlers."""

from cpython.pycapsule cimport PyCapsule_GetPointer, PyCapsule_New
from libc.string cimport memset, strcpy

cdef extern from "Python.h":
    bint PyGILState_Check() nogil

cdef extern from "numpy/arrayobject.h":
    ctypedef struct PyDataMemAllocator:
        void *ctx
        void *(*malloc)(void *, size_t) noexcept nogil
        void *(*calloc)(void *, size_t, size_t) noexcept nogil
        void (*free)(void *, void *, size_t) noexcept nogil

    ctypedef struct PyDataMem_Handler:
        char name[127]
        PyDataMemAllocator allocator

    int _import_array() except -1
    void *PyDataMem_DefaultHandler
    object PyDataMem_GetHandler()
    object PyDataMem_SetHandler(object)

cdef enum:
    SMALLEST = 1 << 12  # bytes
    LARGEST = 1 << 25
    MOST_KEPT = 1 << 27
    KEPT_WHILE_GROWING = 1 << 25  # which bounds what recycling adds to the peak
    SHELVES = 509

cdef struct Shelf:
    size_t size
    void *top  # each block begins with a pointer to the one below it

_import_array()
cdef object default = <object>PyDataMem_DefaultHandler
cdef PyDataMem_Handler handler = (<PyDataMem_Handler *>PyCapsule_GetPointer(default, "mem_handler"))[0]
cdef PyDataMemAllocator system = handler.allocator
cdef Shelf shelves[SHELVES]  # the GIL guards them
cdef size_t kept = 0, turn = 0


cdef void *pop(Shelf *shelf) noexcept nogil:
    global kept
    cdef void *block = shelf.top
    shelf.top = (<void **>block)[0]
    kept -= shelf.size
    return block


cdef void trim(size_t limit) noexcept nogil:
    global turn
    while kept > limit:
        if shelves[turn].top:
            system.free(system.ctx, pop(&shelves[turn]), shelves[turn].size)
        else:
            turn = (turn + 1) % SHELVES


cdef void *reuse(size_t size) noexcept nogil:
    cdef Shelf *shelf = &shelves[size % SHELVES]
    if size < SMALLEST or not PyGILState_Check():
        return NULL
    if shelf.top and shelf.size == size:
        return pop(shelf)
    trim(max(kept - min(kept, size), <size_t>KEPT_WHILE_GROWING))
    return NULL


cdef void *allocate(void *context, size_t size) noexcept nogil:
    cdef void *block = reuse(size)
    return block if block else system.malloc(context, size)


cdef void *allocate_zeros(void *context, size_t count, size_t each) noexcept nogil:
    cdef void *block = reuse(count * each)
    return memset(block, 0, count * each) if block else system.calloc(context, count, each)


cdef void release(void *context, void *block, size_t size) noexcept nogil:
    global kept
    cdef Shelf *shelf = &shelves[size % SHELVES]
    if not block or not SMALLEST <= size <= LARGEST or not PyGILState_Check():
        system.free(context, block, size)
        return
    while shelf.top and shelf.size != size:
        system.free(context, pop(shelf), shelf.size)
    trim(MOST_KEPT - size)
    (<void **>block)[0] = shelf.top
    shelf.top, shelf.size = block, size
    kept += size


strcpy(handler.name, "autotape")
handler.allocator.malloc, handler.allocator.calloc = allocate, allocate_zeros
handler.allocator.free = release
cdef object ours = PyCapsule_New(&handler, "mem_handler", NULL)


def start():
    """Take the place of NumPy's own allocator, but of no other, and say whether that happened."""
    if PyDataMem_GetHandler() is not default:
        return False
    PyDataMem_SetHandler(ours)
    return True


def stop():
    if PyDataMem_GetHandler() is ours:
        PyDataMem_SetHandler(default)


def kept_bytes():
    return kept
