from autotape._function.unseen cimport unseen_data

cdef tuple _CONSTANTS

cdef bint _gather(model, nest, list leaves) except -1
