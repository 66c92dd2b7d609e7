cimport cython

from tensorcore._core.policy.layer cimport Layer


@cython.final
@cython.no_gc
cdef class Device:
    cdef readonly str type
    cdef readonly int index
    cdef Layer defaults
    cdef object backend  # None until `backend_of` has loaded it


cdef Device CPU

cpdef Device device(object name)
