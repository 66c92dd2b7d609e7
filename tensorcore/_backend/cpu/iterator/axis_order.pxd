# Rearranges `n` walks of one shape together, the output's first, so that their values stay paired.

from libc.stdint cimport INT64_MAX, int64_t
from libc.stdlib cimport llabs

from tensorcore._backend.cpu.iterator.strided cimport StridedIterator


cdef inline void swap_axes(StridedIterator* iterators, int n, int a, int b) noexcept nogil:
    cdef StridedIterator* iterator
    cdef int operand
    for operand in range(n):
        iterator = &iterators[operand]
        iterator.dims.sizes[a], iterator.dims.sizes[b] = iterator.dims.sizes[b], iterator.dims.sizes[a]
        iterator.strides[a], iterator.strides[b] = iterator.strides[b], iterator.strides[a]


cdef inline int64_t spacing(const StridedIterator* iterator, int axis) noexcept nogil:
    return llabs(iterator.strides[axis]) if iterator.strides[axis] else INT64_MAX


cdef inline void sort_axes(StridedIterator* iterators, int n) noexcept nogil:
    """Puts the axes in the order of the output's memory."""
    cdef StridedIterator* out = &iterators[0]
    cdef int axis, at
    for axis in range(1, out.dims.ndim):
        for at in range(axis, 0, -1):
            if spacing(out, at - 1) >= spacing(out, at):
                break
            swap_axes(iterators, n, at - 1, at)


cdef inline void regroup_as_bytes(StridedIterator* iterators, int n) noexcept nogil:
    """Makes the values bytes, if they have one width and every row is a run of whole bytes."""
    cdef StridedIterator* iterator
    cdef int operand, axis, bits = iterators[0].bits, last = iterators[0].dims.ndim - 1
    cdef int64_t row_bits = iterators[0].dims.sizes[last] * bits
    cdef int64_t starts = row_bits
    for operand in range(n):
        iterator = &iterators[operand]
        if iterator.bits != bits or iterator.strides[last] != bits:
            return
        starts |= iterator.offset
        for axis in range(last):
            starts |= iterator.strides[axis]
    if starts & 7:
        return
    for operand in range(n):
        iterator = &iterators[operand]
        iterator.bits = iterator.strides[last] = 8
        iterator.dims.sizes[last] = row_bits // 8


cdef inline int crossing_axis(
    const StridedIterator* iterators, int n, int64_t rows, int64_t columns
) noexcept nogil:
    """An axis along which some input runs faster than along the last one, or -1.

    It has at least `rows` values, and the last more than `columns`.
    """
    cdef const StridedIterator* iterator
    cdef int operand, axis, last = iterators[0].dims.ndim - 1
    for operand in range(1, n):
        iterator = &iterators[operand]
        if iterator.dims.sizes[last] <= columns or llabs(iterator.strides[last]) < 512:
            continue
        for axis in range(last):
            if iterator.dims.sizes[axis] >= rows and spacing(iterator, axis) <= 64:
                return axis
    return -1


cdef inline void restrict(
    StridedIterator* iterators, int n, int axis, int64_t start, int64_t stop
) noexcept nogil:
    cdef int operand
    for operand in range(n):
        iterators[operand].offset += start * iterators[operand].strides[axis]
        iterators[operand].dims.sizes[axis] = stop - start


cdef inline void split_axis(StridedIterator* iterators, int n, int axis, int64_t size) noexcept nogil:
    """Makes an axis count blocks of `size`, and adds a last axis that runs within them."""
    cdef StridedIterator* iterator
    cdef int operand
    for operand in range(n):
        iterator = &iterators[operand]
        iterator.dims.sizes[iterator.dims.ndim], iterator.strides[iterator.dims.ndim] = size, iterator.strides[axis]
        iterator.dims.ndim += 1
        iterator.dims.sizes[axis] //= size
        iterator.strides[axis] *= size
