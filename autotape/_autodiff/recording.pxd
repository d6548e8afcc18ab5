cimport cython

from autotape._core.context cimport Recorder
from autotape._core.links cimport Link, TapeTensor, find
from autotape._core.tensor cimport data_of, node_of


cdef class Reach(Link):
    cdef public object hazards, needs_mask, reach, wanted


cdef class Step(Reach):
    cdef public object inputs, op, out, params, recipe
    cdef public tuple nodes, siblings
    cpdef release(self)


cdef class Recording(Recorder):
    cdef public object persistent, recomputes, source_bits, spent

    @cython.locals(
        node=TapeTensor, link=Link, behind=Reach, step=Step, inputs=list, i=Py_ssize_t,
        is_single=bint,
    )
    cpdef record(self, op, operands, values, nodes, params, result)
