cimport cython
from libc.stdint cimport int64_t, uint8_t

from tensorcore._core.device cimport Device
from tensorcore._dtypes.descriptor cimport DType

cdef enum:
    MAX_DIMS = 32
    # Inside an operation, lanes and the parts of a complex number are axes too.
    MAX_AXES = MAX_DIMS + 4


cdef struct Shape:
    int ndim
    int64_t sizes[MAX_AXES]


# A device's memory, as `_core` sees it. `acquire` gives NULL when there is none left.
cdef struct Allocator:
    void* (*acquire)(int64_t nbytes, bint zeroed) noexcept nogil
    void (*release)(void* block, int64_t nbytes) noexcept nogil


@cython.final
@cython.no_gc
cdef class Storage:
    cdef uint8_t* data
    cdef int64_t nbytes
    cdef Device device
    cdef bint readonly
    cdef const Allocator* allocator  # NULL where `owner` keeps the memory alive
    cdef object owner


# The offset and the strides count bits. Formats of whole bytes always sit on byte boundaries.
@cython.no_gc
cdef class Array:
    cdef readonly DType dtype
    cdef Storage storage
    cdef bint readonly
    cdef int64_t offset
    cdef Shape dims
    cdef int64_t strides[MAX_AXES]
    cdef object __weakref__


cdef Storage borrow_storage(void* data, int64_t nbytes, Device device, bint readonly, object owner)
cdef Array wrap_storage(type cls, Storage storage, DType dtype, const Shape* dims)
cdef Array new_array(
    type cls, DType dtype, const Shape* dims, Device device, const Allocator* allocator, bint zeroed
)
cdef Array wrap_memory(
    type cls, void* first, DType dtype, const Shape* dims, const int64_t* strides,
    Device device, bint readonly, object owner,
)
cdef Array alias(Array array)
cdef void set_contiguous_strides(Array array) noexcept

cdef int parse_shape(object spec, Shape* dims, bint allow_unknown=*) except -1
cdef int check_ndim(int ndim) except -1
cdef int64_t checked_bits(const Shape* dims, DType dtype) except -1
cdef tuple shape_tuple(const Shape* dims)
cdef int check_writable(Array array) except -1
cdef bint is_contiguous(Array array) noexcept
cdef bint may_overlap(Array a, Array b) noexcept
cdef bint same_elements(Array a, Array b) noexcept


cdef inline uint8_t* first_byte(Array array) noexcept:
    return array.storage.data + (array.offset >> 3)


cdef inline int64_t count(const Shape* dims) noexcept nogil:
    cdef int64_t total = 1
    cdef int axis
    for axis in range(dims.ndim):
        total *= dims.sizes[axis]
    return total


cdef inline bint same_shape(const Shape* a, const Shape* b) noexcept nogil:
    cdef int axis
    if a.ndim != b.ndim:
        return False
    for axis in range(a.ndim):
        if a.sizes[axis] != b.sizes[axis]:
            return False
    return True


cdef inline void copy_shape(Shape* to, const Shape* source) noexcept nogil:
    cdef int axis
    to.ndim = source.ndim
    for axis in range(source.ndim):
        to.sizes[axis] = source.sizes[axis]
