from libc.stdint cimport int64_t

from tensorcore._core.array cimport Allocator


cdef extern from "kernels/dispatch.h" namespace "tc" nogil:
    enum Isa:
        kIsaCount

    enum:
        kBlock

    ctypedef void (*TileKernel)(
        const void* const* inputs, void* result, int64_t n, int64_t start, const void* parameters
    ) noexcept nogil


cdef extern from "runtime/pool.h" namespace "tc" nogil:
    enum:
        kMaxThreads

    ctypedef void (*Task)(void* context, int64_t chunk, int worker) noexcept nogil


cdef Isa ISA
cdef Allocator CACHED_MEMORY, DIRECT_MEMORY

cdef int usable_threads(int wanted) noexcept nogil
cdef int run_chunks(Task task, void* context, int64_t chunks, int threads) except -1
cdef void run_briefly(Task task, void* context) noexcept nogil
