cimport cython

from tensorcore._core.array cimport Array
from tensorcore._core.device cimport Device
from tensorcore._backend.cpu.matmul.operands cimport DEPTH


# An argument of a product, and which of its axes plays each of the product's.
@cython.final
@cython.no_gc
cdef class Operand:
    cdef Array codes
    cdef object quantized  # None for a plain tensor
    cdef int axes[DEPTH + 1]
    cdef bint conjugated


cdef Operand new_operand(object source, Device device)
cdef Array contract(
    Operand a, Operand b, int batch_axes, object dtype, object precision, object allow_tf32,
    object out,
)
