from autotape._core.execute cimport execute
from autotape._core.tensor cimport data_of
from autotape._core.views cimport was_written

cpdef _slice(index, x)
