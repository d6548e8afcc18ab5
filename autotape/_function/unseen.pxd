cimport cython

from autotape._core.links cimport TapeTensor
from autotape._core.reading cimport refreshed
from autotape._core.tensor cimport data_of, node_if_any


@cython.locals(node=TapeTensor)
cpdef is_unseen(x)
cpdef list unseen_data(operands)
