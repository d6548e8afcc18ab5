from autotape._core.execute cimport execute

cdef object Op, Tensor, _OPERANDS
