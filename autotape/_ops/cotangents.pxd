cdef class Masked:
    cdef public object is_soft, is_zeroed, mask, value


cdef class _AtIndex:
    cdef public object arrays, index, value
