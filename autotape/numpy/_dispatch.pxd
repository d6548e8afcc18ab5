from autotape._core.execute cimport execute

cdef object FUNCTIONS, Op, Tensor
