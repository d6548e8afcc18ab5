# distutils: extra_compile_args = -O3
"""The loop behind `rows.py`: NumPy's iterator with no buffers, and no call for each row."""

cimport numpy as np
from cython cimport floating

cdef extern from "numpy/ufuncobject.h":
    void PyUFunc_clearfperr()
    int PyUFunc_getfperr()
    int PyUFunc_GiveFloatingpointErrors(const char *, int) except -1

cdef extern from "numpy/arrayobject.h":
    ctypedef void *Array "PyArrayObject *"
    ctypedef struct NpyIter:
        pass
    ctypedef int (*NextRow "NpyIter_IterNextFunc *")(NpyIter *) noexcept nogil
    enum:
        NPY_ITER_EXTERNAL_LOOP, NPY_ITER_COPY_IF_OVERLAP, NPY_ITER_NO_BROADCAST
        NPY_ITER_READWRITE, NPY_ITER_READONLY

    NpyIter *NpyIter_MultiNew(
        int, Array *, np.npy_uint32, np.NPY_ORDER, np.NPY_CASTING, np.npy_uint32 *, void *
    ) except NULL
    NextRow NpyIter_GetIterNext(NpyIter *, char **) except NULL
    char **NpyIter_GetDataPtrArray(NpyIter *)
    np.npy_intp *NpyIter_GetInnerStrideArray(NpyIter *)
    np.npy_intp *NpyIter_GetInnerLoopSizePtr(NpyIter *)
    int NpyIter_Deallocate(NpyIter *) except 0

np.import_array()
np.import_ufunc()


cdef inline void add_row(floating *total, floating *term, np.npy_intp length) noexcept nogil:
    cdef np.npy_intp i
    for i in range(length):
        total[i] += term[i]


def add_rows(total, term):
    """Add in place and say so, if both are arrays of one float type with rows that are dense."""
    if not (np.PyArray_CheckExact(total) and np.PyArray_CheckExact(term)):
        return False
    cdef int kind = np.PyArray_TYPE(total)
    if kind != np.PyArray_TYPE(term) or (kind != np.NPY_FLOAT and kind != np.NPY_DOUBLE):
        return False
    if not (np.PyArray_ISBEHAVED(total) and np.PyArray_ISBEHAVED_RO(term)):
        return False
    if not np.PyArray_SIZE(total):
        return False
    cdef Array operands[2]
    cdef np.npy_uint32 uses[2]
    operands[:] = [<Array>total, <Array>term]
    uses[:] = [NPY_ITER_READWRITE | NPY_ITER_NO_BROADCAST, NPY_ITER_READONLY]
    cdef np.npy_uint32 flags = NPY_ITER_EXTERNAL_LOOP | NPY_ITER_COPY_IF_OVERLAP
    cdef NpyIter *rows = NpyIter_MultiNew(
        2, operands, flags, np.NPY_KEEPORDER, np.NPY_NO_CASTING, uses, NULL
    )
    cdef char **row = NpyIter_GetDataPtrArray(rows)
    cdef np.npy_intp *strides = NpyIter_GetInnerStrideArray(rows)
    cdef np.npy_intp length = NpyIter_GetInnerLoopSizePtr(rows)[0]
    try:
        if not strides[0] == strides[1] == np.PyArray_ITEMSIZE(total):
            return False
        advance = NpyIter_GetIterNext(rows, NULL)
        PyUFunc_clearfperr()
        with nogil:
            while True:
                if kind == np.NPY_FLOAT:
                    add_row(<float *>row[0], <float *>row[1], length)
                else:
                    add_row(<double *>row[0], <double *>row[1], length)
                if not advance(rows):
                    break
        PyUFunc_GiveFloatingpointErrors("add", PyUFunc_getfperr())
    finally:
        NpyIter_Deallocate(rows)
    return True
