cimport cython

from autotape._core.context cimport Recorder
from autotape._core.links cimport Link, TapeTensor, attach, attach_to_new, find
from autotape._core.op cimport Runnable
from autotape._core.tensor cimport data_of, node_of

cdef object NO_PARAMS, Tensor, np
cdef frozenset _REAL_OR_COMPLEX


cdef class Reach(Link):
    cdef public object reach, wanted
    cdef public bint needs_mask
    cdef public int hazards


cdef class Step(Reach):
    cdef public Runnable op
    cdef public object out, params, recipe
    cdef public tuple inputs, nodes, siblings
    cpdef release(self)


cdef Reach _reached(reach, hazards=*)


cdef class Recording(Recorder):
    cdef public object companions, persistent, recomputes, source_bits, spent
    cdef object _last_source_bit
    cdef object _bits_used

    cdef Reach _reach_link(self, TapeTensor node, hazards=*)
    cpdef add_source(self, TapeTensor node, hazards=*)
    @cython.locals(
        node=TapeTensor, link=Link, behind=Reach, step=Step, hazards=int, is_single=bint,
        needs_mask=bint, slope_varies=bint,
    )
    cpdef record(self, Runnable op, operands, list values, list nodes, params, result)


@cython.locals(inputs=list, i=Py_ssize_t, slope_varies=bint)
cdef bint _save_inputs(Step step, saved, operands, list values) except -1
