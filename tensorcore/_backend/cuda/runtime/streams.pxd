cimport cython
from libc.stdint cimport int64_t


@cython.final
cdef class Fence:
    cdef object queue  # None once it is recorded
    cdef object recorded
    cdef set waiters  # None until there is one

    cpdef object event(self)


@cython.final
cdef class Queue:
    cdef readonly object native, handle, serial
    cdef object new_event, device
    cdef Fence shared
    cdef object __weakref__

    cdef object record(self)
    cdef Fence next_fence(self)
    cdef int wait_for_others(self, dict fences) except -1
    cpdef int wait_for_blocks(self, reads, writes) except -1
    cpdef int note_blocks(self, reads, writes) except -1


@cython.final
cdef class MemoryUsage:
    cdef readonly int64_t allocated, peak
    cdef readonly object deferred_frees


cdef class Block:
    cdef readonly MemoryUsage usage
    cdef readonly object memory, address, home
    cdef readonly int64_t nbytes
    cdef readonly dict uses, writes
    cdef readonly set lent_to

    cdef int note_use(self, object serial, Fence fence) except -1
