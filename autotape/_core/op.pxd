from autotape._core.tensor cimport Handle


cdef class Runnable:
    cdef public object activation, elementwise, hazards, jvp, kernel, rearranges, routes, saves
    cdef public object takes_masks, tuned, ufunc, vjp
