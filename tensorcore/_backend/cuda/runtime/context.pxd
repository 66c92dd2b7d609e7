cimport cython
from libc.stdint cimport int64_t

from tensorcore._backend.cuda.runtime.streams cimport Block, MemoryUsage, Queue


cdef class Context:
    cdef readonly object cupy, device, current
    cdef readonly MemoryUsage usage
    cdef readonly Queue default_queue
    cdef readonly dict recordings
    cdef readonly dict queues  # by a weak reference to each stream
    cdef object index, get_device, get_stream

    cpdef Queue current_queue(self)
    cpdef Using using(self, reads=*, writes=*)
    cpdef object allocator(self, bint direct)
    cpdef Block allocate(self, int64_t nbytes, bint direct)
    cdef Block new_block(self, Queue queue, object nbytes, bint direct)
    cpdef int clear(self, Block block, int64_t first) except -1


@cython.final
cdef class Using:
    cdef Context place
    cdef Queue queue
    cdef object reads, writes, previous
    cdef bint switches

    cdef object enter(self)
    cdef int leave(self) except -1
