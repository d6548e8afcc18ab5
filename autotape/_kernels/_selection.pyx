# distutils: extra_compile_args = -O3
"""`np.where` with no branch for each element, behind `elementwise.where`."""

cimport numpy as np
from libc.stdint cimport uint8_t, uint32_t, uint64_t

import numpy

np.import_array()

ctypedef fused Bits:
    uint32_t
    uint64_t


cdef inline void blend(
    Bits *out, uint8_t *mask, Bits *x, Bits *y, np.npy_intp size, int x_step, int y_step
) noexcept nogil:
    cdef np.npy_intp i
    cdef Bits ones
    for i in range(size):
        ones = -<Bits>(mask[i] != 0)
        out[i] = (x[i * x_step] & ones) | (y[i * y_step] & ~ones)


cdef void blend_by_steps(
    Bits *out, uint8_t *mask, Bits *x, Bits *y, np.npy_intp size, int x_step, int y_step
) noexcept nogil:
    """The C compiler makes vectors only of loops whose steps it knows."""
    if x_step and y_step:
        blend(out, mask, x, y, size, 1, 1)
    elif x_step:
        blend(out, mask, x, y, size, 1, 0)
    elif y_step:
        blend(out, mask, x, y, size, 0, 1)
    else:
        blend(out, mask, x, y, size, 0, 0)


cdef int step_of(x, np.ndarray mask, int kind):
    """1 for an array laid out as the mask is, 0 for a single value, or else -1."""
    if not np.PyArray_CheckExact(x) or np.PyArray_TYPE(x) != kind or not np.PyArray_ISBEHAVED_RO(x):
        return -1
    if np.PyArray_NDIM(x) and not np.PyArray_SAMESHAPE(x, mask):
        return -1
    cdef int axis
    for axis in range(np.PyArray_NDIM(x)):
        if np.PyArray_STRIDE(x, axis):
            return 1 if np.PyArray_IS_C_CONTIGUOUS(x) else -1
    return 0


cdef as_array_like(x, np.ndarray other):
    if type(x) is int or type(x) is float or type(x) is other.dtype.type:
        return numpy.asarray(x, other.dtype)
    return x


def select(mask, x, y):
    """The result for a dense mask and floats of one type, or `None` for other operands."""
    model = x if np.PyArray_CheckExact(x) else y
    if not (np.PyArray_CheckExact(mask) and np.PyArray_CheckExact(model) and np.PyArray_NDIM(mask)):
        return None
    if np.PyArray_TYPE(mask) != np.NPY_BOOL or not np.PyArray_IS_C_CONTIGUOUS(mask):
        return None
    cdef int kind = np.PyArray_TYPE(model)
    if kind != np.NPY_FLOAT and kind != np.NPY_DOUBLE:
        return None
    x, y = as_array_like(x, model), as_array_like(y, model)
    cdef int x_step = step_of(x, mask, kind), y_step = step_of(y, mask, kind)
    if x_step < 0 or y_step < 0:
        return None
    result = np.PyArray_EMPTY(np.PyArray_NDIM(mask), np.PyArray_DIMS(mask), kind, False)
    cdef np.npy_intp size = np.PyArray_SIZE(mask)
    cdef uint8_t *flags = <uint8_t *>np.PyArray_DATA(mask)
    cdef void *out = np.PyArray_DATA(result)
    cdef void *a = np.PyArray_DATA(x)
    cdef void *b = np.PyArray_DATA(y)
    if kind == np.NPY_FLOAT:
        blend_by_steps(<uint32_t *>out, flags, <uint32_t *>a, <uint32_t *>b, size, x_step, y_step)
    else:
        blend_by_steps(<uint64_t *>out, flags, <uint64_t *>a, <uint64_t *>b, size, x_step, y_step)
    return result
