cpdef shape_of(x)
cpdef bint is_one(dim) except -1
cpdef bint is_known(shape) except -1
