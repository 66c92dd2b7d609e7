cimport cython

from tensorcore._core.array cimport Array


@cython.no_gc
cdef class Operators(Array):
    pass
