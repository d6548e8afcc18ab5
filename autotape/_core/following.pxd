cimport cython

from autotape._core.links cimport Link, TapeTensor


@cython.locals(link=Link)
cpdef list links_of(TapeTensor node)
@cython.locals(link=Link)
cpdef is_followed(TapeTensor node)
