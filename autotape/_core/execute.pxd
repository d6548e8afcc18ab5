cimport cython

from autotape._core.context cimport Context, Recorder
from autotape._core.links cimport Link, TapeTensor
from autotape._core.op cimport Runnable
from autotape._core.tensor cimport Handle, node_of, wrap

cdef object ADOPTION, Tensor, _ndarray, current
cdef frozenset _RAW_TYPES


cdef bint _is_large(x)
@cython.locals(ndim=Py_ssize_t, size=Py_ssize_t, recorder=Recorder)
cdef _compute_large(list recorders, Runnable op, list values, params)


@cython.locals(
    context=Context, tensor=Handle, node=TapeTensor, link=Link, recorder=Recorder, values=list,
    nodes=list, recorders=list, routine=bint, linked=bint, shared=bint, is_large=bint,
    has_order=bint,
)
cpdef execute(Runnable op, operands, params=*, kernel=*)
