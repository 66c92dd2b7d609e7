cimport cython

from tensorcore._core.layer cimport Layer


@cython.final
@cython.no_gc
cdef class Device:
    cdef readonly str type
    cdef readonly int index
    cdef Layer defaults


cdef Device CPU

cpdef Device device(object name)
