from libc.stdint cimport int64_t, uint8_t

from tensorcore._core.array cimport MAX_AXES, Array, Shape


# The values of an array of real scalars, numbered in row-major order over `dims`.
cdef struct Walk:
    uint8_t* data
    int64_t offset  # bits, as are the strides
    int bits
    Shape dims
    int64_t strides[MAX_AXES]


cdef void start_walk(Walk* walk, Array array, const Shape* dims) noexcept
cdef void merge_axes(Walk* walk) noexcept nogil
cdef void* locate(const Walk* walk, int64_t start, int64_t n) noexcept nogil
cdef void gather(const Walk* walk, int64_t start, int64_t n, void* tile) noexcept nogil
cdef const void* read(const Walk* walk, int64_t start, int64_t n, void* tile) noexcept nogil
cdef void scatter(const Walk* walk, int64_t start, int64_t n, const void* tile) noexcept nogil
cdef void scatter_past_caches(
    const Walk* walk, int64_t start, int64_t n, const void* tile
) noexcept nogil
cdef void stream(void* to, const void* tile, int64_t nbytes) noexcept nogil
cdef void finish_streaming() noexcept nogil


cdef inline int64_t position_of(const Walk* walk, int64_t index) noexcept nogil:
    """The bit at which a value starts."""
    cdef int64_t position = walk.offset
    cdef int axis
    for axis in range(walk.dims.ndim - 1, 0, -1):
        position += index % walk.dims.sizes[axis] * walk.strides[axis]
        index //= walk.dims.sizes[axis]
    return position + index * walk.strides[0]
