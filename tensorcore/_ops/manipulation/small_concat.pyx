"""A shortcut for `concat`, where checking and dispatch would cost more than the copy."""

from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy

from tensorcore._backend.base cimport backend_of
from tensorcore._core.array cimport Array, Shape, copy_shape, count, is_contiguous
from tensorcore._ops.devices cimport allocate

cdef enum:
    SMALL = 1 << 16  # elements


cdef bint goes_with(Array part, Array first, int axis) noexcept:
    cdef int other
    if part.dtype is not first.dtype or part.storage.device is not first.storage.device:
        return False
    if part.dims.ndim != first.dims.ndim or not is_contiguous(part):
        return False
    for other in range(first.dims.ndim):
        if other != axis and part.dims.sizes[other] != first.dims.sizes[other]:
            return False
    return True


def small_concat(arrays, axis):
    """Joins small contiguous host tensors of one format of whole bytes. None for all others."""
    if type(arrays) not in (list, tuple) or type(axis) is not int:
        return None
    cdef tuple parts = tuple(arrays)
    if not parts or not isinstance(parts[0], Array):
        return None
    cdef Array part, first = parts[0]
    if not -first.dims.ndim <= axis < first.dims.ndim or first.dtype.bits & 7:
        return None
    cdef int other, along = axis + first.dims.ndim if axis < 0 else axis
    cdef int64_t row, run, size = 0, rows = 1
    cdef Shape dims
    copy_shape(&dims, &first.dims)
    dims.sizes[along] = 0
    for each in parts:
        if not isinstance(each, Array) or not goes_with(each, first, along):
            return None
        size += count(&(<Array>each).dims)
        if size > SMALL:
            return None
        dims.sizes[along] += (<Array>each).dims.sizes[along]
    if size == 0 or not backend_of(first.storage.device).host_readable:
        return None

    cdef Array out = allocate(type(first), first.dtype, &dims, first.storage.device)
    for other in range(along):
        rows *= dims.sizes[other]
    cdef int64_t item = first.dtype.item_bits >> 3, stride = size // rows * item
    cdef uint8_t* to = out.storage.data
    for part in parts:
        run = count(&part.dims) // rows * item
        for row in range(rows if run else 0):
            memcpy(to + row * stride, part.storage.data + (part.offset >> 3) + row * run, run)
        to += run
    return out
