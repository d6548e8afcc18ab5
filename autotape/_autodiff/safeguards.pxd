cimport cython

from autotape._autodiff.recording cimport Recording, Step


@cython.final
cdef class Safeguards:
    cdef Recording tape
    cdef public bint is_alert

    @cython.locals(has_nan=bint, results=list)
    cpdef applied(self, Step step, out, xs, g, terms)


cdef _value(term)
