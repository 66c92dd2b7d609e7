from libc.stdint cimport int64_t

from tensorcore._backend.cpu.matmul.operands cimport Operand
from tensorcore._backend.cpu.matmul.quantized.kernels cimport QuantizedMatrix
from tensorcore._core.array cimport Shape

cdef int block_shift_of(int64_t block, int64_t k_size) noexcept nogil
cdef double describe_matrix(
    QuantizedMatrix* matrix, const Operand* operand, int64_t k_size
) noexcept nogil
cdef void move_to_item(
    QuantizedMatrix* matrix, const Operand* operand, const Shape* batch, int64_t item
) noexcept nogil
