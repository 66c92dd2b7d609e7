# Rearranges `n` walks of one shape together, the output's first, so that their values stay paired.

from libc.stdint cimport INT64_MAX, int64_t
from libc.stdlib cimport llabs

from tensorcore._cpu.walk cimport Walk


cdef inline void swap_axes(Walk* walks, int n, int a, int b) noexcept nogil:
    cdef Walk* walk
    cdef int operand
    for operand in range(n):
        walk = &walks[operand]
        walk.dims.sizes[a], walk.dims.sizes[b] = walk.dims.sizes[b], walk.dims.sizes[a]
        walk.strides[a], walk.strides[b] = walk.strides[b], walk.strides[a]


cdef inline int64_t spacing(const Walk* walk, int axis) noexcept nogil:
    return llabs(walk.strides[axis]) if walk.strides[axis] else INT64_MAX


cdef inline void sort_axes(Walk* walks, int n) noexcept nogil:
    """Puts the axes in the order of the output's memory."""
    cdef Walk* out = &walks[0]
    cdef int axis, at
    for axis in range(1, out.dims.ndim):
        for at in range(axis, 0, -1):
            if spacing(out, at - 1) >= spacing(out, at):
                break
            swap_axes(walks, n, at - 1, at)


cdef inline void regroup_as_bytes(Walk* walks, int n) noexcept nogil:
    """Makes the values bytes, if they have one width and every row is a run of whole bytes."""
    cdef Walk* walk
    cdef int operand, axis, bits = walks[0].bits, last = walks[0].dims.ndim - 1
    cdef int64_t row_bits = walks[0].dims.sizes[last] * bits
    cdef int64_t starts = row_bits
    for operand in range(n):
        walk = &walks[operand]
        if walk.bits != bits or walk.strides[last] != bits:
            return
        starts |= walk.offset
        for axis in range(last):
            starts |= walk.strides[axis]
    if starts & 7:
        return
    for operand in range(n):
        walk = &walks[operand]
        walk.bits = walk.strides[last] = 8
        walk.dims.sizes[last] = row_bits // 8


cdef inline int crossing_axis(
    const Walk* walks, int n, int64_t rows, int64_t columns
) noexcept nogil:
    """An axis along which some input runs faster than along the last one, or -1.

    It has at least `rows` values, and the last more than `columns`.
    """
    cdef const Walk* walk
    cdef int operand, axis, last = walks[0].dims.ndim - 1
    for operand in range(1, n):
        walk = &walks[operand]
        if walk.dims.sizes[last] <= columns or llabs(walk.strides[last]) < 512:
            continue
        for axis in range(last):
            if walk.dims.sizes[axis] >= rows and spacing(walk, axis) <= 64:
                return axis
    return -1


cdef inline void restrict(
    Walk* walks, int n, int axis, int64_t start, int64_t stop
) noexcept nogil:
    cdef int operand
    for operand in range(n):
        walks[operand].offset += start * walks[operand].strides[axis]
        walks[operand].dims.sizes[axis] = stop - start


cdef inline void split_axis(Walk* walks, int n, int axis, int64_t size) noexcept nogil:
    """Makes an axis count blocks of `size`, and adds a last axis that runs within them."""
    cdef Walk* walk
    cdef int operand
    for operand in range(n):
        walk = &walks[operand]
        walk.dims.sizes[walk.dims.ndim], walk.strides[walk.dims.ndim] = size, walk.strides[axis]
        walk.dims.ndim += 1
        walk.dims.sizes[axis] //= size
        walk.strides[axis] *= size
