cimport cython

from autotape._autodiff.recording cimport Step
from autotape._core.links cimport TapeTensor, find

cdef object Recomputed


@cython.final
cdef class _Description:
    cdef public list arrays, steps
    cdef public object is_plain, key, work
    cdef dict _numbers, _slots
    cdef _numbered(self, TapeTensor node)
    cdef _saved(self, x)
    cdef _step(self, TapeTensor node, Step step)
