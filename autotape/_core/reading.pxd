cimport cython

from autotape._core.context cimport Context
from autotape._core.tensor cimport Handle, twin

cdef object Tensor, current

cpdef refreshed(Handle tensor)


@cython.locals(context=Context)
cpdef read(Handle tensor)
