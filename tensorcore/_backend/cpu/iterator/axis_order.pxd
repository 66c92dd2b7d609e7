from libc.stdint cimport int64_t

from tensorcore._backend.cpu.iterator.strided cimport StridedIterator

cdef void sort_axes(StridedIterator* iterators, int n) noexcept nogil
cdef void regroup_as_bytes(StridedIterator* iterators, int n) noexcept nogil
cdef int crossing_axis(
    const StridedIterator* iterators, int n, int64_t rows, int64_t columns
) noexcept nogil
cdef void restrict(
    StridedIterator* iterators, int n, int axis, int64_t start, int64_t stop
) noexcept nogil
cdef void split_axis(StridedIterator* iterators, int n, int axis, int64_t size) noexcept nogil
