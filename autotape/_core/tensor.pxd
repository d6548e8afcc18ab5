cimport cython

from autotape._core.links cimport TapeTensor


cdef class Handle:
    cdef object __weakref__
    cdef public object _data, _history, _order, _view
    cdef public TapeTensor _node


cdef type _Tensor


@cython.locals(tensor=Handle)
cpdef Handle wrap(data, TapeTensor node=*)
cpdef TapeTensor node_of(Handle tensor)
cpdef Handle twin(Handle tensor)
@cython.locals(tensor=Handle)
cpdef data_of(x)
cpdef TapeTensor node_if_any(x)
