from autotape._core.shapes cimport shape_of

cpdef spread_mask(term)
cpdef narrowed(term, mask, is_zeroed, is_soft)
