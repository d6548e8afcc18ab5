cimport cython

from autotape._core.context cimport Context, Recorder
from autotape._core.links cimport Link, TapeTensor
from autotape._core.tensor cimport Handle, node_of, wrap

cdef object _ndarray


@cython.locals(
    context=Context, tensor=Handle, node=TapeTensor, link=Link, recorder=Recorder, values=list,
    nodes=list, routine=bint, linked=bint, shared=bint, is_large=bint, has_order=bint,
)
cpdef execute(op, operands, params=*, kernel=*)
