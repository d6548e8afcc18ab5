cimport cython

from autotape._autodiff.recording cimport Reach, Recording, Step
from autotape._autodiff.safeguards cimport Safeguards
from autotape._autodiff.totals cimport Total, fitted
from autotape._core.context cimport Context
from autotape._core.links cimport TapeTensor, find
from autotape._core.op cimport Runnable

cdef object LARGE, Masked, _ndarray, heappop, heappush
cdef frozenset UNFINISHED


@cython.final
cdef class _Waiting:
    cdef public TapeTensor node
    cdef public object total
    cdef take(self)


@cython.final
cdef class _Sweep:
    cdef Recording tape
    cdef bint is_last, is_nested, prunes, raw, sparse
    cdef Safeguards safeguards
    cdef object monitors, needed, oldest
    cdef set exposed, source_ids
    cdef dict found, stand_ins, waiting
    cdef list heap

    @cython.locals(
        node=TapeTensor, parent=TapeTensor, link=Reach, step=Step, turn=_Waiting, i=Py_ssize_t
    )
    cpdef run(self, seeds)
    @cython.locals(turn=_Waiting)
    cdef _Waiting _turn_of(self, TapeTensor node)
    @cython.locals(is_guarded=bint)
    cdef _pull_back(self, Step step, TapeTensor node, g, wanted)
    cdef _pull_back_seen(self, Step step, TapeTensor node, g, wanted, params, guarded)
    cdef _add(self, TapeTensor node, term)
    cdef _keep(self, _Waiting turn)
    @cython.locals(turn=_Waiting)
    cdef _take(self, TapeTensor sibling)
    cdef _masked_as_needed(self, op, term, TapeTensor parent)


cpdef pull_back(Runnable op, wanted, out, inputs, params, g)
