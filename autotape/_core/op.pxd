from autotape._core.tensor cimport Handle


cdef class Runnable:
    cdef public object activation, elementwise, hazards, is_cheap, jvp, kernel, rearranges
    cdef public object routes, saves, takes_masks, tuned, ufunc, vjp
