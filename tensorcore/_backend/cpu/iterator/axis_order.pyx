"""Reorders and splits the axes of `n` iterators of one shape together. The output's is first."""

from libc.stdint cimport INT64_MAX, int64_t
from libc.stdlib cimport llabs

from tensorcore._backend.cpu.iterator.strided cimport StridedIterator


cdef inline void swap_axes(StridedIterator* iterators, int n, int a, int b) noexcept nogil:
    cdef StridedIterator* it
    cdef int operand
    for operand in range(n):
        it = &iterators[operand]
        it.dims.sizes[a], it.dims.sizes[b] = it.dims.sizes[b], it.dims.sizes[a]
        it.strides[a], it.strides[b] = it.strides[b], it.strides[a]


cdef inline int64_t spacing(const StridedIterator* it, int axis) noexcept nogil:
    return llabs(it.strides[axis]) if it.strides[axis] else INT64_MAX


cdef void sort_axes(StridedIterator* iterators, int n) noexcept nogil:
    """Puts the axes in the order of the output's memory."""
    cdef StridedIterator* out = &iterators[0]
    cdef int axis, at
    for axis in range(1, out.dims.ndim):
        for at in range(axis, 0, -1):
            if spacing(out, at - 1) >= spacing(out, at):
                break
            swap_axes(iterators, n, at - 1, at)


cdef void regroup_as_bytes(StridedIterator* iterators, int n) noexcept nogil:
    """Treats packed values as bytes, if all have one width and every row is whole bytes."""
    cdef StridedIterator* it
    cdef int operand, axis, bits = iterators[0].bits, last = iterators[0].dims.ndim - 1
    cdef int64_t row_bits = iterators[0].dims.sizes[last] * bits
    cdef int64_t starts = row_bits
    for operand in range(n):
        it = &iterators[operand]
        if it.bits != bits or it.strides[last] != bits:
            return
        starts |= it.offset
        for axis in range(last):
            starts |= it.strides[axis]
    if starts & 7:
        return
    for operand in range(n):
        it = &iterators[operand]
        it.bits = it.strides[last] = 8
        it.dims.sizes[last] = row_bits // 8


cdef int crossing_axis(
    const StridedIterator* iterators, int n, int64_t rows, int64_t columns
) noexcept nogil:
    """An axis on which a transposed input is nearly contiguous, or -1.

    It has at least `rows` values, and the last more than `columns`.
    """
    cdef const StridedIterator* it
    cdef int operand, axis, last = iterators[0].dims.ndim - 1
    for operand in range(1, n):
        it = &iterators[operand]
        if it.dims.sizes[last] <= columns or llabs(it.strides[last]) < 512:
            continue
        for axis in range(last):
            if it.dims.sizes[axis] >= rows and spacing(it, axis) <= 64:
                return axis
    return -1


cdef void restrict(
    StridedIterator* iterators, int n, int axis, int64_t start, int64_t stop
) noexcept nogil:
    cdef int operand
    for operand in range(n):
        iterators[operand].offset += start * iterators[operand].strides[axis]
        iterators[operand].dims.sizes[axis] = stop - start


cdef void split_axis(StridedIterator* iterators, int n, int axis, int64_t size) noexcept nogil:
    """Makes an axis count blocks of `size`, and adds a last axis that runs within them."""
    cdef StridedIterator* it
    cdef int operand
    for operand in range(n):
        it = &iterators[operand]
        it.dims.sizes[it.dims.ndim], it.strides[it.dims.ndim] = size, it.strides[axis]
        it.dims.ndim += 1
        it.dims.sizes[axis] //= size
        it.strides[axis] *= size
