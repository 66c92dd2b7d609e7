from libc.stdint cimport int64_t, uint8_t

from tensorcore._core.array cimport MAX_AXES, Array, Shape


# The values of an array of real scalars, numbered in row-major order over `dims`.
cdef struct StridedIterator:
    uint8_t* data
    int64_t offset  # bits, as are the strides
    int bits
    Shape dims
    int64_t strides[MAX_AXES]


cdef void start_iterator(StridedIterator* iterator, Array array, const Shape* dims) noexcept
cdef void merge_axes(StridedIterator* iterator) noexcept nogil
cdef void* locate(const StridedIterator* iterator, int64_t start, int64_t n) noexcept nogil
cdef void gather(const StridedIterator* iterator, int64_t start, int64_t n, void* tile) noexcept nogil
cdef const void* read(const StridedIterator* iterator, int64_t start, int64_t n, void* tile) noexcept nogil
cdef void scatter(const StridedIterator* iterator, int64_t start, int64_t n, const void* tile) noexcept nogil
cdef void scatter_past_caches(
    const StridedIterator* iterator, int64_t start, int64_t n, const void* tile
) noexcept nogil
cdef void stream(void* to, const void* tile, int64_t nbytes) noexcept nogil
cdef void finish_streaming() noexcept nogil


cdef inline int64_t position_of(const StridedIterator* iterator, int64_t index) noexcept nogil:
    """The bit at which a value starts."""
    cdef int64_t position = iterator.offset
    cdef int axis
    for axis in range(iterator.dims.ndim - 1, 0, -1):
        position += index % iterator.dims.sizes[axis] * iterator.strides[axis]
        index //= iterator.dims.sizes[axis]
    return position + index * iterator.strides[0]
