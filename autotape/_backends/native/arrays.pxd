cdef object asarray, empty

cpdef tuple with_results(tuple arguments, list inputs, list outputs)
cpdef tuple as_results(tuple arrays, Py_ssize_t start)
