cimport cython

from autotape._core.links cimport Follower, Link, TapeTensor
from autotape._core.op cimport Runnable

cdef object _context, _weak


cdef class Scope(Follower):
    pass


cdef class Recorder(Scope):
    cdef public object large_elements, may_fuse, plain
    cdef list _linked
    cdef Py_ssize_t _sweep_at
    cdef bint _recycles
    cpdef record(self, Runnable op, operands, list values, list nodes, params, result)
    cpdef link_new(self, TapeTensor node, Link link)
    @cython.locals(count=Py_ssize_t)
    cpdef remember(self, TapeTensor node)
    @cython.locals(node=TapeTensor, link=Link)
    cpdef release(self)


@cython.final
cdef class Context:
    cdef object __weakref__
    cdef public tuple active, entered
    cdef public list recorders, interceptors
    cdef public object monitors, placements, routine, sole
    cdef dict _before
    cpdef rebuild(self, tuple active, tuple entered)


@cython.final
cdef class using:
    cdef object context, token


cdef tuple _omit(tuple scopes, scope)
