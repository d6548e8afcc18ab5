from autotape._core.tensor cimport data_of

cpdef is_foreign(x)
cpdef home_of(x)
cpdef at_hand(x)
