cimport cython

from autotape._core.views cimport owns_buffer

cdef object Cleared, Masked, Scattered, Tensor


@cython.final
cdef class Total:
    cdef public object array, like, pending
    cdef list parts
    cdef bint is_masked, is_soft
    cdef Total used
    cpdef add(self, term, keep_sparse=*)
    cpdef dense(self)
    cpdef finished(self)


cpdef fitted(term, like)
cpdef add(total, term, like, keep_sparse=*)
