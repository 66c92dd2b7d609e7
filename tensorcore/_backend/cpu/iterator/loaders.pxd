from libc.stdint cimport int64_t

from tensorcore._backend.cpu.cast.conversion cimport Conversion
from tensorcore._backend.cpu.iterator.strided cimport StridedIterator
from tensorcore._core.array cimport Array
from tensorcore._dtypes.descriptor cimport DType
from tensorcore._dtypes.format cimport Overflow


cdef struct Loader:
    StridedIterator iterator
    Conversion conversion
    int width  # of the compute type, in bytes
    bint streaming  # for a storer: if so, each thread must call `finish_streaming`


ctypedef Loader Storer  # whose conversion runs the other way

cdef void open_input(Loader* loader, Array array, DType compute) noexcept
cdef void open_output(Storer* storer, Array array, DType compute, Overflow overflow) noexcept
cdef const void* load(
    const Loader* loader, int64_t start, int64_t n, void* to, bint in_place
) noexcept nogil
cdef void store(
    const Storer* storer, int64_t start, int64_t n, const void* values
) noexcept nogil


cdef inline bint is_one_run(const StridedIterator* iterator) noexcept nogil:
    return iterator.dims.ndim == 1 and iterator.strides[0] == iterator.bits


cdef inline void* address(const StridedIterator* iterator, int64_t index) noexcept nogil:
    """The address of a value, in an array for which `is_one_run` holds."""
    return iterator.data + ((iterator.offset + index * iterator.bits) >> 3)
