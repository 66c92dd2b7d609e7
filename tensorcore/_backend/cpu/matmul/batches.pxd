"""Finds one matrix of an operand's batch."""

from libc.stdint cimport int64_t

from tensorcore._backend.cpu.matmul.operands cimport Matrix, Operand, Plane, extent_of
from tensorcore._core.array cimport Shape


cdef inline int64_t bits_to(
    const Operand* operand, const Plane* plane, int axis, int64_t index
) noexcept nogil:
    return index // extent_of(operand, plane, axis) * plane.strides[axis] if plane.data else 0


cdef inline void move_to_item(Matrix* matrix, const Shape* batch, int64_t item) noexcept nogil:
    """From the first matrix to the one with this row-major number."""
    cdef const Operand* operand = matrix.operand
    cdef int axis
    cdef int64_t index
    for axis in reversed(range(batch.ndim if item else 0)):
        item, index = item // batch.sizes[axis], item % batch.sizes[axis]
        matrix.codes += index * operand.codes.strides[axis]
        if operand.scales.data:
            matrix.scales += bits_to(operand, &operand.scales, axis, index)
            matrix.super_scales += bits_to(operand, &operand.super_scales, axis, index)
            matrix.zeros += bits_to(operand, &operand.zeros, axis, index)
            matrix.super_offsets += bits_to(operand, &operand.super_offsets, axis, index)
