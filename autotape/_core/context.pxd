cimport cython

from autotape._core.links cimport Follower, Link, TapeTensor


cdef class Scope(Follower):
    pass


cdef class Recorder(Scope):
    cdef public object plain
    cdef list _linked
    cdef Py_ssize_t _sweep_at
    cdef bint _recycles
    cpdef record(self, op, operands, values, nodes, params, result)
    cpdef link_new(self, TapeTensor node, Link link)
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


@cython.final
cdef class using:
    cdef object context, token
