cimport cython

from autotape._core.tensor cimport Handle, twin, wrap


cdef class History:
    cdef public object context, doubtful, last_slice, lock, original, swap, version, watched_views
    cdef public object writes

    cpdef changed(self, context)


cdef class View:
    cdef public History history
    cdef public object former, index, items, parent, read, version, watched_at, write, writes


cpdef History history_of(Handle tensor)
cpdef was_written(Handle tensor)
cdef _references(holder, field)
cpdef is_sole_holder(holder, field)
cpdef owns_buffer(holder, field=*)
