from autotape._core.foreign cimport at_hand

cpdef may_be(test, x)
cpdef may_be_infinite(x)
cpdef nonzero(witness)
