from autotape._core.context cimport Context
from autotape._core.execute cimport execute
from autotape._core.tensor cimport data_of, node_if_any, wrap

cdef object Tensor

cdef _must_stay(x)
cdef _handle(x)
cdef _adopted(x, set seen)
