cimport cython

cdef object _next_id


cdef class Follower:
    cdef dict __dict__
    cdef object __weakref__


cdef class Link:
    cdef public Link next
    cdef public object recorder
    cpdef release(self)


cdef class TapeTensor:
    cdef object __weakref__
    cdef public object _line, dtype, id, shape
    cdef public Link _link


@cython.locals(link=Link)
cpdef Link find(TapeTensor node, recorder)
cpdef attach_to_new(TapeTensor node, Link link, recorder)
@cython.locals(last=Link)
cpdef attach(TapeTensor node, Link link, recorder)
