from libc.stdint cimport int64_t, uint8_t

from tensorcore._core.array cimport MAX_AXES, Array, Shape

cdef enum:
    STREAM_FROM_BYTES = 24 << 20  # a result this large will not stay in the cache, so bypasses it


# The values of an array of real scalars, numbered in row-major order over `dims`.
cdef struct StridedIterator:
    uint8_t* data
    int64_t offset  # bits, as are the strides
    int bits
    Shape dims
    int64_t strides[MAX_AXES]


cdef void start_iterator(StridedIterator* it, Array array, const Shape* dims) noexcept
cdef void merge_axes(StridedIterator* it) noexcept nogil
cdef void* locate(const StridedIterator* it, int64_t start, int64_t n) noexcept nogil
cdef void gather(const StridedIterator* it, int64_t start, int64_t n, void* tile) noexcept nogil
cdef const void* read(
    const StridedIterator* it, int64_t start, int64_t n, void* tile
) noexcept nogil
cdef void scatter(
    const StridedIterator* it, int64_t start, int64_t n, const void* tile
) noexcept nogil
cdef void scatter_past_caches(
    const StridedIterator* it, int64_t start, int64_t n, const void* tile
) noexcept nogil
cdef void stream(void* to, const void* tile, int64_t nbytes) noexcept nogil
cdef void finish_streaming() noexcept nogil


cdef inline int64_t position_of(const StridedIterator* it, int64_t index) noexcept nogil:
    """The bit at which a value starts."""
    cdef int64_t position = it.offset
    cdef int axis
    for axis in range(it.dims.ndim - 1, 0, -1):
        position += index % it.dims.sizes[axis] * it.strides[axis]
        index //= it.dims.sizes[axis]
    return position + index * it.strides[0]
