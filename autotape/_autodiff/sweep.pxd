cimport cython

from autotape._autodiff.recording cimport Reach, Recording, Step
from autotape._core.links cimport Link, TapeTensor, find


@cython.final
cdef class _Sweep:
    cdef Recording tape
    cdef bint is_last, is_nested, prunes, raw, sparse
    cdef object monitors, needed, oldest, safeguards
    cdef set exposed, source_ids
    cdef dict found, nodes, stand_ins, sums
    cdef list heap

    @cython.locals(node=TapeTensor, parent=TapeTensor, link=Link, step=Reach, i=Py_ssize_t)
    cpdef run(self, seeds)
    cdef _pull_back(self, Step step, TapeTensor node, g, wanted)
    cdef _pull_back_seen(self, Step step, TapeTensor node, g, wanted, params, guarded)
    cdef _add(self, TapeTensor node, term)
    cdef _masked_as_needed(self, op, term, TapeTensor parent)


cpdef pull_back(op, wanted, out, inputs, params, g)
